//! A model call through the node, with its hold and its settlement, beside the same call made directly.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use crate::{
    node::Node,
    program::output_of,
    report::{Target, bars, row},
    samples::Samples,
};

const SCRIPT: &str = include_str!("models.py");
const ROUNDS: &str = "500";

struct Model(Child);

impl Drop for Model {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

pub fn run(scratch: &Path) -> Result<()> {
    let mut model = Model(Command::new("python3").args(["-c", SCRIPT, "serve"]).stdout(Stdio::piped()).spawn()?);
    let port = BufReader::new(model.0.stdout.take().context("no stdout")?).lines().next();
    let url = format!("http://127.0.0.1:{}/v1", port.context("the model did not start")??);
    let toml = format!("[models.m]\nurl = '{url}'\nprice = {{ input = 3, output = 15 }}");
    let node = Node::configured(&scratch.join("node"), &toml, Vec::new())?;
    output_of(node.godel()?.args(["team", "set", "default", "--budget", "100"]))?;

    // Only an unconfined agent can also call the model directly. Its way through the node is like any other's.
    let agent = ["run", "--name", "caller", "--isolation", "none", "--model", "m", "--", "python3", "-c", SCRIPT];
    let timings = output_of(node.godel()?.args(agent).args(["call", &url, ROUNDS]).stdin(Stdio::null()))?;
    let timings: [Vec<[f64; 2]>; 2] = serde_json::from_str(&timings)?;
    ensure!(node.read("agents/caller")?["model_cost"] != "0.00", "the calls were not charged");
    for (what, pairs) in ["A model call of 4 KB", "The same as a stream of 50 events"].into_iter().zip(timings) {
        let [ours, direct] =
            [0, 1].map(|way| Samples::from_iter(pairs.iter().map(|it| Duration::from_secs_f64(it[way]))));
        let added = ours.median() - direct.median();
        bars(&format!("{what}, p50, ms"), &[("Through Godel", ours.median()), ("Directly", direct.median())])?;
        row(
            &format!("{what}, p50 / p95 / p99"),
            format_args!("{}, so {added:.1} ms more", ours.spread()),
            format_args!("Directly: {}", direct.spread()),
            Target("Under 5 ms more at p50", added < 5.0),
        );
    }
    Ok(())
}

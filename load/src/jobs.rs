//! What the sandbox costs a job once it runs. The job times itself.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use serde_json::json;

use crate::{
    node::Node,
    report::{Target, bars, row},
    runc::Runc,
    samples::Samples,
    wait,
};

const SCRIPT: &str = include_str!("jobs.py");
const ROUNDS: usize = 11;

pub fn run(scratch: &Path) -> Result<()> {
    let node = Node::new(&scratch.join("node"), Vec::new())?;
    for (job, figure) in [("cpu", "A CPU-bound job"), ("files", "A job on 10,000 files")] {
        let argv = ["/usr/bin/python3", "-c", SCRIPT, job];
        let runc = Runc::new(&scratch.join(job), &argv)?;
        // Each in one folder for all rounds, since ext4 is slow to reuse the inodes that it has just freed.
        node.timed("agent.spawn", &json!({ "name": job }))?;
        let round = |_| {
            let (_, ran) = node.timed("agent.exec", &json!({ "agent": job, "argv": argv }))?;
            let ours = seconds(ran["stdout"].as_str().unwrap_or_default()).with_context(|| format!("it gave {ran}"))?;
            wait::go_on()?;
            Ok((ours, seconds(&String::from_utf8(runc.run()?.1)?)?))
        };
        let (ours, theirs) = Samples::of_pairs((0..ROUNDS).map(round))?;
        let (ours, theirs) = (ours.median(), theirs.median());
        bars(&format!("{figure}, ms"), &[("Godel", ours), ("runc", theirs)])?;
        row(
            &format!("{figure}, median of {ROUNDS}"),
            format_args!("{ours:.0} ms ({:.2} of the baseline)", ours / theirs),
            format_args!("Under runc: {theirs:.0} ms"),
            Target("Within 10% of the baseline", ours <= theirs * 1.1),
        );
    }
    Ok(())
}

fn seconds(printed: &str) -> Result<Duration> {
    Ok(Duration::from_secs_f64(printed.trim().parse()?))
}

//! From asking for a new sandbox to the first output of its command.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{
    bwrap,
    node::Node,
    program::Output,
    report::{Target, bars, row},
    runc::Runc,
    samples::Samples,
    wait::{block_on, pause},
};

pub const ARGV: [&str; 2] = ["echo", "hello"];
const OUTPUT: &[u8] = b"hello\n";
const WARM_UP: usize = 3;
const ROUNDS: usize = 100;
/// So that neither pays for the other's teardown.
const REST: Duration = Duration::from_millis(30);

pub fn run(scratch: &Path) -> Result<()> {
    let (node, runc) = (Node::new(&scratch.join("node"), Vec::new())?, Runc::new(&scratch.join("echo"), &ARGV)?);
    let (beside_runc, beside_bwrap) = (race(&node, || runc.run())?, race(&node, || bwrap::run(&ARGV))?);
    compare("Spawn to first output, p50 / p95 / p99", &beside_runc, "`runc run`", 0.5);
    compare("The same, beside a launcher with no log, limits or filter", &beside_bwrap, "`bwrap`", 1.5);
    for (baseline, (ours, theirs)) in [("runc", beside_runc), ("bwrap", beside_bwrap)] {
        bars("Spawn to first output, p50, ms", &[("Godel", ours.median()), (baseline, theirs.median())])?;
    }
    Ok(())
}

pub fn compare(figure: &str, (ours, theirs): &(Samples, Samples), baseline: &str, most: f64) {
    let ratio = ours.median() / theirs.median();
    row(
        figure,
        format_args!("{} ({ratio:.2} of the baseline's p50)", ours.spread()),
        format_args!("{baseline}: {}", theirs.spread()),
        Target(&format!("p50 at most {most} of the baseline's"), ratio <= most),
    );
}

/// The timings of new agents and of the baseline.
pub fn race(node: &Node, baseline: impl Fn() -> Result<Output>) -> Result<(Samples, Samples)> {
    in_turns(|| block_on(run_agent(node, None)), baseline)
}

pub fn in_turns(ours: impl Fn() -> Result<Output>, theirs: impl Fn() -> Result<Output>) -> Result<(Samples, Samples)> {
    let round = |_| Ok((checked(ours()?)?, checked(theirs()?)?));
    (0..WARM_UP).map(round).collect::<Result<Vec<_>>>()?;
    Samples::of_pairs((0..ROUNDS).map(round))
}

/// How long a new agent's first byte takes. It returns when the agent has ended.
pub fn first_output(node: &Node, runtime: Option<&str>) -> Result<Duration> {
    checked(block_on(run_agent(node, runtime))?)
}

fn checked((took, output): Output) -> Result<Duration> {
    ensure!(output == OUTPUT, "the command printed {:?}", String::from_utf8_lossy(&output));
    pause(REST).map(|()| took)
}

async fn run_agent(node: &Node, runtime: Option<&str>) -> Result<Output> {
    let began = Instant::now();
    let accepted =
        node.command(&json!({ "type": "agent.run", "data": { "argv": ARGV, "runtime": runtime } }), false).await?;
    let agent = accepted["agent"].as_str().context("the reply names no agent")?;
    follow(node, &format!("agents/{agent}/logs?stream=stdout&follow"), began).await
}

/// Reads logs to their end.
pub async fn follow(node: &Node, path: &str, began: Instant) -> Result<Output> {
    let mut logs = node.get(path).await?;
    let first = logs.chunk().await?.context("the command printed nothing")?;
    Ok((began.elapsed(), [first, logs.bytes().await?].concat()))
}

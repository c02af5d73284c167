//! From asking a live agent for a command to its first output.

use std::{path::Path, process::Command, time::Instant};

use anyhow::{Context, Result};
use serde_json::json;

use crate::{
    node::Node,
    program::{Output, first_byte_of},
    report::bars,
    spawn::{ARGV, compare, follow, in_turns},
    wait::block_on,
};

pub fn run(scratch: &Path) -> Result<()> {
    let node = Node::new(&scratch.join("node"), Vec::new())?;
    node.timed("agent.spawn", &json!({ "name": "shell" }))?;
    let [program, arguments @ ..] = ARGV;
    // As in an agent. The host's own may be long, and would slow the baseline.
    let bare =
        || first_byte_of(Command::new(format!("/bin/{program}")).args(arguments).env_clear().env("LANG", "C.UTF-8"));
    let timings = in_turns(|| block_on(exec(&node, "shell")), bare)?;
    compare("Exec to first output, p50 / p95 / p99", &timings, "A bare process", 3.0);
    bars("Exec to first output, p50, ms", &[("Godel", timings.0.median()), ("A bare process", timings.1.median())])
}

async fn exec(node: &Node, agent: &str) -> Result<Output> {
    let began = Instant::now();
    let command = json!({ "type": "agent.exec", "data": { "agent": agent, "argv": ARGV } });
    let accepted = node.command(&command, false).await?;
    let exec = accepted["exec"].as_str().context("the reply names no exec")?;
    follow(node, &format!("agents/{agent}/logs?exec={exec}&stream=stdout&follow"), began).await
}

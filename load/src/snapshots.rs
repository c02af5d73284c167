//! Forking a large workspace beside an empty one, and a second snapshot beside the first.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    node::Node,
    report::{Target, bars, row},
    samples::Samples,
};

/// 1 GB: 5,000 files of 20 KB, and nine of 100 MB.
const FILL: &str = "mkdir small; head -c 100MB /dev/urandom | split -b 20KB -a 3 - small/
    for n in 1 2 3 4 5 6 7 8 9; do head -c 100MB /dev/urandom > large$n; done";
const CHANGE: &str = "head -c 1MB /dev/urandom > small/new";
const ROUNDS: usize = 30;
const MB: u64 = 1_000_000;

pub fn run(scratch: &Path) -> Result<()> {
    let data = scratch.join("node");
    let node = Node::new(&data, Vec::new())?;
    let agent = node.timed("agent.spawn", &json!({}))?.1["agent"].take();
    let snapshot = || node.timed("snapshot.create", &json!({ "agent": agent }));
    let (_, empty) = snapshot()?;
    sh(&node, &agent, FILL)?;
    let (first_took, full) = snapshot()?;
    sh(&node, &agent, CHANGE)?;
    let (second_took, second) = snapshot()?;
    let added = |made: &Value| made["added_bytes"].as_u64().context("the reply has no size");
    let (first_added, second_added) = (added(&full)?, added(&second)?);
    row(
        "A second snapshot of 1 GB, after a change of 1 MB",
        format_args!("{} ms, {} KB stored", second_took.as_millis(), second_added / 1000),
        format_args!("The first: {} ms, {} MB stored", first_took.as_millis(), first_added / MB),
        Target("A tenth of the time, and under 2 MB", second_took * 10 <= first_took && second_added < 2 * MB),
    );
    let [first_ms, second_ms] = [first_took, second_took].map(|took| took.as_secs_f64() * 1e3);
    bars("A snapshot of 1 GB, ms", &[("After 1 MB changed", second_ms), ("The first", first_ms)])?;
    forks(&node, &data, [&full, &empty].map(|made| &made["snapshot"]))
}

fn forks(node: &Node, data: &Path, [full, empty]: [&Value; 2]) -> Result<()> {
    let fork = |snapshot| node.timed("agent.spawn", &json!({ "snapshot": snapshot }));
    let used = || -> Result<u64> {
        rustix::fs::sync();
        let disk = rustix::fs::statvfs(data)?;
        Ok((disk.f_blocks - disk.f_bfree) * disk.f_frsize)
    };
    let before = used()?;
    let ((cold, first), (cold_empty, _)) = (fork(full)?, fork(empty)?);
    sh(node, &first["agent"], "test $(cat small/* large* | wc -c) = 1000000000")?;
    let unpacked = used()?;
    let (large, small) = Samples::of_pairs((0..ROUNDS).map(|_| Ok((fork(full)?.0, fork(empty)?.0))))?;
    let each = used()?.saturating_sub(unpacked) / (2 * ROUNDS as u64);
    let forks =
        [("The first", cold.as_secs_f64() * 1e3), ("Each further", large.median()), ("An empty home", small.median())];
    bars("A fork of 1 GB, ms", &forks)?;
    let target = "Twice the baseline, and no copy";
    row(
        "The first fork of 1 GB on a node",
        format_args!("{} ms, {} MB on disk", cold.as_millis(), unpacked.saturating_sub(before) / MB),
        format_args!("Of an empty home: {} ms", cold_empty.as_millis()),
        Target(target, cold <= cold_empty * 2 && unpacked < before + 10 * MB),
    );
    row(
        "Each further fork, p50",
        format_args!("{:.1} ms, {} KB on disk", large.median(), each / 1000),
        format_args!("Of an empty home: {:.1} ms", small.median()),
        Target(target, large.median() <= small.median() * 2.0 && each < 10 * MB),
    );
    Ok(())
}

fn sh(node: &Node, agent: &Value, script: &str) -> Result<()> {
    let (_, exec) = node.timed("agent.exec", &json!({ "agent": agent, "argv": ["sh", "-ec", script] }))?;
    ensure!(exec["exit_code"] == 0, "`{script}` failed: {exec}");
    Ok(())
}

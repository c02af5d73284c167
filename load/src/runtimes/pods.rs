//! A warm pod beside a cold one, and a command in a pod beside `kubectl exec`.

use std::{
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use serde_json::json;

use super::Kubernetes;
use crate::{
    node::Node,
    program::output_of,
    report::{Target, bars, row},
    samples::Samples,
    spawn::{ARGV, first_output},
    wait,
};

const LOOK_EVERY: Duration = Duration::from_millis(200);

pub fn run(kubernetes: &Kubernetes, scratch: &Path, rounds: usize) -> Result<()> {
    let toml = kubernetes.table("warm", "warm = 1\nwarm_teams = ['default']")? + &kubernetes.table("cold", "")?;
    let node = Node::configured(&scratch.join("pods"), &toml, Vec::new())?;
    starts(kubernetes, &node, rounds)?;
    execs(kubernetes, &node, rounds)
}

fn starts(kubernetes: &Kubernetes, node: &Node, rounds: usize) -> Result<()> {
    // So that neither pays for the other's teardown, or for the next spare.
    let is_calm = || {
        wait::pause(LOOK_EVERY)?;
        let pods = kubernetes.list("")?;
        let is_only_the_spare = matches!(&pods[..], [pod] if pod.labels().contains_key("godel/pool"));
        Ok(is_only_the_spare && node.metric(r#"godel_warm_spares{runtime="warm"}"#)? == 1)
    };
    let start = |runtime| wait::until("a full pool", is_calm).and_then(|()| first_output(node, Some(runtime)));
    let (warm, cold) = Samples::of_pairs((0..rounds).map(|_| Ok((start("warm")?, start("cold")?))))?;
    let claims = node.metric(r#"godel_warm_claims_total{runtime="warm"}"#)?;
    ensure!(claims == rounds, "only {claims} of {rounds} agents got a warm pod");
    let times = cold.median() / warm.median();
    bars("A pod's first output, p50, ms", &[("Warm", warm.median()), ("Cold", cold.median())])?;
    row(
        "A warm claim to first output, p50 / p95 / p99",
        format_args!("{} ({times:.0} times as fast at p50)", warm.spread()),
        format_args!("A cold pod: {}", cold.spread()),
        Target("p95 under 100 ms, and 10 times as fast", warm.percentile(95) < 100.0 && times >= 10.0),
    );
    Ok(())
}

fn execs(kubernetes: &Kubernetes, node: &Node, rounds: usize) -> Result<()> {
    let (_, spawned) = node.timed("agent.spawn", &json!({ "runtime": "cold" }))?;
    let agent = spawned["agent"].as_str().context("the reply names no agent")?;
    let pod = kubernetes.list(&format!("godel/agent={agent}"))?.first().context("the agent has no pod")?.name_any();
    let kubectl = || time(kubernetes.kubectl()?.args(["exec", &pod, "--container", "sandbox"]));
    let by_command_line = || time(node.remote()?.args(["exec", agent]));
    let over_http = || {
        let (took, exec) = node.timed("agent.exec", &json!({ "agent": agent, "argv": ARGV }))?;
        ensure!(exec["stdout"] == "hello\n", "the command gave {exec}");
        Ok(took)
    };
    // It fills its cache of the API's resources.
    kubectl()?;
    let ways: [(_, &dyn Fn() -> Result<Duration>); 2] =
        [("`godel exec` in a pod", &by_command_line), ("An exec in a pod, over HTTP", &over_http)];
    for (way, exec) in ways {
        let (ours, theirs) =
            Samples::of_pairs((0..rounds).map(|_| wait::go_on().and_then(|()| Ok((exec()?, kubectl()?)))))?;
        let times = theirs.median() / ours.median();
        bars(&format!("{way}, p50, ms"), &[("Godel", ours.median()), ("kubectl exec", theirs.median())])?;
        row(
            &format!("{way}, p50 / p95 / p99"),
            format_args!("{} ({times:.1} times as fast at p50)", ours.spread()),
            format_args!("`kubectl exec`: {}", theirs.spread()),
            Target("5 times as fast", times >= 5.0),
        );
    }
    Ok(())
}

/// From its launch to its exit.
fn time(exec: &mut Command) -> Result<Duration> {
    let began = Instant::now();
    let output = output_of(exec.arg("--").args(ARGV))?;
    ensure!(output == "hello", "{exec:?} printed {output:?}");
    Ok(began.elapsed())
}

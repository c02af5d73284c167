//! How soon commands are answered again: after a node is lost, and after a start on a long journal.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    kafka::{Broker, Client, PARTITIONS},
    node::Node,
    report::{Target, bars, row},
    samples::Samples,
    series::{TEAMS, numbered},
    wait::{self, block_on},
};

const TAKEOVERS: usize = 3;
const STARTS: usize = 5;
/// In commands, each of which has made one event.
const SHORT_HISTORY: u32 = 100_000;
const LONG_HISTORY: u32 = 1_000_000;
const REQUESTS_AT_ONCE: usize = 256;

pub fn takeover(scratch: &Path) -> Result<()> {
    let broker = Broker::start(scratch)?;
    let (survivor, mut victim) = (broker.node("godel", "survivor")?, broker.node("godel", "victim")?);
    let mut client = Client::new(&broker, "godel")?;
    let all = usize::from(PARTITIONS);
    for (ending, signal, seconds) in [("SIGKILL", Signal::KILL, 15), ("SIGTERM", Signal::TERM, 2)] {
        let round = |_| {
            [&survivor, &victim].into_iter().try_for_each(|node| node.wait_until_it_leads(all / 2))?;
            client.burst(TEAMS)?;
            let (undisturbed, began) = (client.burst(TEAMS)?, Instant::now());
            victim.signal(signal)?;
            survivor.wait_until_it_leads(all)?;
            client.burst(TEAMS)?;
            let took = began.elapsed();
            victim.wait_for_exit()?;
            victim.start().map(|()| (took, undisturbed))
        };
        let (took, undisturbed) = Samples::of_pairs((0..TAKEOVERS).map(round))?;
        let (took, undisturbed) = (took.worst(), undisturbed.worst());
        row(
            &format!("Takeover after {ending}, worst of {TAKEOVERS}"),
            format_args!("{:.2} s", took / 1e3),
            format_args!("With no node lost: {:.2} s", undisturbed / 1e3),
            Target(&format!("Within {seconds} s"), took <= f64::from(seconds) * 1e3),
        );
    }
    Ok(())
}

pub fn start_on_kafka(scratch: &Path) -> Result<()> {
    let broker = Broker::start(scratch)?;
    let (node, mut client) = (broker.node("godel", "node")?, Client::new(&broker, "godel")?);
    compare_starts("on Kafka", node, |_, _| client.burst(SHORT_HISTORY).map(drop))
}

pub fn start_embedded(scratch: &Path) -> Result<()> {
    let node = Node::new(&scratch.join("node"), Vec::new())?;
    node.command_all((0..TEAMS).map(numbered), REQUESTS_AT_ONCE)?;
    compare_starts("embedded", node, |node, first| {
        let numbers = (first..first + SHORT_HISTORY).take_while(|_| wait::go_on().is_ok());
        node.command_all(numbers.map(numbered), REQUESTS_AT_ONCE)
    })
}

/// `grow` adds a short history's worth of commands, from the number that it is given.
fn compare_starts(journal: &str, mut node: Node, mut grow: impl FnMut(&Node, u32) -> Result<()>) -> Result<()> {
    grow(&node, 0)?;
    let short = median_start(&mut node)?;
    (1..LONG_HISTORY / SHORT_HISTORY).try_for_each(|step| grow(&node, step * SHORT_HISTORY))?;
    let long = median_start(&mut node)?;
    bars(&format!("Start-up {journal}, ms"), &[("1,000,000 events", long), ("100,000", short)])?;
    row(
        &format!("Start-up with 1,000,000 events, {journal}"),
        format_args!("{long:.0} ms ({:.2} of the baseline)", long / short),
        format_args!("With 100,000: {short:.0} ms"),
        Target("At most twice the baseline", long <= short * 2.0),
    );
    Ok(())
}

fn median_start(node: &mut Node) -> Result<f64> {
    node.wait_for_read_models()?;
    Ok((0..STARTS).map(|_| restart(node)).collect::<Result<Samples>>()?.median())
}

/// From starting the process until a command has been answered and its effect read back.
fn restart(node: &mut Node) -> Result<Duration> {
    wait::go_on()?;
    node.stop()?;
    let began = Instant::now();
    node.start()?;
    let mark = node.pid()?.as_raw_pid();
    block_on(node.command(&json!({ "team": "team-0", "type": "team.set", "data": { "max_agents": mark } }), true))?;
    let team = node.read("teams/team-0")?;
    ensure!(team["max_agents"] == mark, "the read does not show the command: {team}");
    Ok(began.elapsed())
}

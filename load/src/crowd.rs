//! How the API answers among thousands of live sandboxes.

use std::{path::Path, time::Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;

use crate::{
    node::{HEALTH_ROUND, Node, SPAWNS_AT_ONCE},
    report::{Target, bars, row},
    samples::Samples,
    size::size,
    spawn::ARGV,
    wait::{self, block_on},
};

const FEW: usize = 100;
const CLIENTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Get,
    List,
    Costs,
    Extend,
    Exec,
    SpawnAndStop,
}

const CALLS: [(Call, &str); 6] = [
    (Call::Get, "reading one"),
    (Call::List, "listing 100"),
    (Call::Costs, "costs"),
    (Call::Extend, "extending"),
    (Call::Exec, "an exec"),
    (Call::SpawnAndStop, "a spawn and stop"),
];

pub fn run(scratch: &Path) -> Result<()> {
    let (node, many) = (Node::new(&scratch.join("node"), Vec::new())?, size("GODEL_LOAD_CROWD", 5000)?.max(FEW));
    node.populate(FEW, SPAWNS_AT_ONCE)?;
    let among_few = use_api(&node)?;
    node.populate(many - FEW, SPAWNS_AT_ONCE)?;
    let among_many = use_api(&node)?;
    node.ensure_running(many)?;

    let listed = |p95s: &[f64]| {
        Vec::from_iter(CALLS.iter().zip(p95s).map(|((_, name), p95)| format!("{name} {p95:.0}"))).join(", ")
    };
    let worst = |p95s: &[f64]| p95s.iter().copied().fold(0.0, f64::max);
    row(
        &format!("The API's p95 with {many} live agents, in ms"),
        listed(&among_many),
        format_args!("With {FEW}: {}", listed(&among_few)),
        Target("Each under 200 ms", worst(&among_many) < 200.0),
    );
    let slowest = [(&*format!("{many} agents"), worst(&among_many)), (&*format!("{FEW} agents"), worst(&among_few))];
    bars("The slowest kind of request, p95, ms", &slowest)
}

/// The p95 of each of the calls, while clients make them in turn as fast as they are answered.
fn use_api(node: &Node) -> Result<[f64; CALLS.len()]> {
    let (agents, began) = (node.read("agents?limit=100")?, Instant::now());
    let agents = agents.as_array().context("no list of agents")?;
    let client = async |number: usize| {
        let mut timings = Vec::new();
        for agent in agents.iter().cycle().skip(number).step_by(CLIENTS).take_while(|_| began.elapsed() < HEALTH_ROUND)
        {
            for (call, _) in CALLS {
                let asked = wait::go_on().map(|()| Instant::now())?;
                make(call, node, agent["id"].as_str().unwrap_or_default()).await?;
                timings.push((call, asked.elapsed()));
            }
        }
        anyhow::Ok(timings)
    };
    let timings = block_on(try_join_all((0..CLIENTS).map(client)))?.concat();
    Ok(CALLS
        .map(|(call, _)| Samples::from_iter(timings.iter().filter(|it| it.0 == call).map(|it| it.1)).percentile(95)))
}

async fn make(call: Call, node: &Node, agent: &str) -> Result<()> {
    let read = async |path: &str| Ok(node.get(path).await?.bytes().await.map(drop)?);
    let command = async |kind: &str, data| node.command(&json!({ "type": kind, "data": data }), true).await;
    match call {
        Call::Get => read(&format!("agents/{agent}")).await,
        Call::List => read(&format!("agents?limit=100&after={agent}")).await,
        Call::Costs => read("costs").await,
        Call::Extend => command("agent.extend", json!({ "agent": agent, "by": "1s" })).await.map(drop),
        Call::Exec => {
            let exec = command("agent.exec", json!({ "agent": agent, "argv": ARGV })).await?;
            ensure!(exec["stdout"] == "hello\n", "the command gave {exec}");
            Ok(())
        }
        Call::SpawnAndStop => node.cycle().await,
    }
}

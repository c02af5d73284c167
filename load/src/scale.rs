//! What a command costs as the control plane fills with agents, on the simulated runtime.

use std::{path::Path, time::Duration};

use anyhow::Result;
use serde_json::json;

use crate::{
    host::{MB, cpu_time_of, memory_of},
    node::Node,
    report::{Target, bars, row},
    size::size,
    wait::repeatedly,
};

const FEW: usize = 1000;
const CYCLES: u32 = 10_000;
const AT_ONCE: usize = 32;

pub fn run(scratch: &Path) -> Result<()> {
    let node = Node::configured(&scratch.join("node"), "[providers.simulated]\nkind = 'simulated'", Vec::new())?;
    // One team has them all, which is the worst case for whatever is done for each team.
    node.timed("team.set", &json!({ "budget": "1000000" }))?;
    let many = size("GODEL_LOAD_AGENTS", 100_000)?.max(FEW * 11);
    let grow = |by| node.populate(by, AT_ONCE).and_then(|()| Cost::of_a_command(&node));
    let [few, some, all] = [grow(FEW)?, grow(FEW * 9)?, grow(many - FEW * 10)?];
    node.ensure_running(many)?;
    row(
        &format!("A spawn or a stop among {many} simulated agents"),
        format_args!("{all} ({:.2} of the baseline's CPU)", all.cpu.div_duration_f64(few.cpu)),
        format_args!("Among {FEW}: {few}"),
        Target("Flat, taken as within a quarter more CPU", all.cpu <= few.cpu * 5 / 4),
    );
    let micros = |cost: &Cost| cost.cpu.as_secs_f64() * 1e6;
    let costs = [(&*format!("{many} agents"), micros(&all)), ("10000", micros(&some)), ("1000", micros(&few))];
    bars("CPU of a spawn or a stop, µs", &costs)
}

struct Cost {
    /// All of the node's, so with its upkeep of the other agents.
    cpu: Duration,
    p95: f64,
    megabytes: f64,
}

impl Cost {
    fn of_a_command(node: &Node) -> Result<Self> {
        // A read waits for the read models, whose work counts too.
        let cpu_time = || node.read("agents?limit=1").and_then(|_| cpu_time_of(&[node.pid()?]));
        let before = cpu_time()?;
        let p95 = repeatedly(CYCLES.try_into()?, AT_ONCE, || node.cycle())?.percentile(95);
        let cpu = (cpu_time()? - before) / (2 * CYCLES);
        Ok(Self { cpu, p95, megabytes: memory_of(&[node.pid()?], "Rss:")? / MB })
    }
}

impl std::fmt::Display for Cost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { cpu, p95, megabytes } = self;
        write!(f, "{} µs of CPU, p95 of both {p95:.0} ms, the node {megabytes:.0} MB", cpu.as_micros())
    }
}

//! What a thousand idle agents cost, and how a spawn fares among them.

use std::{path::Path, time::Instant};

use anyhow::Result;
use rustix::process::Pid;

use crate::{
    host::{MB, cpu_time_of, descendants, kernel_memory, memory_of},
    node::{HEALTH_ROUND, Node, SPAWNS_AT_ONCE},
    report::{Target, bars, row},
    runc::Runc,
    spawn, wait,
};

const AGENTS: u16 = 1000;
const CONTAINERS: u16 = 100;

pub fn run(scratch: &Path) -> Result<()> {
    let (node, empty) = (Node::new(&scratch.join("node"), Vec::new())?, Node::new(&scratch.join("empty"), Vec::new())?);
    let mut runc = Runc::new(&scratch.join("sleep"), &["sleep", "1000"])?;
    let at_first = kernel_memory()?;
    let containers = (0..CONTAINERS).map(|_| runc.detach()).collect::<Result<Vec<_>>>()?;
    let with_containers = kernel_memory()?;
    let container = Footprint::of(&containers, with_containers - at_first, CONTAINERS)?;

    node.populate(AGENTS.into(), SPAWNS_AT_ONCE)?;
    let sandboxes = descendants(node.pid()?)?;
    let [busy, idle, guests] = cpu_percentages([&[node.pid()?], &[empty.pid()?], &sandboxes])?;
    let agent = Footprint::of(&sandboxes, kernel_memory()? - with_containers, AGENTS)?;
    let (full, bare) = (memory_of(&[node.pid()?], "Rss:")? / MB, memory_of(&[empty.pid()?], "Rss:")? / MB);
    node.ensure_running(AGENTS.into())?;
    drop(runc);
    let runc = Runc::new(&scratch.join("echo"), &spawn::ARGV)?;
    let (godel, runc) = spawn::race(&node, || runc.run())?;

    row(
        "The spawn with 1,000 agents alive, p50 / p95 / p99",
        godel.spread(),
        format_args!("`runc run`: {}", runc.spread()),
        Target("p95 under 100 ms", godel.percentile(95) < 100.0),
    );
    bars("Memory of an idle sandbox, MB", &[("Godel", agent.total()), ("runc", container.total())])?;
    let target = Target("At most 2 MB", agent.total() <= 2.0);
    row("Memory of an idle agent", agent, format_args!("`sleep` in runc: {container}"), target);
    row(
        "The node's RSS with 1,000 agents",
        format_args!("{full:.0} MB"),
        format_args!("With none: {bare:.0} MB"),
        Target("Under 200 MB", full < 200.0),
    );
    row(
        "The node's CPU with 1,000 idle agents",
        format_args!("{busy:.2}% of a core, and {guests:.2}% in the sandboxes"),
        format_args!("With none: {idle:.2}%"),
        Target("Near idle, taken as under 2%", busy < 2.0),
    );
    Ok(())
}

/// Of one sandbox, in MB.
struct Footprint {
    pss: f64,
    kernel: f64,
}

impl Footprint {
    fn of(processes: &[Pid], kernel_bytes: f64, sandboxes: u16) -> Result<Self> {
        let each = |bytes: f64| bytes / MB / f64::from(sandboxes);
        Ok(Self { pss: each(memory_of(processes, "Pss:")?), kernel: each(kernel_bytes) })
    }

    fn total(&self) -> f64 {
        self.pss + self.kernel
    }
}

impl std::fmt::Display for Footprint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.2} MB ({:.2} PSS, {:.2} kernel)", self.total(), self.pss, self.kernel)
    }
}

/// How much of a core each group of processes uses, over one health interval.
fn cpu_percentages<const N: usize>(groups: [&[Pid]; N]) -> Result<[f64; N]> {
    let read = || groups.into_iter().map(cpu_time_of).collect::<Result<Vec<_>>>();
    let (before, began) = (read()?, Instant::now());
    wait::pause(HEALTH_ROUND)?;
    let (after, span) = (read()?, began.elapsed());
    Ok(std::array::from_fn(|group| (after[group] - before[group]).div_duration_f64(span) * 100.0))
}

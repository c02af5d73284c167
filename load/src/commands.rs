//! Commands in and replies out through Kafka, at full speed and at a steady rate.

use std::{path::Path, time::Duration};

use anyhow::Result;

use crate::{
    host::cpu_time_of,
    kafka::{
        Broker, Client, PARTITIONS,
        bare::{self, Specimen},
    },
    node::Node,
    report::{Target, bars, row},
    samples::Samples,
    series::TEAMS,
};

const BACKLOG: u32 = 100_000;
const ROUNDS: u32 = 3;
const PER_SECOND: u32 = 1000;
const WARM_UP_SECONDS: u32 = 3;
const STEADY_SECONDS: u32 = 10;

pub fn run(scratch: &Path) -> Result<()> {
    let broker = Broker::start(scratch)?;
    // A node makes the baseline's topics too, so that they have the same settings.
    drop(broker.node("bare", "topics")?);
    let node = broker.node("godel", "node")?;
    node.wait_until_it_leads(PARTITIONS.into())?;
    let (mut godel, mut bare) = (Client::new(&broker, "godel")?, Client::new(&broker, "bare")?);
    godel.burst(TEAMS * 2)?;
    bare::serving(&broker, "bare", &Specimen::take(&broker, "godel")?, || {
        bare.burst(BACKLOG)?;
        throughput(&node, &mut godel, &mut bare)?;
        latency(&mut godel, &mut bare)
    })
}

fn throughput(node: &Node, godel: &mut Client, bare: &mut Client) -> Result<()> {
    let cpu_time = || cpu_time_of(&[node.pid()?]);
    let (mut ours, mut theirs, cpu_before) = (Vec::new(), Vec::new(), cpu_time()?);
    for _ in 0..ROUNDS {
        ours.push(godel.burst(BACKLOG)?);
        // The read models may lag, and must not take the processor from the baseline.
        node.wait_for_read_models()?;
        theirs.push(bare.burst(BACKLOG)?);
    }
    let cpu_each = (cpu_time()? - cpu_before) / (ROUNDS * BACKLOG);
    let rate = |timings: Vec<Duration>| f64::from(BACKLOG) * 1e3 / Samples::from_iter(timings).median();
    let (ours, theirs) = (rate(ours), rate(theirs));
    bars("Commands a second through Kafka", &[("Godel", ours), ("Bare loop", theirs)])?;
    row(
        "Commands a second through Kafka",
        format_args!("{ours:.0} ({:.2} of the baseline), at {} µs of CPU each", ours / theirs, cpu_each.as_micros()),
        format_args!("Bare loop: {theirs:.0}"),
        Target("At least 0.5 of the baseline", ours >= theirs / 2.0),
    );
    Ok(())
}

fn latency(godel: &mut Client, bare: &mut Client) -> Result<()> {
    let measure = |client: &mut Client| {
        client.steady(PER_SECOND, WARM_UP_SECONDS)?;
        client.steady(PER_SECOND, STEADY_SECONDS)
    };
    let (ours, theirs) = (measure(godel)?, measure(bare)?);
    bars("Command to reply, p95, ms", &[("Godel", ours.percentile(95)), ("Bare loop", theirs.percentile(95))])?;
    row(
        "Command to reply at 1,000 a second, p50 / p95 / p99",
        ours.spread(),
        format_args!("Bare loop: {}", theirs.spread()),
        Target("p95 under 200 ms", ours.percentile(95) < 200.0),
    );
    Ok(())
}

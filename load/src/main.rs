//! Benchmarks of the `godel` binary beside this one. Start them with `load/run`.

mod bwrap;
mod churn;
mod commands;
mod contexts;
mod crowd;
mod embedded;
mod exec;
mod fleet;
mod host;
mod jobs;
mod kafka;
mod ledger;
mod models;
mod node;
mod program;
mod recovery;
mod report;
mod runc;
mod runtimes;
mod samples;
mod scale;
mod scratch;
mod series;
mod service;
mod size;
mod snapshots;
mod spawn;
mod templates;
mod transfer;
mod wait;

use std::{env, path::Path};

use anyhow::{Context, Result};

use crate::scratch::Scratch;

/// Keeps its files in the folder that it is given, and prints its rows.
type Benchmark = fn(&Path) -> Result<()>;

const BENCHMARKS: [(&str, Benchmark); 18] = [
    ("spawn", spawn::run),
    ("exec", exec::run),
    ("jobs", jobs::run),
    ("fleet", fleet::run),
    ("crowd", crowd::run),
    ("churn", churn::run),
    ("embedded", embedded::run),
    ("scale", scale::run),
    ("transfer", transfer::run),
    ("commands", commands::run),
    ("takeover", recovery::takeover),
    ("start-kafka", recovery::start_on_kafka),
    ("start-embedded", recovery::start_embedded),
    ("contexts", contexts::run),
    ("snapshots", snapshots::run),
    ("templates", templates::run),
    ("ledger", ledger::run),
    ("models", models::run),
];

/// It is run only when asked for, among the pods of a cluster that would disturb the others.
const ON_KUBERNETES: (&str, Benchmark) = ("runtimes", runtimes::run);

fn main() -> Result<()> {
    let mut chosen = env::args().skip(1).map(|name| named(&name)).collect::<Result<Vec<_>>>()?;
    if chosen.is_empty() {
        chosen = BENCHMARKS.into();
    }
    wait::catch_interruptions()?;
    report::heading();
    for (name, run) in chosen {
        run(Scratch::new(name)?.path()).with_context(|| format!("the benchmark `{name}` failed"))?;
    }
    Ok(())
}

fn named(name: &str) -> Result<(&'static str, Benchmark)> {
    let all = || BENCHMARKS.into_iter().chain([ON_KUBERNETES]);
    let names = Vec::from_iter(all().map(|(name, _)| name)).join(", ");
    let found = all().find(|(known, _)| *known == name);
    found.with_context(|| format!("there is no benchmark `{name}`; choose from {names}"))
}

//! Three nodes and all three kinds of runtime under a mixed workload, while one fault follows another.
//!
//! `docs/faults.md` has the method. Only the checker's own tests are part of the usual run.

mod checker;
mod clients;
mod evidence;
mod kafka_client;
mod model;
mod nemesis;
mod network;
mod report;
mod rig;
mod workload;

use std::{
    env,
    io::{self, Write},
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use self::{
    evidence::{Census, Evidence, Round},
    nemesis::Fault,
    network::Network,
    rig::{NODES, Rig},
    workload::Workload,
};
use crate::harness::{host, lacks};

#[test]
#[ignore = "it takes up to half an hour; see docs/faults.md"]
fn the_promises_hold_under_faults() {
    if lacks("root", host::is_root()) {
        return;
    }
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let seed = number("GODEL_FAULT_SEED").unwrap_or_else(|| rand::random::<u32>().into());
    let length = number("GODEL_FAULT_SECONDS").map(Duration::from_secs);
    let faults = Fault::named(env::var("GODEL_FAULTS").ok().as_deref());
    say(&format!("\nGODEL_FAULT_SEED={seed}"));
    Network::within(NODES, |network| {
        let Some(rig) = Rig::on(network) else { return };
        let evidence = endure(&rig, seed, &faults, length);
        let problems = checker::problems(&evidence);
        say(&report::of(&evidence));
        say(&format!("\nThe evidence is in {}", evidence.save(seed).display()));
        assert!(problems.is_empty(), "{}", problems.join("\n"));
    });
}

/// Without a `length`, each fault comes once.
fn endure(rig: &Rig, seed: u64, faults: &[Fault], length: Option<Duration>) -> Evidence {
    let (mut dice, workload) = (StdRng::seed_from_u64(seed), Workload::on(rig));
    let (mut rounds, mut censuses, clock) = (Vec::new(), Vec::new(), || workload.clients.now());
    workload.during(dice.random(), || {
        for (number, (fault, victim)) in nemesis::schedule(faults, dice).enumerate() {
            if length.map_or(number == faults.len(), |length| clock() > length) {
                break;
            }
            workload.replace_lost_residents();
            workload.start_spending(rig, victim, number);
            let began = clock();
            say(&format!("{:>4} s: {}, around node {victim}", began.as_secs(), fault.name));
            fault.inflict(rig, victim);
            let healed = clock();
            rig.cluster.revive();
            let stuck = workload.probe(victim);
            stuck.iter().for_each(|probe| say(&format!("        stuck: {probe}")));
            rounds.push(Round { fault: fault.name, began, healed, recovered: clock(), stuck });
            censuses.push(Census::take(rig, fault.name));
        }
    });
    let operations = workload.finish();
    censuses.push(Census::take(rig, "the end"));
    Evidence::gather(rig, operations, rounds, censuses)
}

/// Past the test runner's capture.
fn say(text: &str) {
    writeln!(io::stderr(), "{text}").ok();
}

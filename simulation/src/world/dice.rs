//! Every choice of a run, and which faults strike in it.

use std::{collections::BTreeMap, time::Duration};

use godel_events::Span;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::trace::trace;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    CrashBeforeCommit,
    CrashAfterCommit,
    CommitFails,
    /// It happens, and its writer is told that it failed.
    CommitSeemsToFail,
    JournalUnreadable,
    CheckpointLost,
    Delay,
    Duplicate,
    RequestLost,
    ReplyLost,
    // The rest are tried once for each step of the workload.
    Crash,
    Shutdown,
    ClockJumps,
    SandboxDies,
    GuestCutOff,
    RuntimeDown,
}

/// How often in a thousand chances each can strike at the most.
const WORST_RATES: [(Fault, u64); 16] = [
    (Fault::CrashBeforeCommit, 40),
    (Fault::CrashAfterCommit, 40),
    (Fault::CommitFails, 50),
    (Fault::CommitSeemsToFail, 50),
    (Fault::JournalUnreadable, 200),
    (Fault::CheckpointLost, 500),
    (Fault::Delay, 150),
    (Fault::Duplicate, 300),
    (Fault::RequestLost, 200),
    (Fault::ReplyLost, 200),
    (Fault::Crash, 150),
    (Fault::Shutdown, 80),
    (Fault::ClockJumps, 120),
    (Fault::SandboxDies, 150),
    (Fault::GuestCutOff, 150),
    (Fault::RuntimeDown, 150),
];

pub struct Dice {
    random: StdRng,
    rates: BTreeMap<Fault, u64>,
}

impl Dice {
    /// A run has only about half of the faults, since one that is frequent can hide what another would show.
    pub fn new(seed: u64) -> Self {
        let mut dice = Self { random: StdRng::seed_from_u64(seed), rates: BTreeMap::new() };
        for (fault, worst) in WORST_RATES {
            if dice.one_in(2) {
                let rate = dice.between(1, worst);
                dice.rates.insert(fault, rate);
            }
        }
        dice
    }

    pub fn strikes(&mut self, fault: Fault) -> bool {
        let strikes = self.rates.get(&fault).copied().is_some_and(|rate| self.between(1, 1000) <= rate);
        if strikes {
            trace!("fault {fault:?}");
        }
        strikes
    }

    pub fn stop_faults(&mut self) {
        self.rates.clear();
    }

    /// Of one message, or one write. Never zero, so that a crash can come between any two.
    pub fn latency(&mut self) -> Duration {
        if self.strikes(Fault::Delay) { self.span_up_to(20_000) } else { self.span_up_to(20) }.into()
    }

    /// Short ones are as likely as long ones, by their order of magnitude.
    pub fn span_up_to(&mut self, millis: u64) -> Span {
        let longest = (millis >> self.between(0, 6)).max(1);
        Span::from_millis(self.between(1, longest))
    }

    pub fn between(&mut self, least: u64, most: u64) -> u64 {
        self.random.random_range(least..=most)
    }

    pub fn one_in(&mut self, chances: u64) -> bool {
        self.between(1, chances) == 1
    }

    pub fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let mut choices = Vec::from_iter(choices);
        (!choices.is_empty()).then(|| choices.swap_remove(self.random.random_range(0..choices.len())))
    }
}

//! An agent runs only on time that it pays for, however late a call or its answer comes.

use std::{thread::sleep, time::Duration};

use godel_events::{Span, Timestamp};
use serde_json::Value;

use super::{Rig, now};
use crate::harness::{Calls, Fault, Fields, given_enough_time, wait_until};

/// The stand-in's sandboxes have the host's clock.
const TICKER: &str = "while :; do date +%s%3N | tee -a ticks; sleep 0.05; done";
const DELAY: Duration = Duration::from_secs(3);

impl Rig {
    fn ticker(&self) -> String {
        let agent = self.detach("--timeout 1h", TICKER);
        self.await_tick(&agent);
        agent
    }

    fn ticks_since(&self, agent: &str, since: Timestamp) -> Vec<Timestamp> {
        let logs = self.call(format!("logs {agent}")).ok();
        logs.lines().flat_map(str::parse).map(Timestamp::from_millis).filter(|tick| *tick > since).collect()
    }

    fn await_tick(&self, agent: &str) {
        let since = now();
        wait_until("a tick", || !self.ticks_since(agent, since).is_empty());
    }

    /// Returns once one of the `calls` that `cause` leads to has met the fault.
    fn upset<T>(&self, calls: Calls, fault: Fault, cause: impl FnOnce() -> T) -> T {
        self.cloud.inject(calls, fault);
        let (before, caused) = (self.cloud.requests().len(), cause());
        wait_until("the call", || self.cloud.requests()[before..].iter().any(|seen| seen.is_among(calls)));
        caused
    }

    /// Stops an agent that has run without a break since its first tick after `since`, and had paid for `before`.
    #[track_caller]
    fn assert_paid(&self, agent: &str, since: Timestamp, before: Span) {
        self.call(format!("stop --grace 0s {agent}")).finish();
        let paid = self.agent_in(agent, "stopped")["ran"].span() - before;
        let ticks = self.ticks_since(agent, since);
        let ran = ticks[ticks.len() - 1] - ticks[0];
        assert!(ran <= paid, "it ran for {ran}, and paid for {paid}");
    }
}

#[test]
fn a_lease_that_arrives_after_its_end_lets_nothing_run() {
    given_enough_time(|time| {
        let Some(rig) = Rig::faulty("") else { return true };
        let agent = rig.ticker();
        rig.call(format!("pause {agent}")).ok();
        rig.call(format!("set-timeout {agent} {}", time * 4)).ok();
        rig.cloud.inject(Calls::Lease, Fault::SucceedLate);
        let before = rig.cloud.requests().len();
        let last = |calls| rig.cloud.requests().split_off(before).into_iter().rfind(|seen| seen.is_among(calls));
        let resume = rig.call(format!("resume {agent}")).start();
        wait_until("the lease, or the timeout", || last(Calls::Lease).or(last(Calls::Stop)).is_some());
        drop(resume);
        rig.kill_nodes();
        let (Some(lease), None) = (last(Calls::Lease), last(Calls::Stop)) else { return false };
        let term = lease.to_steward("lease").unwrap();
        sleep(Duration::from_millis(term["leftMillis"].number()));
        rig.sandbox_becomes(&agent, "paused");
        rig.cloud.resume(&agent);

        let sandbox = rig.cloud.sandbox_of(&agent).unwrap();
        let read = |path: &str| rig.cloud.node().unwrap().exec(sandbox["sandboxID"].text(), &format!("cat {path}"));
        let notes = || serde_json::from_str::<Value>(&read(&format!("/tmp/.godel-{agent}/state"))).unwrap();
        let ticks = read("ticks").lines().count();
        rig.cloud.heal();
        wait_until("the lease to arrive", || notes()["order"] == term["order"]);
        sleep(Duration::from_secs(1));
        assert_eq!(read("ticks").lines().count(), ticks);
        true
    });
}

#[test]
fn the_time_until_a_lease_is_answered_is_charged() {
    for fault in [Fault::AnswerLate, Fault::LoseReply] {
        let Some(rig) = Rig::faulty("") else { return };
        let agent = rig.ticker();
        rig.call(format!("pause {agent}")).ok();
        let (since, before) = (now(), rig.agent(&agent)["ran"].span());
        let _resume = rig.upset(Calls::Lease, fault, || rig.call(format!("resume {agent}")).start());
        sleep(DELAY);
        rig.cloud.heal();
        rig.agent_in(&agent, "running");
        rig.await_tick(&agent);
        rig.assert_paid(&agent, since, before);
    }
}

#[test]
fn the_time_until_a_stop_arrives_is_charged() {
    let Some(rig) = Rig::faulty("") else { return };
    let agent = rig.ticker();
    let _stop = rig.upset(Calls::Stop, Fault::SucceedLate, || rig.call(format!("stop --grace 0s {agent}")).start());
    sleep(DELAY);
    rig.cloud.heal();
    rig.assert_paid(&agent, Timestamp::EPOCH, Span::ZERO);
}

#[test]
fn a_sandbox_that_was_paused_within_its_lease_is_charged_from_when_it_is_woken() {
    for fault in [Fault::AnswerLate, Fault::LoseReply] {
        let Some(rig) = Rig::faulty("poll_interval = '200ms'\n") else { return };
        let agent = rig.ticker();
        rig.upset(Calls::Connect, fault, || rig.cloud.pause(&agent));
        let since = now();
        sleep(DELAY);
        rig.cloud.heal();
        rig.await_tick(&agent);
        rig.assert_paid(&agent, since, Span::ZERO);
    }
}

//! The lease as E2B's timeout, and the meter.

use godel_events::{Span, Timestamp};
use serde_json::Value;

use super::{Rig, now};
use crate::harness::{Fields, wait_until};

/// For the template's two cores.
const DOLLAR_A_SECOND: &str = "price = { cpu_hour = 1800, gib_hour = 0 }\n";

fn end_of(rig: &Rig, agent: &str) -> Timestamp {
    rig.cloud.sandbox_of(agent).unwrap()["endAt"].time()
}

#[test]
fn with_the_node_dead_e2b_pauses_at_the_leases_end_and_only_the_lease_is_charged() {
    let rig = Rig::with(DOLLAR_A_SECOND);
    rig.call("team set default --budget 60").ok();
    let agent = rig.detach("", "echo up; until [ -e go ]; do sleep 0.05; done; echo done");
    rig.call(format!("logs -f {agent}")).start().prints("up");
    rig.kill_nodes();
    rig.sandbox_becomes(&agent, "paused");
    let paused_at = end_of(&rig, &agent);
    wait_until("some paused time", || now() > paused_at + Span::from_secs(2));

    let back_at = now();
    rig.write("go", "");
    rig.call(format!("cp go {agent}:go")).ok();
    rig.call(format!("wait {agent}")).ok();
    assert_eq!(rig.call(format!("logs {agent}")).ok(), "up\ndone");
    let charges = rig.events(&format!("--agent {agent}")).charged_times();
    let (before, after): (Vec<_>, Vec<_>) = charges.iter().partition(|charge| charge.start < back_at);
    assert!(before.iter().all(|charge| charge.end <= paused_at), "{charges:?} and a pause at {paused_at}");
    let charged = before.iter().fold(Span::ZERO, |sum, charge| sum + (charge.end - charge.start));
    assert!(charged > Span::from_secs(2) && !after.is_empty(), "{charges:?}");
}

#[test]
fn e2bs_timeout_follows_the_lease_and_a_pause_is_e2bs() {
    let rig = Rig::with("max_timeout = '20m'\n");
    let agent = rig.spawn("--timeout 10m");
    let is_near = |time: Timestamp| (end_of(&rig, &agent) - time).max(time - end_of(&rig, &agent)) < Span::MINUTE;
    wait_until("the timeout to be the lease's", || is_near(rig.agent(&agent)["deadline"].time()));
    rig.call(format!("extend {agent} 2h")).ok();
    wait_until("the plan's longest timeout", || is_near(now() + Span::MINUTE * 20));
    rig.call(format!("set-timeout {agent} 5m")).ok();
    wait_until("a shorter timeout", || is_near(rig.agent(&agent)["deadline"].time()));

    rig.call(format!("pause {agent}")).ok();
    rig.sandbox_becomes(&agent, "paused");
    let (ran, connects) = (rig.agent(&agent)["ran"].span(), rig.count("/connect"));
    rig.kill_nodes();
    assert_eq!((rig.agent(&agent)["ran"].span(), rig.count("/connect")), (ran, connects));
    let resumed_at = now();
    rig.call(format!("resume {agent}")).ok();
    rig.exec(&agent, "sleep 0.5");
    rig.call(format!("stop {agent}")).ok();
    let more = rig.agent(&agent)["ran"].span() - ran;
    assert!(Span::from_millis(500) <= more && more <= now() - resumed_at, "{more}");
}

#[test]
fn a_sandbox_that_is_paused_or_killed_from_outside_is_noticed_by_one_listing() {
    let rig = Rig::with("poll_interval = '200ms'\n");
    rig.cloud.set_page_size(2);
    let agents = [(); 3].map(|()| rig.spawn(""));
    let (listings, asked) = (rig.count("/sandboxes"), rig.cloud.requests().len());
    wait_until("some listings", || rig.count("/sandboxes") > listings + 6);
    let is_about_one = |seen: &&crate::harness::Seen| seen.method == "GET" && seen.uri.path() != "/v2/sandboxes";
    assert_eq!(rig.cloud.requests()[asked..].iter().filter(is_about_one).count(), 0);

    rig.cloud.pause(&agents[1]);
    assert_eq!(rig.exec(&agents[1], "echo back"), "back");
    rig.cloud.kill(&agents[0]);
    assert_eq!(rig.agent_in(&agents[0], "failed")["reason"], "sandbox_lost");
    assert_eq!(rig.agents("").len(), 2);
}

#[test]
fn usage_comes_from_e2bs_metrics() {
    let rig = Rig::new();
    let agent = rig.detach("", "while :; do :; done");
    let is_used = |usage: &Value| ["cpu_millis", "memory_bytes"].iter().all(|what| usage[what].as_u64() > Some(0));
    rig.agent_once(&agent, |agent| is_used(&agent["usage"]));
    assert!(rig.count("/metrics") > 0);
}

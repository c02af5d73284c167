//! Three nodes under load, while nodes die and freeze, the broker restarts and Redis is flushed.

use std::{thread, time::Duration};

use godel_events::Money;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{job, load::Load, result};
use crate::harness::{Cluster, DOLLAR_A_SECOND, Fields, at_once, host, wait_until};

/// At a dollar a second, this is also how many seconds a team's agents may run in all.
const BUDGET: usize = 24;
/// Adds a byte to a file for each half second that it has run.
const METER: &str = "while sleep 0.5; do printf . >> meter; done";

type Fault = fn(&Cluster, &Load);

#[test]
fn nothing_acknowledged_is_lost_or_repeated_when_nodes_or_redis_fail() {
    let Some(cluster) = Cluster::new() else { return };
    endure(cluster, &[("kill", kill_a_node), ("freeze", freeze_a_node), ("flush", flush_redis)]);
}

#[test]
fn nothing_acknowledged_is_lost_or_repeated_when_the_broker_fails() {
    let Some(cluster) = Cluster::with_own_broker() else { return };
    a_slow_broker_makes_no_read_stale(&endure(cluster, &[("broker", restart_the_broker)]));
}

/// Three nodes under load go through each fault, while a team spends its budget.
fn endure(cluster: Cluster, faults: &[(&str, Fault)]) -> Cluster {
    let cluster = cluster.configured(DOLLAR_A_SECOND).start(3);
    let load = Load::on(&cluster);
    load.during(|| {
        for (name, fault) in faults {
            let (team, spenders) = start_spending(&cluster, name);
            fault(&cluster, &load);
            cluster.settle();
            load.goes_on();
            assert_within_budget(&cluster, &team, &spenders);
        }
    });
    at_once(&cluster.nodes, |node| node.call("verify").ok());
    load.check();
    cluster
}

/// Node 1 misses a write, and then cannot ask the broker for a few seconds.
fn a_slow_broker_makes_no_read_stale(cluster: &Cluster) {
    let (broker, team, api) = (cluster.broker.as_ref().unwrap(), cluster.team_led_by(0, "slow"), cluster.api(1));
    cluster[1].signal(Signal::STOP);
    // The first write may still reach it, in the answer to a fetch that it has sent.
    for quota in 1..=3 {
        cluster[0].call(format!("team set {team} --max-agents {quota}")).ok();
    }
    broker.signal(Signal::STOP);
    cluster[1].signal(Signal::CONT);
    let read = thread::scope(|scope| {
        let read = scope.spawn(|| api.get(&format!("teams/{team}")));
        thread::sleep(Duration::from_secs(3));
        broker.signal(Signal::CONT);
        read.join().unwrap()
    });
    assert!(read.status == 503 || read.json()["max_agents"] == 3, "{}", read.text());
}

/// Node 0 is the one that suffers. It leads the team, which has an agent on each node.
fn start_spending(cluster: &Cluster, stem: &str) -> (String, Vec<String>) {
    let team = cluster.team_led_by(0, stem);
    cluster[1].call(format!("team set {team} --budget {BUDGET} --period total")).ok();
    let agents = at_once(&cluster.nodes, |node| node.detach(&format!("--team {team}"), METER));
    (team, agents)
}

fn assert_within_budget(cluster: &Cluster, team: &str, agents: &[String]) {
    let limit: Money = BUDGET.to_string().parse().unwrap();
    wait_until("the budget to run out", || {
        let budget = cluster[1].budget(team);
        assert!(budget["spent"].money() + budget["held"].money() <= limit, "{budget}");
        budget["exhausted"] == true && budget["held"] == "0.00"
    });
    let (mut half_seconds, events) = (0, cluster[2].events(&format!("--team {team}")));
    for agent in agents {
        assert_eq!(cluster[1].agent_in(agent, "paused")["reason"], "budget_exhausted");
        let meter = cluster.api(1).get(&format!("agents/{agent}/files?path=meter"));
        let ticks = if meter.status == 404 { 0 } else { meter.text().len() };
        // A sleep goes on while its sandbox is frozen, so each lease can bring one tick early.
        half_seconds += ticks.saturating_sub(events.about(agent).charged_times().len());
    }
    assert!(half_seconds <= BUDGET * 2, "team {team} ran for {half_seconds} half seconds");
    assert_eq!(events.kinds("budget."), ["warning", "exhausted"]);
    assert_eq!(events.charged(), cluster[0].budget(team)["spent"].money());
}

fn kill_a_node(cluster: &Cluster, load: &Load) {
    let team = cluster.team_led_by(0, "orphan");
    cluster[0].call(format!("team set {team}")).ok();
    cluster[0].end(Signal::KILL);
    let (asked, remote) = (cluster[1].call(format!("run --team {team} -- echo on")).start(), job("echo on"));
    assert_eq!(result(cluster.kafka.ask("orphan", &team, "agent.run", remote))["stdout"], "on\n");
    assert_eq!(asked.exits(0).text(), "on");
    load.goes_on();
    cluster.revive();
}

/// What waits in the frozen node's sockets would be right by all that it knows, and is wrong by now.
fn freeze_a_node(cluster: &Cluster, load: &Load) {
    let team = cluster.team_led_by(0, "stale");
    cluster[0].call(format!("team set {team} --max-agents 2")).ok();
    let bystander = cluster[1].detach(&format!("--team {team}"), "exec sleep 3000");
    wait_until("it to sleep", || host::workload(&bystander).iter().any(|process| process.name == "sleep"));
    let (api, before) = (cluster.api(0), host::workload(&bystander));
    cluster[0].signal(Signal::STOP);
    thread::scope(|scope| {
        let late = |id: &str| json!({ "id": id, "team": team, "type": "agent.spawn" });
        let ask = |command: Value| -> Value {
            api.request(Method::POST, "commands").json(&command).send().unwrap().json().unwrap()
        };
        let (refused, repeated) = (late("refused"), late("repeated"));
        let [refused, repeated] = [refused, repeated].map(|command| scope.spawn(move || ask(command)));

        let leads = |node: usize| cluster[node].status()["leads"].items().len();
        wait_until("the others to take over", || leads(1) + leads(2) == 6);
        let first = cluster.api(2).submit(&late("repeated"), true).unwrap().result();
        load.goes_on();
        cluster[0].signal(Signal::CONT);
        assert_eq!(refused.join().unwrap()["error"]["code"], "quota_exceeded");
        assert_eq!(result(repeated.join().unwrap())["agent"], first["agent"]);
    });
    cluster.settle();
    assert_eq!(cluster[0].events(&format!("--team {team}")).of("agent.requested").len(), 2);
    assert_eq!(host::workload(&bystander), before);
}

fn restart_the_broker(cluster: &Cluster, _: &Load) {
    let broker = cluster.broker.as_ref().unwrap();
    broker.stop();
    assert_ne!(cluster[1].agents("").len(), 0, "reads go on without the broker");
    broker.start();
}

fn flush_redis(cluster: &Cluster, load: &Load) {
    assert_eq!(cluster.redis.ask("flushall"), "OK");
    for veteran in &load.veterans {
        let (prefix, agent, team) = (&cluster.kafka.prefix, &veteran.agent, &veteran.team);
        let exists = format!("exists {prefix}:health:{agent} {prefix}:balance:{team}");
        wait_until("Redis to fill again", || cluster.redis.ask(&exists) == "2");
    }
}

//! Redis shows health and balances, and decides nothing.

use godel_events::Money;
use serde_json::{Value, json};

use super::audit::close_the_books;
use crate::harness::{Cluster, DOLLAR_A_SECOND, Fields, wait_until};

#[test]
fn redis_changes_no_budget_decision_and_fills_again_by_itself() {
    let Some(cluster) = Cluster::new() else { return };
    let cluster = cluster.with_env("GODEL_HEALTH_INTERVAL", "5s").configured(DOLLAR_A_SECOND).start(2);
    let watched = cluster[0].spawn("--timeout 1h");
    cluster[0].call("team set quiet --budget 7").ok();
    let is_filled = || wait_until_filled(&cluster, &watched, "quiet");
    is_filled();

    assert_eq!(cluster.redis.ask("flushall"), "OK");
    is_filled();
    spend_a_budget(&cluster, "flushed", || assert_eq!(cluster.redis.ask("flushall"), "OK"));
    wait_until_filled(&cluster, &watched, "flushed");

    cluster.redis.stop();
    spend_a_budget(&cluster, "down", || {});
    assert_eq!(cluster[1].agents("--team default")[0]["state"], "running");
    cluster.redis.start();
    wait_until_filled(&cluster, &watched, "down");
    close_the_books(&cluster);
}

/// Node 1 can list the health of an agent of node 0 only through Redis.
fn wait_until_filled(cluster: &Cluster, agent: &str, team: &str) {
    let stored = |kind: &str, name: &str| {
        let text = cluster.redis.ask(&format!("get {}:{kind}:{name}", cluster.kafka.prefix));
        serde_json::from_str::<Value>(&text).unwrap_or_default()
    };
    wait_until("health in Redis", || stored("health", agent)["healthy"] == true);
    wait_until("health on the other node", || cluster[1].agents("--team default")[0]["health"]["healthy"] == true);
    wait_until("a balance in Redis", || {
        let (stored, budget) = (stored("balance", team), cluster[1].budget(team));
        budget.as_object().unwrap().iter().all(|(field, value)| stored[field] == *value)
    });
}

/// What fits is admitted, the limit holds, and then nothing is admitted until it is raised.
fn spend_a_budget(cluster: &Cluster, team: &str, meanwhile: impl Fn()) {
    let (limit, spawn): (Money, _) = ("12".parse().unwrap(), json!({ "team": team, "type": "agent.spawn" }));
    cluster[0].call(format!("team set {team} --budget 12 --period total")).ok();
    let agent = cluster[0].spawn(&format!("--team {team}"));
    wait_until("the budget to run out", || {
        meanwhile();
        let budget = cluster[1].budget(team);
        assert!(budget["spent"].money() + budget["held"].money() <= limit, "{budget}");
        budget["exhausted"] == true && budget["held"] == "0.00"
    });
    assert!(cluster[0].budget(team)["spent"].money() >= "11".parse().unwrap());
    assert_eq!(cluster[1].agent_in(&agent, "paused")["reason"], "budget_exhausted");
    for node in 0..2 {
        meanwhile();
        cluster.api(node).submit(&spawn, true).unwrap().refuses(402, "budget_exhausted", &[]);
    }
    cluster[0].call(format!("stop {agent} --grace 0s")).ok();
    cluster[1].call(format!("team set {team} --budget 1000")).ok();
    cluster[0].call(format!("run --team {team} -- true")).ok();
}

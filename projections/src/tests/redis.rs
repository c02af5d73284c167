//! Health and balances, shared through a real Redis.

use std::{
    fs,
    net::TcpListener,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use godel_events::Usage;

use super::*;
use crate::{Health, HealthBoard, RedisBoard};

/// Shorter than the time between full writings, so that none of those makes a test pass.
const PATIENCE: Duration = Duration::from_secs(12);

struct Redis {
    folder: TempDir,
    port: u16,
}

impl Redis {
    fn new() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let redis = Self { folder: TempDir::new().unwrap(), port };
        redis.start();
        redis
    }

    fn script(&self, action: &str) -> Command {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/services/redis"));
        script.arg(action).arg(self.folder.path());
        script
    }

    fn start(&self) {
        assert!(self.script("start").arg(self.port.to_string()).status().unwrap().success());
    }

    fn stop(&self) {
        self.signal("-CONT");
        self.script("stop").status().unwrap();
    }

    fn signal(&self, signal: &str) {
        if let Ok(pid) = fs::read_to_string(self.folder.path().join("pid")) {
            Command::new("sh").args(["-c", r#"kill "$@""#, "sh", signal, pid.trim()]).status().unwrap();
        }
    }

    fn board(&self) -> RedisBoard {
        RedisBoard::connect(&format!("127.0.0.1:{}", self.port), "p").unwrap()
    }

    fn ask<T: ::redis::FromRedisValue>(&self, line: &str) -> T {
        let mut connection = ::redis::Client::open(("127.0.0.1", self.port)).unwrap().get_connection().unwrap();
        ::redis::Cmd::new().arg(Vec::from_iter(line.split(' '))).query(&mut connection).unwrap()
    }

    fn get(&self, key: &str) -> Value {
        self.ask::<Option<String>>(&format!("GET p:{key}")).map_or(Value::Null, |json| parsed(&json))
    }

    #[track_caller]
    fn once(&self, key: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_until(|| holds(&self.get(key)));
        self.get(key)
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.stop();
    }
}

#[track_caller]
fn wait_until(holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "waited in vain");
        thread::sleep(Duration::from_millis(20));
    }
}

fn rig_on(redis: &Redis) -> Rig {
    let mut rig = Rig::new();
    rig.views.close();
    rig.views = Projections::open_with(&rig.file(), rig.journal.clone(), Arc::new(redis.board())).unwrap();
    rig
}

fn check(seconds: u64) -> Health {
    Health { checked_at: at(seconds), healthy: true, usage: Some(Usage { cpu_millis: seconds, ..Usage::default() }) }
}

fn agent(number: u64) -> AgentId {
    AgentId::mint(&parsed("ml"), number)
}

#[test]
fn every_node_sees_the_latest_check_until_the_agent_ends() {
    let redis = Redis::new();
    let (host, other) = (redis.board(), redis.board());
    let agents = Vec::from_iter((0..600).map(agent));
    agents.iter().zip(0..).for_each(|(agent, seconds)| host.note(agent, check(seconds)));
    let expected = Vec::from_iter((0..600).map(|seconds| Some(check(seconds))));
    wait_until(|| other.look_up(&Vec::from_iter(&agents)) == expected);

    other.note(&agents[9], check(8));
    other.note(&agents[10], check(11));
    wait_until(|| host.look_up(&[&agents[10]]) == [Some(check(11))]);
    assert_eq!(other.look_up(&[&agents[9]]), [Some(check(9))]);

    drop(host);
    agents.iter().for_each(|agent| other.forget(agent));
    wait_until(|| redis.ask::<Vec<String>>("KEYS p:health:*").is_empty());
}

#[test]
fn a_balance_follows_the_ledger_and_replaces_only_older_ones() {
    let redis = Redis::new();
    redis.ask::<()>(r#"SET p:balance:ahead {"version":[10,0]}"#);
    redis.ask::<()>(r#"SET p:balance:later {"version":[1,99999999999999]}"#);
    redis.ask::<()>(r#"SET p:balance:earlier {"version":[1,0]}"#);
    redis.ask::<()>("LPUSH p:balance:ml nonsense");
    let mut rig = rig_on(&redis);
    for team in ["ahead", "later", "earlier"] {
        rig.tell_team(team, 0, &[team_set(json!({}))]);
    }
    rig.tell_team("ml", 0, &[team_set(json!({ "budget": 5, "period": "total" }))]);
    let agent = rig.spawn("ml", 0, json!({}));
    rig.tell(&agent, 5, &[leased(0, 9), charged(0, 5), ("lease.recalled", json!({ "until": at(5) }))]);

    wait_until(|| redis.ask::<String>("TYPE p:balance:ml") == "string");
    let expected = json!({
        "team": "ml", "sequence": 5, "agents": 1, "limit": "5.00", "spent": "0.000005", "held": "0.000004",
        "accrued": "0.00", "period": "total", "period_start": Timestamp::EPOCH, "period_end": null,
        "exhausted": false, "version": [5, 0],
    });
    assert_eq!(redis.once("balance:ml", |balance| balance["sequence"] == 5), expected);
    let is_replaced = |team| redis.get(&format!("balance:{team}")).get("team").is_some();
    assert_eq!(["ahead", "later", "earlier"].map(is_replaced), [false, false, true]);
    assert!((1..=60).contains(&redis.ask::<i64>("TTL p:balance:ml")));
}

#[test]
fn everything_comes_back_after_a_flush_or_a_restart_from_an_old_dump() {
    let redis = Redis::new();
    let mut rig = rig_on(&redis);
    let agent = rig.spawn("ml", 0, json!({}));
    let expect = |agents: u64| {
        redis.once("balance:ml", |balance| balance["agents"] == agents);
        redis.once(&format!("health:{agent}"), |health| health["usage"]["cpu_millis"] == agents);
    };
    rig.views.note_health(&agent, check(1));
    expect(1);
    redis.ask::<()>("FLUSHALL");
    expect(1);

    redis.ask::<()>("SAVE");
    rig.spawn("ml", 0, json!({}));
    rig.views.note_health(&agent, check(2));
    expect(2);
    redis.ask::<()>("CONFIG SET save ");
    redis.stop();
    redis.start();
    expect(2);
}

#[tokio::test]
async fn a_node_shows_its_own_agents_while_redis_hangs() {
    let redis = Redis::new();
    let mut rig = rig_on(&redis);
    let (agent, board) = (rig.spawn("ml", 0, json!({})), rig.views.shared.health.clone());
    wait_until(|| board.is_up() == Some(true));

    redis.signal("-STOP");
    rig.views.note_health(&agent, check(1));
    assert_eq!(rig.show(&agent, 1).await.usage, check(1).usage);
    assert!(rig.views.render_metrics(at(1)).await.contains("\ngodel_redis_up 0\n"));

    redis.signal("-CONT");
    redis.once(&format!("health:{agent}"), Value::is_object);
    wait_until(|| board.is_up() == Some(true));
}

#[test]
fn a_malformed_url_is_refused_without_its_password() {
    for (url, advice) in
        [("http://:hunter2@localhost", "redis://"), ("rediss://:hunter2@localhost", "TLS"), ("", "HOST")]
    {
        let error = RedisBoard::connect(url, "p").err().unwrap().to_string();
        assert!(error.contains(advice) && !error.contains("hunter2"), "{error}");
    }
}

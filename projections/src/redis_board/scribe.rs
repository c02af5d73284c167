//! The thread that writes to Redis: what has changed, and everything whenever some may have been lost.

use std::{
    mem,
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant, SystemTime},
};

use godel_events::AgentId;
use redis::Cmd;
use serde::Serialize;

use super::{Board, link::KEYS_AT_ONCE, locked};
use crate::HealthBoard;

const WRITE_EVERY: Duration = Duration::from_millis(250);
const RECONNECT_EVERY: Duration = Duration::from_secs(1);
const REWRITE_EVERY: Duration = Duration::from_secs(15);
/// Clears away what a lost node, an old dump or another journal left behind.
const EXPIRY_SECONDS: u64 = 60;
const PUT: &str = include_str!("put.lua");

pub struct Scribe {
    board: Weak<Board>,
    /// Of a key that only this scribe writes, so that its absence tells of a flush.
    name: String,
    rewrite_at: Instant,
}

impl Scribe {
    pub fn of(board: &Arc<Board>) -> Self {
        let name = format!("{:016x}", rand::random::<u64>());
        Self { board: Arc::downgrade(board), name, rewrite_at: Instant::now() }
    }

    pub fn run(mut self) {
        while let Some(written) = self.board.upgrade().map(|board| self.write(&board)) {
            thread::sleep(written.map_or(RECONNECT_EVERY, |()| WRITE_EVERY));
        }
    }

    /// What a failure leaves unwritten is made up for after reconnecting.
    fn write(&mut self, board: &Board) -> Option<()> {
        let mut sign = redis::cmd("SET");
        sign.arg(board.key("writer", &self.name)).arg(1).arg("GET").arg("EX").arg(EXPIRY_SECONDS);
        let is_intact = match board.link.ask::<Option<u8>>(&sign) {
            Some(signature) => signature.is_some(),
            None => board.link.reconnect(&sign).map(|()| false)?,
        };
        let everything = !is_intact || Instant::now() >= self.rewrite_at;
        if everything {
            self.rewrite_at = Instant::now() + REWRITE_EVERY;
        }
        let changes: Vec<_> = health(board, everything).into_iter().chain(balances(board, everything)).collect();
        changes.chunks(KEYS_AT_ONCE).try_for_each(|changes| board.link.ask(&put(changes)))
    }
}

/// A key and its new value, which is empty to remove it.
type Change = (String, String);

fn health(board: &Board, everything: bool) -> Vec<Change> {
    let mut agents = mem::take(&mut *locked(&board.changed));
    if everything {
        agents.extend(board.own.agents());
    }
    let agents: Vec<&AgentId> = agents.iter().collect();
    let values = board.own.look_up(&agents).into_iter();
    let values = values.map(|health| health.map(|health| versioned(&health, &[health.checked_at.millis()])));
    agents.iter().map(|agent| board.health_key(agent)).zip(values.map(Option::unwrap_or_default)).collect()
}

fn balances(board: &Board, everything: bool) -> Vec<Change> {
    let Some(feed) = &mut *locked(&board.balances) else { return Vec::new() };
    if everything {
        feed.rewind();
    }
    let changes = feed.read(SystemTime::now().into()).into_iter().map(|balance| {
        let version = [balance.sequence, balance.budget.period_start.millis()];
        (board.key("balance", balance.team.as_str()), versioned(&balance, &version))
    });
    changes.collect()
}

fn versioned(value: &impl Serialize, version: &[u64]) -> String {
    let mut value = serde_json::json!(value);
    value["version"] = version.into();
    value.to_string()
}

fn put(changes: &[Change]) -> Cmd {
    let (keys, values): (Vec<_>, Vec<_>) = changes.iter().map(|(key, value)| (key, value)).unzip();
    let mut command = redis::cmd("EVAL");
    command.arg(PUT).arg(keys.len()).arg(keys).arg(values).arg(EXPIRY_SECONDS);
    command
}

//! A month of charges. Nobody can wait for it, so it is written straight into a journal.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::Result;
use godel_events::{AgentId, Money, Principal, Record, Span, TeamName, Timestamp, TreeId, tree::Limits};
use godel_journal::{Entry, Journal, SqliteJournal};
use serde_json::{Value, json};

use crate::wait;

pub const MONTH: &str = "2026-10";
const TEAMS: u64 = 20;
const USERS: u64 = 199;
const PROJECTS: u64 = 47;
/// Together they make a million entries.
const AGENTS: u64 = 80_000;
const CHARGES_EACH: u64 = 10;
const TREES: u64 = 2_000;
const CALLS_EACH: u64 = 100;
const NANOS_EACH: u64 = 12_345_678;
const LEASE: Span = Span::from_secs(1800);

pub fn total() -> Money {
    Money::from_nanos((AGENTS * CHARGES_EACH + TREES * CALLS_EACH) * NANOS_EACH)
}

pub fn write(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let journal = SqliteJournal::open(&folder.join("journal.db"))?;
    let (mut writer, mut entries) = (journal.claim(0)?, Vec::new());
    let (month, mut sequences) = (format!("{MONTH}-01").parse::<Timestamp>()?, BTreeMap::new());
    for number in 0..AGENTS {
        let team: TeamName = format!("team-{}", number / 7 % TEAMS).parse()?;
        // On the half hour, so that no charge crosses midnight.
        let start = month + LEASE * (number * 30 * 48 / AGENTS);
        let has_tree = number % (AGENTS / TREES) == 0;
        let lives = [Some(agent(&team, number, start)), has_tree.then(|| tree(&team, number, start))];
        for events in lives.into_iter().flatten() {
            let sequence = sequences.entry(team.clone()).or_insert(1);
            let record = Record::new(team.clone(), *sequence, start, Principal::Admin);
            let record = Record { events: serde_json::from_value(events)?, ..record };
            *sequence += record.events.len() as u64;
            entries.push(Entry::of(team.to_string(), record.encode()));
        }
        if number % 1000 == 999 {
            wait::go_on()?;
            writer.commit(&std::mem::take(&mut entries))?;
        }
    }
    Ok(())
}

fn user(number: u64) -> String {
    format!("user-{}@example.com", number % USERS)
}

/// One in four has a label that no other has.
fn agent(team: &TeamName, number: u64, start: Timestamp) -> Value {
    let id = AgentId::mint(team, rand::random());
    let event = |kind: &str, data: Value| json!({ "agent": id, "type": kind, "data": data });
    let mut labels = json!({ "project": format!("project-{}", number % PROJECTS) });
    if number.is_multiple_of(4) {
        labels["job"] = json!(number.to_string());
    }
    let spec = json!({
        "resources": { "cpu": 1, "memory": "1Gi", "pids": 64 }, "node": "gone", "timeout": "5h", "grace": "5s",
        "restart": "never", "labels": labels, "outputs": [], "user": user(number),
    });
    let runtime = if number.is_multiple_of(3) { "kata" } else { "worktree" };
    let (amount, rate) = (Money::from_nanos(NANOS_EACH), Money::from_nanos(NANOS_EACH * 2));
    let (cost, ran) = (Money::from_nanos(NANOS_EACH * CHARGES_EACH), LEASE * CHARGES_EACH);
    let offer = json!({ "runtime": runtime, "isolation": "namespace", "price": { "cpu_hour": rate, "gib_hour": 0 } });
    let mut events = vec![
        event("agent.requested", json!({ "spec": spec, "offer": offer })),
        event("lease.granted", json!({ "from": start, "until": start + ran, "rate": rate, "hold": cost })),
    ];
    events.extend((0..CHARGES_EACH).map(|lease| start + LEASE * lease).map(|from| {
        event("cost.charged", json!({ "from": from, "to": from + LEASE, "rate": rate, "amount": amount }))
    }));
    let end = json!({ "reason": "timeout", "cost": cost, "ran": ran, "outputs": [], "warnings": [] });
    events.extend([event("lease.released", json!({})), event("agent.stopped", end)]);
    events.into()
}

fn tree(team: &TeamName, number: u64, start: Timestamp) -> Value {
    let id = TreeId::mint(team, rand::random());
    let event = |kind: &str, data: Value| json!({ "tree": id, "type": kind, "data": data });
    let model = |alias| json!({ "alias": alias, "api": "openai", "url": "", "name": alias, "max_output_tokens": 9 });
    let spec = json!({
        "question": "why?", "context": { "origin": { "uri": "/context" }, "include": [], "exclude": [] },
        "host": "gone", "model": model("large"), "sub_model": model("small"), "cache": false, "user": user(number),
        "limits": Limits::default(),
        "sandbox": { "resources": { "cpu": 1, "memory": "1Gi", "pids": 64 }, "by_administrator": false },
    });
    let mut events = vec![event("tree.started", json!({ "spec": spec, "deadline": start + LEASE }))];
    let (amount, cost) = (Money::from_nanos(NANOS_EACH), Money::from_nanos(NANOS_EACH * CALLS_EACH));
    for call in 0..CALLS_EACH {
        let data = json!({
            "call": call.to_string(), "node": "root", "turn": 1, "purpose": "query", "digest": call.to_string(),
            "model": if call.is_multiple_of(10) { "large" } else { "small" }, "occurrence": 0,
            "attempt": 1, "hold": amount, "diverged": false,
            "at": start, "cost": amount, "estimated": false, "overrun": 0,
            "tokens": { "input": 1000, "cache_read": 0, "cache_write": 0, "output": 100 },
        });
        events.extend([event("call.started", data.clone()), event("call.finished", data)]);
    }
    let end = json!({
        "state": "cancelled", "reason": "cancelled", "cost": cost, "model_cost": cost, "sandbox_cost": 0,
        "calls": CALLS_EACH,
    });
    events.push(event("tree.finished", end));
    events.into()
}

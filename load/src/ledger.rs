//! A month's report over a million entries of the ledger, beside the same sum in plain SQL.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use godel_events::{AgentId, Money, Principal, Record, Span, TeamName, Timestamp, TreeId, tree::Limits};
use godel_journal::{Entry, Journal, SqliteJournal};
use rusqlite::{Connection, OpenFlags};
use serde_json::{Value, json};

use crate::{
    node::Node,
    report::{Samples, Target, bars, row},
    wait::{self, block_on},
};

const MONTH: &str = "2026-10";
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
const ROUNDS: usize = 5;
/// The read models start from nothing.
const CATCHING_UP: Duration = Duration::from_mins(15);

/// Each breakdown, with what plain SQL groups the entries by.
const BREAKDOWNS: [(&str, &str); 10] = [
    ("team", "team"),
    ("user", "user"),
    ("agent", "agent"),
    ("tree", "tree"),
    ("label:project", "(SELECT value FROM labels WHERE agent = charges.agent AND key = 'project')"),
    ("label:job", "(SELECT value FROM labels WHERE agent = charges.agent AND key = 'job')"),
    ("runtime", "runtime"),
    ("model", "model"),
    ("day", "start / 86400000"),
    ("team,user,model,day", "team, user, model, start / 86400000"),
];

pub fn run(scratch: &Path) -> Result<()> {
    let folder = scratch.join("node");
    write_history(&folder.join("journal"))?;
    let node = Node::new(&folder, Vec::new())?;
    let total = json!(Money::from_nanos((AGENTS * CHARGES_EACH + TREES * CALLS_EACH) * NANOS_EACH));
    wait::at_most(CATCHING_UP, "the read models", || {
        wait::pause(Duration::from_secs(1)).map(|()| node.read("costs").is_ok())
    })?;
    let views = Connection::open_with_flags(folder.join("cache/views.db"), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for (by, columns) in BREAKDOWNS {
        let mut report = Value::Null;
        let round = |_| {
            let began = Instant::now();
            let body = block_on(async {
                anyhow::Ok(node.get(&format!("costs?month={MONTH}&by={by}")).await?.bytes().await?)
            })?;
            let took = began.elapsed();
            report = serde_json::from_slice(&body)?;
            ensure!(report["total"] == total, "by {by} the total is {}, and not {total}", report["total"]);
            wait::go_on().map(|()| took)
        };
        let took = (0..ROUNDS).map(round).collect::<Result<Samples>>()?.median();
        let began = Instant::now();
        let sql = format!("SELECT count(*) FROM (SELECT sum(amount) FROM charges GROUP BY {columns})");
        let groups: u32 = views.query_row(&sql, [], |row| row.get(0))?;
        let plain = began.elapsed().as_secs_f64() * 1e3;
        ensure!(report["rows"].as_array().map(Vec::len) == groups.try_into().ok(), "by {by} SQL has {groups} rows");
        row(
            &format!("A month of 1,000,000 charges by `{by}`, in {groups} rows"),
            format_args!("{took:.0} ms"),
            format_args!("`GROUP BY` over the entries: {plain:.0} ms"),
            Target("Under 1 s", took < 1000.0),
        );
        ours.push((by, took));
        theirs.push(plain);
    }
    ours.push(("Fastest GROUP BY", theirs.into_iter().fold(f64::INFINITY, f64::min)));
    bars("A report on 1,000,000 charges, ms", &ours)
}

/// Nobody can wait a month for it, so it is written straight into a journal.
fn write_history(folder: &Path) -> Result<()> {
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

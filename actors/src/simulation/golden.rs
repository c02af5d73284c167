//! Pins the stored formats. The files in `golden/` are history: add to them, never rewrite them.

use std::collections::BTreeSet;

use godel_events::{AgentEvent, CloudEvent, KeyEvent, Record, TeamEvent, TeamName};
use serde_json::{Value, json};

use crate::{
    Audit,
    partition::checkpoint::{LAYOUT, encode},
};

const JOURNAL: &str = include_str!("../../golden/journal-1.jsonl");
const EVENTS: &str = include_str!("../../golden/events-1.jsonl");

fn records() -> impl Iterator<Item = Record> {
    JOURNAL.lines().map(|line| Record::decode(line.as_bytes()).unwrap())
}

#[test]
fn records_are_read_and_written_as_they_always_were() {
    for (record, line) in records().zip(JOURNAL.lines()) {
        assert_eq!(String::from_utf8(record.encode()).unwrap(), line);
    }
    let published = records().flat_map(|record| Vec::from_iter(record.cloud_events()));
    assert!(published.eq(EVENTS.lines().map(|line| serde_json::from_str::<CloudEvent>(line).unwrap())));
}

#[test]
fn every_type_of_event_is_pinned() {
    let schemas =
        [schemars::schema_for!(AgentEvent), schemars::schema_for!(TeamEvent), schemars::schema_for!(KeyEvent)];
    let variants = schemas.iter().flat_map(|schema| schema.get("oneOf").and_then(Value::as_array).unwrap());
    let declared = BTreeSet::from_iter(variants.map(|variant| variant["properties"]["type"]["const"].to_string()));
    let pinned =
        BTreeSet::from_iter(records().flat_map(|record| record.events).map(|event| json!(event)["type"].to_string()));
    assert_eq!(pinned, declared);
}

#[test]
fn the_pinned_journal_replays_to_the_same_money_and_checkpoints() {
    let (mut audit, mut checkpoints) = (Audit::default(), blake3::Hasher::new());
    for record in records() {
        audit.check(&record).unwrap();
        checkpoints.update(&encode(&(&audit.state.teams, &audit.state.agents)));
    }
    assert_eq!(audit.problems, [""; 0]);
    assert_eq!(audit.state.teams[&TeamName::default_team()].balance().spent_total.to_string(), "0.91583");
    let digest = checkpoints.finalize().to_hex();
    assert_eq!(
        (LAYOUT, &digest[..16]),
        (1, "78c3aecb70a1799f"),
        "a core has changed: raise LAYOUT, then update both here"
    );
}

#[test]
fn a_newer_record_is_refused_by_name() {
    let newer = JOURNAL.lines().next().unwrap().replace("\"version\":1", "\"version\":2");
    assert!(Record::decode(newer.as_bytes()).unwrap_err().message.contains("upgrade Godel"));
}

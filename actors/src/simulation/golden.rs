//! Pins the stored formats. The files in `golden/` are history: add to them, never rewrite them.

use std::collections::BTreeSet;

use godel_events::{AgentEvent, KeyEvent, Record, TeamEvent, TeamName, tree::TreeEvent};
use schemars::schema_for;
use serde_json::{Value, json};

use crate::{
    Audit,
    partition::checkpoint::{LAYOUT, encode},
};

/// A journal, the events that it publishes, and what its default team spends.
macro_rules! history {
    ($name:literal, $spent:literal) => {
        (
            include_str!(concat!("../../golden/journal-", $name, ".jsonl")),
            include_str!(concat!("../../golden/events-", $name, ".jsonl")),
            $spent,
        )
    };
}

const HISTORIES: &[(&str, &str, &str)] = &[
    history!("1", "0.91583"),
    history!("1-trees", "0.06"),
    history!("1-timeouts", "0.02"),
    history!("1-snapshots", "0.000019498"),
    history!("1-access", "0.00"),
    history!("1-breakers", "0.00"),
    history!("1-outside", "0.26"),
    history!("1-runtimes", "0.09"),
    history!("1-shares", "0.05"),
    history!("1-templates", "0.00"),
    history!("1-webhooks", "0.00"),
];

fn records(journal: &str) -> impl Iterator<Item = Record> {
    journal.lines().map(|line| Record::decode(line.as_bytes()).unwrap())
}

/// A later release may add fields, and nothing else.
fn has_all_of(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(field, old)| new.get(field).is_some_and(|new| has_all_of(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| has_all_of(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn records_are_read_whole_and_written_with_all_that_they_had() {
    for &(journal, events, _) in HISTORIES {
        let published = records(journal).flat_map(|record| Vec::from_iter(record.cloud_events()));
        let written = Vec::from_iter(records(journal).map(|it| json!(it)).chain(published.map(|it| json!(it))));
        let pinned = Vec::from_iter(journal.lines().chain(events.lines()));
        assert_eq!(written.len(), pinned.len());
        for (new, old) in written.iter().zip(pinned) {
            assert!(has_all_of(new, &serde_json::from_str(old).unwrap()), "{old}\nis now\n{new}");
        }
    }
}

#[test]
fn every_type_of_event_is_pinned() {
    let schemas = [schema_for!(AgentEvent), schema_for!(TreeEvent), schema_for!(TeamEvent), schema_for!(KeyEvent)];
    let variants = schemas.iter().flat_map(|schema| schema.get("oneOf").and_then(Value::as_array).unwrap());
    let declared = BTreeSet::from_iter(variants.map(|variant| variant["properties"]["type"]["const"].to_string()));
    let events = HISTORIES.iter().flat_map(|(journal, ..)| records(journal)).flat_map(|record| record.events);
    assert_eq!(BTreeSet::from_iter(events.map(|event| json!(event)["type"].to_string())), declared);
}

#[test]
fn the_pinned_journals_replay_to_the_same_money_and_checkpoints() {
    let mut checkpoints = blake3::Hasher::new();
    for &(journal, _, spent) in HISTORIES {
        let mut audit = Audit::default();
        for record in records(journal) {
            audit.check(&record).unwrap();
            checkpoints.update(&encode(&(&audit.state.teams, &audit.state.agents, &audit.state.trees)));
        }
        assert_eq!(audit.problems, [""; 0]);
        assert_eq!(audit.state.teams[&TeamName::default_team()].balance().spent_total.to_string(), spent);
    }
    let digest = checkpoints.finalize().to_hex();
    assert_eq!(
        (LAYOUT, &digest[..16]),
        (7, "14dab85000784c44"),
        "a core has changed: raise LAYOUT, then update both here"
    );
}

#[test]
fn a_newer_record_is_refused_by_name() {
    let newer = HISTORIES[0].0.lines().next().unwrap().replace("\"version\":1", "\"version\":2");
    assert!(Record::decode(newer.as_bytes()).unwrap_err().message.contains("upgrade Godel"));
    assert!(Record::decode(br#"{"version":2,"shape":"new"}"#).unwrap_err().message.contains("upgrade Godel"));
}

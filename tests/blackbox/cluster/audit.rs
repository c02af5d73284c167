//! Holds `godel.events` against what each node says.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::{Cluster, Fields, History, at_once, wait_until};

/// Stops every agent, checks that all accounts agree, and gives the events.
pub fn close_the_books(cluster: &Cluster) -> History {
    let api = cluster.api(0);
    at_once(cluster[0].agents(""), |agent| {
        api.command("agent.stop", json!({ "agent": agent["id"], "grace": "0s" })).result()
    });
    let served = by_team(cluster[0].events("").0);
    let mut messages = Vec::new();
    wait_until("the events to be published", || {
        messages = cluster.kafka.read("events");
        messages.len() >= served.values().map(Vec::len).sum()
    });
    let mut partitions = BTreeMap::new();
    for message in &messages {
        let event = message.json();
        assert_is_cloud_event(&event);
        assert_eq!(message.key.as_deref(), event["team"].as_str());
        assert_eq!(*partitions.entry(&message.key).or_insert(message.partition), message.partition, "{event}");
    }
    let history = History(messages.iter().map(|message| message.json()).collect());
    let published = by_team(history.0.clone());
    for (team, events) in &published {
        let sequences: Vec<_> = events.iter().map(|event| event["sequence"].number()).collect();
        assert_eq!(sequences, Vec::from_iter((1..).take(events.len())), "of team {team}");
    }
    at_once(&cluster.nodes, |node| {
        assert!(by_team(node.events("").0) == published, "the node at {} has other events", node.url);
        assert_eq!(node.call("costs --json").json()["total"].money(), history.charged());
        for team in node.call("team ls --json").json().items() {
            assert_eq!(team["budget"]["held"], "0.00", "{team}");
        }
    });
    let subjects = |kinds: &[&str]| {
        let events = kinds.iter().flat_map(|kind| history.of(kind));
        let mut subjects: Vec<_> = events.map(|event| event["subject"].text()).collect();
        subjects.sort_unstable();
        subjects
    };
    assert_eq!(subjects(&["agent.requested"]), subjects(&["agent.stopped", "agent.failed"]));
    history
}

fn by_team(events: Vec<Value>) -> BTreeMap<String, Vec<Value>> {
    let mut teams = BTreeMap::<_, Vec<_>>::new();
    events.into_iter().for_each(|event| teams.entry(event["team"].text().to_owned()).or_default().push(event));
    teams
}

/// By the rules of CloudEvents 1.0 and its JSON format.
fn assert_is_cloud_event(event: &Value) {
    assert_eq!(event["specversion"], "1.0");
    assert_eq!(event["id"], format!("{}/{}", event["team"].text(), event["sequence"]));
    for attribute in ["source", "type", "subject", "commandid", "principal"] {
        assert_ne!(event[attribute].text(), "", "{event}");
    }
    event["time"].time();
    for (name, value) in event.as_object().unwrap().iter().filter(|(name, _)| *name != "data") {
        assert!(name.len() <= 20 && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit()), "{name}");
        assert!(value.is_string() || value.as_i64().is_some_and(|it| i32::try_from(it).is_ok()), "{name}: {value}");
    }
}

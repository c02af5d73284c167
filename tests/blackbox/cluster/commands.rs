//! Commands in through Kafka; replies and events out.

use std::collections::{BTreeMap, BTreeSet};

use godel_events::Money;
use serde_json::{Value, json};

use super::{audit::close_the_books, exec, job, result};
use crate::harness::{Cluster, Fields, Kafka, TOPICS, assert_mentions, wait_for, wait_until};

#[test]
fn a_thousand_jobs_driven_through_kafka_alone_all_come_back_once_each() {
    let Some(cluster) = Cluster::new() else { return };
    let cluster = cluster.with_env("GODEL_KAFKA_ADMIN", "true").start(3);
    let (kafka, teams) = (&cluster.kafka, Vec::from_iter((0..10).map(|n| format!("team{n}"))));
    for team in &teams {
        result(kafka.ask(team, team, "team.set", json!({ "budget": 100 })));
    }
    for n in 0..1000_usize {
        let script = format!("echo out {n}; echo err {n} >&2; exit {}", n % 5);
        kafka.send(&format!("job-{n}"), &teams[n % 10], "agent.run", job(&script));
    }
    // Only a stretch without replies is a hang, however long they all take.
    for count in (20..=1000).step_by(20) {
        wait_until("more replies", || kafka.replies().len() >= teams.len() + count);
    }

    let events = close_the_books(&cluster);
    let (replies, mut cost) = (replies_by_id(kafka), Money::default());
    assert_eq!((replies.len(), events.of("agent.requested").len()), (1010, 1000));
    let unstarted = events.of("agent.failed").into_iter().find(|event| event["data"]["exec"].is_null());
    assert_eq!(events.of("exec.finished").len(), 1000, "{unstarted:?}");
    for n in 0..1000 {
        let [reply] = &replies[&format!("job-{n}")][..] else { panic!("job {n} has several replies") };
        let done = result(reply.clone());
        assert_eq!(
            json!([reply["team"], done["exit_code"], done["stdout"], done["stderr"]]),
            json!([teams[n % 10], n % 5, format!("out {n}\n"), format!("err {n}\n")]),
            "{reply}"
        );
        cost += done["cost"].money();
    }
    assert!(cost > Money::default() && cost == events.charged(), "the replies' costs add up to {cost}");
}

#[test]
fn each_command_on_kafka_gets_its_reply() {
    let Some(cluster) = Cluster::new().map(|cluster| cluster.start(2)) else { return };
    for team in ["lab", "other"] {
        cluster[0].call(format!("team set {team}")).ok();
    }
    let kafka = &cluster.kafka;
    names_serve_in_pipelined_commands(kafka);
    waiting_blocks_no_other_command(kafka);
    any_key_or_partitioner_reaches_the_team(kafka);
    a_bad_command_gets_an_error_and_blocks_nothing(kafka);
    a_repeated_id_has_one_effect_and_a_reply_each_time(&cluster);
    a_command_has_only_its_teams_authority(kafka);
    no_environment_value_is_on_any_other_topic(&cluster);

    let events = close_the_books(&cluster);
    assert_eq!(events.of("agent.extended").len(), 1 + 4 * 12);
    assert!(events.of("agent.extended").iter().all(|event| event["principal"] == "kafka"));
    for (id, replies) in replies_by_id(kafka).iter().filter(|(id, _)| !id.is_empty() && !id.starts_with("again")) {
        assert_eq!(replies.len(), 1, "{id}");
    }
}

fn replies_by_id(kafka: &Kafka) -> BTreeMap<String, Vec<Value>> {
    let mut replies = BTreeMap::<_, Vec<_>>::new();
    for message in kafka.read("replies") {
        let reply = message.json();
        assert_eq!(message.key.as_deref(), reply["id"].as_str());
        replies.entry(message.key.unwrap_or_default()).or_default().push(reply);
    }
    replies
}

fn command(id: &str, kind: &str, data: &Value) -> Option<Vec<u8>> {
    Some(json!({ "id": id, "team": "lab", "type": kind, "data": data }).to_string().into())
}

#[track_caller]
fn assert_refused(reply: &Value, code: &str, part: &str) {
    assert_eq!(json!([reply["ok"], reply["error"]["code"]]), json!([false, code]), "{reply}");
    assert_mentions(reply["error"]["message"].text(), &[part]);
}

fn names_serve_in_pipelined_commands(kafka: &Kafka) {
    kafka.send("spawn", "lab", "agent.spawn", json!({ "name": "box" }));
    kafka.send("write", "lab", "file.write", json!({ "agent": "box", "path": "note", "content": "kept" }));
    kafka.send("await", "lab", "agent.exec", exec("box", "until [ -s note ]; do sleep 0.1; done; cat note"));
    let agent = result(kafka.reply("spawn"))["agent"].take();
    assert_eq!(result(kafka.reply("write"))["bytes"], 4);
    let awaited = result(kafka.reply("await"));
    assert_eq!(json!([awaited["agent"], awaited["stdout"]]), json!([agent, "kept"]));
    let read = kafka.ask("read", "lab", "file.read", json!({ "agent": "box", "path": "note" }));
    assert_eq!(result(read)["content"], "kept");
}

fn waiting_blocks_no_other_command(kafka: &Kafka) {
    // More than a node completes at once.
    let waiters = Vec::from_iter((0..40).map(|n| format!("waiter-{n}")));
    for id in &waiters {
        kafka.send(id, "lab", "agent.exec", exec("box", "until [ -e open ]; do sleep 1; done; echo through"));
    }
    assert_eq!(result(kafka.ask("quick", "lab", "agent.run", job("echo quick")))["stdout"], "quick\n");
    assert!(!kafka.replies().iter().any(|reply| reply["id"].text().starts_with("waiter")));
    result(kafka.ask("open", "lab", "agent.exec", exec("box", "touch open")));
    waiters.iter().for_each(|id| assert_eq!(result(kafka.reply(id))["stdout"], "through\n"));
}

fn any_key_or_partitioner_reaches_the_team(kafka: &Kafka) {
    let (extend, keys) = (json!({ "agent": "box", "by": "1s" }), Vec::from_iter((0..12).map(|n| format!("key{n}"))));
    let clients: [(_, &dyn Fn(usize) -> _); 4] = [
        ("random", &|_| None),
        ("consistent_random", &|_| Some("lab")),
        ("fnv1a", &|_| Some("lab")),
        ("murmur2", &|n| Some(keys[n].as_str())),
    ];
    for (partitioner, key) in clients {
        let id = |n| format!("{partitioner}-{n}");
        kafka.publish(partitioner, (0..12).map(|n| (key(n), command(&id(n), "agent.extend", &extend))));
        (0..12).for_each(|n| drop(result(kafka.reply(&id(n)))));
    }
    let used = kafka.read("commands").into_iter().map(|message| message.partition);
    assert!(BTreeSet::from_iter(used).len() > 1, "no command went astray");
}

fn a_bad_command_gets_an_error_and_blocks_nothing(kafka: &Kafka) {
    let nameless = [
        None,
        Some(b"not JSON".into()),
        Some(b"\xff\xfe\0".into()),
        Some(b"[]".into()),
        Some(vec![b'['; 100_000]),
        Some(br#"{"id": [], "team": "no such name!", "type": "agent.run"}"#.into()),
    ];
    let huge = json!({ "agent": "box", "path": "big", "content": "x".repeat(3 << 20) });
    let named = [
        ("bad-type", "agent.launch", json!({}), "invalid_command", "type"),
        ("bad-field", "agent.spawn", json!({ "memory": "lots" }), "invalid_command", "data.memory"),
        ("bad-agent", "agent.exec", exec("nobody", "true"), "not_found", "nobody"),
        ("bad-size", "file.write", huge, "too_large", "1048576"),
    ];
    let values = named.iter().map(|(id, kind, data, ..)| command(id, kind, data)).chain(nameless.clone());
    kafka.publish("murmur2", values.map(|value| (Some("lab"), value)));
    assert_eq!(result(kafka.ask("after", "lab", "agent.exec", exec("box", "echo on")))["stdout"], "on\n");

    named.iter().for_each(|(id, _, _, code, part)| assert_refused(&kafka.reply(id), code, part));
    for reply in replies_to(kafka, &Value::Null, nameless.len()) {
        assert_refused(&reply, "invalid_command", "");
    }
    assert_refused(&kafka.ask("bad-team", "nobody", "agent.run", job("true")), "not_found", "nobody");
}

#[track_caller]
fn replies_to(kafka: &Kafka, id: &Value, count: usize) -> Vec<Value> {
    let so_far = || Vec::from_iter(kafka.replies().into_iter().filter(|reply| reply["id"] == *id));
    let replies = wait_for("more replies", || Some(so_far()).filter(|replies| replies.len() >= count));
    assert_eq!(replies.len(), count);
    replies
}

fn a_repeated_id_has_one_effect_and_a_reply_each_time(cluster: &Cluster) {
    let kafka = &cluster.kafka;
    let commands = [
        ("again-exec", "agent.exec", exec("box", "echo once >> tally; cat tally"), json!("once\n")),
        ("again-run", "agent.run", job("echo ran"), json!("ran\n")),
        ("again-extend", "agent.extend", json!({ "agent": "box", "by": "1m" }), Value::Null),
    ];
    for (id, kind, data, stdout) in commands {
        // While the first is under way, after it is done, and over HTTP.
        kafka.publish("random", [0; 3].map(|_| (None, command(id, kind, &data))));
        replies_to(kafka, &id.into(), 3);
        kafka.send(id, "lab", kind, data.clone());
        let replies = replies_to(kafka, &id.into(), 4);
        assert_eq!(result(replies[0].clone())["stdout"], stdout);
        assert!(replies.iter().all(|reply| *reply == replies[0]), "{replies:#?}");
        let same = json!({ "id": id, "team": "lab", "type": kind, "data": data });
        assert_eq!(cluster.api(1).submit(&same, true).unwrap().json(), replies[0]);

        kafka.send(id, "lab", "agent.run", job("echo another"));
        assert_refused(&replies_to(kafka, &id.into(), 5)[4], "conflict", id);
    }
    assert_eq!(cluster[0].exec("box", "cat tally"), "once");
}

fn a_command_has_only_its_teams_authority(kafka: &Kafka) {
    let agent = result(kafka.reply("spawn"))["agent"].take();
    let beyond = [
        ("team.set", json!({ "budget": "none" }), "forbidden", "administrator"),
        ("key.create", json!({}), "forbidden", "HTTP"),
        ("org.set", json!({ "org": "acme" }), "forbidden", "HTTP"),
        ("agent.spawn", json!({ "isolation": "none" }), "forbidden", "administrator"),
        ("agent.spawn", json!({ "repo": "/tmp" }), "forbidden", "host_roots"),
        ("agent.exec", exec("box", "true"), "not_found", "box"),
        ("agent.exec", exec(agent.text(), "true"), "not_found", agent.text()),
        ("agent.stop", json!({ "agent": agent }), "not_found", agent.text()),
    ];
    for (n, (kind, data, code, part)) in beyond.into_iter().enumerate() {
        assert_refused(&kafka.ask(&format!("beyond-{n}"), "other", kind, data), code, part);
    }
}

fn no_environment_value_is_on_any_other_topic(cluster: &Cluster) {
    const VALUE: &str = "correct-horse-battery";
    let kafka = &cluster.kafka;
    let run = json!({ "argv": ["sh", "-c", "echo ${#TOKEN}"], "env": { "TOKEN": VALUE } });
    let with = |name: &str, value: Value| {
        let mut data = run.clone();
        data[name] = value;
        data
    };
    assert_eq!(result(kafka.ask("env-run", "lab", "agent.run", run.clone()))["stdout"], "21\n");
    assert_eq!(result(kafka.ask("env-exec", "lab", "agent.exec", with("agent", "box".into())))["stdout"], "21\n");
    let malformed = with("env", format!("TOKEN={VALUE}").into());
    assert_refused(&kafka.ask("env-bad", "lab", "agent.run", malformed), "invalid_command", "data.env");
    cluster[1].call(format!("run --env TOKEN={VALUE} -- true")).ok();

    let has_it = |topic: &&str| kafka.read(topic).iter().any(|message| message.value.contains(VALUE));
    assert_eq!(Vec::from_iter(TOPICS.into_iter().filter(has_it)), ["commands"]);
    assert!(!cluster.nodes.iter().any(|node| node.log().contains(VALUE)));
}

//! `godel migrate`: an embedded node's history grows into a cluster.

use std::{collections::BTreeSet, fs, thread, time::Duration};

use godel_events::TeamName;
use godel_journal::{Journal, Position, SqliteJournal, replay};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cli, Cluster, Fields, Godel, Kafka, at_once};

const TEAMS: [&str; 4] = ["default", "research", "Sales", "ops"];

/// Its nodes use the installation keys in their data folders.
fn empty_cluster() -> Option<Cluster> {
    Some(Cluster::new()?.with_env("GODEL_INSTALLATION_KEY", ""))
}

fn work(godel: &Cli) {
    at_once(TEAMS, |team| {
        godel.call(format!("team set {team} --budget 50")).ok();
        godel.call(format!("run --team {team} -- echo {team}")).ok();
    });
}

/// Each record once, unchanged, in its team's partition and order. Each event once.
fn assert_moved(godel: &Godel, kafka: &Kafka) {
    let (journal, mut records) = (SqliteJournal::open(&godel.path("data/journal/journal.db")).unwrap(), Vec::new());
    let mut events = 0;
    replay(&journal, 0, (Position::default(), journal.end(0).unwrap()), |bytes| {
        let record: Value = serde_json::from_slice(bytes).unwrap();
        let team: TeamName = serde_json::from_value(record["team"].clone()).unwrap();
        records.push((i32::from(team.partition(6)), Some(team.to_string()), String::from_utf8(bytes.into()).unwrap()));
        events += record["events"].items().len();
        Ok::<_, godel_journal::Error>(())
    })
    .unwrap();
    let mut moved = Vec::from_iter(kafka.read("journal").into_iter().map(|it| (it.partition, it.key, it.value)));
    [&mut records, &mut moved].into_iter().for_each(|all| all.sort_by_key(|(_, team, _)| team.clone()));
    assert_eq!(moved, records);
    let ids = Vec::from_iter(kafka.read("events").iter().map(|event| event.json()["id"].to_string()));
    assert_eq!((ids.len(), BTreeSet::from_iter(&ids).len()), (events, events));
}

#[test]
fn everything_survives_and_the_printed_line_starts_the_node() {
    let Some(cluster) = empty_cluster() else { return };
    let (godel, kafka) = (Godel::new(), &cluster.kafka);
    work(&godel);
    let once = || godel.call("run --team ops --name once --idempotency-key once").sh("echo $RANDOM$RANDOM").ok();
    let (first, key) = (once(), godel.key("--team research"));
    let live = godel.spawn("--team research --env TOKEN=hunter2");
    godel.exec(&live, "echo before > note");
    let costs = || godel.call("costs --team ops --by agent --json").json();
    let (spent, history) = (costs(), godel.events("--team ops"));
    let node = godel.call("node status --json").json()["id"].take();

    godel.write("data/blobs/store.id", "laptop");
    let operator = godel.with_env("GODEL_KAFKA_PREFIX", &kafka.prefix).with_env("GODEL_KAFKA_PARTITIONS", "6");
    let migrate = || operator.call(format!("migrate --kafka {} --blobs", kafka.brokers)).arg("our team's blobs");
    let done = migrate().exits(0).says(&[godel.path("data/installation.key").to_str().unwrap()]);
    let installation_key = String::from_utf8(godel.read("data/installation.key")).unwrap();
    assert!(!format!("{}{}", done.text(), done.stderr).contains(installation_key.trim()));
    assert!(godel.nodes().is_empty());
    assert_moved(&godel, kafka);
    assert!(kafka.read("events").iter().all(|event| !event.value.contains("\"env\"")));
    assert_ne!(godel.read("our team's blobs/store.id"), b"laptop");
    godel.call("ls").exits(1).says(&["godel serve --kafka"]);

    fs::remove_dir_all(godel.path("data/blobs")).unwrap();
    let script = format!(r#"PATH=$PATH:$(dirname "$GODEL"); exec env {} --listen 127.0.0.1:0"#, done.text());
    let server = godel.on_host(&script).start();
    let url = server.prints("\n").trim().replace("listening on ", "");
    assert_eq!(godel.call("node status --json").json()["id"], node);
    let remote = godel.with_env("GODEL_URL", url).with_env("GODEL_API_KEY", key);
    godel.agent_in(&live, "running");
    assert_eq!(remote.exec(&live, "echo $TOKEN $(cat note)"), "hunter2 before");
    assert_eq!((once(), godel.call("logs once").ok()), (first.clone(), first));
    assert_eq!((costs(), godel.events("--team ops")), (spent, history));
    let reply = kafka.ask("new", "Sales", "agent.run", json!({ "argv": ["echo", "after"] }));
    assert_eq!(reply["result"]["stdout"], "after\n");
    godel.call("verify").ok();
    drop(godel);
}

#[test]
fn it_goes_on_after_being_killed_and_after_more_history() {
    let Some(mut cluster) = empty_cluster() else { return };
    let godel = Godel::new();
    let (operator, mark) = (cluster.settings_for(&godel), godel.path("data/cluster"));
    // Enough for several commits to each partition.
    let filler = "x".repeat(30_000);
    at_once(TEAMS, |team| {
        godel.call(format!("team set {team}")).ok();
        (0..20).for_each(|_| drop(godel.call(format!("run --team {team} -- true {filler}")).ok()));
    });

    let mut delay = Duration::from_millis(100);
    while !mark.exists() {
        let run = operator.call("migrate").start();
        thread::sleep(delay);
        run.signal(Signal::KILL);
        assert_ne!(run.finish().code, 1);
        delay = delay * 3 / 2;
    }
    assert_moved(&godel, &cluster.kafka);

    // As after a kill just before the end.
    fs::remove_file(&mark).unwrap();
    work(&godel);
    let moved = cluster.kafka.read("journal").len() as u64;
    let grown = operator.call("migrate --json").json();
    assert_eq!(grown["records_sent"].number(), grown["records"].number() - moved);
    assert_eq!(grown["files_copied"], TEAMS.len());
    assert_moved(&godel, &cluster.kafka);

    cluster.add(vec![godel]);
    work(&cluster[0]);
    assert_eq!(cluster[0].agents("--all").len(), TEAMS.len() * 22);
    cluster[0].end(Signal::TERM);
    assert_eq!(operator.call("migrate --json").json()["records_sent"], 0);
    let elsewhere = Kafka::at(cluster.kafka.brokers.clone());
    operator.call("migrate").env("GODEL_KAFKA_PREFIX", &elsewhere.prefix).exits(1).says(&["already belongs"]);
    assert!(elsewhere.read("journal").is_empty());
}

#[test]
fn a_cluster_that_runs_or_has_another_history_or_key_is_refused() {
    let Some(cluster) = empty_cluster().map(|cluster| cluster.start(1)) else { return };
    cluster[0].call("team set research").ok();
    let [same_team, other_team] = ["research", "ops"].map(|team| {
        let godel = Godel::new();
        godel.call(format!("team set {team} --budget 5")).ok();
        godel
    });
    let migrate = |godel: &Godel| cluster.settings_for(godel).call("migrate");
    migrate(&other_team).exits(1).says(&["nodes are running", "stop them"]);
    other_team.call("node status").ok();

    cluster[0].end(Signal::TERM);
    let before = cluster.kafka.read("journal").len();
    migrate(&same_team).exits(1).says(&["another history of team research", "GODEL_KAFKA_PREFIX"]);
    migrate(&other_team).exits(1).says(&["another key", "GODEL_INSTALLATION_KEY"]);
    assert_eq!(cluster.kafka.read("journal").len(), before);
    assert_eq!(same_team.budget("research")["limit"], "5.00");

    let key = String::from_utf8(cluster[0].read("data/installation.key")).unwrap();
    migrate(&other_team).env("GODEL_INSTALLATION_KEY", &key).ok();
    let mut cluster = cluster.with_env("GODEL_INSTALLATION_KEY", &key);
    cluster.add(vec![other_team]);
    assert_eq!(cluster[0].budget("ops")["limit"], "5.00");
}

#[test]
fn a_folder_with_no_history_or_a_foreground_node_is_refused() {
    let Some(cluster) = empty_cluster() else { return };
    let godel = Godel::new();
    godel.call("migrate").exits(1).says(&["--kafka"]);
    cluster.settings_for(&godel).call("migrate").exits(1).says(&["no history", "--data-dir"]);
    assert!(!godel.path("data").exists());
    let _server = godel.serve("");
    work(&godel);
    cluster.settings_for(&godel).call("migrate").exits(1).says(&["`godel serve`", "stop it"]);
    assert!(cluster.kafka.read("journal").is_empty());
}

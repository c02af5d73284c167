//! The scripts in `examples`, against a node on a real broker.

use serde_json::{Value, json};

use crate::harness::{Cluster, Fields};

#[test]
fn a_job_is_run_and_its_reply_is_printed() {
    let Some(cluster) = Cluster::new().map(|cluster| cluster.start(1)) else { return };
    cluster[0].call("team set research").ok();
    let user = cluster.settings_for(&cluster[0]);
    for script in ["examples/run-job.sh", "examples/run_job.py"] {
        let words = ["sh", "-c", r#"printf '%s|' "$@"; exit 3"#, "sh", "--arg", "", "\"é\"\n$HOME"];
        let job = |team| words.iter().fold(user.script(script).env("GODEL_TEAM", team), |call, word| call.arg(word));

        let reply = job("research").json();
        assert_eq!((&reply["team"], &reply["result"]["exit_code"]), (&json!("research"), &json!(3)), "{script}");
        assert_eq!(reply["result"]["stdout"], "--arg||\"é\"\n$HOME|", "{script}");
        assert_eq!(job("nobody").exits(1).json()["error"]["code"], "not_found", "{script}");
    }
    assert_eq!(cluster.kafka.read("commands").len(), 4, "a command was misrouted");
}

#[test]
fn events_are_followed_from_the_first() {
    let Some(cluster) = Cluster::new().map(|cluster| cluster.start(1)) else { return };
    let user = cluster.settings_for(&cluster[0]);
    cluster[0].call("team set research").ok();
    let followers = ["examples/follow-events.sh", "examples/follow_events.py"].map(|it| user.script(it).start());
    followers.iter().for_each(|follower| drop(follower.prints("godel.team.set")));

    cluster[0].call("run --team research -- true").ok();
    cluster[0].call("team set research --max-agents 1").ok();
    let events = cluster[0].events("--team research").0;
    let last = events.last().unwrap();
    let (json, lines) = (followers[0].prints(&last.to_string()), followers[1].prints(last["id"].text()));

    let published = json.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_eq!(Vec::from_iter(published.filter(|event| event["team"] == "research")), events);
    let ids = lines.lines().filter_map(|line| line.split(' ').nth(1)).filter(|id| id.starts_with("research/"));
    assert!(ids.eq(events.iter().map(|event| event["id"].text())), "{lines}");
}

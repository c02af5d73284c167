//! Restarting the nodes one by one, as an upgrade does.

use std::io::Write;

use rustix::process::Signal;
use serde_json::Value;

use super::load::Load;
use crate::harness::{Cluster, Fields, wait_for};

#[test]
fn restarting_the_nodes_one_by_one_stops_no_agent_and_fails_no_command() {
    let Some(cluster) = Cluster::new().map(|cluster| cluster.start(3)) else { return };
    let load = Load::on(&cluster);
    let [first, second, _] = [0, 1, 2].map(|node| cluster[node].remote(&cluster.key));
    let script = "while read round; do seq $((round * 1000 + 1)) $((round * 1000 + 1000)); done";
    let mut run = first.call("run --name counter").sh(script).open_stdin().start();
    let mut stdin = run.stdin();
    stdin.write_all(b"0\n").unwrap();
    run.prints("\n1000\n");
    let (logs, events) = (second.call("logs -f counter").start(), second.call("events --follow --json").start());
    let waiter = second.call("wait counter").start();
    logs.prints("\n1000\n");
    events.prints("counter");

    load.during(|| {
        for (number, node) in cluster.nodes.iter().enumerate() {
            let (other, veteran) = (cluster[(number + 1) % 3].remote(&cluster.key), &load.veterans[number].agent);
            assert_eq!(node.end(Signal::TERM), 0);
            writeln!(stdin, "{}", number + 1).unwrap();
            let while_away = other.call(format!("exec {veteran} -- cat")).stdin("while its host is away").start();
            cluster.settle();
            cluster.revive();
            assert_eq!(while_away.exits(0).text(), "while its host is away");
            run.prints(&format!("\n{}000\n", number + 2));
            load.goes_on();
        }
    });

    drop(stdin);
    let expected: String = (1..=4000).map(|n| format!("{n}\n")).collect();
    assert!(run.exits(0).stdout == expected.as_bytes() && logs.exits(0).stdout == expected.as_bytes());
    waiter.exits(0);
    load.check();

    let all = cluster[0].events("").0;
    let lines =
        wait_for("the last events", || Some(events.prints("")).filter(|it| it.matches('\n').count() >= all.len()));
    let followed: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let ids = |events: &[Value]| {
        let mut ids = Vec::from_iter(events.iter().map(|event| event["id"].text().to_owned()));
        ids.sort();
        ids
    };
    assert_eq!(ids(&followed), ids(&all));
}

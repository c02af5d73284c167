//! Nothing acknowledged is lost to a killed node, a full disk or a deleted cache.

use std::{
    collections::BTreeSet,
    fs,
    io::Write,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread,
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Fields, Godel, assert_mentions, at_once, host, lacks, wait_until};

/// For when every agent has ended.
fn assert_charged_once(godel: &Godel) {
    let events = godel.events("");
    for agent in godel.agents("--all") {
        let history = events.about(agent["id"].text());
        let (times, life) = (history.charged_times(), agent["created_at"].time()..=agent["ended_at"].time());
        assert!(times.iter().all(|time| life.contains(&time.start) && life.contains(&time.end)), "{times:?}: {agent}");
        assert_eq!(
            times.iter().map(|time| (time.end - time.start).millis()).sum::<u64>(),
            agent["ran"].span().millis()
        );
        assert_eq!(history.charged(), agent["cost"].money());
    }
    assert_eq!(godel.call("costs --json").json()["total"].money(), events.charged());
    assert_eq!(godel.budget("default")["held"], "0.00");
}

/// Asks for 50 agents at once, and kills the node at a moment that `is_time` picks, given the number
/// of acknowledgements.
fn kill_during_fifty_spawns(is_time: impl Fn(&Godel, usize) -> bool + Sync) {
    let godel = Godel::new();
    let (server, key) = (godel.serve(""), godel.key(""));
    let veteran = godel.spawn("");
    let pid = godel.exec(&veteran, "echo kept > file; sleep 300 & echo $!");
    let job = json!({ "argv": ["sh", "-c", "echo $GODEL_AGENT >> born; exec sleep 300"] });
    let command = |n| json!({ "id": format!("spawn-{n}"), "type": "agent.run", "data": job });

    let (api, count) = (server.api(&key), AtomicUsize::new(0));
    let acknowledged = thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("the moment", || is_time(&godel, count.load(SeqCst)));
            drop(server);
        });
        at_once(0..50, |n| {
            let agent = api.submit(&command(n), false).ok()?.result()["agent"].text().to_owned();
            count.fetch_add(1, SeqCst);
            Some(agent)
        })
    });
    let survivors: Vec<_> = godel.sandboxes().iter().flat_map(|agent| host::workload(agent)).collect();

    let server = godel.serve("");
    let known = BTreeSet::from_iter(godel.agents("").iter().map(|agent| agent["id"].text().to_owned()));
    assert!(acknowledged.iter().flatten().all(|agent| known.contains(agent)), "an acknowledged agent is lost");
    wait_until("each agent to run", || godel.agents("--all").iter().all(|agent| agent["state"] == "running"));
    assert_eq!(godel.sandboxes(), known);
    assert!(survivors.iter().all(|process| host::Process::with(process.pid).is_some()), "a process was lost");
    assert_eq!(godel.exec(&veteran, &format!("kill -0 {pid} && cat file")), "kept");
    godel.call("verify").ok();

    // Clients that got no answer ask again, and so do the others.
    let api = server.api(&key);
    at_once(acknowledged.iter().enumerate(), |(n, first)| {
        let agent = api.submit(&command(n), false).unwrap().result()["agent"].text().to_owned();
        assert!(first.as_ref().is_none_or(|first| *first == agent));
        let check = "until [ -s born ] && grep -qx sleep /proc/*/comm; do :; done 2> /dev/null; cat born";
        assert_eq!(godel.exec(&agent, check), agent, "its command must run exactly once");
    });
    assert_eq!((godel.agents("--all").len(), godel.sandboxes().len()), (51, 51));
    at_once(godel.sandboxes(), |agent| api.command("agent.stop", json!({ "agent": agent })).result());
    assert_charged_once(&godel);
}

#[test]
fn a_node_killed_at_the_first_of_fifty_spawns_loses_nothing() {
    kill_during_fifty_spawns(|_, acknowledged| acknowledged >= 1);
}

#[test]
fn a_node_killed_in_the_middle_of_fifty_spawns_loses_nothing() {
    kill_during_fifty_spawns(|godel, _| godel.sandboxes().len() >= 20);
}

#[test]
fn a_node_killed_as_the_last_of_fifty_spawns_starts_loses_nothing() {
    kill_during_fifty_spawns(|godel, _| godel.sandboxes().len() == 51);
}

#[test]
fn every_verb_carries_on_while_the_node_is_killed_at_random_moments() {
    let godel = Godel::new();
    let kills = AtomicUsize::new(0);
    let live = || {
        assert_eq!(godel.call("run").sh("seq 3; exit 5").exits(5).text(), "1\n2\n3");
        let id = godel.spawn("");
        let pid = godel.exec(&id, "echo once >> file; sleep 300 & echo $!");
        for verb in ["pause {}", "extend {} 1h", "resume {}"] {
            godel.call(verb.replace("{}", &id)).ok();
        }
        assert_eq!(godel.exec(&id, &format!("kill -0 {pid} && cat file")), "once");
        godel.call(format!("stop {id}")).ok();
        assert_eq!(godel.events(&format!("--agent {id}")).of("agent.extended").len(), 1);
    };
    thread::scope(|scope| {
        let users = scope.spawn(|| {
            at_once(0..3, |_| {
                while kills.load(SeqCst) < 30 {
                    live();
                }
            })
        });
        let mut random = StdRng::seed_from_u64(1);
        while kills.load(SeqCst) < 30 && !users.is_finished() {
            thread::sleep(Duration::from_millis(random.random_range(0..400)));
            kills.fetch_add(godel.nodes().len(), SeqCst);
            godel.kill_nodes();
        }
    });
    assert_eq!(godel.agents("").len(), 0);
    assert_charged_once(&godel);
}

#[test]
fn a_run_loses_no_byte_when_its_node_is_killed() {
    let godel = Godel::new();
    let mut run = godel.call("run").sh("seq 50000; read; seq 50001 100000; exit 3").open_stdin().start();
    run.prints("\n50000\n");
    godel.kill_nodes();
    wait_until("the run to start another node", || godel.call("node status").finish().code == 0);
    run.stdin().write_all(b"\n").unwrap();
    let expected: String = (1..=100_000).map(|n| format!("{n}\n")).collect();
    assert!(run.exits(3).stdout == expected.as_bytes());
}

#[test]
fn what_a_command_does_while_there_is_no_node_is_kept() {
    let godel = Godel::new();
    let id = godel.detach("", "echo before; sleep 300 & wait; echo during; exit 4");
    wait_until("it to sleep", || host::workload(&id).iter().any(|process| process.name == "sleep"));
    godel.kill_nodes();
    host::workload(&id).iter().filter(|it| it.name == "sleep").for_each(|it| it.signal(Signal::TERM));
    wait_until("it to end", || host::workload(&id).is_empty());
    godel.call(format!("wait {id}")).exits(4);
    assert_eq!(godel.call(format!("logs {id}")).ok(), "before\nduring");
}

#[test]
fn a_full_disk_gives_a_clear_error_and_loses_nothing_acknowledged() {
    if lacks("root, to mount a small disk", host::is_root()) {
        return;
    }
    let godel = Godel::new();
    godel.on_host("mkdir data; mount -t tmpfs -o size=32m,mode=700 tmpfs data").ok();
    let fill = || godel.on_host("cat /dev/zero >> data/filler").exits(1).says(&["No space left"]);
    let (id, mut teams) = (godel.spawn(""), BTreeSet::from(["default".to_owned()]));
    let pid = godel.exec(&id, "echo kept > file; sleep 300 & echo $!");

    for kills_node in [false, true] {
        fill();
        let refusal = (teams.len()..5_000).find_map(|n| {
            let outcome = godel.call(format!("team set t{n} --json")).finish();
            teams.extend((outcome.code == 0).then(|| format!("t{n}")));
            (outcome.code != 0).then_some(outcome)
        });
        let error = refusal.unwrap().says(&["is full", "free some space"]).json();
        assert_eq!(json!([error["code"], error["retryable"]]), json!(["storage_full", true]));
        fill();
        godel.call("run -- true").exits(125).says(&["is full"]);
        if kills_node {
            godel.kill_nodes();
            fill();
            godel.call("run -- true").exits(125).says(&["is full"]);
        }

        fs::remove_file(godel.path("data/filler")).unwrap();
        wait_until("commands to be taken again", || godel.call("run -- true").finish().code == 0);
        let listed = godel.call("team ls --json").json();
        assert!(teams.iter().all(|name| listed.items().iter().any(|team| team["name"] == *name)), "{listed}");
        assert_eq!(godel.exec(&id, &format!("kill -0 {pid} && cat file")), "kept");
        godel.call("verify").ok();
    }
}

#[test]
fn a_failure_that_its_id_will_keep_is_not_called_retryable() {
    if lacks("root, to mount a small disk", host::is_root()) {
        return;
    }
    let godel = Godel::new();
    godel.on_host("mkdir -m 700 data data/blobs; mount -t tmpfs -o size=1m,mode=700 tmpfs data/blobs").ok();
    let server = godel.serve("");
    let (api, agent) = (server.admin(), godel.spawn(""));
    let read = |id| json!({ "id": id, "type": "file.read", "data": { "agent": agent, "path": "file" } });
    for script in ["head -c 2M /dev/zero > file", "echo small > file"] {
        godel.exec(&agent, script);
        let reply: Value = serde_json::from_slice(&api.submit(&read("first"), true).unwrap().body).unwrap();
        assert_eq!(json!([reply["error"]["code"], reply["error"]["retryable"]]), json!(["storage_full", false]));
    }
    assert_eq!(api.submit(&read("second"), true).unwrap().result()["content"], "small\n");
}

#[test]
fn deleting_the_cache_gives_the_same_state() {
    let godel = Godel::new();
    godel.call("team set lab --budget 25 --max-agents 9").ok();
    godel.key("--team lab");
    godel.call("run --team lab --label project=atlas --name done -- echo output").ok();
    godel.call("run -- false").exits(1);
    let id = godel.spawn("--team lab --idempotency-key once");
    godel.exec(&id, "echo kept > file");
    godel.call(format!("pause {id}")).ok();
    let state = || {
        let mut agents = godel.agents("--all");
        // A live agent's are measured, not journaled.
        (agents[2]["health"], agents[2]["usage"]) = (Value::Null, Value::Null);
        let reads = ["team ls", "key ls", "costs --by team,agent,day,label:project", "events", "verify"];
        (agents, reads.map(|read| godel.call(format!("{read} --json")).ok()), godel.call("logs done").ok())
    };

    let before = state();
    for spoil in ["rm -r data/cache", "for file in data/cache/*.db; do yes | head -c 9999 > $file; done"] {
        godel.call("node stop").ok();
        godel.on_host(spoil).ok();
        assert_eq!(state(), before, "{spoil}");
    }
    assert_eq!(godel.spawn("--team lab --idempotency-key once"), id);
    godel.call(format!("resume {id}")).ok();
    assert_eq!(godel.exec(&id, "cat file"), "kept");
}

#[test]
fn verify_reports_a_sandbox_that_has_no_agent_and_leaves_it_alone() {
    let godel = Godel::new();
    godel.call("run -- true").ok();
    godel.on_host(r#""$GODEL" node stop; cp -r data/journal backup"#).ok();
    let id = godel.detach("", "sleep 300");
    let swap = r#""$GODEL" node stop; mv data/journal next; mv backup data/journal; mv next backup; rm -r data/cache"#;

    godel.on_host(swap).ok();
    assert_mentions(&godel.call("verify").exits(1).text(), &[&id, "no live agent"]);
    assert!(godel.sandboxes().contains(&id));
    godel.on_host(swap).ok();
    assert_eq!(godel.exec(&id, "echo alive"), "alive");
}

/// Stops the node, and changes one of its databases. `swap` is SQL's `replace` for blobs.
fn tamper(godel: &Godel, file: &str, sql: &str) {
    let script = "import sqlite3, sys\n\
        db = sqlite3.connect(sys.argv[1], isolation_level=None)\n\
        db.create_function('swap', 3, lambda blob, old, new: blob.replace(old.encode(), new.encode()))\n\
        assert db.execute(sys.argv[2]).rowcount > 0";
    godel.call("node stop").ok();
    godel.on_host(r#"python3 -c "$0" "$@""#).arg(script).arg(godel.path(file)).arg(sql).ok();
}

#[test]
fn verify_finds_a_cache_that_differs_from_the_journal_and_deleting_it_is_the_cure() {
    let godel = Godel::new().configured("[providers.first]\n[providers.other]");
    godel.call("team set lab --budget 25 --runtimes first").ok();
    godel.call("run --team lab -- true").ok();
    let team = godel.call("team show lab --json").json();
    let forgeries = [
        ("views", "UPDATE teams SET team = json_set(team, '$.spent_total', '7.00')", "the ledger's sums"),
        ("checkpoint-0", "UPDATE teams SET core = swap(core, 'first', 'other')", "the checkpoint differs"),
    ];
    for (file, sql, problem) in forgeries {
        tamper(&godel, &format!("data/cache/{file}.db"), &format!("{sql} WHERE name = 'lab'"));
        assert_mentions(&godel.call("verify").exits(1).text(), &["team lab", problem]);
        godel.on_host(r#""$GODEL" node stop; rm -r data/cache; "$GODEL" verify"#).ok();
        assert_eq!(godel.call("team show lab --json").json(), team);
    }
}

#[test]
fn a_journal_with_a_damaged_or_missing_record_is_never_served_as_if_it_were_whole() {
    let godel = Godel::new();
    for budget in 1..=3 {
        godel.call(format!("team set lab --budget {budget}")).ok();
    }
    godel.on_host(r#""$GODEL" node stop; cp -a data/journal whole"#).ok();
    let second = "position = (SELECT position FROM records WHERE key = 'lab' ORDER BY position LIMIT 1 OFFSET 1)";
    let damages = [
        ("UPDATE records SET record = substr(record, 1, 40)", "damaged record"),
        ("DELETE FROM records", "the journal of team lab is broken"),
    ];
    for (sql, problem) in damages {
        tamper(&godel, "data/journal/journal.db", &format!("{sql} WHERE {second}"));
        fs::remove_dir_all(godel.path("data/cache")).unwrap();
        godel.call("team set lab --budget 4").exits(1).says(&[problem]);
        godel.on_host(r#""$GODEL" node stop; rm -r data/journal; cp -a whole data/journal"#).ok();
        assert_eq!(godel.budget("lab")["limit"], "3.00");
    }
}

//! Pausing, extending, timing out, stopping, health checks and restarts.

use std::{thread, time::Duration};

use godel_events::Span;
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Fields, Godel, given_enough_time, host, wait_for, wait_until};

#[test]
fn a_pause_freezes_the_processes_the_clock_and_the_charge() {
    for isolation in ["namespace", "none"] {
        let godel = Godel::new();
        let id =
            godel.detach(&format!("--isolation {isolation}"), "while :; do echo $((++n)) >> count; sleep 0.02; done");
        godel.exec(&id, "until [ -s count ]; do sleep 0.02; done");
        let look = || {
            let agent = godel.agent(&id);
            (godel.call(format!("cp {id}:count -")).ok(), agent["cost"].money(), agent["time_left"].span())
        };

        let paused = godel.call(format!("pause {id} --json")).json();
        assert_eq!([&paused["state"], &paused["reason"], &paused["held"]], ["paused", "requested", "0.00"]);
        let before = look();
        thread::sleep(Duration::from_millis(500));
        godel.call(format!("exec {id} -- true")).exits(125).says(&["paused", "godel resume"]);
        godel.call(format!("pause {id}")).ok();
        assert_eq!(look(), before, "{isolation}");

        assert_eq!(godel.call(format!("resume {id} --json")).json()["state"], "running");
        wait_until("the count to go on", || look().0.len() > before.0.len());
        let (count, cost, time_left) = look();
        assert!(count.lines().zip(1..).all(|(line, n)| line == n.to_string()), "the process was not the same");
        assert!(cost > before.1 && time_left < before.2);
    }
}

#[test]
fn a_paused_agent_outlasts_its_timeout_and_can_be_stopped() {
    let godel = Godel::new();
    given_enough_time(|timeout| {
        let id = godel.spawn(&format!("--timeout {timeout}"));
        let was_in_time = godel.call(format!("pause {id}")).finish().code == 0;
        if was_in_time {
            thread::sleep((timeout + Span::SECOND).into());
            assert_eq!(godel.agent(&id)["state"], "paused");
            assert_eq!(godel.call(format!("stop {id} --json")).json()["reason"], "requested");
            let kinds = ["requested", "started", "pausing", "paused", "stopping", "stopped"];
            assert_eq!(godel.events("").about(&id).kinds("agent."), kinds);
        }
        was_in_time
    });
}

#[test]
fn an_agent_times_out_at_its_extended_deadline() {
    let godel = Godel::new();
    let mut id = String::new();
    given_enough_time(|timeout| {
        id = godel.spawn(&format!("--timeout {timeout}"));
        if godel.call(format!("extend {id} {timeout}")).finish().code != 0 {
            return false;
        }
        let (ended, lifetime) = (godel.call(format!("wait {id} --json")).exits(124).json(), timeout * 2);
        assert_eq!([&ended["state"], &ended["reason"]], ["stopped", "timeout"]);
        let deadline = ended["started_at"].time() + lifetime;
        assert!(godel.events("").about(&id).of("agent.stopping")[0]["time"].time() >= deadline);
        // A sandbox that hears of its next lease only after the last has ended stands still in between.
        ended["ran"].span() >= lifetime - Span::from_millis(100)
    });
    for verb in ["extend {} 1m", "pause {}", "resume {}"] {
        godel.call(verb.replace("{}", &id)).exits(1).says(&["has ended"]);
    }
    godel.call(format!("stop {id}")).ok();
}

#[test]
fn a_stop_gives_every_process_term_and_time_to_act_on_it() {
    let godel = Godel::new();
    let polite =
        |name| format!("trap 'sleep 0.5; echo {name} >> farewells; exit 0' TERM; touch {name}; sleep 300 & wait");
    let id = godel.detach("--grace 1h --output farewells", &polite("job"));
    godel.call(format!("exec {id} -- setsid -f bash -c")).arg(polite("daemon")).ok();
    godel.exec(&id, "until [ $(cat /proc/*/comm | grep -c ^sleep) = 2 ]; do :; done");

    let stopped = godel.call(format!("stop {id} --json")).json();
    assert_eq!([&stopped["state"], &stopped["reason"]], ["stopped", "requested"]);
    let farewells = godel.call(format!("cp {id}:farewells -")).ok();
    assert!(["job\ndaemon", "daemon\njob"].contains(&&*farewells), "{farewells}");
    godel.call(format!("wait {id}")).exits(0);
}

#[test]
fn several_agents_are_stopped_even_if_one_is_unknown() {
    let godel = Godel::new();
    let [first, second, spared] = [(); 3].map(|()| godel.spawn(""));
    godel.call(format!("stop nobody {first} {second} absent")).exits(1).says(&["no agent nobody", "no agent absent"]);
    assert_eq!(Vec::from_iter(godel.agents("").iter().map(|agent| agent["id"].text())), [spared]);
}

#[test]
fn a_command_that_is_not_found_is_told_how_to_be() {
    let godel = Godel::new();
    godel.call("run -- ./mine.py").exits(127).says(&["not found", "--tool", "--repo"]);
    godel.call("run --").arg("echo hello").exits(127).says(&["not found", "sh -c"]);
}

#[test]
fn a_process_that_ignores_term_is_killed_after_the_grace_period() {
    let godel = Godel::new();
    let run = godel.call("run --name deaf --grace 1h").sh("trap '' TERM; echo ready; sleep 300").start();
    run.prints("ready");
    let id = godel.call("stop deaf --grace 1s --json").json()["id"].text().to_owned();
    assert_eq!(host::workload(&id), []);
    run.exits(137);
    let events = godel.events("");
    assert!(
        events.of("agent.stopped")[0]["time"].time() - events.of("agent.stopping")[0]["time"].time() >= Span::SECOND
    );
}

#[test]
fn a_guest_that_stops_answering_fails_its_health_checks() {
    given_enough_time(|interval| {
        let godel = Godel::new().configured(&format!("health_interval = '{interval}'"));
        let (id, sound) = (godel.detach("", "sleep 300"), godel.spawn(""));
        let first = godel.agent_once(&id, |agent| agent["health"]["healthy"] == true)["health"]["checked_at"].time();
        godel.agent_once(&id, |agent| agent["health"]["checked_at"].time() > first);

        godel.guest(&id).signal(Signal::STOP);
        let listed = || godel.agents("--all").into_iter().find(|agent| agent["id"] == id);
        // It shows as unhealthy only from the first check that fails until its end.
        let is_unwell = |agent: &Value| agent["health"]["healthy"] != true;
        let seen = wait_for("a check to fail", || listed().filter(is_unwell));
        godel.call(format!("wait {id}")).exits(125).says(&["health checks"]);
        let agent = godel.agent(&id);
        assert_eq!([&agent["state"], &agent["reason"]], ["failed", "sandbox_lost"]);
        assert_eq!(host::workload(&id), []);
        assert_eq!(godel.agent(&sound)["state"], "running");
        seen["health"]["healthy"] == false
    });
}

#[test]
fn a_failed_command_restarts_with_backoff_and_its_files() {
    let godel = Godel::new();
    let run = godel.call("run --restart on-failure").sh("echo >> tries; wc -l < tries; [ $(wc -l < tries) = 3 ]");
    assert_eq!(run.exits(0).says(&["restarts"]).text(), "1\n2\n3");
    let events = godel.events("");
    let waits = events.of("agent.interrupted").into_iter().zip(events.of("agent.restarting"));
    let backoffs = waits.map(|(failure, restart)| {
        assert!(restart["time"].time() >= failure["data"]["restart_at"].time());
        failure["data"]["restart_at"].time() - failure["time"].time()
    });
    assert_eq!(backoffs.collect::<Vec<_>>(), [1, 2].map(Span::from_secs));
    assert_eq!(godel.agents("--all")[0]["restarts"], 2);
}

#[test]
fn a_sandbox_that_dies_comes_back_with_its_files_only_if_asked() {
    let godel = Godel::new();
    let (phoenix, mortal) = (godel.spawn("--restart on-failure --env KEPT=too"), godel.spawn(""));
    godel.exec(&phoenix, "echo kept > file; sleep 300 &");
    let exec = godel.call(format!("exec {phoenix}")).sh("echo once >> runs; echo ready; sleep 300").start();
    exec.prints("ready");
    for id in [&phoenix, &mortal] {
        godel.guest(id).signal(Signal::KILL);
    }
    exec.exits(125);

    assert_eq!(godel.agent_in(&mortal, "failed")["reason"], "sandbox_lost");
    godel.agent_once(&phoenix, |agent| agent["state"] == "running" && agent["restarts"] == 1);
    assert_eq!(host::workload(&phoenix), []);
    assert_eq!(godel.exec(&phoenix, "echo $(cat file) $KEPT $(cat runs)"), "kept too once");
}

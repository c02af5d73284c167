//! The node in the background and in the foreground: how it comes, goes and takes its settings.

use std::{fs, net::TcpListener, thread, time::Duration};

use rustix::process::Signal;

use crate::harness::{Fields, Godel, at_once, wait_until};

fn pid(godel: &Godel) -> u64 {
    godel.call("node status --json").json()["pid"].number()
}

#[test]
fn twenty_runs_at_once_on_an_empty_data_folder_all_work() {
    let godel = Godel::new();
    at_once(0..20, |n| assert_eq!(godel.call(format!("run -- echo {n}")).ok(), n.to_string()));
    let agents = godel.agents("--all");
    assert_eq!(agents.iter().filter(|agent| agent["reason"] == "completed").count(), 20);
    assert_eq!((agents.len(), godel.nodes().len()), (20, 1));
}

#[test]
fn the_same_idempotency_key_gives_one_agent() {
    let godel = Godel::new();
    let ids = at_once(0..10, |_| godel.spawn("--idempotency-key once"));
    godel.kill_nodes();
    assert_eq!(ids, vec![godel.spawn("--idempotency-key once"); 10]);
    assert_eq!((godel.agents("--all").len(), godel.sandboxes().len()), (1, 1));
    let other = godel.call("spawn --idempotency-key once --cpu 2 --json").exits(1);
    assert_eq!(other.json()["code"], "conflict");

    godel.call("team set lab").ok();
    assert_ne!(godel.spawn("--idempotency-key once --team lab"), ids[0]);
}

#[test]
fn the_same_idempotency_key_runs_a_command_once_and_repeats_its_output() {
    let godel = Godel::new();
    for (key, verb) in [("a", "run".into()), ("b", format!("exec {}", godel.spawn("")))] {
        let call = || godel.call(format!("{verb} --idempotency-key {key}")).sh("echo $SRANDOM; exit 3").exits(3).text();
        assert_eq!(call().parse::<u32>().unwrap().to_string(), call());
    }
    assert_eq!(godel.events("").of("exec.finished").len(), 2);
}

#[test]
fn a_background_node_comes_when_needed_and_its_agents_outlive_it() {
    let godel = Godel::new();
    godel.call("node status").exits(1).says(&["no node"]);
    godel.call("node stop").exits(0).says(&["no node"]);
    let id = godel.spawn("");
    let (first, child) = (pid(&godel), godel.exec(&id, "sleep 300 & echo $!"));
    assert_eq!(pid(&godel), first);

    godel.call("node stop").ok();
    assert_eq!(godel.nodes(), []);
    godel.call("node status").exits(1);
    godel.exec(&id, &format!("kill -0 {child}"));
    assert_ne!(pid(&godel), first);
}

#[test]
fn a_background_node_exits_when_idle_and_not_while_an_agent_lives() {
    let godel = Godel::new().configured("idle_exit = '300ms'");
    let id = godel.spawn("");
    let nodes = godel.nodes();
    godel.call(format!("pause {id}")).ok();
    thread::sleep(Duration::from_millis(1500));
    assert_eq!(Vec::from_iter(godel.nodes().iter().map(|node| node.pid)), [nodes[0].pid]);

    godel.call(format!("stop {id}")).ok();
    wait_until("the node to exit", || godel.nodes().is_empty());
    assert_eq!(godel.agent(&id)["state"], "stopped");
}

#[test]
fn a_call_that_meets_a_node_on_its_way_out_still_works() {
    let godel = Godel::new().configured("idle_exit = '50ms'");
    for millis in (40..200).step_by(10) {
        assert_eq!(godel.call("run -- echo ok").ok(), "ok");
        thread::sleep(Duration::from_millis(millis));
    }
}

#[test]
fn a_changed_configuration_takes_effect_and_agents_carry_on() {
    let godel = Godel::new().configured("[defaults]\nmemory = '128Mi'");
    let old = godel.spawn("");
    let attached = godel.call(format!("exec {old}")).sh("echo ready; until [ -e go ]; do sleep 0.05; done").start();
    attached.prints("ready");

    godel.write(
        "godel.toml",
        "[defaults]\nmemory = '256Mi'\n[providers.worktree]\nprice = { cpu_hour = 2, gib_hour = 4 }",
    );
    let new = godel.call("spawn --json").json();
    assert_eq!([&new["memory"], &new["rate"]], ["256Mi", "3.00"]);
    assert_eq!(godel.agent(&old)["memory"], "128Mi");
    godel.exec(&old, "touch go");
    assert_eq!(attached.exits(0).text(), "ready");
}

#[test]
fn a_foreground_node_takes_over_and_says_that_it_keeps_its_settings() {
    let godel = Godel::new();
    let id = godel.spawn("");
    for signal in [Signal::TERM, Signal::INT] {
        let server = godel.serve("");
        assert_eq!(Vec::from_iter(godel.nodes().iter().map(|node| node.pid)), [server.pid()]);
        assert_eq!(godel.call(format!("exec {id} -- echo alive")).exits(0).stderr, "");
        godel.call("ls").env("GODEL_HEALTH_INTERVAL", "7s").exits(0).says(&["other settings", "restart it"]);
        godel.call("serve --listen 0").exits(1).says(&["already runs"]);
        assert_eq!(server.end(signal), 0);
    }
}

#[test]
fn settings_that_no_node_can_start_with_leave_the_running_one_alone() {
    let godel = Godel::new();
    godel.spawn("");
    let (before, taken) = (pid(&godel), TcpListener::bind("127.0.0.1:0").unwrap());
    godel.call("ls").env("GODEL_LISTEN", taken.local_addr().unwrap().to_string()).exits(1).says(&["cannot listen"]);
    fs::write(godel.path("other.toml"), "[alerts.ops]\nurl_env = 'ABSENT'").unwrap();
    godel.call("ls --config other.toml").exits(1).says(&["ABSENT is not set"]);
    assert_eq!(pid(&godel), before);
}

#[test]
fn a_background_nodes_json_log_holds_nothing_else() {
    let godel = Godel::new().configured("log_format = 'json'\nlisten = 0");
    godel.call("ls").ok();
    let log = fs::read_to_string(godel.path("data/node.log")).unwrap();
    let lines = log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).expect(line).to_string());
    assert_eq!(lines.filter(|line| line.contains("listening on")).count(), 1);
}

#[test]
fn settings_come_from_flags_then_variables_then_the_file() {
    let godel = Godel::new().configured("data_dir = 'from-file'");
    let looked_in = |flags: &str, variable: &str, folder: &str| {
        let status = godel.call(format!("node status {flags}")).env("GODEL_DATA_DIR", variable);
        status.exits(1).says(&[&format!("on {};", godel.path(folder).display())]);
    };
    looked_in("--data-dir from-flag", "from-variable", "from-flag");
    looked_in("", "from-variable", "from-variable");
    looked_in("", "", "from-file");
    looked_in("--config /dev/null", "", ".local/share/godel");
}

#[test]
fn the_data_folder_follows_xdg_data_home_only_if_that_is_absolute() {
    let godel = Godel::new();
    for (xdg, folder) in [(godel.path("xdg"), "xdg/godel"), ("xdg".into(), ".local/share/godel")] {
        let status = godel.call("node status").env("GODEL_DATA_DIR", "").env("XDG_DATA_HOME", xdg);
        status.exits(1).says(&[&format!("on {};", godel.path(folder).display())]);
    }
}

#[test]
fn settings_that_lack_a_live_agents_runtime_are_refused_and_the_agent_carries_on() {
    let godel = Godel::new().configured("[providers.special]");
    let id = godel.spawn("--runtime special");
    let (before, child) = (pid(&godel), godel.exec(&id, "sleep 300 & echo $!"));
    let refused = || godel.call("ls --config /dev/null").exits(1).says(&[&id, "[providers.special]"]);
    refused();
    assert_eq!(pid(&godel), before);
    godel.call("node stop").ok();
    refused();
    godel.exec(&id, &format!("kill -0 {child}"));
}

#[test]
fn a_mistaken_setting_is_refused_with_the_fix() {
    let godel = Godel::new();
    let mistakes = [
        ("advertise = 'node1:7420/api'", "such as http://node1:7420"),
        ("advertise = 'ftp://node1'", "such as http://node1:7420"),
        ("bucket_roots = ['/srv/data']", "folders go in host_roots"),
        ("[providers.worktree]\nmax_agent = 1", "max_agents"),
    ];
    for (toml, fix) in mistakes {
        godel.write("mistaken.toml", toml);
        godel.call("ls --config mistaken.toml").exits(1).says(&[fix]);
    }
    assert_eq!(godel.nodes(), []);
}

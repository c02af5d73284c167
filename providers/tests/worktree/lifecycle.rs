//! Sandboxes through the deaths of nodes, launchers, keepers and guests.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use futures_util::{FutureExt, future::join_all};
use godel_events::{Code, Isolation, Size};
use godel_providers::{Blueprint, Provider, Worktree};
use rustix::process::{Signal, kill_process};

use super::rig::{Agent, Rig, blueprint, eventually, only_child_of, parent_of, settings};
use crate::{ROLE, myself};

const CHURNING_AGENTS: u64 = 8;

pub fn another_node_adopts_a_sandbox(rig: &Rig) {
    let blueprint = rig.blueprint();
    assert!(rig.wait(rig.provider.find(&blueprint)).unwrap().is_none());
    let first_node = Worktree::open(rig.settings.clone()).unwrap();
    let first = Agent { rig, sandbox: rig.wait(first_node.create(&blueprint)).unwrap(), blueprint: blueprint.clone() };
    assert!(rig.wait(first.sandbox.guest.reading()).unwrap().frozen);
    first.thaw();
    let sleeper = first.sh("sleep 300 & echo $!");
    drop(first_node);

    let mut found = rig.wait(rig.provider.find(&blueprint)).unwrap().unwrap();
    assert_eq!(found.enforcement, first.sandbox.enforcement);
    rig.start(blueprint.clone()).sh(&format!("kill -0 {sleeper}"));
    assert!(rig.wait(async { (&mut found.died).now_or_never() }).is_none());

    rig.wait(rig.provider.halt(&blueprint.agent)).unwrap();
    assert_eq!(first.workload(), []);
    rig.wait(found.died);
    assert!(rig.wait(rig.provider.find(&blueprint)).unwrap().is_none());
    assert_eq!(rig.wait(rig.provider.list()).unwrap(), [blueprint.agent]);
}

pub fn the_workload_ends_with_its_guest_or_keeper(rig: &Rig) {
    for (kills_guest, is_frozen) in [(true, false), (true, true), (false, false), (false, true)] {
        let mut agent = rig.start(rig.blueprint());
        agent.sh("setsid sleep 300 & (sleep 300 &)");
        eventually("both sleep", || agent.workload().len() == 2);
        if is_frozen {
            agent.freeze();
        }
        let victim = if kills_guest { only_child_of(agent.keeper()) } else { agent.keeper() };
        kill_process(victim, Signal::KILL).unwrap();
        rig.wait(&mut agent.sandbox.died);
        assert!(rig.wait(rig.provider.find(&agent.blueprint)).unwrap().is_none());
        if kills_guest {
            assert_eq!(agent.workload(), []);
        }
        eventually("the workload is gone", || agent.workload().is_empty());
    }
}

pub fn a_dead_launcher_is_replaced(rig: &Rig) {
    let older = rig.start(rig.blueprint());
    kill_process(parent_of(older.keeper()).unwrap(), Signal::KILL).unwrap();
    assert_eq!(rig.start(rig.blueprint()).sh("echo new"), "new");
    assert_eq!(older.sh("echo old"), "old");
}

pub fn a_node_outlives_its_binary(rig: &Rig) {
    let binary = rig.scratch().join("godel");
    fs::copy("/proc/self/exe", &binary).unwrap();
    assert!(Command::new(binary).env(ROLE, "upgraded-node").status().unwrap().success());
}

pub fn launch_after_an_upgrade() -> bool {
    let binary = env::current_exe().unwrap();
    fs::remove_file(&binary).and_then(|()| fs::write(&binary, "another version")).unwrap();
    let rig = Rig::new(Isolation::None);
    assert_eq!(rig.start(rig.blueprint()).sh("echo launched"), "launched");
    rig.remove_all_and_find_no_trace();
    true
}

fn churning(isolation: Isolation, number: u64) -> Blueprint {
    let mut blueprint = blueprint(isolation, number);
    blueprint.resources.disk = (number == 0).then_some(Size::from_mib(8));
    blueprint
}

/// A node that creates, replaces and removes sandboxes until it is killed.
pub fn churn(arguments: &[String]) -> bool {
    let [data_dir, installation, isolation] = arguments else { return false };
    let provider = &Worktree::open(settings(Path::new(data_dir), installation)).unwrap();
    println!("open");
    let churn = async |number| {
        let blueprint = churning(isolation.parse().unwrap(), number);
        for _ in 0..1000 {
            provider.create(&blueprint).await.unwrap();
            provider.create(&Blueprint { incarnation: 2, ..blueprint.clone() }).await.unwrap();
            provider.remove(&blueprint.agent).await.unwrap();
        }
    };
    tokio::runtime::Runtime::new().unwrap().block_on(join_all((0..CHURNING_AGENTS).map(churn)));
    false
}

pub fn a_node_killed_at_any_moment_leaks_nothing(rig: &Rig) {
    for round in 0..12 {
        let mut node = myself("doomed-node");
        node.arg(&rig.settings.data_dir).args([rig.settings.installation.clone(), rig.isolation.to_string()]);
        let mut node = node.stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(node.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let launcher = only_child_of(rustix::process::Pid::from_child(&node));
        thread::sleep(Duration::from_millis(round * round));
        assert!(node.try_wait().unwrap().is_none(), "the node failed by itself");
        node.kill().unwrap();
        node.wait().unwrap();
        if round % 2 == 0 {
            for number in 0..CHURNING_AGENTS {
                assert_eq!(rig.start(churning(rig.isolation, number)).sh("echo adopted"), "adopted");
            }
        }
        rig.remove_all_and_find_no_trace();
        let is_running = || fs::read(format!("/proc/{launcher}/cmdline")).is_ok_and(|name| !name.is_empty());
        eventually("the launcher follows its node", || !is_running());
    }
}

pub fn a_failed_launch_says_why_and_leaves_no_process(rig: &Rig) {
    let blueprint = Blueprint { checkout: Some(rig.scratch().join("missing")), ..rig.blueprint() };
    let error = rig.wait(rig.provider.create(&blueprint)).err().unwrap();
    assert_eq!((error.code, error.message.contains("open the checkout")), (Code::SandboxFailed, true), "{error}");
    assert!(rig.wait(rig.provider.find(&blueprint)).unwrap().is_none());
    assert_eq!(rig.provider.check(Isolation::Vm).unwrap_err().code, Code::Unsupported);
}

//! Limits and freezing, each held to what the sandbox's `Enforcement` claims.

use std::{fs, thread, time::Duration};

use godel_events::{Cpu, Enforced, ExitReason, Isolation, Resources, Size};
use godel_providers::Provider;

use super::rig::{Agent, Rig, eventually};
use crate::skip;

const MIB: u64 = 1 << 20;

pub fn too_much_memory_kills_the_command_and_not_the_guest(rig: &Rig) {
    let agent = rig.start_with(Resources { memory: Size::from_mib(64), ..Resources::default() });
    let hold = |mib| format!("python3 -c 'import time; held = b\"x\" * ({mib} << 20); time.sleep(300)'");
    agent.sh(&format!("{} &", hold(16)));
    eventually("the memory is counted", || (16 * MIB..64 * MIB).contains(&agent.usage().memory_bytes));
    assert_eq!(agent.try_sh(&format!("exec {}", hold(200))).1.reason, ExitReason::OutOfMemory);
    assert_eq!(agent.sh("echo alive"), "alive");
    assert_eq!(agent.workload().len(), 1);
    assert!(agent.usage().peak_memory_bytes >= 60 * MIB);
}

pub fn a_fork_bomb_stays_within_its_limit(rig: &Rig) {
    let agent = rig.start_with(Resources { pids: 24, ..Resources::default() });
    if agent.sandbox.enforcement.pids != Enforced::Kernel {
        assert_eq!(rig.isolation, Isolation::None);
        return skip("nothing limits the processes of an unconfined sandbox without a pids cgroup");
    }
    // First a flood that would end by itself, to be sure that the limit is there.
    let forked = agent.python(
        "
import os, signal
children = []
try:
    while len(children) < 100: children.append(os.fork() or signal.pause())
except BlockingIOError: pass
for child in children: os.kill(child, 9); os.wait()
print(len(children))",
    );
    assert!((16..=24).contains(&forked.parse::<u32>().unwrap()), "{forked}");

    agent.sh("python3 -c '
import os, time
while True:
    try: os.fork() or os.setsid()
    except OSError: time.sleep(0.005)' &");
    eventually("the bomb goes off", || agent.workload().len() >= 16);
    agent.freeze();
    assert!(agent.workload().len() <= 25);
    agent.thaw();
    rig.wait(rig.provider.halt(&agent.blueprint.agent)).unwrap();
    assert_eq!(agent.workload(), []);
}

pub fn cpu_is_measured_and_capped(rig: &Rig) {
    let agent = rig.start_with(Resources { cpu: Cpu::from_millis(250), ..Resources::default() });
    let spin = "
import time
began, until = time.monotonic(), time.process_time() + 0.2
while time.process_time() < until: pass
print(time.monotonic() - began)";
    let seconds: f64 = agent.python(spin).parse().unwrap();
    assert!(agent.usage().cpu_millis >= 200);
    match agent.sandbox.enforcement.cpu {
        Enforced::Kernel => assert!(seconds > 0.5, "a quarter of a core did 0.2 s of work in {seconds} s"),
        _ => skip("nothing caps the processor without a cpu cgroup"),
    }
}

pub fn a_full_disk_stops_the_writer_and_can_be_cleared(rig: &Rig) {
    let agent = rig.start_with(Resources { disk: Some(Size::from_mib(8)), ..Resources::default() });
    agent.sh("head -c 3M /dev/zero > \"${TMPDIR:-/tmp}/small\"; mkdir hidden");
    assert!((3 * MIB..4 * MIB).contains(&agent.usage().disk_bytes), "{:?}", agent.usage());
    // Only a confined guest can see into a folder that its user cannot.
    let hide = if rig.isolation == Isolation::Namespace { "chmod 0 hidden;" } else { "" };
    let (output, exit) = agent.try_sh(&format!("exec > hidden/large; {hide} head -c 20M /dev/zero && sleep 300"));
    match agent.sandbox.enforcement.disk.unwrap() {
        Enforced::Kernel => {
            assert!(output.contains("No space left"), "{output}");
            assert!((7 * MIB..=8 * MIB).contains(&agent.usage().disk_bytes), "{:?}", agent.usage());
        }
        _ => assert_eq!(exit.reason, ExitReason::OutOfDisk),
    }
    let unlimited = agent.next_incarnation(|blueprint| blueprint.resources.disk = None);
    unlimited.sh("head -c 6M /dev/zero > more");
    let limited = unlimited.next_incarnation(|blueprint| blueprint.resources = agent.blueprint.resources);
    assert_eq!(limited.sandbox.enforcement, agent.sandbox.enforcement);
    limited.sh("chmod 700 hidden && rm hidden/large more && test -s \"${TMPDIR:-/tmp}/small\"");
}

/// How much the workload has written to `~/ticks`.
fn ticks(agent: &Agent<'_>) -> u64 {
    fs::metadata(agent.folder().join("files/home/ticks")).map_or(0, |ticks| ticks.len())
}

fn stands_still(agent: &Agent<'_>) -> bool {
    let before = ticks(agent);
    thread::sleep(Duration::from_millis(300));
    ticks(agent) == before
}

pub fn a_frozen_workload_stands_still(rig: &Rig) {
    let agent = rig.start(rig.blueprint());
    // Each of the two keeps waking the other.
    agent.sh("setsid sh -c 'tick() { while kill -CONT $1; do echo >> ticks; done; }; tick $$ & tick $!' &");
    for _ in 0..2 {
        let before = ticks(&agent);
        eventually("it ticks", || ticks(&agent) > before);
        agent.freeze();
        assert!(stands_still(&agent));
        agent.thaw();
    }
    agent.freeze();
    rig.wait(agent.sandbox.guest.stop(u64::MAX, godel_events::Timestamp::from_millis(0))).unwrap();
    assert_eq!(agent.workload(), []);
}

pub fn a_timer_does_not_undo_a_freeze(rig: &Rig) {
    let agent = rig.start(rig.blueprint());
    agent.python(
        "
import ctypes, os, signal
if os.fork() == 0:
    libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
    assert libc.timer_create(1, (ctypes.c_int * 16)(0, 0, signal.SIGCONT), ctypes.byref(timer)) == 0
    signal.signal(signal.SIGCONT, lambda *_: None)
    assert libc.timer_settime(timer, 0, (ctypes.c_long * 4)(0, 30_000_000, 0, 30_000_000), None) == 0
    while True: open('ticks', 'a').write('.')",
    );
    eventually("it ticks", || ticks(&agent) > 0);
    agent.freeze();
    eventually("it stands still", || stands_still(&agent));
}

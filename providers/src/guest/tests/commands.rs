//! Commands: their output, their input and their ends.

use bytes::Bytes;
use futures_util::future::join_all;
use godel_events::Terminal;

use super::*;

const MIB: u64 = 1 << 20;

#[tokio::test]
async fn output_is_exact_and_the_environment_is_the_one_asked_for() {
    let sandbox = TestGuest::running().await;
    fs::create_dir(sandbox.home.join("inner")).unwrap();
    let script =
        r#"printf '\303'; printf 'oops' >&2; printf '\251\000\377'; printf "$A ${PWD##*/} $GODEL_TEST_GUEST"; exit 3"#;
    let process =
        Process { env: [("A".into(), "a=b".into())].into(), cwd: Some("/home/user/inner".into()), ..sh(script) };
    let outcome = sandbox.outcome(&process).await;
    assert_eq!((&*outcome.stdout, &*outcome.stderr), (&b"\xc3\xa9\x00\xffa=b inner "[..], &b"oops"[..]));
    assert_eq!(outcome.end(), (ExitReason::Exited, 3));
}

#[tokio::test]
async fn a_command_inherits_nothing_of_the_guests() {
    let sandbox = TestGuest::running().await;
    assert_eq!(sandbox.shell("ls /proc/$$/fd; cat /proc/$$/oom_score_adj").await, "0\n1\n2\n1000\n");
    let masks =
        Process { argv: ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"].map(String::from).into(), ..sh("") };
    assert_eq!(sandbox.outcome(&masks).await.text(), "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
    sandbox.shell(r#"test "$(cut -d' ' -f6 /proc/$$/stat)" = $$"#).await;
}

#[tokio::test]
async fn what_cannot_start_says_why() {
    let sandbox = TestGuest::running().await;
    fs::write(sandbox.home.join("plain"), "").unwrap();
    let program = |name: &str| Process { argv: vec![name.into()], ..Process::default() };
    for (process, code, named) in [
        (program("no-such-program"), 127, "no-such-program"),
        (program("./plain"), 126, "./plain"),
        (Process { cwd: Some("nowhere".into()), ..program("true") }, 126, "nowhere"),
        (sh("echo \0"), 126, "NUL"),
    ] {
        let outcome = sandbox.outcome(&process).await;
        assert_eq!(outcome.end(), (ExitReason::NotStarted, code));
        assert!(outcome.exit.message.as_ref().unwrap().contains(named), "{outcome:?}");
    }
    assert_eq!(refusal(sandbox.guest.run(&Process::default()).await).0, Code::InvalidCommand);
}

#[tokio::test]
async fn a_child_outlives_its_command_and_can_go_on_writing() {
    let sandbox = TestGuest::running().await;
    let child = "(until [ -e go ]; do sleep 0.01; done; head -c 3000000 /dev/zero && touch wrote) & echo $! >child";
    assert_eq!(sandbox.shell(&format!("{child}; echo ok")).await, "ok\n");
    let child = sandbox.pid_from("child").await;
    fs::write(sandbox.home.join("go"), "").unwrap();
    eventually(|| !fs::exists(format!("/proc/{child}")).unwrap()).await;
    assert!(sandbox.home.join("wrote").exists());
}

#[tokio::test]
async fn a_task_runs_at_most_once() {
    let sandbox = TestGuest::running().await;
    let (guest, once, process) = (&sandbox.guest, task("once"), sh("echo ran >>log; echo hello; exit 7"));
    for updates in join_all((0..5).map(|_| guest.start(&once, &process, 0))).await {
        let outcome = Outcome::of(updates.unwrap()).await;
        assert_eq!((outcome.text(), outcome.end()), ("hello\n", (ExitReason::Exited, 7)));
    }
    guest.release(&once).await.unwrap();
    guest.release(&once).await.unwrap();
    let outcome = Outcome::of(guest.start(&once, &process, 6).await.unwrap()).await;
    assert_eq!((outcome.text(), outcome.end()), ("", (ExitReason::Exited, 7)));
    assert_eq!(refusal(guest.start(&task("unknown"), &process, 6).await).0, Code::NotFound);
    assert_eq!(refusal(guest.start(&once, &process, 7).await).0, Code::InvalidCommand);
    assert_eq!(fs::read_to_string(sandbox.home.join("log")).unwrap(), "ran\n");
}

#[tokio::test]
async fn output_waits_to_be_acknowledged_and_is_replayed_from_anywhere() {
    let sandbox = TestGuest::running().await;
    let (guest, id, process) = (&sandbox.guest, task("count"), sh("seq 1000000; touch done"));
    let mut stored = Vec::new();
    'reattach: loop {
        let acknowledged = stored.len() as u64;
        let mut updates = guest.start(&id, &process, acknowledged).await.unwrap();
        while (stored.len() as u64) < acknowledged + MIB {
            let Progress::Output { offset, bytes, .. } = next(&mut updates).await else { break 'reattach };
            assert_eq!(offset, stored.len() as u64);
            stored.extend_from_slice(&bytes);
        }
        assert!(acknowledged > 4 * MIB || !sandbox.home.join("done").exists());
        // As if the node had died with part of it unsaved.
        stored.truncate(stored.len() - 123_457);
        guest.acknowledge(&id, stored.len() as u64).await.unwrap();
    }
    assert!(stored == (1..=1_000_000).map(|number| format!("{number}\n")).collect::<String>().as_bytes());
}

#[tokio::test]
async fn a_run_loses_nothing_and_dies_with_its_stream() {
    let sandbox = TestGuest::running().await;
    assert_eq!(sandbox.shell("head -c 20000000 /dev/zero").await.len(), 20_000_000);
    let unread = sandbox.guest.run(&sh("setsid sleep 300 & echo $! >child; echo $$ >main; exec yes")).await.unwrap();
    let pids = [sandbox.pid_from("child").await, sandbox.pid_from("main").await];
    drop(unread);
    eventually(|| !pids.into_iter().any(is_alive)).await;
}

#[tokio::test]
async fn repeated_input_is_written_once() {
    let sandbox = TestGuest::running().await;
    let (guest, id) = (&sandbox.guest, task("cat"));
    assert_eq!(refusal(guest.send_input(&id, 0, "x".into(), false).await).0, Code::NotFound);
    let updates = guest.start(&id, &Process { stdin: true, ..sh("cat") }, 0).await.unwrap();
    for (offset, text) in [(0, "abc"), (0, "abc"), (2, "cde"), (1, "b")] {
        guest.send_input(&id, offset, text.into(), false).await.unwrap();
    }
    assert_eq!(refusal(guest.send_input(&id, 6, "x".into(), false).await).0, Code::InvalidCommand);
    let large = Bytes::from(vec![b'z'; 500_000]);
    guest.send_input(&id, 5, large.clone(), true).await.unwrap();
    assert!(Outcome::of(updates).await.stdout == [&b"abcde"[..], &large].concat());
    guest.send_input(&id, 500_005, "late".into(), true).await.unwrap();
}

#[tokio::test]
async fn input_that_nobody_will_read_is_dropped() {
    let sandbox = TestGuest::running().await;
    for (id, script) in [(task("closes"), "exec sleep 300 <&-"), (task("ends"), "exec 3<&0; sleep 300 <&3 & head -c 1")]
    {
        drop(sandbox.guest.start(&id, &Process { stdin: true, ..sh(script) }, 0).await.unwrap());
        sandbox.guest.send_input(&id, 0, vec![0; 500_000].into(), false).await.unwrap();
    }
    assert_eq!(sandbox.shell("wc -c").await, "0\n");
}

#[tokio::test]
async fn a_terminal_resizes_and_its_input_ends() {
    let sandbox = TestGuest::running().await;
    let (guest, id, tty) = (&sandbox.guest, task("tty"), Some(Terminal { cols: 80, rows: 24 }));
    let script = "stty -echo; stty size </dev/tty; echo $$ >ready; cat; stty size >&2";
    let updates = guest.start(&id, &Process { stdin: true, tty, ..sh(script) }, 0).await.unwrap();
    sandbox.pid_from("ready").await;
    guest.resize(&id, Terminal { cols: 100, rows: 30 }).await.unwrap();
    guest.send_input(&id, 0, "half a line ".into(), true).await.unwrap();
    assert_eq!(Outcome::of(updates).await.text(), "24 80\r\nhalf a line 30 100\r\n");
    let counted = sandbox.outcome(&Process { tty, ..sh("cat; seq 20000") }).await;
    assert_eq!(counted.text().lines().count(), 20_000);
}

#[tokio::test]
async fn a_signal_reaches_the_process_group() {
    let sandbox = TestGuest::running().await;
    let (guest, id) = (&sandbox.guest, task("sleep"));
    let updates = guest.start(&id, &sh("sleep 300 & echo $! >child; wait"), 0).await.unwrap();
    let child = sandbox.pid_from("child").await;
    assert_eq!(refusal(guest.signal(&id, 0).await).0, Code::InvalidCommand);
    guest.signal(&id, libc::SIGTERM).await.unwrap();
    assert_eq!(Outcome::of(updates).await.end(), (ExitReason::Signalled, 143));
    eventually(|| !is_alive(child)).await;
}

#[tokio::test]
async fn a_timeout_kills_the_commands_whole_tree_and_no_other() {
    let sandbox = TestGuest::running().await;
    sandbox.shell("setsid sleep 300 & echo $! >bystander").await;
    let script =
        "trap '' TERM; (setsid env -i sleep 300 & echo $! >orphan); setsid sleep 300 & echo $! >child; echo up; wait";
    let outcome = sandbox.outcome(&Process { timeout: Some(Span::from_secs(2)), ..sh(script) }).await;
    assert_eq!((outcome.text(), outcome.end()), ("up\n", (ExitReason::Timeout, 124)));
    for (name, lives) in [("orphan", false), ("child", false), ("bystander", true)] {
        assert_eq!(is_alive(sandbox.pid_from(name).await), lives, "{name}");
    }
}

#[tokio::test]
async fn a_shortage_explains_the_failure_that_it_caused() {
    let sandbox = TestGuest::running().await;
    let bystander = sandbox.guest.run(&sh("echo $$ >up; until [ -e go ]; do sleep 0.01; done; exit 1")).await.unwrap();
    sandbox.pid_from("up").await;
    for (script, end) in [
        ("echo 1 >../oom_kills", (ExitReason::Exited, 0)),
        ("kill -9 $$", (ExitReason::Signalled, 137)),
        ("echo 2 >../oom_kills; kill -9 $$", (ExitReason::OutOfMemory, 137)),
        ("echo 3 >../oom_kills; exit 2", (ExitReason::OutOfMemory, 2)),
    ] {
        assert_eq!(sandbox.outcome(&sh(script)).await.end(), end, "{script}");
    }
    fs::write(sandbox.home.join("go"), "").unwrap();
    assert_eq!(Outcome::of(bystander).await.end(), (ExitReason::Exited, 1));

    fs::write(sandbox.folder.path().join("over_disk"), "").unwrap();
    let parent_of_victim = sh("sleep 300 & echo $! >../over_disk; wait $!");
    assert_eq!(sandbox.outcome(&parent_of_victim).await.end(), (ExitReason::OutOfDisk, 137));
}

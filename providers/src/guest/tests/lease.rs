//! The lease, the meter and the stop.

use super::*;

const HOUR: u64 = 3_600_000;

fn is_stopped(pid: Pid) -> bool {
    status(pid).is_some_and(|(state, _)| state == 'T')
}

#[tokio::test]
async fn a_command_waits_for_the_first_lease() {
    let sandbox = TestGuest::frozen();
    let (guest, id, cancelled) = (&sandbox.guest, task("waits"), task("cancelled"));
    let updates = guest.start(&id, &Process { stdin: true, ..sh("touch ran; cat") }, 0).await.unwrap();
    let never = guest.start(&cancelled, &sh("touch ran"), 0).await.unwrap();
    guest.signal(&cancelled, libc::SIGINT).await.unwrap();
    assert_eq!(Outcome::of(never).await.end(), (ExitReason::Signalled, 130));
    let reading = guest.reading().await.unwrap();
    assert_eq!((reading.frozen, reading.ran, sandbox.home.join("ran").exists()), (true, Span::ZERO, false));

    let (sent, leased) = tokio::join!(guest.send_input(&id, 0, "hi".into(), true), guest.lease(1, in_millis(HOUR)));
    assert_eq!((sent, leased.unwrap().frozen), (Ok(()), false));
    assert_eq!(Outcome::of(updates).await.text(), "hi");
}

#[tokio::test]
async fn the_guest_freezes_by_itself_and_counts_only_unfrozen_time() {
    let sandbox = TestGuest::frozen();
    let guest = &sandbox.guest;
    let before = in_millis(0);
    let first = guest.lease(1, in_millis(HOUR)).await.unwrap();
    sandbox.shell("sleep 300 & echo $! >child").await;
    let (child, until) = (sandbox.pid_from("child").await, in_millis(200));
    guest.lease(2, until).await.unwrap();
    eventually(|| is_stopped(child)).await;

    let frozen = guest.reading().await.unwrap();
    assert!(frozen.frozen && frozen.at >= until);
    let rounding = Span::from_millis(1);
    assert!(frozen.ran + rounding >= until - first.at && frozen.ran <= frozen.at - before + rounding, "{frozen:?}");
    eventually(|| in_millis(0) > frozen.at + Span::from_millis(20)).await;
    for (order, until) in [(1, in_millis(HOUR)), (2, until)] {
        let reading = guest.lease(order, until).await.unwrap();
        assert_eq!((reading.frozen, reading.ran), (true, frozen.ran));
    }

    assert!(!guest.lease(3, Timestamp::LAST).await.unwrap().frozen && !is_stopped(child));
    assert!(guest.lease(4, Timestamp::EPOCH).await.unwrap().frozen && is_stopped(child));
}

#[tokio::test]
async fn a_timeout_does_not_pass_while_frozen() {
    let sandbox = TestGuest::running().await;
    let (guest, timeout) = (&sandbox.guest, Span::from_secs(2));
    let process = Process { timeout: Some(timeout), ..sh("echo $$ >main; exec sleep 300") };
    let updates = guest.run(&process).await.unwrap();
    let main = sandbox.pid_from("main").await;
    let frozen = guest.lease(1, Timestamp::EPOCH).await.unwrap();
    eventually(|| in_millis(0) > frozen.at + timeout).await;
    assert!(is_alive(main));
    guest.lease(2, in_millis(HOUR)).await.unwrap();
    assert_eq!(Outcome::of(updates).await.end(), (ExitReason::Timeout, 124));
    assert!(guest.reading().await.unwrap().ran >= timeout);
}

#[tokio::test]
async fn a_stop_thaws_asks_and_returns_when_none_is_left() {
    let sandbox = TestGuest::running().await;
    let (guest, id) = (&sandbox.guest, task("polite"));
    let process = sh("trap 'echo bye; exit 5' TERM; sleep 300 & echo $! >child; wait");
    drop(guest.start(&id, &process, 0).await.unwrap());
    let child = sandbox.pid_from("child").await;
    eventually(|| fs::read_to_string(format!("/proc/{child}/comm")).unwrap() == "sleep\n").await;
    guest.lease(5, Timestamp::EPOCH).await.unwrap();
    let waiting = guest.run(&sh("true")).await.unwrap();
    guest.stop(4, Timestamp::EPOCH).await.unwrap();
    assert!(is_alive(child));

    let stopped = guest.stop(6, in_millis(HOUR)).await.unwrap();
    assert!(stopped.frozen && !is_alive(child));
    assert_eq!(Outcome::of(waiting).await.end(), (ExitReason::NotStarted, 126));
    let outcome = Outcome::of(guest.start(&id, &process, 0).await.unwrap()).await;
    assert_eq!((outcome.text(), outcome.end()), ("bye\n", (ExitReason::Exited, 5)));
    assert_eq!(refusal(guest.run(&process).await).0, Code::Conflict);
    for reading in [guest.lease(7, in_millis(HOUR)).await.unwrap(), guest.stop(8, in_millis(HOUR)).await.unwrap()] {
        assert_eq!((reading.frozen, reading.ran), (true, stopped.ran));
    }
}

#[tokio::test]
async fn a_stop_asks_once_and_kills_without_its_caller() {
    let sandbox = TestGuest::running().await;
    let (guest, terms) = (&sandbox.guest, sandbox.home.join("terms"));
    let stubborn = sh("trap 'echo term >>terms' TERM; echo $$ >main; while :; do sleep 0.01; done");
    let updates = guest.start(&task("stubborn"), &stubborn, 0).await.unwrap();
    sandbox.pid_from("main").await;
    tokio::select! {
        stopped = guest.stop(1, in_millis(HOUR)) => panic!("{stopped:?}"),
        () = eventually(|| terms.exists()) => {}
    }
    let kill_at = in_millis(1000);
    let _ = tokio::time::timeout(Duration::from_millis(500), guest.stop(2, kill_at)).await;
    assert_eq!(Outcome::of(updates).await.end(), (ExitReason::Signalled, 137));
    assert!(in_millis(0) >= kill_at);
    assert_eq!(fs::read_to_string(terms).unwrap(), "term\n");
}

#[tokio::test]
async fn a_stop_without_grace_runs_nothing_more() {
    let sandbox = TestGuest::running().await;
    sandbox.shell("sleep 300 & echo $! >child").await;
    let frozen = sandbox.guest.lease(1, Timestamp::EPOCH).await.unwrap();
    assert_eq!(sandbox.guest.stop(2, Timestamp::EPOCH).await.unwrap().ran, frozen.ran);
    assert!(!is_alive(sandbox.pid_from("child").await));
}

#[tokio::test]
async fn an_idle_guest_keeps_no_thread_and_never_wakes() {
    let sandbox = TestGuest::frozen();
    let activity = || {
        let threads = fs::read_dir(format!("/proc/{}/task", sandbox.process.id())).unwrap();
        let counts = |status: String| status.lines().filter(|line| line.contains("ctxt_switches")).collect::<String>();
        threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok()).map(counts).collect()
    };
    sandbox.guest.reading().await.unwrap();
    let at_first: Vec<String> = activity();
    sandbox.guest.lease(1, in_millis(HOUR)).await.unwrap();
    sandbox.shell("printf 12345 >file; sleep 300 &").await;
    assert_eq!(sandbox.guest.usage().await.unwrap().disk_bytes, 5);
    let mut last = (activity(), Instant::now());
    eventually(|| {
        if activity() != last.0 {
            last = (activity(), Instant::now());
        }
        last.1.elapsed() > Duration::from_millis(1500)
    })
    .await;
    assert_eq!(last.0.len(), at_first.len());
}

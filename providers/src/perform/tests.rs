//! Tasks, in a real guest and on a real folder.

use std::{collections::BTreeMap, pin::pin, task::Poll};

use futures_util::{future::BoxFuture, stream::BoxStream};
use godel_events::{Isolation, Offer, Price, Span, Spec, Want};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::sync::oneshot;

use super::*;
use crate::{Channel, Chunk, Head, guest::testing::TestGuest};

const MIB: usize = 1 << 20;

/// A node's side of one agent.
#[derive(Clone)]
struct Node {
    folder: Arc<tempfile::TempDir>,
    performer: Performer,
    guest: Guest,
    order: Order,
}

impl Node {
    async fn start(keep: Size) -> (Self, TestGuest) {
        let sandbox = TestGuest::running().await;
        let folder = Arc::new(tempfile::tempdir().unwrap());
        let (blobs, sealer) = (Blobs::in_folder(&folder.path().join("blobs")).unwrap(), Sealer::new([1; 32]));
        let repos = Repos::open(folder.path().join("repos"), blobs.clone()).unwrap();
        let order = order(sealer.seal(&env([("A", "agent's"), ("B", "agent's")])));
        let snapshots = Snapshots::open(&folder.path().join("snapshots"), blobs.clone(), MAX_FILE).unwrap();
        let performer = Performer::new(blobs.clone(), Outputs::new(blobs, keep), sealer, repos, snapshots);
        (Self { folder, performer, guest: sandbox.guest.clone(), order }, sandbox)
    }

    /// With nothing in memory.
    fn restarted(&self) -> Self {
        let outputs = Outputs::new(Blobs::in_folder(&self.folder.path().join("blobs")).unwrap(), MAX_FILE);
        Self { performer: Performer { outputs, ..self.performer.clone() }, ..self.clone() }
    }

    async fn perform(&self, work: Work) -> Result<Report, GuestError> {
        self.performer.perform(&self.guest, &self.order, &Task { id: TaskId::job(1), work }, None).await
    }

    async fn exec(&self, exec: Exec) -> Exit {
        match self.perform(Work::Exec(exec)).await {
            Ok(Report::ExecFinished { exit, .. }) => exit,
            other => panic!("{other:?}"),
        }
    }

    async fn task(&self, work: Work) -> Result<Done, Error> {
        match self.perform(work).await {
            Ok(Report::TaskFinished { result, .. }) => result,
            other => panic!("{other:?}"),
        }
    }

    fn follow(&self, finished: BoxFuture<'static, ()>) -> BoxStream<'static, Result<Chunk, Error>> {
        self.performer.outputs.read(&self.order.team, &self.order.agent, &TaskId::job(1), 0, finished)
    }

    async fn stored(&self) -> Vec<Chunk> {
        self.restarted().follow(future::ready(()).boxed()).try_collect().await.unwrap()
    }

    async fn head(&self) -> Head {
        let outputs = self.restarted().performer.outputs;
        outputs.head(&self.order.team, &self.order.agent, &TaskId::job(1), 100).await.unwrap()
    }

    async fn put(&self, content: &[u8]) -> Blob {
        self.performer.blobs.put(&self.order.team, Bytes::copy_from_slice(content)).await.unwrap()
    }
}

fn order(env: Option<godel_events::Sealed>) -> Order {
    let spec = Spec { node: "node".into(), timeout: Span::HOUR, env, ..Spec::default() };
    Order {
        team: TeamName::default_team(),
        agent: "a000000000000001".parse().unwrap(),
        sequence: 1,
        incarnation: 1,
        spec: spec.into(),
        offer: Offer::new("worktree", Isolation::None, Price::default()),
        has_fallback: false,
        placement: None,
        want: Want::Paused,
        report_at: None,
        tasks: Vec::new(),
        origin: None,
        keep: None,
        tab: Default::default(),
    }
}

fn env<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.map(|(name, value)| (name.into(), value.into())).into()
}

fn sh(script: &str) -> Exec {
    Exec { argv: ["sh", "-c", script].map(String::from).into(), ..Exec::default() }
}

fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    blake3::Hasher::new().finalize_xof().fill(&mut noise);
    noise
}

/// Checks that there is no gap and no repeat.
fn joined(chunks: &[Chunk]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for chunk in chunks {
        assert_eq!(chunk.offset, bytes.len() as u64);
        bytes.extend_from_slice(&chunk.bytes);
    }
    bytes
}

#[tokio::test]
async fn output_arrives_live_and_in_order_with_a_character_split_over_two_writes() {
    let (node, _sandbox) = Node::start(MAX_FILE).await;
    let mut live = node.follow(future::pending().boxed());
    let script = r"printf '\303'; read _; printf '\0\377' >&2; read _; printf '\251'; exit 3";
    let converse = async {
        let mut chunks = Vec::new();
        for offset in 0..3 {
            chunks.push(live.next().await.unwrap().unwrap());
            node.guest.send_input(&TaskId::job(1), offset, "\n".into(), false).await.unwrap();
        }
        chunks
    };
    let (exit, chunks) = tokio::join!(node.exec(Exec { stdin: Stdin::Open, ..sh(script) }), converse);

    assert_eq!((exit.reason, exit.exit_code), (ExitReason::Exited, Some(3)));
    let seen: Vec<_> = chunks.iter().map(|chunk| (chunk.offset, chunk.channel, &chunk.bytes[..])).collect();
    assert_eq!(
        seen,
        [(0, Channel::Stdout, &b"\xc3"[..]), (1, Channel::Stderr, b"\0\xff"), (3, Channel::Stdout, b"\xa9")]
    );
    assert_eq!(node.stored().await, chunks);
    assert_eq!(node.head().await, Head { stdout: "é".into(), stderr: b"\0\xff".into(), truncated: false });
}

#[tokio::test]
async fn an_execs_environment_overlays_its_agents() {
    let (node, _sandbox) = Node::start(MAX_FILE).await;
    let env = node.performer.sealer.seal(&env([("B", "exec's")]));
    let exec = Exec { env, cwd: Some("/".into()), ..sh(r#"cat; printf '%s %s %s' "$A" "$B" "$PWD""#) };
    assert!(node.exec(exec).await.succeeded());
    assert_eq!(node.head().await.stdout, b"agent's exec's /");
}

/// Each attempt has a runtime of its own, so nothing that it spawned outlives it.
#[tokio::test]
async fn an_exec_runs_once_and_loses_nothing_wherever_the_node_dies() {
    for seed in 0..3 {
        let (node, sandbox) = Node::start(MAX_FILE).await;
        let (exec, expected) = long_exec(&node, &sandbox).await;
        let mut random = StdRng::seed_from_u64(seed);
        for deaths in 0.. {
            let (node, exec, polls) = (node.restarted(), exec.clone(), random.random_range(1..2 + 4 * deaths));
            let attempt = tokio::task::spawn_blocking(move || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
                runtime.block_on(within_polls(polls, node.exec(exec)))
            });
            if let Some(exit) = attempt.await.unwrap() {
                assert!(exit.succeeded(), "seed {seed}: {exit:?}");
                break;
            }
        }
        assert!(node.exec(exec).await.succeeded(), "seed {seed}: a report that was lost is given again");
        assert!(joined(&node.stored().await) == expected, "seed {seed}");
    }
}

#[tokio::test]
async fn a_reader_notices_nothing_when_the_future_is_dropped() {
    for seed in 0..3 {
        let (node, sandbox) = Node::start(Size::from_mib(1)).await;
        let (exec, expected) = long_exec(&node, &sandbox).await;
        let (finish, finished) = oneshot::channel::<()>();
        let reader = tokio::spawn(node.follow(finished.map(drop).boxed()).try_collect::<Vec<_>>());
        let mut random = StdRng::seed_from_u64(seed);
        let mut drops = 0;
        while within_polls(random.random_range(1..2 + 4 * drops), node.exec(exec.clone())).await.is_none() {
            drops += 1;
        }
        drop(finish);
        assert!(joined(&reader.await.unwrap().unwrap()) == expected, "seed {seed}");
    }
}

/// It fills the guest's window several times, and its output ends with an `x` for each time it ran.
async fn long_exec(node: &Node, sandbox: &TestGuest) -> (Exec, Vec<u8>) {
    let noise = noise(3 * MIB);
    let (input, file) = noise.split_at(100_000);
    std::fs::write(sandbox.home.join("file"), file).unwrap();
    let exec = Exec { stdin: Stdin::Stored(node.put(input).await), ..sh("printf x >> runs; cat - file runs") };
    (exec, [&noise[..], b"x"].concat())
}

async fn within_polls<T>(mut polls: u32, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    future::poll_fn(|context| {
        polls -= 1;
        match work.as_mut().poll(context) {
            Poll::Pending if polls == 0 => Poll::Ready(None),
            outcome => outcome.map(Some),
        }
    })
    .await
}

#[tokio::test]
async fn a_slow_reader_gets_everything_and_a_late_one_sees_the_gap() {
    let (node, _sandbox) = Node::start(Size::from_mib(1)).await;
    let input = noise(8 * MIB);
    let exec = Exec { stdin: Stdin::Stored(node.put(&input).await), ..sh("cat") };
    let (finish, finished) = oneshot::channel::<()>();
    let mut reader = node.follow(finished.map(drop).boxed());
    let running = tokio::spawn({
        let node = node.clone();
        async move { node.exec(exec).await }.inspect(|_| drop(finish))
    });

    // It stays behind by all that is kept.
    let mut chunks: Vec<Chunk> = Vec::new();
    while let Some(chunk) = reader.try_next().await.unwrap() {
        let goal = (chunk.end() + MIB as u64).min(input.len() as u64);
        let ahead = node.performer.outputs.read(
            &node.order.team,
            &node.order.agent,
            &TaskId::job(1),
            goal - 1,
            future::pending().boxed(),
        );
        ahead.into_future().await.0.unwrap().unwrap();
        assert!(chunk.end() > 4 * MIB as u64 || !running.is_finished(), "the command was not held back");
        chunks.push(chunk);
    }
    assert!(running.await.unwrap().succeeded());
    assert!(joined(&chunks) == input);

    let late = node.stored().await;
    assert_eq!((late[0].offset, late.last().unwrap().end()), (0, input.len() as u64));
    assert_eq!(late.windows(2).filter(|pair| pair[0].end() < pair[1].offset).count(), 1);
    assert!(late.iter().all(|chunk| input[usize::try_from(chunk.offset).unwrap()..].starts_with(&chunk.bytes)));
}

#[tokio::test]
async fn a_stalled_reader_does_not_keep_a_command_from_ending() {
    let (node, _sandbox) = Node::start(Size::from_bytes(0)).await;
    let _stalled = node.follow(future::pending().boxed());
    let exit = node.exec(Exec { timeout: Some(Span::SECOND), ..sh("exec yes") }).await;
    assert_eq!(exit.reason, ExitReason::Timeout);
    assert!(joined(&node.stored().await).len() < 3 * MIB);
}

#[tokio::test]
async fn what_cannot_start_says_why() {
    let foreign = Sealer::new([2; 32]).seal(&env([("A", "1")]));
    let missing = Blob { hash: "0".repeat(64), bytes: 1 };
    for (exec, cause) in [
        (Exec { env: foreign, ..sh("echo") }, "another installation's key"),
        (Exec { stdin: Stdin::Stored(missing), ..sh("echo") }, "has no blob"),
        (Exec { argv: vec!["é".repeat(1000)], ..Exec::default() }, "éé"),
    ] {
        let (node, _sandbox) = Node::start(MAX_FILE).await;
        let Exit { reason, message, .. } = node.exec(exec).await;
        let message = message.unwrap();
        assert_eq!(reason, ExitReason::NotStarted, "{message}");
        assert!(message.contains(cause) && message.len() <= MAX_MESSAGE_BYTES, "{message}");
    }

    let (node, _sandbox) = Node::start(MAX_FILE).await;
    node.guest.stop(u64::MAX, godel_events::Timestamp::from_millis(0)).await.unwrap();
    assert_eq!(node.exec(sh("echo")).await.reason, ExitReason::NotStarted);
}

#[tokio::test]
async fn an_exec_that_another_guest_ran_is_not_run_again() {
    let (mut node, _sandbox) = Node::start(MAX_FILE).await;
    assert!(node.exec(sh("echo once")).await.succeeded());
    let successor = TestGuest::running().await;
    node.guest = successor.guest.clone();
    assert_eq!(node.exec(sh("echo once")).await.reason, ExitReason::OutcomeUnknown);
    assert_eq!(node.head().await.stdout, b"once\n");
}

#[tokio::test]
async fn files_go_in_and_out_unchanged() {
    let (node, _sandbox) = Node::start(MAX_FILE).await;
    for bytes in [0, 6 * MIB] {
        let file = File { path: "a b/é?.bin".into(), content: node.put(&noise(bytes)).await };
        let write = Work::Write { path: file.path.clone(), content: file.content.clone() };
        assert_eq!(node.task(write).await, Ok(Done::Written(file.clone())));
        assert_eq!(node.task(Work::Read { path: file.path.clone() }).await, Ok(Done::Read(file)));
    }
    assert_eq!(node.task(Work::Read { path: "missing".into() }).await.unwrap_err().code, Code::NotFound);
    let long = node.task(Work::Read { path: "é/".repeat(1000) }).await.unwrap_err();
    assert!(long.message.len() <= MAX_MESSAGE_BYTES, "{long}");
    assert!(node.task(Work::Pull).await.unwrap_err().message.contains("repo"));
}

#[tokio::test]
async fn outputs_that_cannot_be_kept_do_not_spoil_the_others() {
    let (node, _sandbox) = Node::start(MAX_FILE).await;
    assert!(node.exec(sh("mkdir folder; mkfifo pipe; printf 42 > answer")).await.succeeded());
    let paths = ["missing", "folder", "pipe", &"é/".repeat(1000), "answer"].map(String::from);
    let (files, warnings) = node.performer.collect(&node.guest, &node.order.team, &paths).await;

    assert_eq!(files, [File { path: "answer".into(), content: node.put(b"42").await }]);
    assert_eq!(warnings.len(), 4);
    for (warning, name) in warnings.iter().zip(["missing", "folder", "pipe", "é/é/"]) {
        assert!(warning.contains(name) && warning.contains("was not kept"), "{warning}");
        assert!(warning.len() <= MAX_WARNING_BYTES, "{warning}");
    }
}

#[tokio::test]
async fn an_unreachable_guest_finishes_no_task() {
    let (mut node, _sandbox) = Node::start(MAX_FILE).await;
    node.guest = Guest::at_socket(node.folder.path().join("nobody"));
    let (path, content) = (String::from("file"), node.put(b"x").await);
    for work in [Work::Exec(sh("echo")), Work::Read { path: path.clone() }, Work::Write { path, content }, Work::Pull] {
        let outcome = node.perform(work).await;
        assert!(matches!(outcome, Err(GuestError::Unreachable(_))), "{outcome:?}");
    }
    let (files, warnings) = node.performer.collect(&node.guest, &node.order.team, &["a".into(), "b".into()]).await;
    assert_eq!((files.len(), warnings.len()), (0, 2));
}

//! Output on a real folder, from scripted guests that can do what a real one cannot be made to.

use std::{fs, path::PathBuf, time::Duration};

use futures_util::{TryStreamExt, future, stream};
use godel_events::{Code, Exit, ExitReason};
use tokio::sync::watch;

use super::{segment::SEGMENT_BYTES, writer::SEAL_AFTER, *};
use crate::{
    Channel::{Stderr, Stdout},
    GuestError, Progress,
};

const SEGMENT: usize = 256 << 10;
const SUCCESS: Exit = Exit { exit_code: Some(0), reason: ExitReason::Exited, message: None };

struct Exec {
    folder: tempfile::TempDir,
    outputs: Outputs,
    ids: (TeamName, AgentId, TaskId),
    acknowledged: watch::Sender<u64>,
}

impl Exec {
    fn new(keep_segments: u64) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let keep = Size::from_bytes(keep_segments * SEGMENT_BYTES);
        let outputs = Outputs::new(Blobs::in_folder(folder.path()).unwrap(), keep);
        let ids = ("ml".parse().unwrap(), "a000000000000001".parse().unwrap(), TaskId::job(1));
        Self { folder, outputs, ids, acknowledged: watch::Sender::new(0) }
    }

    fn segments_folder(&self) -> PathBuf {
        self.folder.path().join("teams/ml/output/a000000000000001/job1")
    }

    fn segments(&self) -> Vec<String> {
        let entries = fs::read_dir(self.segments_folder()).into_iter().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    async fn writer(&self) -> Writer {
        self.outputs.writer(&self.ids.0, &self.ids.1, &self.ids.2).await
    }

    /// The guest ignores its window, and after `script` it is silent.
    async fn record(&self, script: Vec<Result<Progress, GuestError>>) -> Result<Exit, GuestError> {
        let acknowledge = |offset| {
            self.acknowledged.send_replace(offset);
            future::ok(())
        };
        self.writer().await.record(stream::iter(script).chain(stream::pending()), acknowledge).await
    }

    async fn run(&self, writes: &[(Channel, &[u8])]) {
        let script = output(writes).into_iter().chain([Ok(Progress::Exited(SUCCESS))]).collect();
        assert_eq!(self.record(script).await, Ok(SUCCESS));
    }

    fn read(&self, from: u64, finished: BoxFuture<'static, ()>) -> BoxStream<'static, Result<Chunk, Error>> {
        self.outputs.read(&self.ids.0, &self.ids.1, &self.ids.2, from, finished)
    }

    async fn now(&self, from: u64) -> Result<Vec<Chunk>, Error> {
        self.read(from, future::ready(()).boxed()).try_collect().await
    }

    async fn head(&self, max_bytes_each: usize) -> Head {
        self.outputs.head(&self.ids.0, &self.ids.1, &self.ids.2, max_bytes_each).await.unwrap()
    }
}

fn output(writes: &[(Channel, &[u8])]) -> Vec<Result<Progress, GuestError>> {
    let mut end = 0;
    let progress = |&(channel, bytes): &(Channel, &[u8])| {
        let offset = end;
        end += bytes.len() as u64;
        Ok(Progress::Output { offset, channel, bytes: Bytes::copy_from_slice(bytes) })
    };
    writes.iter().map(progress).collect()
}

fn chunk(offset: u64, channel: Channel, bytes: &'static str) -> Chunk {
    Chunk { offset, channel, bytes: bytes.into() }
}

fn head(stdout: &str, stderr: &str, truncated: bool) -> Head {
    Head { stdout: stdout.into(), stderr: stderr.into(), truncated }
}

#[tokio::test]
async fn the_stored_format_never_changes() {
    let exec = Exec::new(4);
    exec.run(&[(Stdout, b"a"), (Stdout, b"b"), (Stderr, b"c")]).await;

    let name = "00000000000000000000-00000000000000000003.both";
    assert_eq!(exec.segments(), [name]);
    let stored = fs::read(exec.segments_folder().join(name)).unwrap();
    assert_eq!(stored, b"\0\0\0\0\0\0\0\0\x01\0\0\0\x02ab\0\0\0\0\0\0\0\x02\x02\0\0\0\x01c");
    assert_eq!(exec.now(1).await.unwrap(), [chunk(1, Stdout, "b"), chunk(2, Stderr, "c")]);
    assert_eq!(exec.now(u64::MAX).await.unwrap(), []);

    for length in 0..stored.len() {
        fs::write(exec.segments_folder().join(name), &stored[..length]).unwrap();
        assert!(exec.now(0).await.unwrap_err().message.contains("damaged"), "{length}");
    }
}

#[tokio::test]
async fn a_silent_exec_leaves_nothing_on_disk_or_in_memory() {
    let exec = Exec::new(4);
    exec.run(&[]).await;
    assert_eq!((exec.now(0).await, exec.head(10).await), (Ok(vec![]), Head::default()));
    assert_eq!(fs::read_dir(exec.folder.path()).unwrap().count(), 0);
    assert!(exec.outputs.open.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_little_output_is_read_at_once_and_stored_later() {
    let exec = Exec::new(4);
    let started = tokio::time::Instant::now();
    let mut reader = exec.read(0, future::pending().boxed());
    let check = async {
        assert_eq!(reader.next().await, Some(Ok(chunk(0, Stdout, "hi"))));
        assert_eq!(
            (exec.now(1).await.unwrap(), exec.head(1).await),
            (vec![chunk(1, Stdout, "i")], head("h", "", true))
        );
        assert_eq!((exec.segments().len(), *exec.acknowledged.borrow(), started.elapsed()), (0, 0, Duration::ZERO));
        exec.acknowledged.subscribe().wait_for(|&offset| offset == 2).await.unwrap();
        assert_eq!((exec.segments().len(), started.elapsed()), (1, SEAL_AFTER));
    };
    tokio::select! {
        outcome = exec.record(output(&[(Stdout, b"hi")])) => panic!("{outcome:?}"),
        () = check => {}
    }
}

#[tokio::test]
async fn output_is_stored_when_the_guest_is_lost() {
    let exec = Exec::new(4);
    let lost = GuestError::Unreachable("gone".into());
    let script = output(&[(Stderr, b"last words")]).into_iter().chain([Err(lost.clone())]).collect();
    assert_eq!(exec.record(script).await, Err(lost));
    assert_eq!(exec.segments(), ["00000000000000000000-00000000000000000010.err"]);
    assert_eq!(exec.writer().await.resume_at(), 10);
}

#[tokio::test]
async fn output_is_stored_when_the_writer_is_dropped() {
    let exec = Exec::new(4);
    let mut reader = exec.read(0, future::pending().boxed());
    tokio::select! {
        outcome = exec.record(output(&[(Stdout, b"hi")])) => panic!("{outcome:?}"),
        _ = reader.next() => drop(reader),
    }
    while !exec.outputs.open.lock().is_empty() {
        tokio::task::yield_now().await;
    }
    assert_eq!(exec.now(0).await.unwrap(), [chunk(0, Stdout, "hi")]);
}

#[tokio::test]
async fn a_new_writer_acknowledges_what_the_last_one_only_stored() {
    let exec = Exec::new(4);
    exec.run(&[(Stdout, b"hi")]).await;
    exec.acknowledged.send_replace(0);
    let mut acknowledged = exec.acknowledged.subscribe();
    tokio::select! {
        outcome = exec.record(vec![]) => panic!("{outcome:?}"),
        offset = acknowledged.wait_for(|&offset| offset > 0) => assert_eq!(*offset.unwrap(), 2),
    }
}

#[tokio::test]
async fn segments_that_overlap_are_read_once() {
    let exec = Exec::new(4);
    fs::create_dir_all(exec.segments_folder()).unwrap();
    for chunk in [chunk(0, Stdout, "ab"), chunk(0, Stdout, "abcd"), chunk(2, Stdout, "c"), chunk(3, Stdout, "def")] {
        let chunks = [chunk];
        let name = segment::Segment::of(&chunks).unwrap().name();
        fs::write(exec.segments_folder().join(name), segment::encode(&chunks)).unwrap();
    }
    let read: Vec<_> = exec.now(0).await.unwrap().into_iter().flat_map(|chunk| chunk.bytes).collect();
    assert_eq!((&read[..], exec.head(6).await), (&b"abcdef"[..], head("abcdef", "", false)));
}

/// With the clock paused, a timeout passes only when nothing else can happen.
#[tokio::test(start_paused = true)]
async fn a_failing_store_holds_the_command_back_and_loses_nothing() {
    let exec = Exec::new(100);
    let mut reader = exec.read(0, future::pending().boxed());
    exec.writer().await;
    let obstacle = exec.folder.path().join("teams");
    fs::write(&obstacle, "").unwrap();

    let writes = [(Stdout, &[7; SEGMENT][..]); 40];
    let mut run = Box::pin(exec.run(&writes));
    tokio::time::timeout(Duration::from_mins(1), &mut run).await.unwrap_err();
    assert_eq!(*exec.acknowledged.borrow(), 0);
    assert_eq!(reader.next().await.unwrap().unwrap().offset, 0);
    assert_eq!(exec.now(0).await.unwrap().len(), 16, "the tail is bounded");

    fs::remove_file(obstacle).unwrap();
    run.await;
    assert!(exec.now(0).await.unwrap().iter().map(|chunk| (chunk.channel, &chunk.bytes[..])).eq(writes));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_reader_holds_the_command_back_until_it_leaves() {
    let exec = Exec::new(4);
    let stalled = exec.read(0, future::pending().boxed());
    let writes = [(Stdout, &[7; SEGMENT][..]); 40];
    let mut run = Box::pin(exec.run(&writes));
    tokio::time::timeout(Duration::from_mins(1), &mut run).await.unwrap_err();
    assert_eq!(*exec.acknowledged.borrow(), 4 * SEGMENT_BYTES);
    assert_eq!(exec.segments().len(), 4 + 17, "the disk is bounded");

    drop(stalled);
    run.await;
    let kept: Vec<_> = exec.now(0).await.unwrap().iter().map(|chunk| chunk.offset / SEGMENT_BYTES).collect();
    assert_eq!((kept, exec.segments().len()), (vec![0, 37, 38, 39], 4));
    let head = exec.head(usize::MAX).await;
    assert_eq!((head.stdout.len(), head.truncated), (SEGMENT, true), "a head ends at the gap");
}

#[tokio::test]
async fn a_head_is_cut_for_each_channel_apart() {
    let exec = Exec::new(4);
    exec.run(&[(Stdout, b"abc"), (Stderr, b"x"), (Stdout, b"d"), (Stderr, b"y")]).await;
    assert_eq!(exec.head(4).await, head("abcd", "xy", false));
    assert_eq!(exec.head(3).await, head("abc", "xy", true));
    assert_eq!(exec.head(0).await, head("", "", true));
}

#[tokio::test]
async fn a_head_finds_a_late_error_without_reading_what_lies_between() {
    let exec = Exec::new(100);
    let mut writes = vec![(Stdout, &[b'.'; SEGMENT][..]); 30];
    writes.push((Stderr, b"oops"));
    exec.run(&writes).await;
    for name in &exec.segments()[1..30] {
        fs::write(exec.segments_folder().join(name), "unreadable").unwrap();
    }
    assert_eq!(exec.head(5).await, head(".....", "oops", true));
    assert_eq!(exec.now(0).await.unwrap_err().code, Code::Internal);
}

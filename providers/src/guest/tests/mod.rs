//! The client and a real guest, together.

mod commands;
mod files;
mod forwarded;
mod lease;
mod protocol;
mod watching;

use std::{
    fs,
    time::{Duration, Instant, SystemTime},
};

use futures_util::{StreamExt, stream::BoxStream};
use godel_events::{Code, Exit, ExitReason, Span, TaskId, Timestamp};
use rustix::process::Pid;

use super::{
    Channel, GuestError, Process, Progress,
    testing::{TestGuest, pid_in, status},
};

type Updates = BoxStream<'static, Result<Progress, GuestError>>;

#[derive(Debug)]
struct Outcome {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    exit: Exit,
}

impl Outcome {
    async fn of(mut updates: Updates) -> Self {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        loop {
            match next(&mut updates).await {
                Progress::Output { channel: Channel::Stdout, bytes, .. } => stdout.extend_from_slice(&bytes),
                Progress::Output { channel: Channel::Stderr, bytes, .. } => stderr.extend_from_slice(&bytes),
                Progress::Exited(exit) => return Self { stdout, stderr, exit },
            }
        }
    }

    fn text(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }

    fn end(&self) -> (ExitReason, i32) {
        (self.exit.reason, self.exit.exit_code.unwrap())
    }
}

impl TestGuest {
    async fn outcome(&self, process: &Process) -> Outcome {
        Outcome::of(self.guest.run(process).await.unwrap()).await
    }

    /// The output of a script that must succeed.
    async fn shell(&self, script: &str) -> String {
        let outcome = self.outcome(&sh(script)).await;
        assert!(outcome.exit.succeeded(), "{script}: {}", String::from_utf8_lossy(&outcome.stderr));
        outcome.text().to_owned()
    }

    /// Waits for a script to write a process id to a file.
    async fn pid_from(&self, name: &str) -> Pid {
        let read = || pid_in(&fs::read_to_string(self.home.join(name)).ok()?);
        eventually(|| read().is_some()).await;
        read().unwrap()
    }
}

async fn next(updates: &mut Updates) -> Progress {
    tokio::time::timeout(Duration::from_secs(60), updates.next()).await.unwrap().unwrap().unwrap()
}

async fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "it never came to pass");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

fn sh(script: &str) -> Process {
    Process { argv: ["sh", "-c", script].map(String::from).into(), ..Process::default() }
}

fn task(name: &str) -> TaskId {
    name.parse().unwrap()
}

fn in_millis(millis: u64) -> Timestamp {
    Timestamp::from(SystemTime::now()) + Span::from_millis(millis)
}

fn is_alive(pid: Pid) -> bool {
    status(pid).is_some()
}

#[track_caller]
fn refusal<T>(result: Result<T, GuestError>) -> (Code, String) {
    match result.map(drop) {
        Err(GuestError::Refused(error)) => (error.code, error.message),
        other => panic!("expected a refusal, and got {other:?}"),
    }
}

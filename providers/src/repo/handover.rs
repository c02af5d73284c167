//! Runs `handover.sh` in a sandbox, and reads its answer as untrusted bytes.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::Path,
};

use futures_util::TryStreamExt;
use godel_events::{AgentId, Code, Error, Size, Span};
use tokio::io::AsyncWriteExt;

use super::{
    checkout::Given,
    files::{Scratch, blocking, stream},
};
use crate::{Channel, Guest, GuestError, Process, Progress};

const SCRIPT: &str = include_str!("handover.sh");
const NO_GIT: i32 = 3;
const NO_FOLDER: i32 = 4;
const TIMEOUT: Span = Span::from_secs(120);
/// In the 512-byte blocks that `find` counts.
const SMALL_FILE_BLOCKS: u32 = 2048;
const HEADER_BYTES: u64 = 2 << 20;
const COMPLAINT_BYTES: usize = 1 << 10;

/// One way to ask for the work.
#[derive(Clone, Copy)]
pub(super) struct Method {
    /// If not, the agent's files come back without its commits.
    pub with_git: bool,
    small_files_only: bool,
    /// Where in the sandbox there may be room to work.
    room: &'static str,
}

impl Method {
    /// Those that lose the least come first.
    pub fn all() -> impl Iterator<Item = Self> {
        let losses = [(true, false), (true, true), (false, false), (false, true)].into_iter();
        losses.flat_map(|(with_git, small_files_only)| {
            ["/tmp", "/dev/shm"].map(|room| Self { with_git, small_files_only, room })
        })
    }
}

pub(super) enum Failure {
    NoFolder,
    NoGit,
    /// Another method may work.
    Method(Error),
    Final(Error),
}

impl From<GuestError> for Failure {
    fn from(error: GuestError) -> Self {
        match error {
            GuestError::Refused(error) if !error.retryable || error.code == Code::StorageFull => Self::Method(error),
            error => Self::Final(error.into()),
        }
    }
}

/// The checkout, or one of its submodules.
pub(super) struct Subject<'a> {
    pub guest: &'a Guest,
    pub agent: &'a AgentId,
    /// Empty, or a path that ends in a slash.
    pub prefix: &'a str,
    pub given: &'a Given,
    /// The `.git` that was lent.
    pub lent: &'a Path,
    /// Each submodule's path, and the commit to record for it.
    pub pins: Vec<[String; 2]>,
}

pub(super) struct Handover {
    pub head: Option<String>,
    pub tree: String,
    pub omitted: Vec<String>,
    /// Positioned at its start.
    pub pack: File,
}

impl Subject<'_> {
    pub async fn hand_over(&self, method: Method, scratch: &Scratch, limit: Size) -> Result<Handover, Failure> {
        let room = format!("{}/.godel-{}", method.room, self.agent);
        let index_time = if method.with_git { String::new() } else { self.send_index(&room).await?.to_string() };
        let max_blocks = if method.small_files_only { SMALL_FILE_BLOCKS.to_string() } else { String::new() };
        let Given { head, tree, config, .. } = self.given;
        let head = head.as_deref().unwrap_or_default();
        let argv = ["/bin/sh", "-c", SCRIPT, "godel", self.prefix, &room, config, head, tree, &index_time, &max_blocks];
        let argv = argv.map(str::to_owned).into_iter().chain(self.pins.concat()).collect();

        let mut answer = scratch.file().await.map_err(Failure::Final)?;
        self.run(&Process { argv, timeout: Some(TIMEOUT), ..Process::default() }, &mut answer, limit).await?;
        let answer = answer.into_std().await;
        blocking("read the agent's work", move || Ok(parse(answer)))
            .await
            .map_err(Failure::Final)?
            .map_err(|cause| failed(format_args!("its answer makes no sense: {cause}")))
    }

    /// Returns when the index was written, in seconds since 1970.
    async fn send_index(&self, room: &str) -> Result<i64, Failure> {
        let unreadable = |cause| Failure::Final(Error::io("read the index that was lent", &cause));
        let index = tokio::fs::File::open(self.lent.join("index")).await.map_err(unreadable)?;
        let written = index.metadata().await.map_err(unreadable)?.mtime();
        self.guest.upload(&format!("{room}.index"), stream(index)).await?;
        Ok(written)
    }

    async fn run(&self, process: &Process, answer: &mut tokio::fs::File, limit: Size) -> Result<(), Failure> {
        let unwritable = |cause| Failure::Final(Error::io("receive the agent's work", &cause));
        let mut progress = self.guest.run(process).await?;
        let (mut received, mut complaint) = (0, Vec::new());
        while let Some(step) = progress.try_next().await? {
            match step {
                Progress::Output { channel: Channel::Stdout, bytes, .. } => {
                    received += bytes.len() as u64;
                    if received > limit.bytes() {
                        return Err(Failure::Method(Error::new(Code::TooLarge, format_args!("it is over {limit}"))));
                    }
                    answer.write_all(&bytes).await.map_err(unwritable)?;
                }
                Progress::Output { bytes, .. } => {
                    complaint.extend_from_slice(&bytes);
                    complaint.drain(..complaint.len().saturating_sub(COMPLAINT_BYTES));
                }
                Progress::Exited(exit) if exit.succeeded() => return answer.flush().await.map_err(unwritable),
                Progress::Exited(exit) => {
                    let complaint = String::from_utf8_lossy(&complaint);
                    return Err(match exit.exit_code {
                        Some(NO_GIT) => Failure::NoGit,
                        Some(NO_FOLDER) => Failure::NoFolder,
                        _ => failed(exit.message.as_deref().unwrap_or(complaint.trim())),
                    });
                }
            }
        }
        Err(failed("git did not finish"))
    }
}

fn failed(cause: impl std::fmt::Display) -> Failure {
    Failure::Method(Error::new(Code::SandboxFailed, cause))
}

fn parse(mut answer: File) -> io::Result<Handover> {
    let is_id = |text: &str| matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    answer.rewind()?;
    let (mut head, mut tree, mut omitted, mut header_bytes) = (None, None, Vec::new(), 0);
    for line in BufReader::new((&answer).take(HEADER_BYTES)).lines() {
        let line = line?;
        header_bytes += line.len() as u64 + 1;
        match line.split_once(' ') {
            Some(("head", id)) if is_id(id) => head = Some(id.to_owned()),
            Some(("tree", id)) if is_id(id) => tree = Some(id.to_owned()),
            Some(("omitted", path)) => omitted.push(path.replace(char::is_control, "?")),
            _ if line.is_empty() => break,
            _ => return Err(io::Error::other("it has an unknown line")),
        }
    }
    answer.seek(SeekFrom::Start(header_bytes))?;
    Ok(Handover { head, tree: tree.ok_or(io::Error::other("it names no tree"))?, omitted, pack: answer })
}

//! The messages of `process.Process`, and those of `godel.Guest` that concern one command.

use std::{collections::BTreeMap, fmt};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Base64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Start {
    pub process: Config,
    /// Open unless it is `false`.
    pub stdin: Option<bool>,
    pub pty: Option<Pty>,
    /// A tag that the guest knows attaches to that command, and runs nothing.
    pub tag: Option<String>,
    /// With these, the stream opens with a keepalive as soon as the guest knows the command.
    pub godel: Option<Options>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    pub cmd: String,
    pub args: Vec<String>,
    pub envs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pty {
    pub size: Size,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Size {
    pub cols: u16,
    pub rows: u16,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Options {
    /// Of unfrozen time.
    pub timeout_millis: Option<u64>,
    pub delivery: Delivery,
    /// Where in the output the stream begins.
    pub from_offset: u64,
}

/// What becomes of a command and its output when nobody is attached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Delivery {
    /// It runs on, and all but the last of its output is dropped.
    #[default]
    Live,
    /// Its output is kept until it is acknowledged, and its exit until it is released.
    Held,
    /// It is killed.
    Tethered,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Selector {
    Pid(i32),
    Tag(String),
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pid(pid) => write!(f, "process {pid}"),
            Self::Tag(tag) => write!(f, "command {tag}"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Select {
    pub process: Selector,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SendInput {
    pub process: Selector,
    pub input: Input,
    /// Where in all of the input these bytes belong. Those already written are skipped.
    pub offset: Option<u64>,
    #[serde(default)]
    pub eof: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Input {
    Stdin(Base64),
    Pty(Base64),
}

impl Input {
    pub fn into_bytes(self) -> Bytes {
        let (Self::Stdin(Base64(bytes)) | Self::Pty(Base64(bytes))) = self;
        bytes
    }
}

/// One message of a stream of input.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum InputEvent {
    Start(Select),
    Data { input: Input },
    Keepalive {},
}

/// To the command's first process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SendSignal {
    pub process: Selector,
    pub signal: NamedSignal,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum NamedSignal {
    #[serde(rename = "SIGNAL_SIGTERM")]
    Term,
    #[serde(rename = "SIGNAL_SIGKILL")]
    Kill,
}

/// To the command's process group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signal {
    pub process: Selector,
    pub number: i32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Update {
    pub process: Selector,
    pub pty: Option<Pty>,
}

/// The output before `offset` is no longer needed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Acknowledge {
    pub process: Selector,
    pub offset: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    #[serde(default)]
    pub processes: Vec<Listed>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed {
    pub pid: i32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    pub config: Config,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Streamed {
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    Start { pid: i32 },
    Data(Data),
    Keepalive {},
    End(End),
}

/// Exactly one of the three channels.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Data {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout: Option<Base64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr: Option<Base64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pty: Option<Base64>,
    /// Counts the bytes of all channels. Only for a start with [`Options`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct End {
    /// -1 after a fatal signal.
    pub exit_code: i32,
    pub exited: bool,
    pub status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Only for a start with [`Options`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub godel: Option<Exit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// As a shell reports it.
    pub code: i32,
    pub reason: Reason,
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reason {
    Exited,
    Signalled,
    Timeout,
    OutOfMemory,
    OutOfDisk,
    NotStarted,
}

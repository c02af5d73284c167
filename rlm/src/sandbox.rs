//! What a REPL needs of the place that it runs in.

use std::{collections::BTreeMap, io};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use godel_events::Error;

/// Nothing that comes out of it is trusted.
#[async_trait]
pub trait Sandbox: Send + Sync {
    /// Makes missing folders. The file appears only when it is whole. A relative path starts at
    /// the working directory. For anything large, this is much faster than a program's input.
    async fn upload(&self, path: &str, content: BoxStream<'static, io::Result<Bytes>>) -> Result<(), Error>;

    async fn start(&self, argv: Vec<String>, env: BTreeMap<String, String>) -> Result<Program, Error>;
}

pub struct Program {
    pub input: Box<dyn Input>,
    /// It ends after `Ended`, and never without it. Dropping it kills the program.
    pub output: BoxStream<'static, Output>,
}

/// Each call is a round trip to the sandbox.
#[async_trait]
pub trait Input: Send + Sync {
    /// Waits for as long as the program does not read. Calls must not overlap.
    async fn send(&self, bytes: Bytes) -> Result<(), Error>;

    /// To the program's process group.
    async fn signal(&self, number: i32) -> Result<(), Error>;
}

pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
    /// Says how, such as "it ran out of memory" or "it exited with code 3".
    Ended(String),
}

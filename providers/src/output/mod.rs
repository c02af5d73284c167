//! Each exec's output: both channels in one order, under one offset, readable live and ever after.
//!
//! A writer appends to a tail in memory, seals it into segments in the blob store, and only then
//! lets the guest forget it. So every byte is in the store or still in the guest, whenever the node
//! dies. Readers go through the segments and then follow the tail.

mod content;
mod log;
mod segment;
mod writer;

use std::sync::Arc;

use async_stream::try_stream;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use godel_events::{AgentId, Error, Size, TaskId, TeamName};

pub(crate) use self::writer::Writer;
use self::{
    content::Next,
    log::{Log, OpenLogs, Reader},
};
use crate::{Blobs, Channel, blobs::output_path};

/// How many segments [`Outputs::head`] reads for one channel once the other has been cut.
const HEAD_EXTRA_SEGMENTS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// How many bytes, of either channel, came before it.
    pub offset: u64,
    pub channel: Channel,
    pub bytes: Bytes,
}

impl Chunk {
    /// The offset from which to read on.
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.bytes.len() as u64)
    }

    fn starting_at(mut self, offset: u64) -> Option<Self> {
        let skipped = usize::try_from(offset.saturating_sub(self.offset)).ok().filter(|n| *n < self.bytes.len())?;
        self.offset = self.offset.max(offset);
        self.bytes = self.bytes.slice(skipped..);
        Some(self)
    }
}

/// The start of each channel, with nothing missing in between.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub truncated: bool,
}

#[derive(Clone)]
pub struct Outputs {
    blobs: Blobs,
    keep: Size,
    open: OpenLogs,
}

impl Outputs {
    /// Of an exec that writes more than `keep`, the start and the latest part are kept.
    pub fn new(blobs: Blobs, keep: Size) -> Self {
        Self { blobs, keep, open: OpenLogs::default() }
    }

    /// Follows the output, also of an exec that has yet to start, until `finished` resolves, and
    /// ends after what there is at that moment. What was not kept shows as a jump in the offsets.
    ///
    /// From this call until the stream is dropped, nothing that it has yet to give is discarded.
    /// The command is held back instead.
    pub fn read(
        &self,
        team: &TeamName,
        agent: &AgentId,
        exec: &TaskId,
        from: u64,
        mut finished: BoxFuture<'static, ()>,
    ) -> BoxStream<'static, Result<Chunk, Error>> {
        let log = self.log(team, agent, exec);
        let mut reader = Reader::attach(log.clone(), from);
        let chunks = try_stream! {
            log.load().await?;
            let mut following = true;
            while following && (&mut finished).now_or_never().is_none() {
                tokio::select! {
                    () = &mut finished => following = false,
                    () = reader.has_more() => {}
                }
                for chunk in reader.advance().await? {
                    yield chunk;
                }
            }
            let end = log.content.borrow().end();
            while reader.offset() < end {
                for chunk in reader.advance().await? {
                    yield chunk;
                }
            }
        };
        chunks.boxed()
    }

    /// Reads only the segments that hold something for a channel with room left.
    pub async fn head(
        &self,
        team: &TeamName,
        agent: &AgentId,
        exec: &TaskId,
        max_bytes_each: usize,
    ) -> Result<Head, Error> {
        let log = self.log(team, agent, exec);
        log.load().await?;
        let end = log.content.borrow().end();
        let (mut head, mut offset, mut extra_segments) = (Head::default(), 0, 0);
        while offset < end && extra_segments < HEAD_EXTRA_SEGMENTS {
            let next = log.content.borrow().after(offset);
            if let Next::Stored(segment) = &next {
                let has_room = |channel: &Vec<u8>| channel.len() < max_bytes_each;
                let wanted =
                    segment.has_stdout && has_room(&head.stdout) || segment.has_stderr && has_room(&head.stderr);
                if segment.start <= offset && !wanted {
                    (offset, head.truncated) = (segment.end, true);
                    continue;
                }
            }
            extra_segments += usize::from(head.truncated);
            let (chunks, reached) = log.fetch(next, offset).await?;
            for chunk in chunks {
                if chunk.offset == offset {
                    head.add(&chunk, max_bytes_each);
                    offset = chunk.end();
                }
            }
            if offset < reached {
                break;
            }
        }
        head.truncated |= offset < end;
        Ok(head)
    }

    pub(crate) async fn writer(&self, team: &TeamName, agent: &AgentId, exec: &TaskId) -> Writer {
        Writer::open(self.log(team, agent, exec), self.keep).await
    }

    fn log(&self, team: &TeamName, agent: &AgentId, exec: &TaskId) -> Arc<Log> {
        self.open.get(&self.blobs, output_path(team, agent, exec))
    }
}

impl Head {
    fn add(&mut self, chunk: &Chunk, max_bytes_each: usize) {
        let kept = match chunk.channel {
            Channel::Stdout => &mut self.stdout,
            Channel::Stderr => &mut self.stderr,
        };
        let fits = chunk.bytes.len().min(max_bytes_each - kept.len());
        kept.extend_from_slice(&chunk.bytes[..fits]);
        self.truncated |= fits < chunk.bytes.len();
    }
}

#[cfg(test)]
mod tests;

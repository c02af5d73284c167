//! The stored form of a stretch of output, which later releases must read.
//!
//! A segment is named `START-END.CHANNELS`: two offsets of 20 digits, and `out`, `err` or `both`.
//! It holds chunks back to back, each as its offset (8 bytes), its channel (1 for stdout, 2 for
//! stderr), its length (4 bytes) and its bytes. Numbers are big-endian.
//!
//! With both ends in the name, a write that lands after its writer was given up replaces nothing.
//! So segments may overlap, and where they do they agree.

use bytes::{Buf, BufMut, Bytes};

use super::Chunk;
use crate::Channel;

/// A segment is sealed at this size.
pub(super) const SEGMENT_BYTES: u64 = 256 << 10;
const HEADER_BYTES: usize = 8 + 1 + 4;

/// Ordered by where they end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Segment {
    pub end: u64,
    pub start: u64,
    pub has_stdout: bool,
    pub has_stderr: bool,
}

impl Segment {
    pub fn of(chunks: &[Chunk]) -> Option<Self> {
        let has = |channel| chunks.iter().any(|chunk| chunk.channel == channel);
        let (start, end) = (chunks.first()?.offset, chunks.last()?.end());
        Some(Self { start, end, has_stdout: has(Channel::Stdout), has_stderr: has(Channel::Stderr) })
    }

    pub fn named(name: &str) -> Option<Self> {
        let (range, channels) = name.split_once('.')?;
        let (start, end) = range.split_once('-')?;
        let (start, end) = (start.parse().ok()?, end.parse().ok()?);
        let segment = Self { start, end, has_stdout: channels != "err", has_stderr: channels != "out" };
        (start < end && segment.name() == name).then_some(segment)
    }

    pub fn name(&self) -> String {
        let channels = match (self.has_stdout, self.has_stderr) {
            (true, true) => "both",
            (true, false) => "out",
            (false, _) => "err",
        };
        format!("{:020}-{:020}.{channels}", self.start, self.end)
    }

    pub fn bytes(&self) -> u64 {
        self.end - self.start
    }

    /// `None` if `stored` is not what this segment's name promises.
    pub fn decode(&self, mut stored: Bytes) -> Option<Vec<Chunk>> {
        let mut chunks = Vec::new();
        while stored.has_remaining() {
            let offset = stored.try_get_u64().ok()?;
            let channel = match stored.try_get_u8().ok()? {
                1 => Channel::Stdout,
                2 => Channel::Stderr,
                _ => return None,
            };
            let length = stored.try_get_u32().ok()? as usize;
            let bytes = (length <= stored.len()).then(|| stored.split_to(length))?;
            chunks.push(Chunk { offset, channel, bytes });
        }
        (Self::of(&chunks) == Some(*self)).then_some(chunks)
    }
}

pub(super) fn encode(chunks: &[Chunk]) -> Vec<u8> {
    let mut stored = Vec::with_capacity(chunks.iter().map(|chunk| HEADER_BYTES + chunk.bytes.len()).sum());
    for chunk in chunks {
        stored.put_u64(chunk.offset);
        stored.put_u8(match chunk.channel {
            Channel::Stdout => 1,
            Channel::Stderr => 2,
        });
        stored.put_u32(chunk.bytes.len().try_into().expect("a chunk is no larger than a segment"));
        stored.put_slice(&chunk.bytes);
    }
    stored
}

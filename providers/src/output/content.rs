//! What there is of one exec's output: the names of its segments, and the tail not yet in one.

use std::collections::{BTreeSet, VecDeque};

use bytes::{Buf, Bytes, BytesMut};

use super::{
    Chunk,
    segment::{SEGMENT_BYTES, Segment},
};
use crate::Channel;

/// A command that switches channel at every byte fills a segment with this many runs.
const SEGMENT_RUNS: usize = 4096;

#[derive(Default)]
pub(super) struct Content {
    segments: BTreeSet<Segment>,
    stored_bytes: u64,
    /// All of it lies past the last segment.
    tail: VecDeque<Run>,
}

/// Consecutive output on one channel. It is a copy, so that no small chunk pins a network buffer.
struct Run {
    offset: u64,
    channel: Channel,
    bytes: BytesMut,
}

impl Run {
    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    fn bytes_before(&self, offset: u64) -> usize {
        usize::try_from(offset.saturating_sub(self.offset)).unwrap_or(usize::MAX).min(self.bytes.len())
    }
}

/// Where the output after some offset is.
pub(super) enum Next {
    Stored(Segment),
    Tail(Vec<Chunk>),
}

impl Content {
    pub fn stored_end(&self) -> u64 {
        self.segments.last().map_or(0, |segment| segment.end)
    }

    pub fn end(&self) -> u64 {
        self.tail.back().map_or(self.stored_end(), Run::end)
    }

    pub fn has_tail(&self) -> bool {
        !self.tail.is_empty()
    }

    pub fn tail_fills(&self, segments: u8) -> bool {
        self.end() - self.stored_end() >= u64::from(segments) * SEGMENT_BYTES
            || self.tail.len() >= usize::from(segments) * SEGMENT_RUNS
    }

    /// Ignores what it already has.
    pub fn append(&mut self, chunk: Chunk) {
        let fits = |chunk: &Chunk| chunk.end() < u64::MAX;
        let Some(Chunk { offset, channel, bytes }) = chunk.starting_at(self.end()).filter(fits) else { return };
        match self.tail.back_mut() {
            Some(run) if run.channel == channel && run.end() == offset => run.bytes.extend_from_slice(&bytes),
            _ => self.tail.push_back(Run { offset, channel, bytes: bytes[..].into() }),
        }
    }

    pub fn after(&self, offset: u64) -> Next {
        let earliest = Segment { end: offset.saturating_add(1), ..Segment::default() };
        match self.segments.range(earliest..).next() {
            Some(segment) => Next::Stored(*segment),
            None => Next::Tail(self.tail_from(offset)),
        }
    }

    /// At most a segment's worth.
    pub fn tail_from(&self, offset: u64) -> Vec<Chunk> {
        let runs = self.tail.range(self.tail.partition_point(|run| run.end() <= offset)..);
        let mut runs = runs.take(SEGMENT_RUNS).peekable();
        let start = runs.peek().map_or(offset, |run| run.offset.max(offset));
        let end = start.saturating_add(SEGMENT_BYTES);
        let copy = |run: &Run| Chunk {
            offset: run.offset.max(start),
            channel: run.channel,
            bytes: Bytes::copy_from_slice(&run.bytes[run.bytes_before(start)..run.bytes_before(end)]),
        };
        runs.take_while(|run| run.offset < end).map(copy).collect()
    }

    /// Notes that a segment is in the store, and frees that part of the tail.
    pub fn add(&mut self, segment: Segment) {
        if self.segments.insert(segment) {
            self.stored_bytes = self.stored_bytes.saturating_add(segment.bytes());
        }
        self.tail.retain(|run| run.end() > segment.end);
        self.tail.shrink_to_fit();
        if let Some(run) = self.tail.front_mut() {
            run.bytes.advance(run.bytes_before(segment.end));
            run.offset = run.offset.max(segment.end);
        }
    }

    /// The segment to discard next while more than `keep_bytes` is stored. The start of the output
    /// always stays, and so does the last segment, which says where to resume.
    pub fn surplus(&self, keep_bytes: u64) -> Option<Segment> {
        if self.stored_bytes <= keep_bytes {
            return None;
        }
        let oldest = self.segments.iter().find(|segment| segment.start >= SEGMENT_BYTES)?;
        (oldest.end < self.stored_end()).then_some(*oldest)
    }

    pub fn remove(&mut self, segment: &Segment) {
        if self.segments.remove(segment) {
            self.stored_bytes = self.stored_bytes.saturating_sub(segment.bytes());
        }
    }
}

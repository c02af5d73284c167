//! The part of a command's output that somebody still needs.

use std::collections::VecDeque;

/// A command is held back while this much of its output waits.
const FULL_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Stdout,
    Stderr,
    Pty,
}

#[derive(Clone, Debug, Default)]
pub struct Window {
    /// The offset of the first byte.
    start: u64,
    bytes: VecDeque<u8>,
    /// Each stretch of one channel, by the offset at which it ends.
    runs: VecDeque<(u64, Channel)>,
}

impl Window {
    pub fn empty_at(start: u64) -> Self {
        Self { start, ..Self::default() }
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// What it takes in memory.
    pub fn weight_bytes(&self) -> usize {
        self.bytes.len() + self.runs.len() * size_of::<(u64, Channel)>()
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES
    }

    pub fn push(&mut self, channel: Channel, bytes: &[u8]) {
        self.bytes.extend(bytes);
        self.runs.pop_back_if(|run| run.1 == channel);
        self.runs.push_back((self.end(), channel));
    }

    /// Some bytes of one channel, from an offset in the window.
    pub fn read(&self, offset: u64, max_bytes: usize) -> Option<(Channel, &[u8])> {
        let &(end, channel) = self.runs.get(self.runs.partition_point(|run| run.0 <= offset))?;
        let (front, back) = self.bytes.as_slices();
        let index = self.index(offset);
        let rest = if index < front.len() { &front[index..] } else { &back[index - front.len()..] };
        Some((channel, &rest[..rest.len().min(self.index(end) - index).min(max_bytes)]))
    }

    /// A copy that takes no more room than it needs.
    pub fn since(&self, offset: u64) -> Self {
        let start = offset.clamp(self.start, self.end());
        let runs = self.runs.iter().filter(|run| run.0 > start).copied().collect();
        Self { start, bytes: self.bytes.range(self.index(start)..).copied().collect(), runs }
    }

    pub fn drop_before(&mut self, offset: u64) {
        if offset >= self.end() {
            *self = Self::empty_at(self.end());
        } else if offset > self.start {
            self.bytes.drain(..self.index(offset));
            self.runs.drain(..self.runs.partition_point(|run| run.0 <= offset));
            self.start = offset;
        }
    }

    fn index(&self, offset: u64) -> usize {
        usize::try_from(offset - self.start).unwrap_or(usize::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kept_byte_reads_back_on_its_channel() {
        let (mut window, mut all) = (Window::default(), Vec::new());
        for round in 0..200u8 {
            let channel = if round % 3 == 0 { Channel::Stderr } else { Channel::Stdout };
            let bytes: Vec<u8> = (0..=round % 11).map(|byte| byte ^ round).collect();
            window.push(channel, &bytes);
            all.extend(bytes.iter().map(|byte| (channel, *byte)));
            window.drop_before(window.end().saturating_sub(u64::from(round % 40)));

            let mut kept = Vec::new();
            while let Some((channel, bytes)) = window.read(window.start() + kept.len() as u64, 7) {
                kept.extend(bytes.iter().map(|byte| (channel, *byte)));
            }
            assert_eq!(kept, all[usize::try_from(window.start()).unwrap()..]);
        }
        window.drop_before(window.end());
        assert_eq!((window.bytes.capacity(), window.runs.capacity()), (0, 0));
    }
}

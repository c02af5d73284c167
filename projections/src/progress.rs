//! How far behind the journal the file is.

use godel_events::TeamName;
use godel_journal::Position;

use crate::fault::Fault;

/// Counts the files that have been discarded, so that nobody takes a new one for the one they waited for.
pub type Generation = u64;

#[derive(Clone, Default)]
pub struct Progress {
    pub generation: Generation,
    pub closed: bool,
    /// Whether there is a file to read.
    pub ready: bool,
    pub partitions: Vec<Following>,
}

#[derive(Clone, Default)]
pub struct Following {
    pub committed: Position,
    pub applied: Position,
    /// Records up to here were in the journal before the file was opened, so they are not news.
    pub history_ends: Position,
    pub leading: bool,
    /// Why the last attempt failed, and what had been committed when it began.
    pub stalled: Option<(Fault, Position)>,
}

impl Progress {
    pub fn publishes(&self, team: &TeamName) -> bool {
        let partition = team.partition(self.partitions.len().try_into().unwrap_or(1));
        self.partitions[usize::from(partition)].is_published()
    }
}

impl Following {
    /// Whether this node speaks for the partition. Totals that are out of date would seem to have fallen.
    pub fn is_published(&self) -> bool {
        let is_stuck = self.stalled.is_some() && self.applied < self.committed;
        self.leading && self.applied >= self.history_ends && !is_stuck
    }

    /// Queries wait until the next file shows all that the last one did.
    pub fn start_again(&mut self) {
        let applied = std::mem::take(&mut self.applied);
        (self.committed, self.history_ends) = (self.committed.max(applied), self.history_ends.max(applied));
    }

    /// A full disk excuses only what was tried, or a read would miss a write just after room was made.
    pub fn has_dealt_with(&self, wanted: Position) -> bool {
        self.applied >= wanted || matches!(self.stalled, Some((Fault::Full, tried)) if tried >= wanted)
    }
}

//! An ordered, durable, fenced log of opaque records, in partitions.
//!
//! # Guarantees
//! - A commit that succeeds is durable, and is read whole and in order, or not at all.
//! - A partition has one writer: after a claim, no earlier writer commits again.
//! - A commit that fails may have happened all the same. Drop the writer, claim again and read.
//!
//! Every call blocks, so give writers and readers threads of their own.

#[cfg(test)]
mod conformance;
mod group_commit;
mod kafka;
mod sqlite;

use std::time::Duration;

pub use group_commit::GroupCommit;
pub use kafka::{Bulletin, Change, Delivery, Inbox, KafkaJournal, KafkaSecurity, KafkaSettings, Membership, Post};
pub use sqlite::SqliteJournal;

/// A place between two records of a partition. Positions grow, but need not be dense.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(pub u64);

/// What one turn adds to a commit. An empty one writes nothing, but its commit still proves that
/// the writer has not been fenced.
#[derive(Default)]
pub struct Entry {
    /// Names the stream within the partition.
    pub key: String,
    pub record: Option<Vec<u8>>,
    /// Published with it, by a journal that [publishes](Journal::publishes).
    pub messages: Vec<Message>,
    /// The offset of a command from the partition's inbox, which is not to be read again.
    pub consumed: Option<u64>,
}

impl Entry {
    pub fn of(key: impl Into<String>, record: impl Into<Vec<u8>>) -> Self {
        Self { key: key.into(), record: Some(record.into()), ..Self::default() }
    }

    fn bytes(&self) -> usize {
        self.record.as_ref().map_or(0, Vec::len)
            + self.messages.iter().map(|message| message.value.len()).sum::<usize>()
    }
}

pub struct Message {
    pub to: Destination,
    pub key: Option<String>,
    pub value: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Events,
    Replies,
    /// Of this partition, for a command that arrived at another.
    Inbox(u16),
}

pub struct Batch {
    pub records: Vec<Vec<u8>>,
    /// Just after them. It can advance even when there are none.
    pub next: Position,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("another writer has claimed the partition")]
    Fenced,
    /// Unlike after other failures, nothing was written.
    #[error("the disk that holds the journal is full")]
    Full,
    #[error("{0}")]
    Failed(String),
}

pub trait Journal: Send + Sync + 'static {
    /// Differs between journals, so that a cache of one is never taken for another's.
    fn id(&self) -> &str;

    fn partitions(&self) -> u16;

    /// Whether anybody can subscribe to an entry's messages.
    fn publishes(&self) -> bool {
        false
    }

    /// Fences earlier writers. Read up to [`Journal::end`] afterwards, before deciding anything.
    fn claim(&self, partition: u16) -> Result<Box<dyn Writer>, Error>;

    /// A position after everything that has been committed.
    fn end(&self, partition: u16) -> Result<Position, Error>;

    fn read(&self, partition: u16, from: Position) -> Result<Box<dyn Reader>, Error>;
}

pub trait Writer: Send {
    /// Appends all of the entries or none, and returns a position after the partition's last record.
    fn commit(&mut self, entries: &[Entry]) -> Result<Position, Error>;
}

pub trait Reader: Send {
    /// The next committed records, waiting up to `patience` for there to be any.
    fn next(&mut self, patience: Duration) -> Result<Batch, Error>;
}

/// Visits every record from `from` up to `end` at least, and returns the position reached.
pub fn replay<E: From<Error>>(
    journal: &dyn Journal,
    partition: u16,
    (from, end): (Position, Position),
    mut visit: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<Position, E> {
    const PATIENCE: Duration = Duration::from_secs(30);
    let mut reader = journal.read(partition, from)?;
    let mut reached = from;
    while reached < end {
        let batch = reader.next(PATIENCE)?;
        if batch.next == reached {
            return Err(Error::Failed(format!("partition {partition} cannot be read past {}", reached.0)).into());
        }
        batch.records.iter().try_for_each(|record| visit(record))?;
        reached = batch.next;
    }
    Ok(reached)
}

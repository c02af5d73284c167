//! The journal of a cluster, and what else its nodes do through Kafka.

mod bulletin;
mod client;
mod cursor;
mod inbox;
mod lifeline;
mod membership;
mod probe;
mod settings;
#[cfg(test)]
mod tests;
mod topics;
mod writer;

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

pub use bulletin::{Bulletin, Post};
pub use inbox::{Delivery, Inbox};
pub use membership::{Change, Membership};
pub use settings::{KafkaSecurity, KafkaSettings};

use self::{
    client::lock,
    cursor::{Cursor, Start},
    membership::Member,
    probe::Probe,
    topics::{Admin, Topics},
    writer::{Common, Groups, KafkaWriter},
};
use crate::{Error, Journal, Position, Reader, Writer};

pub struct KafkaJournal {
    settings: KafkaSettings,
    topics: Arc<Topics>,
    common: Arc<Common>,
    id: String,
    partitions: u16,
    /// Sees up to the first open transaction.
    settled: Arc<Probe>,
    /// Sees everything that has been written.
    latest: Probe,
    /// There is one from the first join on, though the member may have left.
    member: Mutex<Option<Weak<Member>>>,
}

impl KafkaJournal {
    /// Creates the topics that are missing. Any number of nodes may do so at once.
    pub fn connect(settings: KafkaSettings) -> Result<Self, Error> {
        settings.check()?;
        let topics = Topics::named(&settings);
        let settled = Probe::new(&settings, &topics.commands, "read_committed")?;
        let latest = Probe::new(&settings, &topics.journal, "read_uncommitted")?;
        let admin = Admin::connect(&settings, &latest)?;
        let partitions = admin.prepare_journal(&topics, settings.partitions)?;
        let (id, journal) = (admin.id(&topics.journal)?, &topics.journal);
        let bulletin = Bulletin::open(&settings, &topics.nodes, latest.end(&topics.nodes, 0)?)?;
        let original = bulletin.original_partitions(&id, partitions)?;
        if original != partitions {
            return Err(Error::Failed(format!(
                "{journal} was created with {original} partitions and now has {partitions}, which would split teams' \
                 histories; copy its first {original}, each to the same number, into a topic of that size"
            )));
        }
        if let Some(wanted) = settings.partitions.filter(|wanted| *wanted != partitions) {
            return Err(Error::Failed(format!(
                "{journal} has {partitions} partitions, not {wanted}, and that cannot change; \
                 set partitions to {partitions}, or use another prefix"
            )));
        }
        let reply_partitions = admin.prepare_others(&topics, partitions)?;
        drop(admin);
        let (topics, settled) = (Arc::new(topics), Arc::new(settled));
        let groups = Groups { commands: settled.group()?.into(), journal: latest.group()?.into() };
        let common = Arc::new(Common { topics: topics.clone(), groups, reply_partitions, settled: settled.clone() });
        Ok(Self { settings, topics, common, id, partitions, settled, latest, member: Mutex::default() })
    }

    /// The end of each partition. A reader can reach the `settled` ends at once, and they cover every
    /// commit that has returned. The others cover those under way too, so can lie in an open transaction.
    pub fn ends(&self, settled: bool, patience: Duration) -> Result<Vec<Position>, Error> {
        let probe = if settled { &*self.settled } else { &self.latest };
        probe.ends(&self.topics.journal, 0..self.partitions, patience)
    }

    /// Starts after the last command that a commit has consumed. Claim the partition first.
    pub fn inbox(&self, partition: u16) -> Result<Inbox, Error> {
        let next = self.settled.committed(&self.topics.commands, partition)?;
        Cursor::open(&self.settings, &self.topics.commands, partition, Start::Resuming(next)).map(Inbox)
    }

    /// How many offsets an inbox at `position` has yet to pass. It asks the broker, since an inbox
    /// that is not being read hears nothing.
    pub fn inbox_lag(&self, partition: u16, position: Position) -> Result<u64, Error> {
        self.settled.ahead_of(&self.topics.commands, partition, position)
    }

    /// Takes a share of the partitions. From now on, only those can be claimed.
    ///
    /// `on_change` is called on a thread of its own, perhaps before this returns.
    pub fn join(&self, node_id: &str, on_change: impl Fn(Change) + Send + Sync + 'static) -> Result<Membership, Error> {
        let membership = Membership::join(&self.settings, &self.topics.journal, node_id, Box::new(on_change))?;
        *lock(&self.member) = Some(membership.member());
        membership.attend()
    }

    /// Whether any node has joined. One that was killed counts until its session ends.
    pub fn has_members(&self) -> Result<bool, Error> {
        self.latest.has_members(&self.topics.nodes)
    }

    pub fn bulletin(&self) -> Result<Bulletin, Error> {
        Bulletin::open(&self.settings, &self.topics.nodes, self.latest.end(&self.topics.nodes, 0)?)
    }

    fn writer(&self, partition: u16) -> Result<KafkaWriter, Error> {
        let writer = self.take_over(partition)?;
        if !self.has_lost_its_marker(partition)? {
            return Ok(writer);
        }
        tracing::warn!(partition, "Kafka has lost the end of a transaction, which was not acknowledged; aborting it");
        writer.adopt_unmarked(self.partitions)?;
        self.take_over(partition)
    }

    fn take_over(&self, partition: u16) -> Result<KafkaWriter, Error> {
        let writer = KafkaWriter::open(&self.settings, self.common.clone(), partition)?;
        // Kafka lets the latest claim win, even that of a node that has slept through its session.
        let member = lock(&self.member).clone();
        if let Some(member) = member {
            member.upgrade().ok_or(Error::Fenced)?.confirm(&self.topics.journal, partition)?;
        }
        writer.take_over(|| self.end(partition))?;
        Ok(writer)
    }

    /// Whether a transaction is still open after a claim, which has ended all that its coordinator knew of.
    fn has_lost_its_marker(&self, partition: u16) -> Result<bool, Error> {
        let Topics { journal, commands, .. } = &*self.topics;
        Ok(self.end(partition)? > self.settled.end(journal, partition)?
            || self.settled.committed(commands, partition).is_err())
    }
}

impl Journal for KafkaJournal {
    fn id(&self) -> &str {
        &self.id
    }

    fn partitions(&self) -> u16 {
        self.partitions
    }

    fn publishes(&self) -> bool {
        true
    }

    fn claim(&self, partition: u16) -> Result<Box<dyn Writer>, Error> {
        Ok(Box::new(self.writer(partition)?))
    }

    fn end(&self, partition: u16) -> Result<Position, Error> {
        self.latest.end(&self.topics.journal, partition)
    }

    fn read(&self, partition: u16, from: Position) -> Result<Box<dyn Reader>, Error> {
        Ok(Box::new(Cursor::open(&self.settings, &self.topics.journal, partition, Start::Exactly(from.0))?))
    }
}

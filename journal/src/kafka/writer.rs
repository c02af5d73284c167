//! A partition's fenced writer. Each commit is one Kafka transaction.
//!
//! Kafka's word that a transaction is committed is not enough. It answers before it writes the marker
//! to each partition, and a broker with KAFKA-20734 writes none to one that has no leader just then.
//! Those records then share the fate of the next transaction. So a commit waits until it can be read.

use std::{
    sync::{Arc, Mutex, mpsc},
    thread,
};

use rdkafka::{
    Message as _, Offset,
    consumer::ConsumerGroupMetadata,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    message::DeliveryResult,
    producer::{BaseRecord, Producer, ProducerContext, ThreadedProducer},
};

use super::{
    KafkaSettings,
    client::{self, Deadline, Detached, PATIENCE, cannot, lock, logs_to_tracing, partitions_at},
    probe::Probe,
    topics::{MAX_MESSAGE_BYTES, Topics},
};
use crate::{Destination, Entry, Error, Message, Position, Writer};

const WRITER: &[(&str, &str)] = &[
    ("linger.ms", "0"),
    ("message.max.bytes", MAX_MESSAGE_BYTES),
    // A commit's size bounds the queue.
    ("queue.buffering.max.messages", "0"),
];

/// Groups without members, so that no rebalance can abort a transaction that commits their offsets.
pub(super) struct Groups {
    /// Holds the next offset of each inbox.
    pub commands: Arc<ConsumerGroupMetadata>,
    /// Nobody reads its offsets. Committing one takes a transaction to the broker without adding to a topic.
    pub journal: Arc<ConsumerGroupMetadata>,
}

/// What the writers of all partitions use.
pub(super) struct Common {
    pub topics: Arc<Topics>,
    pub groups: Groups,
    pub reply_partitions: u16,
    /// Sees up to the first open transaction.
    pub settled: Arc<Probe>,
}

pub(super) struct KafkaWriter {
    producer: Arc<Detached<ThreadedProducer<Receipts>>>,
    common: Arc<Common>,
    partition: u16,
    /// Kafka can apply a late abort to the next transaction, so a producer that has failed is never used again.
    failure: Option<Error>,
}

struct Receipts {
    journal: String,
    end: Mutex<Position>,
    refusal: Mutex<Option<KafkaError>>,
}

logs_to_tracing!(Receipts);

impl ProducerContext for Receipts {
    type DeliveryOpaque = ();

    fn delivery(&self, receipt: &DeliveryResult<'_>, (): ()) {
        match receipt {
            Ok(record) if record.topic() == self.journal => {
                self.reach(Position((record.offset() + 1).try_into().unwrap_or(0)));
            }
            Ok(_) => {}
            Err((cause, _)) => _ = lock(&self.refusal).get_or_insert_with(|| cause.clone()),
        }
    }
}

impl Receipts {
    fn reach(&self, position: Position) {
        let mut end = lock(&self.end);
        *end = position.max(*end);
    }
}

impl KafkaWriter {
    /// Connects, and fences nobody yet.
    pub fn open(settings: &KafkaSettings, common: Arc<Common>, partition: u16) -> Result<Self, Error> {
        let topics = common.topics.clone();
        let (id, timeout) = (format!("{}-{partition}", topics.journal), PATIENCE.as_millis().to_string());
        let config =
            settings.config(&[WRITER, &[("transactional.id", &id), ("transaction.timeout.ms", &timeout)]].concat());
        let receipts = Receipts { journal: topics.journal.clone(), end: Mutex::default(), refusal: Mutex::default() };
        let producer: ThreadedProducer<_> = client::create(&config, receipts)?;
        let writer = Self { producer: Arc::new(producer.into()), common, partition, failure: None };
        // Asked to start transactions before it has a connection, librdkafka waits half a second.
        let connect = |left| writer.producer.client().fetch_metadata(Some(&topics.journal), left);
        Deadline::after(PATIENCE).retry(|_| true, connect).map_err(|cause| writer.explain("claim", &cause))?;
        Ok(writer)
    }

    /// Fences earlier writers and settles what they left open. Only then is `end` asked.
    pub fn take_over(&self, end: impl FnOnce() -> Result<Position, Error>) -> Result<(), Error> {
        Deadline::after(PATIENCE)
            .retry(is_retriable, |left| self.producer.init_transactions(left))
            .map_err(|cause| self.explain("claim", &cause))?;
        self.producer.context().reach(end()?);
        Ok(())
    }

    /// Begins a transaction wherever an earlier one can have written. The next claim aborts it, and
    /// that marker also ends whatever had been left without one.
    pub fn adopt_unmarked(self, partitions: u16) -> Result<(), Error> {
        let everywhere = (0..partitions).map(Destination::Inbox).chain([Destination::Events, Destination::Replies]);
        let messages = everywhere.map(|to| Message { to, key: None, value: Vec::new() }).collect();
        let filler = Entry { messages, consumed: Some(0), ..Entry::of("", "") };
        self.prepare(&[filler], Deadline::after(PATIENCE)).map_err(|cause| self.explain("claim", &cause))
    }

    /// Does all but commit.
    pub(super) fn prepare(&self, entries: &[Entry], deadline: Deadline) -> KafkaResult<()> {
        self.producer.begin_transaction()?;
        // Offsets go first. While the last transaction is still completing, librdkafka retries them
        // after a short back-off, but a new partition only after 20 ms.
        if let Some(consumed) = entries.iter().filter_map(|entry| entry.consumed).max() {
            self.send_offset(&self.common.groups.commands, &self.common.topics.commands, consumed + 1, deadline)?;
        } else if entries.iter().all(|entry| entry.record.is_none() && entry.messages.is_empty()) {
            self.send_offset(&self.common.groups.journal, &self.common.topics.journal, self.end().0, deadline)?;
        }
        for entry in entries {
            if let Some(record) = &entry.record {
                self.send(&self.common.topics.journal, self.partition, Some(&entry.key), record)?;
            }
            entry.messages.iter().try_for_each(|message| self.publish(message))?;
        }
        client::flush(&self.producer, deadline)?;
        lock(&self.producer.context().refusal).take().map_or(Ok(()), Err)
    }

    /// On a thread of its own, because librdkafka ignores the timeout while it looks for the group's coordinator.
    fn send_offset(
        &self,
        group: &Arc<ConsumerGroupMetadata>,
        topic: &str,
        next: u64,
        deadline: Deadline,
    ) -> KafkaResult<()> {
        let offsets = partitions_at(topic, [self.partition], Offset::Offset(next.cast_signed()))?;
        let (producer, group, (done, outcome)) = (self.producer.clone(), group.clone(), mpsc::channel());
        let send = move |left| producer.send_offsets_to_transaction(&offsets, &group, left);
        drop(
            thread::Builder::new()
                .name("kafka-offset".into())
                .spawn(move || done.send(deadline.retry(is_retriable, send))),
        );
        outcome.recv_timeout(deadline.left()).unwrap_or(Err(KafkaError::Global(Code::OperationTimedOut)))
    }

    fn publish(&self, Message { to, key, value }: &Message) -> KafkaResult<()> {
        let (topic, partition) = match *to {
            Destination::Events => (&self.common.topics.events, self.partition),
            // Spread by their keys, replies would draw every partition into every transaction, and a
            // reader of one would wait for all the writers.
            Destination::Replies => (&self.common.topics.replies, self.partition % self.common.reply_partitions),
            Destination::Inbox(partition) => (&self.common.topics.commands, partition),
        };
        self.send(topic, partition, key.as_deref(), value)
    }

    fn send(&self, topic: &str, partition: u16, key: Option<&str>, value: &[u8]) -> KafkaResult<()> {
        let record = BaseRecord { key, ..BaseRecord::to(topic).partition(partition.into()).payload(value) };
        self.producer.send(record).map_err(|(cause, _)| cause)
    }

    fn await_marker(&self, deadline: Deadline) -> Result<(), Error> {
        let (journal, partition) = (&self.common.topics.journal, self.partition);
        let look = |left| {
            if self.common.settled.ends(journal, partition..=partition, left)?[0] >= self.end() {
                return Ok(());
            }
            Err(cannot(format_args!("commit to partition {partition} of {journal}"), "Kafka left the transaction open"))
        };
        deadline.retry(|_| true, look)
    }

    fn end(&self) -> Position {
        *lock(&self.producer.context().end)
    }

    fn explain(&self, action: &str, cause: &KafkaError) -> Error {
        // A fatal error fails whatever is under way with vaguer ones.
        let (code, cause) = match (self.producer.client().fatal_error(), cause) {
            (Some((code, cause)), _) => (Some(code), cause),
            (None, KafkaError::Transaction(cause)) => (Some(cause.code()), cause.string()),
            (None, cause) => (cause.rdkafka_error_code(), cause.to_string()),
        };
        match code {
            Some(Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch) => Error::Fenced,
            _ => cannot(format_args!("{action} partition {} of {}", self.partition, self.common.topics.journal), cause),
        }
    }
}

impl Writer for KafkaWriter {
    fn commit(&mut self, entries: &[Entry]) -> Result<Position, Error> {
        if self.failure.is_none() {
            let deadline = Deadline::after(PATIENCE);
            let commit = |()| deadline.retry(is_retriable, |left| self.producer.commit_transaction(left));
            let outcome = self.prepare(entries, deadline).and_then(commit);
            let has_records = entries.iter().any(|entry| entry.record.is_some());
            self.failure = match outcome {
                Ok(()) if has_records => self.await_marker(deadline).err(),
                outcome => outcome.err().map(|cause| self.explain("commit to", &cause)),
            };
        }
        self.failure.clone().map_or_else(|| Ok(self.end()), Err)
    }
}

fn is_retriable(cause: &KafkaError) -> bool {
    matches!(cause, KafkaError::Transaction(cause) if cause.is_retriable())
}

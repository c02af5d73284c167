//! Reads the committed messages of one partition, in bounded batches.

use std::{
    ffi::CString,
    sync::mpsc::{self, Receiver, SyncSender},
    time::Duration,
};

use rdkafka::{
    ClientContext, Message, Offset,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    message::BorrowedMessage,
};

use super::{
    KafkaSettings,
    client::{self, Deadline, Detached, PATIENCE, cannot, partitions_at},
    lifeline::Lifeline,
    probe::offset_in,
};
use crate::{Batch, Error, Position, Reader};

const MAX_BATCH_MESSAGES: usize = 1024;
const MAX_BATCH_BYTES: usize = 1 << 20;

const READER: &[(&str, &str)] = &[
    ("check.crcs", "true"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("isolation.level", "read_committed"),
    ("fetch.error.backoff.ms", "100"),
    ("fetch.queue.backoff.ms", "5"),
    // The broker answers as soon as there is a message, so a long wait only makes idling cheap.
    ("fetch.wait.max.ms", "2000"),
    ("queued.max.messages.kbytes", "1024"),
    ("queued.min.messages", "4096"),
];

pub(super) enum Start {
    /// It is an error if Kafka does not have this offset.
    Exactly(u64),
    /// Or at the earliest message, if there is no offset or it has expired. Anybody may have written
    /// these messages, so one that cannot be unpacked is passed over.
    Resuming(Option<u64>),
}

pub(super) struct Cursor {
    consumer: Detached<BaseConsumer<Doorbell>>,
    lifeline: Lifeline,
    rings: Receiver<()>,
    topic: String,
    partition: u16,
    next: u64,
    is_exact: bool,
    /// librdkafka steps over what it cannot read, and nothing after such a gap may be returned.
    failure: Option<Error>,
}

/// Rings when there may be something to poll. A waiting poll would sleep through a transaction's marker.
struct Doorbell(SyncSender<()>);

impl ClientContext for Doorbell {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        client::log(level, facility, message);
        // The poll that found this log returns nothing, though more may be queued.
        let _ = self.0.try_send(());
    }

    fn error(&self, error: KafkaError, reason: &str) {
        client::log_error(&error, reason);
    }
}

impl ConsumerContext for Doorbell {}

impl Cursor {
    pub fn open(settings: &KafkaSettings, topic: &str, partition: u16, start: Start) -> Result<Self, Error> {
        let (from, is_exact) = match start {
            Start::Exactly(offset) => (Some(offset), true),
            Start::Resuming(offset) => (offset, false),
        };
        let when_absent = if is_exact { "error" } else { "earliest" };
        let mut config = settings.config(READER);
        // librdkafka wants a group, though a cursor neither joins it nor commits to it.
        config.set("group.id", settings.name("commands")).set("auto.offset.reset", when_absent);
        let (bell, rings) = mpsc::sync_channel(1);
        let mut consumer: BaseConsumer<_> = client::create(&config, Doorbell(bell.clone()))?;
        consumer.set_nonempty_callback(move || _ = bell.try_send(()));
        let consumer = Detached::from(consumer);
        let offset = from.map_or(Offset::Beginning, |offset| Offset::Offset(offset.cast_signed()));
        partitions_at(topic, [partition], offset)
            .and_then(|start| consumer.assign(&start))
            .map_err(|cause| cannot(format_args!("read {topic}"), cause))?;
        let (lifeline, next) = (Lifeline::new(settings), from.unwrap_or(0));
        Ok(Self { consumer, lifeline, rings, topic: topic.into(), partition, next, is_exact, failure: None })
    }

    /// Just after everything that has been returned, and after any markers that follow it.
    pub fn position(&self) -> Position {
        Position(self.next)
    }

    /// Waits up to `patience` for the position to move, which a marker does without being a message.
    pub fn advance<T>(
        &mut self,
        patience: Duration,
        convert: impl Fn(&BorrowedMessage<'_>) -> T,
    ) -> Result<Vec<T>, Error> {
        let (deadline, before) = (Deadline::after(patience), self.next);
        self.lifeline.check(self.consumer.client());
        loop {
            if let Some(failure) = &self.failure {
                return Err(failure.clone());
            }
            let batch = self.take_queued(&convert).inspect_err(|failure| self.failure = Some(failure.clone()))?;
            if !batch.is_empty() || self.next != before || self.rings.recv_timeout(deadline.left()).is_err() {
                return Ok(batch);
            }
        }
    }

    fn take_queued<T>(&mut self, convert: impl Fn(&BorrowedMessage<'_>) -> T) -> Result<Vec<T>, Error> {
        let (mut batch, mut bytes, mut is_stuck) = (Vec::new(), 0, false);
        while batch.len() < MAX_BATCH_MESSAGES && bytes < MAX_BATCH_BYTES {
            match self.consumer.poll(Duration::ZERO) {
                Some(Ok(message)) => {
                    bytes += message.key_len() + message.payload_len();
                    batch.push(convert(&message));
                }
                Some(Err(KafkaError::MessageConsumption(Code::BadCompression))) if !self.is_exact => {
                    is_stuck = true;
                    break;
                }
                Some(Err(cause)) if is_lasting(&cause) => return Err(self.unreadable(&cause)),
                Some(Err(_)) => {}
                None => break,
            }
        }
        let position = self.consumer.position().and_then(|list| offset_in(&list, &self.topic, self.partition));
        self.next = position.map_err(|cause| self.unreadable(&cause))?.unwrap_or(0).max(self.next);
        if is_stuck {
            self.pass_over().map_err(|cause| self.unreadable(&cause))?;
        }
        Ok(batch)
    }

    fn pass_over(&mut self) -> KafkaResult<()> {
        let (topic, partition) = (&self.topic, self.partition);
        let stuck = self.next.max(self.earliest().unwrap_or(0));
        tracing::error!("skipping offset {stuck} in partition {partition} of {topic}, which is too large to unpack");
        self.next = stuck + 1;
        self.consumer.seek(topic, partition.into(), Offset::Offset(self.next.cast_signed()), PATIENCE)
    }

    fn unreadable(&self, cause: &KafkaError) -> Error {
        let action = format_args!("read partition {} of {} from offset {}", self.partition, self.topic, self.next);
        match cause.rdkafka_error_code() {
            Some(Code::AutoOffsetReset) => cannot(action, "Kafka does not have it; were records deleted?"),
            _ => cannot(action, cause),
        }
    }

    /// The earliest offset that the broker had when it last answered.
    fn earliest(&self) -> Option<u64> {
        let (topic, mut low, mut high) = (CString::new(self.topic.as_str()).ok()?, -1, -1);
        let (client, partition) = (self.consumer.client().native_ptr(), self.partition.into());
        // SAFETY: The client, the name and both numbers outlive the call, which only reads a cache.
        unsafe {
            rdkafka::bindings::rd_kafka_get_watermark_offsets(client, topic.as_ptr(), partition, &mut low, &mut high);
        }
        low.try_into().ok()
    }
}

/// librdkafka recovers from all other errors without skipping a message.
fn is_lasting(cause: &KafkaError) -> bool {
    matches!(cause, KafkaError::MessageConsumptionFatal(_))
        || matches!(
            cause.rdkafka_error_code(),
            Some(
                Code::AutoOffsetReset
                    | Code::BadCompression
                    | Code::BadMessage
                    | Code::NotImplemented
                    | Code::TopicAuthorizationFailed
                    | Code::UnknownPartition
                    | Code::UnknownTopic
            )
        )
}

pub(super) fn value(message: &BorrowedMessage<'_>) -> Vec<u8> {
    message.payload().unwrap_or_default().into()
}

impl Reader for Cursor {
    fn next(&mut self, patience: Duration) -> Result<Batch, Error> {
        Ok(Batch { records: self.advance(patience, value)?, next: self.position() })
    }
}

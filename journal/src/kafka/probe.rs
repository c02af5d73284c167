//! Asks the brokers questions: whether they answer, where partitions end, and how far a group has come.

use std::{mem, sync::Mutex, time::Duration};

use rdkafka::{
    ClientContext, Offset, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
};

use super::{
    KafkaSettings,
    client::{self, Deadline, Detached, PATIENCE, cannot, lock, partitions_at},
    lifeline::Lifeline,
};
use crate::{Error, Position};

pub(super) struct Probe(Detached<BaseConsumer<Complaints>>, Lifeline);

/// A failed request says only that it timed out. The cause is reported apart from it.
#[derive(Default)]
struct Complaints(Mutex<Heard>);

#[derive(Default)]
struct Heard {
    latest: Option<(Code, String)>,
    all_are_down: bool,
    has_logged: bool,
}

impl ClientContext for Complaints {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        client::log(level, facility, message);
        lock(&self.0).has_logged = true;
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let mut heard = lock(&self.0);
        match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown) => heard.all_are_down = true,
            code => heard.latest = code.map(|code| (code, reason.into())),
        }
    }
}

impl ConsumerContext for Complaints {}

impl Probe {
    /// It never joins the group.
    pub fn new(settings: &KafkaSettings, group: &str, isolation: &str) -> Result<Self, Error> {
        let role = [("group.id", group), ("isolation.level", isolation), ("enable.auto.commit", "false")];
        let consumer: BaseConsumer<_> = client::create(&settings.config(&role), Complaints::default())?;
        Ok(Self(consumer.into(), Lifeline::new(settings)))
    }

    /// Counts the brokers. Gives up as soon as each one that was named has refused.
    pub fn reach(&self, settings: &KafkaSettings) -> Result<usize, Error> {
        for seconds in [1, 2, 3, 4] {
            if let Ok(metadata) = self.0.fetch_metadata(Some(&settings.name("journal")), Duration::from_secs(seconds)) {
                return Ok(metadata.brokers().len());
            }
            self.listen();
            let heard = lock(&self.0.context().0);
            if heard.all_are_down && (seconds > 1 || matches!(heard.latest, Some((Code::Authentication, _)))) {
                break;
            }
        }
        let brokers = &settings.brokers;
        let (code, cause) = lock(&self.0.context().0).latest.take().unwrap_or((Code::Fail, "no answer".into()));
        Err(Error::Failed(match code {
            Code::Authentication => {
                format!(
                    "Kafka at {brokers} refused the login: {cause}; check the username, password and SASL mechanism"
                )
            }
            Code::SSL => format!("TLS with Kafka at {brokers} failed: {cause}; check the CA file and the certificates"),
            _ => {
                format!("cannot reach Kafka at {brokers}: {cause}; check the address, and whether it needs TLS or SASL")
            }
        }))
    }

    /// How many partitions the topic has, if it exists.
    pub fn partitions(&self, topic: &str) -> Result<Option<usize>, Error> {
        self.ask(format_args!("describe {topic}"), PATIENCE, |left| {
            let metadata = self.0.fetch_metadata(Some(topic), left)?;
            let Some(topic) = metadata.topics().first() else { return Ok(None) };
            match topic.error().map(Code::from) {
                None => Ok(Some(topic.partitions().len())),
                Some(Code::UnknownTopicOrPartition) => Ok(None),
                Some(code) => Err(KafkaError::MetadataFetch(code)),
            }
        })
    }

    /// The high watermarks, or under `read_committed` the last stable offsets, in one request to each leader.
    pub fn ends(
        &self,
        topic: &str,
        partitions: impl Iterator<Item = u16> + Clone,
        patience: Duration,
    ) -> Result<Vec<Position>, Error> {
        self.ask_leaders(topic, format_args!("find the end of {topic}"), patience, |left| {
            let ends = self.0.offsets_for_times(partitions_at(topic, partitions.clone(), Offset::End)?, left)?;
            let ends = partitions.clone().map(|partition| offset_in(&ends, topic, partition));
            ends.map(|end| end?.map(Position).ok_or(KafkaError::OffsetFetch(Code::OffsetNotAvailable))).collect()
        })
    }

    pub fn end(&self, topic: &str, partition: u16) -> Result<Position, Error> {
        Ok(self.ends(topic, partition..=partition, PATIENCE)?[0])
    }

    /// How many of the offsets that Kafka still has lie at or after `from`.
    pub fn ahead_of(&self, topic: &str, partition: u16, from: Position) -> Result<u64, Error> {
        let watermarks = |left| self.0.fetch_watermarks(topic, partition.into(), left);
        let (low, high) = self.ask_leaders(topic, format_args!("find the ends of {topic}"), PATIENCE, watermarks)?;
        Ok((high - low.max(from.0.cast_signed())).try_into().unwrap_or(0))
    }

    /// The group's offset. Under `read_committed`, it waits for a transaction that is changing it.
    pub fn committed(&self, topic: &str, partition: u16) -> Result<Option<u64>, Error> {
        self.ask(format_args!("find the next offset of {topic}"), PATIENCE, |left| {
            let offsets = self.0.committed_offsets(partitions_at(topic, [partition], Offset::Invalid)?, left)?;
            offset_in(&offsets, topic, partition)
        })
    }

    pub fn has_members(&self, group: &str) -> Result<bool, Error> {
        self.ask(format_args!("describe the group {group}"), PATIENCE, |left| {
            Ok(self.0.fetch_group_list(Some(group), left)?.groups().iter().any(|group| !group.members().is_empty()))
        })
    }

    /// Names the group and no generation of it.
    pub fn group(&self) -> Result<ConsumerGroupMetadata, Error> {
        self.0.group_metadata().ok_or_else(|| cannot("name a Kafka group", "the client has none"))
    }

    /// A stopping broker says that its partitions have no leader, which librdkafka believes for minutes unless
    /// it is made to ask again.
    fn ask_leaders<T>(
        &self,
        topic: &str,
        action: std::fmt::Arguments<'_>,
        patience: Duration,
        mut question: impl FnMut(Duration) -> KafkaResult<T>,
    ) -> Result<T, Error> {
        self.ask(action, patience, |left| {
            let deadline = Deadline::after(left);
            question(left).inspect_err(|_| drop(self.0.fetch_metadata(Some(topic), deadline.left())))
        })
    }

    fn ask<T>(
        &self,
        action: std::fmt::Arguments<'_>,
        patience: Duration,
        question: impl FnMut(Duration) -> KafkaResult<T>,
    ) -> Result<T, Error> {
        self.1.check(self.0.client());
        let is_forbidden = |cause: &KafkaError| {
            matches!(cause.rdkafka_error_code(), Some(Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed))
        };
        let answer = Deadline::after(patience).retry(|cause| !is_forbidden(cause), question);
        self.listen();
        let complaint = lock(&self.0.context().0).latest.take();
        answer.map_err(|cause| match complaint {
            Some((_, complaint)) => cannot(action, format_args!("{cause}, after {complaint}")),
            None => cannot(action, cause),
        })
    }

    /// Empties the queue of logs and errors. A poll that finds a log returns nothing, like one that finds nothing.
    fn listen(&self) {
        while self.0.poll(Duration::ZERO).is_some() || mem::take(&mut lock(&self.0.context().0).has_logged) {}
    }
}

pub(super) fn offset_in(list: &TopicPartitionList, topic: &str, partition: u16) -> KafkaResult<Option<u64>> {
    let Some(element) = list.find_partition(topic, partition.into()) else { return Ok(None) };
    element.error()?;
    Ok(element.offset().to_raw().and_then(|offset| offset.try_into().ok()))
}

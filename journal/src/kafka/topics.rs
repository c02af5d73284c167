//! Creates the topics that are missing, and refuses those that would lose or split a history.

use std::{ffi::CString, ptr, time::Duration};

use futures_executor::block_on;
use rdkafka::{
    admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication},
    bindings as sys,
    error::RDKafkaErrorCode as Code,
    util::cstr_to_owned,
};

use super::{
    KafkaSettings,
    client::{self, Deadline, Detached, Logged, PATIENCE, cannot},
    probe::Probe,
    settings::SLOTS,
};
use crate::Error;

const DEFAULT_PARTITIONS: u16 = 12;
pub(super) const MAX_MESSAGE_BYTES: &str = "8388608";
/// The largest reply, with room for its key and its framing.
const REPLY_BYTES: u64 = (2 << 20) + (64 << 10);

type Config<'a> = &'a [(&'a str, &'a str)];

const JOURNAL: Config = &[("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
/// A command is gone within six days. Kafka forgets an idle group's offset after seven, and what is left is read again.
const COMMANDS: Config = &[
    ("cleanup.policy", "delete"),
    ("retention.ms", "432000000"),
    ("segment.ms", "86400000"),
    ("message.timestamp.type", "LogAppendTime"),
];
const PUBLISHED: Config = &[("cleanup.policy", "delete")];
/// Only a closed segment is compacted.
const NODES: Config = &[("cleanup.policy", "compact"), ("segment.ms", "600000")];

pub(super) struct Topics {
    pub commands: String,
    pub replies: String,
    pub events: String,
    pub journal: String,
    pub nodes: String,
}

impl Topics {
    pub fn named(settings: &KafkaSettings) -> Self {
        let [commands, replies, events, journal, nodes] =
            ["commands", "replies", "events", "journal", "nodes"].map(|suffix| settings.name(suffix));
        Self { commands, replies, events, journal, nodes }
    }
}

pub(super) struct Admin<'a> {
    client: Detached<AdminClient<Logged>>,
    probe: &'a Probe,
    replication: u16,
}

impl<'a> Admin<'a> {
    pub fn connect(settings: &KafkaSettings, probe: &'a Probe) -> Result<Self, Error> {
        let brokers = probe.reach(settings)?;
        let client: AdminClient<_> = client::create(&settings.config(&[]), Logged)?;
        let replication = settings.replication.unwrap_or(u16::try_from(brokers.min(3)).unwrap_or(1));
        Ok(Self { client: client.into(), probe, replication })
    }

    /// The journal comes first, so that nodes that start together all follow the one that created it.
    /// Returns its number of partitions.
    pub fn prepare_journal(&self, topics: &Topics, wanted: Option<u16>) -> Result<u16, Error> {
        let journal = &topics.journal;
        let count = self.ensure(journal, wanted.unwrap_or(DEFAULT_PARTITIONS), JOURNAL)?;
        for (key, needed) in JOURNAL {
            let found = self.setting(journal, key)?;
            if found != *needed {
                return Err(Error::Failed(format!(
                    "{journal} has {key}={found}, so Kafka would discard history; {}",
                    how_to_set(journal, key, needed)
                )));
            }
        }
        self.ensure(&topics.nodes, 1, NODES)?;
        Ok(count)
    }

    /// Returns how many partitions the replies have, which can be any number.
    pub fn prepare_others(&self, topics: &Topics, count: u16) -> Result<u16, Error> {
        let Topics { commands, replies, events, journal, .. } = topics;
        if !SLOTS.is_multiple_of(count) {
            return Err(Error::Failed(format!(
                "{journal} has {count} partitions, which does not divide {SLOTS}; create it anew, or use another prefix"
            )));
        }
        for (topic, config) in [(commands, COMMANDS), (events, PUBLISHED)] {
            let found = self.ensure(topic, count, config)?;
            let fix = match found.cmp(&count) {
                std::cmp::Ordering::Less => {
                    format!("run `kafka-topics.sh --alter --topic {topic} --partitions {count}`")
                }
                std::cmp::Ordering::Greater if topic == commands => "delete it, and Godel creates it anew".into(),
                _ => continue,
            };
            return Err(Error::Failed(format!("{topic} has {found} partitions, but {journal} has {count}; {fix}")));
        }
        let reply_partitions = self.ensure(replies, count, PUBLISHED)?;
        let limit = self.setting(replies, "max.message.bytes")?;
        if limit.parse().is_ok_and(|limit: u64| limit < REPLY_BYTES) {
            return Err(Error::Failed(format!(
                "{replies} takes only {limit} bytes, and a reply can have 2 MiB; {}",
                how_to_set(replies, "max.message.bytes", MAX_MESSAGE_BYTES)
            )));
        }
        Ok(reply_partitions)
    }

    /// Returns how many partitions the topic has, whoever created it.
    fn ensure(&self, topic: &str, partitions: u16, config: Config) -> Result<u16, Error> {
        if self.probe.partitions(topic)?.is_none() {
            self.create(topic, partitions, config)?;
        }
        let absent = || cannot(format_args!("find {topic}"), "it was created, but the brokers do not list it");
        let count = Deadline::after(PATIENCE).retry(|_| true, |_| self.probe.partitions(topic)?.ok_or_else(absent))?;
        Ok(count.try_into().unwrap_or(u16::MAX))
    }

    fn create(&self, topic: &str, partitions: u16, config: Config) -> Result<(), Error> {
        let mut new = NewTopic::new(topic, partitions.into(), TopicReplication::Fixed(self.replication.into()))
            .set("min.insync.replicas", if self.replication >= 3 { "2" } else { "1" })
            .set("max.message.bytes", MAX_MESSAGE_BYTES)
            .set("unclean.leader.election.enable", "false");
        new.config.extend(config);
        let failed = |cause: String| cannot(format_args!("create the topic {topic}"), cause);
        let mut outcomes =
            block_on(self.client.create_topics([&new], &options())).map_err(|cause| failed(unanswered(cause)))?;
        match outcomes.pop() {
            None | Some(Ok(_) | Err((_, Code::TopicAlreadyExists))) => Ok(()),
            Some(Err((_, Code::InvalidReplicationFactor))) => {
                Err(failed(format!("there are too few brokers for a replication of {}; lower it", self.replication)))
            }
            Some(Err((_, code))) => Err(failed(format!("{code}; let Godel create topics, or create it yourself"))),
        }
    }

    fn setting(&self, topic: &str, key: &str) -> Result<String, Error> {
        // A broker that has yet to hear of a new topic answers with no settings.
        let read = |_| {
            let described = block_on(self.client.describe_configs([&ResourceSpecifier::Topic(topic)], &options()));
            let value = |resource: rdkafka::admin::ConfigResource| resource.get(key)?.value.clone();
            let found = described.map_err(unanswered)?.into_iter().flatten().find_map(value);
            found.ok_or_else(|| "Kafka does not tell; allow Godel DescribeConfigs on that topic".to_owned())
        };
        Deadline::after(PATIENCE)
            .retry(|_| true, read)
            .map_err(|why| cannot(format_args!("read {key} of {topic}"), why))
    }

    /// The id that Kafka gave the topic when it was created.
    pub fn id(&self, topic: &str) -> Result<String, Error> {
        let failed = |cause| cannot(format_args!("read the id of {topic}"), cause);
        let name = CString::new(topic).map_err(|cause| failed(cause.to_string()))?;
        match Deadline::after(PATIENCE).retry(|_| true, |left| self.describe(&name, left)).map_err(failed)? {
            (0, 0) => Err(failed("this Kafka gives its topics no ids; Godel needs Kafka 2.8 or later".into())),
            (high, low) => Ok(format!("{high:016x}{low:016x}")),
        }
    }

    /// rdkafka does not wrap this request.
    fn describe(&self, topic: &CString, patience: Duration) -> Result<(i64, i64), String> {
        let client = self.client.inner().native_ptr();
        // SAFETY: The client outlives the call. librdkafka copies the names, and gives one description for each.
        // What is borrowed from the event is read before that is destroyed, and everything is destroyed once.
        unsafe {
            let queue = sys::rd_kafka_queue_new(client);
            let topics = sys::rd_kafka_TopicCollection_of_topic_names(&mut topic.as_ptr(), 1);
            sys::rd_kafka_DescribeTopics(client, topics, ptr::null(), queue);
            sys::rd_kafka_TopicCollection_destroy(topics);
            let event = sys::rd_kafka_queue_poll(queue, patience.as_millis().try_into().unwrap_or(i32::MAX));
            sys::rd_kafka_queue_destroy(queue);
            if event.is_null() {
                return Err("no answer".into());
            }
            let mut count = 0;
            let found = sys::rd_kafka_DescribeTopics_result_topics(
                sys::rd_kafka_event_DescribeTopics_result(event),
                &mut count,
            );
            let id = if count == 0 {
                Err(cstr_to_owned(sys::rd_kafka_event_error_string(event)))
            } else if let Some(error) = sys::rd_kafka_TopicDescription_error(*found).as_ref() {
                Err(cstr_to_owned(sys::rd_kafka_error_string(error)))
            } else {
                let id = sys::rd_kafka_TopicDescription_topic_id(*found);
                Ok((sys::rd_kafka_Uuid_most_significant_bits(id), sys::rd_kafka_Uuid_least_significant_bits(id)))
            };
            sys::rd_kafka_event_destroy(event);
            id
        }
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE))
}

fn unanswered(cause: rdkafka::error::KafkaError) -> String {
    format!("{cause}; check that the brokers' advertised listeners can be reached from here")
}

fn how_to_set(topic: &str, key: &str, value: &str) -> String {
    format!("run `kafka-configs.sh --alter --topic {topic} --add-config {key}={value}`")
}

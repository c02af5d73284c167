//! A cluster's topics, as another system sees them. They are named without their prefix.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use futures_executor::block_on;
use rdkafka::{
    ClientConfig, Message as _, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    consumer::{BaseConsumer, Consumer},
    error::KafkaError,
    message::{BorrowedMessage, Header, OwnedHeaders},
    producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer},
};
use serde_json::{Value, json};

use super::{PATIENCE, wait_for};

pub const TOPICS: [&str; 5] = ["commands", "replies", "events", "journal", "nodes"];

/// Its topics are deleted when it is dropped.
pub struct Kafka {
    pub brokers: String,
    pub prefix: String,
    producer: ThreadedProducer<DefaultProducerContext>,
    replies: Mutex<Option<(BaseConsumer, Vec<Value>)>>,
}

#[derive(Debug)]
pub struct Message {
    pub partition: i32,
    pub key: Option<String>,
    pub value: String,
}

impl Kafka {
    pub fn client_config(&self) -> ClientConfig {
        config(&self.brokers)
    }

    /// With a prefix that nobody has used.
    pub fn at(brokers: String) -> Self {
        let producer = producer(&brokers, "murmur2_random");
        Self { brokers, prefix: format!("test-{:x}", rand::random::<u64>()), producer, replies: Mutex::default() }
    }

    pub fn topic(&self, name: &str) -> String {
        format!("{}.{name}", self.prefix)
    }

    /// Keyed by its team, as Java's client would place it. It does not wait for the broker.
    pub fn send(&self, id: &str, team: &str, kind: &str, data: Value) {
        let command = json!({ "id": id, "team": team, "type": kind, "data": data }).to_string();
        self.producer.send(BaseRecord::to(&self.topic("commands")).key(team).payload(&command)).unwrap();
    }

    /// Without a key, so it may land in any partition.
    pub fn send_with_header(&self, command: &Value, key: &str, value: &str) {
        let (topic, command) = (self.topic("commands"), command.to_string());
        let headers = OwnedHeaders::new().insert(Header { key, value: Some(value) });
        self.producer.send(BaseRecord::<(), _>::to(&topic).headers(headers).payload(&command)).unwrap();
    }

    /// Sends a command, and gives its first reply.
    #[track_caller]
    pub fn ask(&self, id: &str, team: &str, kind: &str, data: Value) -> Value {
        self.send(id, team, kind, data);
        self.reply(id)
    }

    /// Publishes records to `commands` with one of librdkafka's partitioners, and waits for the broker.
    pub fn publish<'a>(
        &self,
        partitioner: &str,
        records: impl IntoIterator<Item = (Option<&'a str>, Option<Vec<u8>>)>,
    ) {
        let (producer, topic) = (producer(&self.brokers, partitioner), self.topic("commands"));
        for (key, value) in records {
            producer.send(BaseRecord { key, payload: value.as_ref(), ..BaseRecord::to(&topic) }).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    }

    /// All that have come so far.
    pub fn replies(&self) -> Vec<Value> {
        let mut reading = self.replies.lock().unwrap_or_else(PoisonError::into_inner);
        let (consumer, replies) = reading.get_or_insert_with(|| (self.consumer("replies"), Vec::new()));
        while let Some(message) = consumer.poll(Duration::from_millis(1)) {
            replies.extend(message.map(|message| Message::from(message).json()));
        }
        replies.clone()
    }

    #[track_caller]
    pub fn reply(&self, id: &str) -> Value {
        wait_for(&format!("the reply to {id}"), || self.replies().into_iter().find(|reply| reply["id"] == id))
    }

    /// What is committed, in order within each partition.
    #[track_caller]
    pub fn read(&self, topic: &str) -> Vec<Message> {
        let (consumer, began, mut messages) = (self.consumer(topic), Instant::now(), Vec::new());
        let assigned = consumer.assignment().unwrap();
        let mut unfinished: Vec<_> = assigned.elements().iter().map(|element| element.partition()).collect();
        while !unfinished.is_empty() {
            assert!(began.elapsed() < PATIENCE, "cannot read partitions {unfinished:?} of {topic}");
            match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => messages.push(message.into()),
                Some(Err(KafkaError::PartitionEOF(finished))) => unfinished.retain(|other| *other != finished),
                _ => {}
            }
        }
        messages
    }

    #[track_caller]
    pub fn create(&self, topic: &str, partitions: i32, config: &[(&str, &str)]) {
        let name = self.topic(topic);
        let new = NewTopic { config: config.into(), ..NewTopic::new(&name, partitions, TopicReplication::Fixed(1)) };
        block_on(self.admin().create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    fn consumer(&self, topic: &str) -> BaseConsumer {
        let mut config = config(&self.brokers);
        config.set("group.id", self.topic("test")).set("enable.auto.commit", "false").set("fetch.wait.max.ms", "100");
        let consumer: BaseConsumer = config.set("enable.partition.eof", "true").create().unwrap();
        let (topic, mut partitions) = (self.topic(topic), TopicPartitionList::new());
        for partition in consumer.fetch_metadata(Some(&topic), PATIENCE).unwrap().topics()[0].partitions() {
            partitions.add_partition_offset(&topic, partition.id(), Offset::Beginning).unwrap();
        }
        assert_ne!(partitions.count(), 0, "there is no topic {topic}");
        consumer.assign(&partitions).unwrap();
        consumer
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        config(&self.brokers).create().unwrap()
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        let names = TOPICS.map(|topic| self.topic(topic));
        let options = AdminOptions::new().request_timeout(Some(Duration::from_secs(5)));
        block_on(self.admin().delete_topics(&names.each_ref().map(String::as_str), &options)).ok();
    }
}

impl Message {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.value).unwrap()
    }
}

impl From<BorrowedMessage<'_>> for Message {
    fn from(message: BorrowedMessage<'_>) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (key, value) = (message.key().map(text), message.payload().map(text).unwrap_or_default());
        Self { partition: message.partition(), key, value }
    }
}

fn config(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("reconnect.backoff.max.ms", "500");
    config.set("metadata.recovery.strategy", "none").set("message.max.bytes", "8388608");
    config
}

/// Idempotent, so that the broker has each record once, even across its restart.
fn producer(brokers: &str, partitioner: &str) -> ThreadedProducer<DefaultProducerContext> {
    let mut config = config(brokers);
    config.set("enable.idempotence", "true").set("sticky.partitioning.linger.ms", "0");
    config.set("partitioner", partitioner).create().unwrap()
}

//! A producer of commands and a consumer of replies that outlast the broker's faults.
//!
//! A broker that was paused for longer than its session is fenced for a moment, and lists no brokers. librdkafka
//! then forgets the one that it knew, and the client can be silent for good unless it is given the address again.

use std::{ffi::CString, sync::Mutex, time::Duration};

use rdkafka::{
    Message, Offset, TopicPartitionList,
    bindings::{rd_kafka_brokers_add, rd_kafka_brokers_learned_ids, rd_kafka_mem_free},
    consumer::{BaseConsumer, Consumer},
    producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer},
};
use serde_json::Value;

use crate::harness::{Fields, Kafka, PATIENCE};

pub struct KafkaClient {
    brokers: CString,
    commands: String,
    producer: ThreadedProducer<DefaultProducerContext>,
    consumer: BaseConsumer,
    replies: Mutex<Vec<Value>>,
}

impl KafkaClient {
    pub fn of(kafka: &Kafka) -> Self {
        let mut config = kafka.client_config();
        let producer = config.clone().set("enable.idempotence", "true").set("partitioner", "murmur2_random").create();
        config.set("group.id", kafka.topic("test")).set("enable.auto.commit", "false");
        let consumer: BaseConsumer = config.set("fetch.wait.max.ms", "100").create().unwrap();
        let (topic, mut partitions) = (kafka.topic("replies"), TopicPartitionList::new());
        for partition in consumer.fetch_metadata(Some(&topic), PATIENCE).unwrap().topics()[0].partitions() {
            partitions.add_partition_offset(&topic, partition.id(), Offset::Beginning).unwrap();
        }
        consumer.assign(&partitions).unwrap();
        let (brokers, commands) = (CString::new(kafka.brokers.as_str()).unwrap(), kafka.topic("commands"));
        Self { brokers, commands, producer: producer.unwrap(), consumer, replies: Mutex::default() }
    }

    /// It does not wait for the broker.
    pub fn send(&self, command: &Value) {
        self.remind();
        let (team, text) = (command["team"].text(), command.to_string());
        self.producer.send(BaseRecord::to(&self.commands).key(team).payload(&text)).unwrap();
    }

    /// All that have been committed so far.
    pub fn replies(&self) -> Vec<Value> {
        self.remind();
        let mut replies = self.replies.lock().unwrap();
        while let Some(message) = self.consumer.poll(Duration::from_millis(1)) {
            replies.extend(message.map(|message| serde_json::from_slice(message.payload().unwrap()).unwrap()));
        }
        replies.clone()
    }

    fn remind(&self) {
        for handle in [self.producer.client().native_ptr(), self.consumer.client().native_ptr()] {
            let mut known = 0;
            // SAFETY: both handles and the address outlive the calls, and the list that is freed is ours.
            unsafe {
                rd_kafka_mem_free(handle, rd_kafka_brokers_learned_ids(handle, &mut known).cast());
                if known == 0 {
                    rd_kafka_brokers_add(handle, self.brokers.as_ptr());
                }
            }
        }
    }
}

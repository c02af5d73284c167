//! A private broker.

pub mod bare;
mod client;

use std::{
    ops::Range,
    path::{Path, PathBuf},
    process,
    time::Duration,
};

use anyhow::{Result, ensure};
use rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    producer::{DefaultProducerContext, Producer as _, ThreadedProducer},
    types::RDKafkaRespErr,
};

pub use self::client::Client;
use crate::{node::Node, service::Service, wait::PATIENCE};

pub const PARTITIONS: u16 = 12;
pub const POLL: Duration = Duration::from_millis(100);

pub type Producer = ThreadedProducer<DefaultProducerContext>;

/// Stopped when it is dropped.
pub struct Broker {
    scratch: PathBuf,
    address: String,
    _service: Service,
}

impl Broker {
    pub fn start(scratch: &Path) -> Result<Self> {
        // Below the ephemeral range, and above the tests' ports.
        let port = 22_000 + process::id() % 2000 * 2;
        let service = Service::start("kafka", scratch, port)?;
        Ok(Self { scratch: scratch.into(), address: format!("127.0.0.1:{port}"), _service: service })
    }

    /// A new node of the cluster that has this prefix.
    pub fn node(&self, prefix: &str, name: &str) -> Result<Node> {
        let settings = vec![
            ("GODEL_KAFKA", self.address.clone()),
            ("GODEL_KAFKA_PREFIX", prefix.into()),
            ("GODEL_KAFKA_PARTITIONS", PARTITIONS.to_string()),
            ("GODEL_KAFKA_ADMIN", "true".into()),
            ("GODEL_INSTALLATION_KEY", "5a".repeat(32)),
            ("GODEL_BLOBS", self.scratch.join(format!("{prefix}-blobs")).display().to_string()),
        ];
        Node::new(&self.scratch.join(name), settings)
    }

    /// Reads what is committed in these partitions, from their beginning.
    pub fn consumer(&self, topic: &str, partitions: Range<u16>) -> Result<BaseConsumer> {
        let consumer: BaseConsumer = self
            .config()
            .set("group.id", topic)
            .set("enable.auto.commit", "false")
            .set("isolation.level", "read_committed")
            .set("check.crcs", "true")
            .set("fetch.queue.backoff.ms", "5")
            .create()?;
        let mut start = TopicPartitionList::new();
        for partition in partitions {
            start.add_partition_offset(topic, partition.into(), Offset::Beginning)?;
        }
        consumer.assign(&start)?;
        Ok(consumer)
    }

    pub fn producer(&self, transactional_id: Option<&str>) -> Result<Producer> {
        let mut config = self.config();
        config.set("linger.ms", "0").set("partitioner", "murmur2_random").set("queue.buffering.max.messages", "0");
        config.set("enable.idempotence", "true");
        config.extend(transactional_id.map(|id| ("transactional.id".into(), id.into())));
        let producer: Producer = config.create()?;
        if transactional_id.is_some() {
            producer.init_transactions(PATIENCE)?;
        }
        Ok(producer)
    }

    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address).set("enable.metrics.push", "false");
        config.set("retry.backoff.ms", "2").set("retry.backoff.max.ms", "250");
        config
    }
}

/// Awaits every delivery first. rdkafka's own commit would do that in steps of 100 ms.
pub fn commit(producer: &Producer) -> Result<()> {
    // SAFETY: the borrow keeps the handle alive, and librdkafka's calls are thread-safe.
    let flushed = unsafe { rdkafka::bindings::rd_kafka_flush(producer.client().native_ptr(), 60_000) };
    ensure!(flushed == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR, "cannot deliver: {flushed:?}");
    Ok(producer.commit_transaction(PATIENCE)?)
}

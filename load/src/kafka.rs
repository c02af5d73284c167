//! A private broker, and a client that sends commands through it and reads their replies.

use std::{
    ops::Range,
    path::{Path, PathBuf},
    process, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    producer::{BaseRecord, DefaultProducerContext, Producer as _, ThreadedProducer},
    types::RDKafkaRespErr,
};

use crate::{
    node::Node,
    report::Samples,
    series::numbered,
    service::Service,
    wait::{self, PATIENCE},
};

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

/// Every command that it sends must get one reply, which says `ok`.
pub struct Client {
    topic: String,
    at_once: Producer,
    one_by_one: Producer,
    replies: BaseConsumer,
    sent: u32,
}

impl Client {
    pub fn new(broker: &Broker, prefix: &str) -> Result<Self> {
        Ok(Self {
            topic: format!("{prefix}.commands"),
            at_once: broker.producer(Some(&format!("{prefix}.client")))?,
            one_by_one: broker.producer(None)?,
            replies: broker.consumer(&format!("{prefix}.replies"), 0..PARTITIONS)?,
            sent: 0,
        })
    }

    /// How long a backlog takes to be answered. It is written in one transaction, so it appears all at once.
    pub fn burst(&mut self, count: u32) -> Result<Duration> {
        let numbers = self.next_numbers(count);
        self.at_once.begin_transaction()?;
        numbers.clone().try_for_each(|number| self.send(&self.at_once, number))?;
        commit(&self.at_once)?;
        let began = Instant::now();
        self.arrivals(numbers).map(|_| began.elapsed())
    }

    /// Latencies count from when each command was due, so a stall is charged to all that it holds up.
    pub fn steady(&mut self, per_second: u32, seconds: u32) -> Result<Samples> {
        let (numbers, began) = (self.next_numbers(per_second * seconds), Instant::now());
        let schedule = || (0..).map(move |index| began + Duration::from_secs(index) / per_second);
        let send_all = || {
            numbers.clone().zip(schedule()).try_for_each(|(number, due)| {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                wait::go_on().and_then(|()| self.send(&self.one_by_one, number))
            })
        };
        thread::scope(|scope| {
            let (sender, arrivals) = (scope.spawn(send_all), self.arrivals(numbers.clone()));
            sender.join().ok().context("the sender panicked")??;
            Ok(arrivals?.into_iter().zip(schedule()).map(|(arrival, due)| arrival - due).collect())
        })
    }

    fn next_numbers(&mut self, count: u32) -> Range<u32> {
        self.sent += count;
        self.sent - count..self.sent
    }

    fn send(&self, producer: &Producer, number: u32) -> Result<()> {
        let command = numbered(number);
        let (team, json) = (command["team"].as_str().context("no team")?, command.to_string());
        Ok(producer.send(BaseRecord::to(&self.topic).key(team).payload(&json)).map_err(|(cause, _)| cause)?)
    }

    /// When each command's reply was read.
    fn arrivals(&self, numbers: Range<u32>) -> Result<Vec<Instant>> {
        let (mut arrivals, mut missing, mut heard_at) = (vec![None; numbers.len()], numbers.len(), Instant::now());
        while missing > 0 {
            wait::go_on()?;
            let Some(reply) = self.replies.poll(POLL).transpose()? else {
                ensure!(heard_at.elapsed() < PATIENCE, "{missing} commands got no reply");
                continue;
            };
            let text = str::from_utf8(reply.payload().unwrap_or_default())?;
            let number: u32 = str::from_utf8(reply.key().unwrap_or_default())?.parse()?;
            heard_at = Instant::now();
            match number.checked_sub(numbers.start).and_then(|index| arrivals.get_mut(index as usize)) {
                Some(arrival @ None) if text.contains(r#""ok":true"#) => *arrival = Some(heard_at),
                _ => bail!("a reply is a refusal or a repeat: {text}"),
            }
            missing -= 1;
        }
        Ok(arrivals.into_iter().flatten().collect())
    }
}

//! Tests against the broker that `tests/run` starts. Each has a prefix of its own.

mod connecting;
mod membership;
mod outage;
mod reading;
mod transactions;

use std::{
    env,
    io::{self, Write},
    process,
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rdkafka::{
    Message as _,
    producer::{BaseRecord, ThreadedProducer},
};

use super::{
    client::{self, Deadline, Logged},
    cursor::{self, Cursor, Start},
    *,
};
use crate::{Destination, Entry, Message, replay};

const PATIENCE: Duration = Duration::from_secs(90);
const MOMENT: Duration = Duration::from_millis(100);

/// Ends the test if there is no broker.
macro_rules! settings {
    () => {
        settings!("GODEL_TEST_KAFKA")
    };
    ($variable:literal) => {
        match $crate::kafka::tests::broker_in($variable) {
            Some(broker) => $crate::kafka::tests::fresh(&broker),
            None => return,
        }
    };
}
use settings;

fn broker_in(variable: &str) -> Option<String> {
    let broker = env::var(variable).ok();
    if broker.is_none() {
        let complaint = format!("SKIPPED: this test needs a broker in {variable}; tests/run starts one\n");
        assert!(env::var_os("CI").is_none(), "{complaint}");
        // Unlike `eprintln!`, this is not captured.
        io::stderr().write_all(complaint.as_bytes()).unwrap();
    }
    broker
}

fn fresh(broker: &str) -> KafkaSettings {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let prefix = format!("test-{now}-{}-{}", process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
    KafkaSettings { prefix, partitions: Some(2), ..KafkaSettings::new(broker) }
}

fn connect(settings: &KafkaSettings) -> KafkaJournal {
    KafkaJournal::connect(settings.clone()).unwrap()
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let attempt = |_| condition().then_some(()).ok_or("the condition was never met");
    Deadline::after(PATIENCE).retry(|_| true, attempt).unwrap();
}

/// Collects batches until they hold `count` items at least.
#[track_caller]
fn gather<T>(count: usize, mut next: impl FnMut(Duration) -> Result<Vec<T>, Error>) -> Vec<T> {
    let mut items = Vec::new();
    wait_until(|| {
        items.extend(next(MOMENT).unwrap());
        items.len() >= count
    });
    items
}

/// Every committed message of a partition, as `KEY=VALUE`.
fn contents(journal: &KafkaJournal, topic: &str, partition: u16) -> Vec<String> {
    let end = journal.latest.end(topic, partition).unwrap();
    let mut cursor = Cursor::open(&journal.settings, topic, partition, Start::Exactly(0)).unwrap();
    let mut lines = Vec::new();
    wait_until(|| {
        let line = |message: &rdkafka::message::BorrowedMessage<'_>| {
            String::from_utf8([message.key().unwrap_or_default(), b"=", &cursor::value(message)].concat()).unwrap()
        };
        lines.extend(cursor.advance(MOMENT, line).unwrap());
        cursor.position() >= end
    });
    lines
}

/// Sends as any other client would.
fn produce<'a>(settings: &KafkaSettings, codec: &str, records: impl IntoIterator<Item = BaseRecord<'a, str, [u8]>>) {
    let config = settings.config(&[
        ("compression.codec", codec),
        ("enable.idempotence", "true"),
        ("message.max.bytes", "8388608"),
    ]);
    let producer: ThreadedProducer<_> = client::create(&config, Logged).unwrap();
    for record in records {
        producer.send(record).map_err(|(cause, _)| cause).unwrap();
    }
    client::flush(&producer, Deadline::after(PATIENCE)).unwrap();
}

fn message(to: Destination, key: &str, value: impl Into<Vec<u8>>) -> Message {
    Message { to, key: Some(key.into()), value: value.into() }
}

fn consuming(offset: u64) -> Entry {
    Entry { consumed: Some(offset), ..Entry::default() }
}

crate::conformance::conformance_tests!({
    let settings = settings!();
    move || connect(&settings)
});

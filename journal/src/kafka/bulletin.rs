//! A small compacted topic, on which nodes tell each other that they are alive.

use std::{sync::Mutex, time::Duration};

use rdkafka::{
    Message,
    producer::{BaseRecord, Producer, ThreadedProducer},
};

use super::{
    KafkaSettings,
    client::{self, Deadline, Detached, Logged, PATIENCE, cannot, lock},
    cursor::{self, Cursor, Start},
    lifeline::Lifeline,
};
use crate::{Error, Position};

/// Starts the key that holds a journal's number of partitions. The journal's id follows it.
const PARTITIONS_KEY: &str = "_partitions/";

const POSTER: &[(&str, &str)] = &[
    ("linger.ms", "0"),
    // Keeps a retried post from overtaking a newer one.
    ("max.in.flight.requests.per.connection", "1"),
    ("message.timeout.ms", "3000"),
    ("queue.buffering.max.kbytes", "4096"),
    ("queue.buffering.max.messages", "1024"),
];

/// One thread can post while another reads.
pub struct Bulletin {
    topic: String,
    producer: Detached<ThreadedProducer<Logged>>,
    lifeline: Lifeline,
    cursor: Mutex<Cursor>,
    history_ends: Position,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Post {
    pub key: String,
    pub value: Vec<u8>,
    /// It was there before this bulletin was opened.
    pub is_history: bool,
}

impl Bulletin {
    pub(super) fn open(settings: &KafkaSettings, topic: &str, history_ends: Position) -> Result<Self, Error> {
        let producer: ThreadedProducer<_> = client::create(&settings.config(POSTER), Logged)?;
        let cursor = Cursor::open(settings, topic, 0, Start::Resuming(None))?.into();
        Ok(Self {
            topic: topic.into(),
            producer: producer.into(),
            lifeline: Lifeline::new(settings),
            cursor,
            history_ends,
        })
    }

    /// Never blocks. A post that cannot be delivered within three seconds is dropped.
    pub fn post(&self, key: &str, value: &[u8]) {
        self.lifeline.check(self.producer.client());
        if let Err((cause, _)) = self.producer.send(BaseRecord::to(&self.topic).partition(0).key(key).payload(value)) {
            client::log_error(&cause, &format!("cannot post to {}: {cause}", self.topic));
        }
    }

    /// Waits until every post has been delivered or dropped.
    pub fn flush(&self, patience: Duration) {
        let _ = client::flush(&self.producer, Deadline::after(patience));
    }

    /// The next posts, from the oldest that is kept, waiting up to `patience` for there to be any.
    pub fn next(&self, patience: Duration) -> Result<Vec<Post>, Error> {
        let deadline = Deadline::after(patience);
        loop {
            let mut posts = self.read(deadline.left())?;
            posts.retain(|post| !post.key.starts_with(PARTITIONS_KEY));
            if !posts.is_empty() || deadline.has_passed() {
                return Ok(posts);
            }
        }
    }

    fn read(&self, patience: Duration) -> Result<Vec<Post>, Error> {
        lock(&self.cursor).advance(patience, |message| Post {
            key: String::from_utf8_lossy(message.key().unwrap_or_default()).into(),
            value: cursor::value(message),
            is_history: message.offset().cast_unsigned() < self.history_ends.0,
        })
    }

    /// How many partitions this journal had when it was first seen. If that is now, `count` is recorded.
    pub(super) fn original_partitions(self, journal_id: &str, count: u16) -> Result<u16, Error> {
        let (key, deadline) = (format!("{PARTITIONS_KEY}{journal_id}"), Deadline::after(PATIENCE));
        while !deadline.has_passed() {
            if lock(&self.cursor).position() >= self.history_ends {
                self.post(&key, count.to_string().as_bytes());
                self.flush(deadline.left());
            }
            let posts = self.read(deadline.left().min(Duration::from_secs(1)))?;
            let mut records = posts.iter().filter(|post| post.key == key);
            if let Some(recorded) = records.find_map(|post| str::from_utf8(&post.value).ok()?.parse().ok()) {
                return Ok(recorded);
            }
        }
        Err(cannot(format_args!("write to {} and read it back", self.topic), "check Godel's rights to that topic"))
    }
}

//! The baseline for commands: the transactions of a node, with nothing decided and nothing remembered.

use std::{
    iter,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::Consumer,
    producer::{BaseRecord, Producer},
};

use super::{Broker, PARTITIONS, POLL, commit};
use crate::{series::USER, wait::PATIENCE};

/// As in a node, a transaction takes what arrived during the last one, up to this many.
const MAX_BATCH: usize = 1024;

/// What a node wrote for one command.
pub struct Specimen {
    record: Vec<u8>,
    event: Vec<u8>,
    reply: Vec<u8>,
}

impl Specimen {
    pub fn take(broker: &Broker, prefix: &str) -> Result<Self> {
        let first_about_a_user = |topic| -> Result<Vec<u8>> {
            let consumer = broker.consumer(&format!("{prefix}.{topic}"), 0..PARTITIONS)?;
            let payloads = iter::from_fn(|| Some(consumer.poll(PATIENCE)?.ok()?.payload()?.to_vec()));
            payloads.into_iter().find(|json| String::from_utf8_lossy(json).contains(USER)).context("nothing to copy")
        };
        let [record, event, reply] = ["journal", "events", "replies"].map(first_about_a_user);
        Ok(Self { record: record?, event: event?, reply: reply? })
    }
}

/// Answers the commands under `prefix` for as long as `work` takes.
pub fn serving<T>(broker: &Broker, prefix: &str, specimen: &Specimen, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let is_done = &AtomicBool::new(false);
    thread::scope(|scope| {
        let start = |partition| scope.spawn(move || serve(broker, prefix, partition, specimen, is_done));
        let (loops, outcome) = (Vec::from_iter((0..PARTITIONS).map(start)), work());
        is_done.store(true, Relaxed);
        loops.into_iter().try_for_each(|thread| thread.join().ok().context("a loop panicked")?).and(outcome)
    })
}

fn serve(broker: &Broker, prefix: &str, partition: u16, specimen: &Specimen, is_done: &AtomicBool) -> Result<()> {
    let [commands, journal, events, replies] =
        ["commands", "journal", "events", "replies"].map(|topic| format!("{prefix}.{topic}"));
    let consumer = broker.consumer(&commands, partition..partition + 1)?;
    let group = consumer.group_metadata().context("the consumer has no group")?;
    let producer = broker.producer(Some(&format!("{journal}-{partition}")))?;
    while !is_done.load(Relaxed) {
        let Some(first) = consumer.poll(POLL) else { continue };
        let waiting = iter::once(first).chain(iter::from_fn(|| consumer.poll(Duration::ZERO)));
        let batch = waiting.take(MAX_BATCH).collect::<Result<Vec<_>, _>>()?;
        let mut consumed = TopicPartitionList::new();
        let next = Offset::Offset(batch[batch.len() - 1].offset() + 1);
        consumed.add_partition_offset(&commands, partition.into(), next)?;

        producer.begin_transaction()?;
        producer.send_offsets_to_transaction(&consumed, &group, PATIENCE)?;
        for command in &batch {
            let team = command.key().unwrap_or_default();
            // The client writes the id first: {"id":"…
            let id = command.payload().and_then(|json| json.split(|byte| *byte == b'"').nth(3)).context("no id")?;
            for record in [
                BaseRecord::to(&journal).partition(partition.into()).key(team).payload(&specimen.record),
                BaseRecord::to(&events).partition(partition.into()).key(team).payload(&specimen.event),
                BaseRecord::to(&replies).partition(partition.into()).key(id).payload(&specimen.reply),
            ] {
                producer.send(record).map_err(|(cause, _)| cause)?;
            }
        }
        commit(&producer)?;
    }
    Ok(())
}

//! Shares the partitions among the nodes, through a consumer group that consumes nothing.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance},
    error::RDKafkaErrorCode as Code,
};

use super::{
    KafkaSettings,
    client::{self, Deadline, Detached, PATIENCE, cannot, lock, logs_to_tracing, partitions_at},
    lifeline::Lifeline,
};
use crate::Error;

const TICK: Duration = Duration::from_millis(50);
/// A node hears of a rebalance in the answer to a heartbeat.
const HEARTBEAT_MILLISECONDS: &str = "250";
/// How long the group waits for a node that is alive to give up partitions.
const MAX_REVOCATION: Duration = Duration::from_secs(60);
const MAX_FAREWELL: Duration = Duration::from_secs(2);

/// The partitions are in order, and there is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Assigned(Vec<u16>),
    /// Others get them when the callback returns, or have them already if this node fell silent.
    Revoked(Vec<u16>),
}

/// Dropping it revokes every partition and leaves the group.
pub struct Membership {
    member: Arc<Member>,
    thread: Option<JoinHandle<()>>,
}

pub(super) struct Member(Detached<BaseConsumer<Share>>, Lifeline);

struct Share {
    owned: Mutex<BTreeSet<u16>>,
    is_leaving: AtomicBool,
    /// Taken on leaving, so that what it holds does not outlive the membership.
    on_change: Mutex<Option<Callback>>,
}

type Callback = Box<dyn Fn(Change) + Send + Sync>;

logs_to_tracing!(Share);

impl ConsumerContext for Share {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(partitions) = rebalance {
            self.revoke(numbers(partitions));
        }
    }

    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(partitions) = rebalance
            && !self.is_leaving.load(Ordering::Relaxed)
        {
            // If this fails, records are fetched and thrown away.
            let _ = consumer.pause(partitions);
            let gained = numbers(partitions).into_iter().filter(|number| lock(&self.owned).insert(*number));
            self.tell(Change::Assigned, gained.collect());
        }
    }
}

impl Share {
    fn revoke(&self, partitions: BTreeSet<u16>) {
        let lost = partitions.into_iter().filter(|number| lock(&self.owned).remove(number));
        self.tell(Change::Revoked, lost.collect());
    }

    fn tell(&self, change: fn(Vec<u16>) -> Change, partitions: Vec<u16>) {
        if let Some(on_change) = lock(&self.on_change).as_ref().filter(|_| !partitions.is_empty()) {
            on_change(change(partitions));
        }
    }
}

fn numbers(partitions: &TopicPartitionList) -> BTreeSet<u16> {
    partitions.elements().iter().filter_map(|element| element.partition().try_into().ok()).collect()
}

impl Membership {
    pub(super) fn join(
        settings: &KafkaSettings,
        journal: &str,
        node: &str,
        on_change: Callback,
    ) -> Result<Self, Error> {
        let group = settings.name("nodes");
        let config = settings.config(&[
            ("client.id", node),
            ("group.id", &group),
            ("group.protocol", "classic"),
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("enable.auto.commit", "false"),
            ("heartbeat.interval.ms", HEARTBEAT_MILLISECONDS),
            ("session.timeout.ms", &settings.session_timeout.as_millis().to_string()),
            ("max.poll.interval.ms", &settings.session_timeout.max(MAX_REVOCATION).as_millis().to_string()),
        ]);
        let share = Share { owned: Mutex::default(), is_leaving: false.into(), on_change: Some(on_change).into() };
        let consumer: BaseConsumer<_> = client::create(&config, share)?;
        let member = Arc::new(Member(consumer.into(), Lifeline::new(settings)));
        member.0.subscribe(&[journal]).map_err(|cause| cannot(format_args!("join {group}"), cause))?;
        Ok(Self { member, thread: None })
    }

    pub(super) fn member(&self) -> Weak<Member> {
        Arc::downgrade(&self.member)
    }

    /// No change is reported before this.
    pub(super) fn attend(mut self) -> Result<Self, Error> {
        let member = self.member.clone();
        let thread = thread::Builder::new().name("kafka-group".into()).spawn(move || member.attend());
        self.thread = Some(thread.map_err(|cause| cannot("start a thread", cause))?);
        Ok(self)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.member.0.context().is_leaving.store(true, Ordering::Relaxed);
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the thread that follows Kafka's assignments panicked");
        }
    }
}

impl Member {
    fn attend(&self) {
        let (consumer, share) = (&*self.0, self.0.context());
        while !share.is_leaving.load(Ordering::Relaxed) {
            self.1.check(consumer.client());
            consumer.poll(TICK);
        }
        let owned = lock(&share.owned).clone();
        share.revoke(owned);
        lock(&share.on_change).take();
        let farewell = Deadline::after(MAX_FAREWELL);
        if consumer.close_queue().is_ok() {
            while !consumer.closed() && !farewell.has_passed() {
                consumer.poll(TICK / 10);
            }
        }
    }

    /// The coordinator takes an offset only from a member of the current generation, and a member gives up
    /// a partition before it joins a generation in which another has it.
    pub fn confirm(&self, journal: &str, partition: u16) -> Result<(), Error> {
        let is_owned = || lock(&self.0.context().owned).contains(&partition) && !self.0.assignment_lost();
        let confirm = |_| {
            if !is_owned() {
                return Err(Error::Fenced);
            }
            let offsets = partitions_at(journal, [partition], Offset::Offset(0));
            match offsets.and_then(|offsets| self.0.commit(&offsets, CommitMode::Sync)) {
                _ if !is_owned() => Err(Error::Fenced),
                Err(cause) if cause.rdkafka_error_code() == Some(Code::UnknownMemberId) => Err(Error::Fenced),
                outcome => {
                    outcome.map_err(|cause| cannot(format_args!("confirm who owns partition {partition}"), cause))
                }
            }
        };
        Deadline::after(PATIENCE).retry(|cause| *cause != Error::Fenced, confirm)
    }
}

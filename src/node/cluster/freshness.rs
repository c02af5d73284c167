//! Lets a client read its own writes on any node, by asking the brokers where the journal ends.

use std::{sync::Arc, time::Duration};

use godel_events::{Code, Error};
use godel_journal::{KafkaJournal, Position};
use godel_projections::Projections;
use tokio::{sync::Mutex, task::spawn_blocking, time::Instant};

use super::Directory;

/// A slow broker still takes writes, so it is waited for.
const SLOW_BROKER_PATIENCE: Duration = Duration::from_secs(10);
const ABSENT_BROKER_PATIENCE: Duration = Duration::from_secs(1);
/// Kafka marks a transaction's partitions one by one, so a reply can be read just before its record.
const TRANSACTION_PATIENCE: Duration = Duration::from_secs(1);
const BACKLOG_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Freshness {
    journal: Arc<KafkaJournal>,
    directory: Directory,
    /// When the brokers were last asked, and what they said. Requests that came before share it.
    latest: Mutex<(Instant, Option<Vec<Position>>)>,
}

impl Freshness {
    pub fn new(journal: Arc<KafkaJournal>, directory: Directory) -> Self {
        Self { journal, directory, latest: Mutex::new((Instant::now(), Some(Vec::new()))) }
    }

    /// While the brokers are away nothing is written, so what is here already is served.
    pub async fn catch_up(&self, projections: &Projections) -> Result<(), Error> {
        let behind = || Error::new(Code::Unavailable, "this node is catching up with the journal; try again shortly");
        let unanswered = || if self.directory.hears_itself() { Err(behind()) } else { Ok(()) };
        let Some(ends) = self.ends().await else { return unanswered() };
        if projections.reach(&ends, TRANSACTION_PATIENCE).await {
            return Ok(());
        }
        // A transaction is still open, perhaps a dead leader's. No leader answers before its own is settled.
        let Some(settled) = self.ask_brokers(true, SLOW_BROKER_PATIENCE).await else { return unanswered() };
        projections.reach(&settled, BACKLOG_PATIENCE).await.then_some(()).ok_or_else(behind)
    }

    async fn ends(&self) -> Option<Vec<Position>> {
        let wanted_at = Instant::now();
        let mut latest = self.latest.lock().await;
        if latest.0 <= wanted_at {
            let are_away = latest.1.is_none() && !self.directory.hears_itself();
            let patience = if are_away { ABSENT_BROKER_PATIENCE } else { SLOW_BROKER_PATIENCE };
            *latest = (Instant::now(), self.ask_brokers(false, patience).await);
        }
        latest.1.clone()
    }

    async fn ask_brokers(&self, settled: bool, patience: Duration) -> Option<Vec<Position>> {
        let journal = self.journal.clone();
        spawn_blocking(move || journal.ends(settled, patience)).await.ok()?.ok()
    }
}

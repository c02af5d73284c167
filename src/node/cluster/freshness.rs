//! Lets a client read its own writes on any node, by asking the brokers where the journal ends.

use std::{sync::Arc, time::Duration};

use godel_events::{Code, Error};
use godel_journal::{KafkaJournal, Position};
use godel_projections::Projections;
use tokio::{sync::Mutex, task::spawn_blocking, time::Instant};

const BROKER_PATIENCE: Duration = Duration::from_secs(1);
/// Far longer than a live leader keeps a transaction open.
const TRANSACTION_PATIENCE: Duration = Duration::from_secs(1);
const BACKLOG_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Freshness {
    journal: Arc<KafkaJournal>,
    /// When the brokers were last asked, and what they said. Requests that came before share it.
    latest: Mutex<(Instant, Option<Vec<Position>>)>,
}

impl Freshness {
    pub fn new(journal: Arc<KafkaJournal>) -> Self {
        Self { journal, latest: Mutex::new((Instant::now(), None)) }
    }

    /// While the brokers are away nothing is written, so what is here already is served.
    pub async fn catch_up(&self, projections: &Projections) -> Result<(), Error> {
        let Some(ends) = self.ends().await else { return Ok(()) };
        if projections.reach(&ends, TRANSACTION_PATIENCE).await {
            return Ok(());
        }
        // A dead leader has left a transaction open, and nothing in it was acknowledged.
        match self.ask_brokers(true).await {
            Some(settled) if !projections.reach(&settled, BACKLOG_PATIENCE).await => {
                Err(Error::new(Code::Unavailable, "this node is catching up with the journal; try again shortly"))
            }
            _ => Ok(()),
        }
    }

    async fn ends(&self) -> Option<Vec<Position>> {
        let wanted_at = Instant::now();
        let mut latest = self.latest.lock().await;
        if latest.0 <= wanted_at {
            *latest = (Instant::now(), self.ask_brokers(false).await);
        }
        latest.1.clone()
    }

    async fn ask_brokers(&self, settled: bool) -> Option<Vec<Position>> {
        let journal = self.journal.clone();
        spawn_blocking(move || journal.ends(settled, BROKER_PATIENCE)).await.ok()?.ok()
    }
}

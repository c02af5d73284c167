//! The loop between a partition and the providers: orders out, reports in.

use std::sync::Arc;

use async_trait::async_trait;
use godel_actors::{Effects, Partition};
use godel_events::{AgentCommand, AgentId, Envelope, Error, Order, Report, TeamName, Usage};
use godel_journal::Position;
use godel_projections::{Health, Projections};
use godel_providers::{ControlPlane, Reconciler};
use tokio::sync::SetOnce;

use super::now;

pub(super) struct Consequences {
    pub projections: Projections,
    pub reconciler: Reconciler,
}

impl Effects for Consequences {
    fn committed(&self, partition: u16, position: Position) {
        self.projections.committed(partition, position);
    }

    fn order(&self, order: Order) {
        self.reconciler.order(order);
    }

    fn reply_due(&self, _: TeamName, _: godel_events::OwedReply) {}
}

pub(super) struct Control {
    /// It can give its first orders before it is known here.
    partition: SetOnce<Arc<Partition>>,
    projections: Projections,
}

impl Control {
    pub fn new(projections: Projections) -> Self {
        Self { partition: SetOnce::new(), projections }
    }

    pub fn connect(&self, partition: Arc<Partition>) {
        self.partition.set(partition).ok();
    }
}

#[async_trait]
impl ControlPlane for Control {
    async fn report(&self, team: &TeamName, agent: &AgentId, report: Report) -> Result<(), Error> {
        let envelope = Envelope::internal(team.clone(), agent.clone(), AgentCommand::Report(report));
        self.partition.wait().await.submit(envelope, false).await.map(drop)
    }

    fn note_health(&self, agent: &AgentId, healthy: bool, usage: Option<Usage>) {
        self.projections.note_health(agent, Health { checked_at: now(), healthy, usage });
    }
}

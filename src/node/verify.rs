//! `godel verify`: holds the journal, its caches and the sandboxes against each other.

use godel_actors::{Audit, Balance};
use godel_events::{AgentId, AgentState, Error};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Node, now};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Verification {
    pub records: u64,
    pub events: u64,
    pub live_agents: usize,
    pub sandboxes: usize,
    /// Empty when all is well.
    pub problems: Vec<String>,
}

impl Node {
    /// Commands go on meanwhile.
    pub async fn verify(&self) -> Result<Verification, Error> {
        let audit = self.audit_journal().await?;
        let (records, events, live_agents) = (audit.records, audit.events, audit.live_agents().count());
        let mut problems = audit.problems;
        let scratch = self.checkpoints.with_file_name("verify.db");
        problems.extend(self.projections.audit(self.journal.clone(), &scratch).await?);
        let sandboxes = self.audit_sandboxes(&mut problems).await?;
        Ok(Verification { records, events, live_agents, sandboxes, problems })
    }

    /// The actors and the ledger do their sums apart, and must agree after the same event.
    async fn audit_journal(&self) -> Result<Audit, Error> {
        let ledger = self.projections.balances().await?;
        let (journal, checkpoints) = (self.journal.clone(), self.checkpoints.clone());
        let replay = move || {
            let mut unmatched: std::collections::BTreeMap<_, _> = ledger
                .into_iter()
                .filter(|line| line.sequence > 0)
                .map(|godel_projections::Balance { team, sequence, spent_total, held, live_agents }| {
                    (team.clone(), Balance { team, sequence, spent_total, held, live_agents: live_agents as u64 })
                })
                .collect();
            let mut audit = godel_actors::audit(&*journal, 0, &checkpoints, |balance| {
                if unmatched.get(&balance.team) == Some(&balance) {
                    unmatched.remove(&balance.team);
                }
            })?;
            let differs =
                |team| format!("team {team}: the ledger's sums are not the replay's; delete the `cache` folder");
            audit.problems.extend(unmatched.into_keys().map(differs));
            Ok(audit)
        };
        tokio::task::spawn_blocking(replay).await.map_err(Error::internal)?
    }

    /// Whatever looks wrong is looked at twice, since agents come and go meanwhile.
    async fn audit_sandboxes(&self, problems: &mut Vec<String>) -> Result<usize, Error> {
        let is_up = |state| matches!(state, AgentState::Running | AgentState::Paused);
        let (agents, sandboxes) = (self.live_agents().await?, self.list_sandboxes().await?);
        for agent in agents.iter().filter(|agent| is_up(agent.state) && sandboxes.binary_search(&agent.id).is_err()) {
            if self.state_of(&agent.id).await?.is_some_and(is_up) {
                problems.push(format!("agent {} is {} and has no sandbox", agent.id, agent.state));
            }
        }
        let mut ownerless = Vec::new();
        for id in &sandboxes {
            if self.state_of(id).await?.is_none_or(AgentState::has_ended) {
                ownerless.push(id);
            }
        }
        let remaining = self.list_sandboxes().await?;
        ownerless.retain(|id| remaining.binary_search(id).is_ok());
        problems.extend(ownerless.iter().map(|id| format!("sandbox {id} has no live agent; Godel leaves it alone")));
        Ok(sandboxes.len())
    }

    async fn state_of(&self, agent: &AgentId) -> Result<Option<AgentState>, Error> {
        Ok(self.projections.agent(None, &agent.clone().into(), now()).await?.map(|agent| agent.state))
    }

    /// Sorted.
    async fn list_sandboxes(&self) -> Result<Vec<AgentId>, Error> {
        let mut sandboxes = Vec::new();
        for provider in self.reconciler.site().providers.values() {
            sandboxes.extend(provider.list().await?);
        }
        sandboxes.sort();
        Ok(sandboxes)
    }
}

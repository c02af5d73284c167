//! Waiting for a change without polling: subscribe, query, and only then wait.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use godel_events::AgentId;
use tokio::sync::watch::{Receiver, Sender};

use crate::{Projections, Shared};

#[derive(Default)]
pub struct Watchers {
    anything: Sender<()>,
    agents: Mutex<HashMap<AgentId, Watched>>,
}

#[derive(Default)]
struct Watched {
    changes: Sender<()>,
    watches: usize,
}

impl Watchers {
    pub fn wake(&self, changed: &[AgentId]) {
        let agents = self.agents();
        changed.iter().filter_map(|agent| agents.get(agent)).for_each(|watched| watched.changes.send_replace(()));
        self.anything.send_replace(());
    }

    pub fn wake_all(&self) {
        self.agents().values().for_each(|watched| watched.changes.send_replace(()));
        self.anything.send_replace(());
    }

    fn agents(&self) -> MutexGuard<'_, HashMap<AgentId, Watched>> {
        self.agents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cfg(test)]
    pub fn watched_agents(&self) -> usize {
        self.agents().len()
    }
}

pub struct AgentWatch {
    shared: Arc<Shared>,
    agent: AgentId,
    changes: Receiver<()>,
}

impl AgentWatch {
    /// Returns once the agent has had an event since the last call, or since the watch began.
    /// Closing wakes it too, and the next query says so. It is safe to cancel.
    pub async fn changed(&mut self) {
        // The sender outlives every watch of its agent.
        let _ = self.changes.changed().await;
    }
}

impl Drop for AgentWatch {
    fn drop(&mut self) {
        let mut agents = self.shared.watchers.agents();
        if let Some(watched) = agents.get_mut(&self.agent) {
            watched.watches -= 1;
            if watched.watches == 0 {
                agents.remove(&self.agent);
            }
        }
    }
}

impl Projections {
    /// Changes whenever records have been applied, and on closing.
    pub fn changes(&self) -> Receiver<()> {
        self.shared.watchers.anything.subscribe()
    }

    pub fn watch_agent(&self, agent: &AgentId) -> AgentWatch {
        let mut agents = self.shared.watchers.agents();
        let watched = agents.entry(agent.clone()).or_default();
        watched.watches += 1;
        AgentWatch { shared: self.shared.clone(), agent: agent.clone(), changes: watched.changes.subscribe() }
    }
}

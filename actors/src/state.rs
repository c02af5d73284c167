//! All the cores of a partition as one plain value.

use std::collections::BTreeMap;

use godel_events::{AgentEvent, AgentId, Error, Event, Record, TeamName};

use crate::{
    Agent, Team,
    turn::{Cast, Lost},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub(crate) teams: BTreeMap<TeamName, Team>,
    pub(crate) agents: BTreeMap<AgentId, Agent>,
}

impl State {
    /// From the cores of a checkpoint.
    pub(crate) fn assemble(teams: Vec<Team>, agents: Vec<Agent>) -> Option<Self> {
        let mut state = Self::default();
        teams.into_iter().for_each(|team| state.add_team(team));
        for agent in agents {
            state.teams.get_mut(agent.team())?.enrol(agent.id(), agent.standing());
            state.add_agent(agent);
        }
        Some(state)
    }

    /// Applies a committed record. It decides nothing and causes nothing.
    pub fn replay(&mut self, record: &Record) -> Result<(), Error> {
        let name = &record.team;
        let team = self.teams.entry(name.clone()).or_insert_with(|| Team::new(name.clone()));
        let broken = |what: String| Error::internal(format_args!("the journal of team {name} is broken: {what}"));
        if record.sequence != team.next_sequence() {
            return Err(broken(format!("event {} comes where {} should", record.sequence, team.next_sequence())));
        }
        for (sequence, event) in record.numbered() {
            team.apply(event);
            let Event::Agent { agent: id, event } = event else { continue };
            if let AgentEvent::Requested { spec, offer, .. } = event {
                self.agents.insert(id.clone(), Agent::new(id.clone(), name.clone(), spec.clone(), offer.clone()));
            }
            let unknown = || broken(format!("event {sequence} is about {id}, which is not alive"));
            let agent = self.agents.get_mut(id).ok_or_else(unknown)?;
            agent.apply(event, sequence);
            let standing = agent.standing();
            if standing.is_none() {
                self.agents.remove(id);
            }
            team.enrol(id, standing);
        }
        Ok(())
    }
}

impl Cast for State {
    fn has_team(&self, name: &TeamName) -> bool {
        self.teams.contains_key(name)
    }

    fn has_agent(&self, id: &AgentId) -> bool {
        self.agents.contains_key(id)
    }

    fn add_team(&mut self, team: Team) {
        self.teams.insert(team.name().clone(), team);
    }

    fn add_agent(&mut self, agent: Agent) {
        self.agents.insert(agent.id().clone(), agent);
    }

    fn remove_agent(&mut self, id: &AgentId) {
        self.agents.remove(id);
    }

    async fn team<R>(&mut self, name: &TeamName, visit: impl FnOnce(&mut Team) -> R) -> Result<R, Lost> {
        self.teams.get_mut(name).map(visit).ok_or(Lost)
    }

    async fn agent<R>(&mut self, id: &AgentId, visit: impl FnOnce(&mut Agent) -> R) -> Result<R, Lost> {
        self.agents.get_mut(id).map(visit).ok_or(Lost)
    }
}

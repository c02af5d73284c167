//! One command, from its envelope to its record.
//!
//! The team admits it, the agent decides, and the team takes note. Only the first two can refuse,
//! and neither changes anything when it does, so nothing is ever undone.

use std::sync::Arc;

use godel_events::{
    AgentCommand, AgentId, Awaited, Code, Command, Envelope, Error, Event, KeyCommand, KeyEvent, Order, Record, Spawn,
    Subject, TeamEvent, TeamName, Timestamp,
};
use serde_json::{Value, json};

use crate::{Agent, Team, agent::Decision, team::Standing};

/// A core panicked or its actor is gone. Nothing in memory can be trusted any more.
#[derive(Debug)]
pub(crate) struct Lost;

/// Wherever the cores of a partition live.
pub(crate) trait Cast {
    fn has_team(&self, name: &TeamName) -> bool;
    fn has_agent(&self, id: &AgentId) -> bool;
    fn add_team(&mut self, team: Team);
    fn add_agent(&mut self, agent: Agent);
    fn remove_agent(&mut self, id: &AgentId);

    async fn team<R: Send + 'static>(
        &mut self,
        name: &TeamName,
        visit: impl FnOnce(&mut Team) -> R + Send + 'static,
    ) -> Result<R, Lost>;

    async fn agent<R: Send + 'static>(
        &mut self,
        id: &AgentId,
        visit: impl FnOnce(&mut Agent) -> R + Send + 'static,
    ) -> Result<R, Lost>;
}

pub(crate) struct Turn {
    /// Absent when there is nothing worth remembering.
    pub record: Option<Record>,
    pub answer: Result<Value, Error>,
    pub order: Option<Order>,
    /// What the team wants done next.
    pub chore: Option<Envelope>,
}

/// An accepted command, before its team has taken note.
#[derive(Default)]
struct Accepted {
    events: Vec<Event>,
    result: Value,
    awaits: Option<Awaited>,
    order: Option<Order>,
    standing: Option<(AgentId, Option<Standing>)>,
}

pub(crate) async fn take_turn(cast: &mut impl Cast, envelope: Envelope, now: Timestamp) -> Result<Turn, Lost> {
    let Envelope { team, principal, header, command } = envelope;
    if !cast.has_team(&team) {
        if !(matches!(command, Command::SetTeam(_)) || team.is_default() || team.is_system()) {
            let message =
                format!("there is no team {team}; see `godel team ls`, or create it with `godel team set {team}`");
            return Ok(Turn {
                record: None,
                answer: Err(Error::new(Code::NotFound, message)),
                order: None,
                chore: None,
            });
        }
        cast.add_team(Team::new(team.clone()));
    }
    let decided = match command {
        Command::SetTeam(patch) => {
            let settings = cast.team(&team, move |team| patch.applied_to(team.settings())).await?;
            Ok(Accepted::event(json!({ "team": team }), Event::Team(TeamEvent::Set(settings))))
        }
        Command::Key(command) => Ok(decide_key(command)),
        Command::Tree(tree, _) => Err(Error::new(Code::NotFound, format_args!("team {team} has no live tree {tree}"))),
        Command::Spawn(spawn) => spawn_agent(cast, &team, *spawn, now).await?,
        Command::Agent(agent, command) => ask_agent(cast, &team, agent, command, now).await?,
    };
    let (Accepted { events, awaits, order, standing, .. }, answer) = match decided {
        Ok(mut accepted) => {
            let result = accepted.result.take();
            (accepted, Ok(result))
        }
        Err(refusal) => (Accepted::default(), Err(refusal)),
    };
    let (sequence, events, chore) = cast.team(&team, move |team| take_note(team, events, standing, now)).await?;

    let is_answer_kept = header.is_some() && !answer.as_ref().is_err_and(|refusal| refusal.retryable);
    let record = (is_answer_kept || !events.is_empty()).then(|| Record {
        command: header.filter(|_| is_answer_kept),
        events,
        answer: is_answer_kept.then(|| answer.clone()),
        awaits: awaits.filter(|_| is_answer_kept),
        ..Record::new(team, sequence, now, principal)
    });
    Ok(Turn { record, answer, order, chore })
}

pub(crate) fn chore_of(team: &Team, now: Timestamp) -> Option<Envelope> {
    team.chore(now).map(|(agent, command)| Envelope::internal(team.name().clone(), agent, command))
}

fn decide_key(command: KeyCommand) -> Accepted {
    match command {
        KeyCommand::Create(key) => {
            Accepted::event(json!({ "id": key.id, "team": key.team }), Event::Key(KeyEvent::Created(key)))
        }
        KeyCommand::Revoke(id) => Accepted::event(json!({ "id": id }), Event::Key(KeyEvent::Revoked { id })),
    }
}

async fn spawn_agent(
    cast: &mut impl Cast,
    team: &TeamName,
    spawn: Spawn,
    now: Timestamp,
) -> Result<Result<Accepted, Error>, Lost> {
    let admit = move |team: &mut Team| {
        let (offer, funds) = (team.admit(&spawn)?, team.funds_for(&spawn.agent, now));
        let mut agent = Agent::new(spawn.agent, team.name().clone(), Arc::new(spawn.spec), offer);
        let decision = agent.request(funds, now)?;
        Ok((Accepted::by(&mut agent, decision, team.next_sequence()), agent))
    };
    Ok(cast.team(team, admit).await?.map(|(accepted, agent)| {
        cast.add_agent(agent);
        accepted
    }))
}

async fn ask_agent(
    cast: &mut impl Cast,
    team: &TeamName,
    id: AgentId,
    command: AgentCommand,
    now: Timestamp,
) -> Result<Result<Accepted, Error>, Lost> {
    let not_found = Error::no_live_agent(team, &id);
    if !cast.has_agent(&id) {
        return Ok(Err(not_found));
    }
    let (asker, asked) = (team.clone(), id.clone());
    let (funds, sequence) = cast.team(team, move |team| (team.funds_for(&asked, now), team.next_sequence())).await?;
    let decide = move |agent: &mut Agent| {
        if *agent.team() != asker {
            return Err(not_found);
        }
        let decision = agent.decide(command, funds, now)?;
        Ok(Accepted::by(agent, decision, sequence))
    };
    let decided = cast.agent(&id, decide).await?;
    if let Ok(Accepted { standing: Some((_, None)), .. }) = decided {
        cast.remove_agent(&id);
    }
    Ok(decided)
}

fn take_note(
    team: &mut Team,
    mut events: Vec<Event>,
    standing: Option<(AgentId, Option<Standing>)>,
    now: Timestamp,
) -> (u64, Vec<Event>, Option<Envelope>) {
    let first_sequence = team.next_sequence();
    events.iter().for_each(|event| team.apply(event));
    if let Some((agent, standing)) = standing {
        team.enrol(&agent, standing);
    }
    for alarm in team.alarms(now).into_iter().map(Event::Team) {
        team.apply(&alarm);
        events.push(alarm);
    }
    // A turn that changed nothing starts no chore, so chores cannot go round in circles.
    let chore = if events.is_empty() { None } else { chore_of(team, now) };
    (first_sequence, events, chore)
}

impl Accepted {
    fn event(result: Value, event: Event) -> Self {
        Self { events: vec![event], result, ..Self::default() }
    }

    /// Applies the agent's decision to it.
    fn by(agent: &mut Agent, Decision { events, result, goal }: Decision, first_sequence: u64) -> Self {
        (first_sequence..).zip(&events).for_each(|(sequence, event)| agent.apply(event, sequence));
        let id = agent.id();
        Self {
            order: if events.is_empty() { None } else { agent.order() },
            standing: Some((id.clone(), agent.standing())),
            awaits: goal.map(|goal| Awaited { subject: Subject::Agent(id.clone()), goal }),
            events: events.into_iter().map(|event| Event::Agent { agent: id.clone(), event }).collect(),
            result,
        }
    }
}

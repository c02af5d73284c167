//! The actix actors around the cores. A partition's actors share its arbiter.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, SpawnHandle};
use godel_events::{AgentCommand, AgentId, Envelope, TeamName, Timestamp, TreeId, tree::TreeCommand};
use tokio::sync::mpsc;

use super::{now, work::Submission};
use crate::{
    Agent, Team, Tree,
    turn::{Cast, Lost},
};

/// Timers stand still while the host sleeps and the wall clock does not, so look at it this often.
const LONGEST_NAP: Duration = Duration::from_secs(60);

/// One step of a turn, to be taken on an actor's core.
struct Visit<Core, R>(Box<dyn FnOnce(&mut Core) -> R + Send>);

impl<Core, R: 'static> Message for Visit<Core, R> {
    type Result = Result<R, Lost>;
}

impl<Core, R> Visit<Core, R> {
    fn pay(self, core: &mut Core) -> Result<R, Lost> {
        catch_unwind(AssertUnwindSafe(|| self.0(core))).map_err(|_| Lost)
    }
}

struct TeamActor(Team);

impl Actor for TeamActor {
    type Context = Context<Self>;
}

impl<R: 'static> Handler<Visit<Team, R>> for TeamActor {
    type Result = Result<R, Lost>;

    fn handle(&mut self, visit: Visit<Team, R>, _: &mut Context<Self>) -> Self::Result {
        visit.pay(&mut self.0)
    }
}

/// A core that wants to be woken at times.
trait Sleeper: Unpin + 'static {
    fn wake_at(&self) -> Option<Timestamp>;
    fn alarm(&self) -> Envelope;
}

impl Sleeper for Agent {
    fn wake_at(&self) -> Option<Timestamp> {
        self.wake_at(now())
    }

    fn alarm(&self) -> Envelope {
        Envelope::internal(self.team().clone(), self.id().clone(), AgentCommand::Wake)
    }
}

impl Sleeper for Tree {
    fn wake_at(&self) -> Option<Timestamp> {
        self.deadline()
    }

    fn alarm(&self) -> Envelope {
        Envelope::for_tree(self.team().clone(), self.id().clone(), TreeCommand::Wake)
    }
}

/// The actor of an agent or of a tree.
struct TimedActor<Core> {
    core: Core,
    timer: Option<SpawnHandle>,
    alarms: mpsc::UnboundedSender<Submission>,
}

impl<Core: Sleeper> TimedActor<Core> {
    fn set_timer(&mut self, at: Option<Timestamp>, context: &mut Context<Self>) {
        self.timer.take().map(|timer| context.cancel_future(timer));
        self.timer = at.map(|at| {
            context.run_later(Duration::from(at - now()).min(LONGEST_NAP), move |actor, context| {
                if now() < at {
                    return actor.set_timer(Some(at), context);
                }
                actor.alarms.send(actor.core.alarm().into()).ok();
            })
        });
    }
}

impl<Core: Sleeper> Actor for TimedActor<Core> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.set_timer(self.core.wake_at(), context);
    }
}

impl<Core: Sleeper, R: 'static> Handler<Visit<Core, R>> for TimedActor<Core> {
    type Result = Result<R, Lost>;

    fn handle(&mut self, visit: Visit<Core, R>, context: &mut Context<Self>) -> Self::Result {
        let outcome = visit.pay(&mut self.core)?;
        self.set_timer(self.core.wake_at(), context);
        Ok(outcome)
    }
}

pub(super) struct Actors {
    teams: HashMap<TeamName, Addr<TeamActor>>,
    agents: HashMap<AgentId, Addr<TimedActor<Agent>>>,
    trees: HashMap<TreeId, Addr<TimedActor<Tree>>>,
    alarms: mpsc::UnboundedSender<Submission>,
}

impl Actors {
    pub fn new(alarms: mpsc::UnboundedSender<Submission>) -> Self {
        Self { teams: HashMap::new(), agents: HashMap::new(), trees: HashMap::new(), alarms }
    }

    pub fn has_agent(&self, id: &AgentId) -> bool {
        self.agents.contains_key(id)
    }

    pub fn tree_ids(&self) -> Vec<TreeId> {
        self.trees.keys().cloned().collect()
    }

    fn start<Core: Sleeper>(&self, core: Core) -> Addr<TimedActor<Core>> {
        TimedActor { core, timer: None, alarms: self.alarms.clone() }.start()
    }
}

impl Cast for Actors {
    fn has_team(&self, name: &TeamName) -> bool {
        self.teams.contains_key(name)
    }

    fn has_tree(&self, id: &TreeId) -> bool {
        self.trees.contains_key(id)
    }

    fn add_team(&mut self, team: Team) {
        self.teams.insert(team.name().clone(), TeamActor(team).start());
    }

    fn add_agent(&mut self, core: Agent) {
        self.agents.insert(core.id().clone(), self.start(core));
    }

    fn add_tree(&mut self, core: Tree) {
        self.trees.insert(core.id().clone(), self.start(core));
    }

    fn remove_tree(&mut self, id: &TreeId) {
        self.trees.remove(id);
    }

    /// An ended agent has no timer, so its actor stops with its last address.
    fn remove_agent(&mut self, id: &AgentId) {
        self.agents.remove(id);
    }

    async fn team<R: Send + 'static>(
        &mut self,
        name: &TeamName,
        visit: impl FnOnce(&mut Team) -> R + Send + 'static,
    ) -> Result<R, Lost> {
        self.teams.get(name).ok_or(Lost)?.send(Visit(Box::new(visit))).await.map_err(|_| Lost)?
    }

    async fn agent<R: Send + 'static>(
        &mut self,
        id: &AgentId,
        visit: impl FnOnce(&mut Agent) -> R + Send + 'static,
    ) -> Result<R, Lost> {
        self.agents.get(id).ok_or(Lost)?.send(Visit(Box::new(visit))).await.map_err(|_| Lost)?
    }

    async fn tree<R: Send + 'static>(
        &mut self,
        id: &TreeId,
        visit: impl FnOnce(&mut Tree) -> R + Send + 'static,
    ) -> Result<R, Lost> {
        self.trees.get(id).ok_or(Lost)?.send(Visit(Box::new(visit))).await.map_err(|_| Lost)?
    }
}

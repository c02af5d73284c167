//! The life of one set of actors: from a recovery until the partition closes or something fails.

use std::{collections::HashMap, mem, sync::Arc, time::Duration};

use godel_events::{Answer, Code, Error, Order, Record};
use godel_journal::{Entry, GroupCommit, Position};
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc, oneshot},
    time::{Instant, sleep_until},
};

use super::{
    Context, Effects, Submission,
    actors::Actors,
    checkpoint::{Changes, Checkpoints, Dirty, encode},
    now,
    recovery::{Recovered, Unreadable, recover},
};
use crate::{
    answers::{Answered, Answers, CommandKey},
    turn::{Cast, Lost, Turn, chore_of, take_turn},
};

/// Turns wait while a checkpoint is saved, so each one is kept small.
const RECORDS_PER_CHECKPOINT: usize = 1000;
const CHECKPOINT_AFTER: Duration = Duration::from_secs(10);

pub(super) enum End {
    Closed,
    Panicked,
    Failed(Error),
}

pub(super) struct Session {
    actors: Actors,
    answers: Answers,
    /// Clients that wait for an effect.
    waiters: HashMap<CommandKey, Vec<oneshot::Sender<Answer>>>,
    commits: GroupCommit<Outbox>,
    checkpoints: Checkpoints,
    dirty: Dirty,
    checkpoint_due: Option<Instant>,
}

/// All that a turn would let out of the partition.
#[derive(Default)]
struct Outbox {
    order: Option<Order>,
    reply: Option<(oneshot::Sender<Answer>, Answer)>,
    finished: Vec<(oneshot::Sender<Answer>, Answer)>,
    flushed: Option<oneshot::Sender<Position>>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl From<Lost> for End {
    fn from(Lost: Lost) -> Self {
        Self::Panicked
    }
}

impl Session {
    pub async fn run(context: &mut Context) -> End {
        let (fail, mut failures) = mpsc::channel(1);
        let mut session = match recover(context) {
            Ok(recovered) => Self::begin(context, recovered, fail),
            Err(Unreadable(error)) => return End::Failed(error),
        };
        context.health.send_replace(Some(Ok(())));
        loop {
            let due = session.checkpoint_due;
            let step = tokio::select! {
                biased;
                error = failures.recv() => Err(error.map_or(End::Panicked, End::Failed)),
                () = async { sleep_until(due.unwrap_or_else(Instant::now)).await }, if due.is_some() => session.checkpoint().await,
                submission = context.next() => match submission {
                    Some(submission) => session.serve(submission, context).await,
                    None => session.checkpoint().await.and(Err(End::Closed)),
                },
            };
            if let Err(end) = step {
                return end;
            }
        }
    }

    fn begin(context: &Context, recovered: Recovered, fail: mpsc::Sender<Error>) -> Self {
        let Recovered { writer, checkpoints, saved, dirty } = recovered;
        let (effects, partition) = (context.effects.clone(), context.number);
        effects.committed(partition, saved.position);
        let mut actors = Actors::new(context.alarms.clone());
        for team in saved.state.teams.into_values() {
            context.follow_up(chore_of(&team, now()));
            actors.add_team(team);
        }
        for agent in saved.state.agents.into_values() {
            agent.order().into_iter().for_each(|order| effects.order(order));
            actors.add_agent(agent);
        }
        let commits = GroupCommit::start(writer, saved.position, move |outcome, outboxes| match outcome {
            Ok(position) => release(&effects, partition, position, outboxes),
            Err(cause) => drop(fail.try_send(withhold(cause, outboxes))),
        });
        let checkpoint_due = (dirty.records > 0).then(Instant::now);
        Self { actors, answers: saved.answers, waiters: HashMap::new(), commits, checkpoints, dirty, checkpoint_due }
    }

    async fn serve(&mut self, submission: Submission, context: &Context) -> Result<(), End> {
        let Submission { envelope, reply, finish, permit } = submission;
        let key = envelope.header.as_ref().map(|header| (envelope.team.clone(), header.id.clone()));
        let mut outbox = Outbox { _permit: permit, ..Outbox::default() };
        let mut entry = None;

        let earlier = key.as_ref().map(|key| self.answered(key, context)).transpose()?.flatten();
        let (answer, last, is_awaited) = match earlier.zip(envelope.header.as_ref()) {
            Some((earlier, header)) => match earlier.check_same(header) {
                Ok(()) => (earlier.first, earlier.last, earlier.awaits.is_some()),
                Err(conflict) => (Err(conflict), None, false),
            },
            None => {
                let turn = take_turn(&mut self.actors, envelope, now()).await;
                let Ok((Turn { record, answer, order, chore }, encoded)) = turn.and_then(encoded) else {
                    reply.map(|reply| {
                        reply.send(Err(Error::internal("the command hit a bug; the node's log has more")))
                    });
                    return Err(End::Panicked);
                };
                (entry, outbox.order) = (encoded, order);
                record.iter().for_each(|record| self.note(record, &mut outbox));
                context.follow_up(chore);
                (answer, None, record.is_some_and(|record| record.awaits.is_some()))
            }
        };
        match (finish, key) {
            (Some(finish), Some(key)) if is_awaited => {
                let waiters = self.waiters.entry(key).or_default();
                waiters.retain(|waiter| !waiter.is_closed());
                waiters.push(finish);
            }
            (finish, _) => {
                outbox.finished.extend(finish.map(|finish| (finish, last.unwrap_or_else(|| answer.clone()))))
            }
        }
        outbox.reply = reply.map(|reply| (reply, answer));
        self.commits.submit(entry, outbox).map_err(|_| End::Panicked)
    }

    fn answered(&self, key: &CommandKey, context: &Context) -> Result<Option<Answered>, End> {
        let answered = match self.answers.unsaved.get(key) {
            Some(answered) => Some(answered.clone()),
            None => self.checkpoints.answer(key).map_err(|cause| {
                Checkpoints::discard(&context.checkpoints);
                End::Failed(Error::new(Code::Unavailable, format_args!("cannot read the checkpoint: {cause}")))
            })?,
        };
        Ok(answered.filter(|answered| !answered.has_expired(now())))
    }

    fn note(&mut self, record: &Record, outbox: &mut Outbox) {
        for (key, answer) in self.answers.note(record) {
            let waiters = self.waiters.remove(&key).unwrap_or_default();
            outbox.finished.extend(waiters.into_iter().map(|waiter| (waiter, answer.clone())));
        }
        self.dirty.note(record);
        if self.dirty.records.is_multiple_of(RECORDS_PER_CHECKPOINT) {
            self.checkpoint_due = Some(Instant::now());
        }
        self.checkpoint_due.get_or_insert_with(|| Instant::now() + CHECKPOINT_AFTER);
    }

    async fn checkpoint(&mut self) -> Result<(), End> {
        self.checkpoint_due = None;
        let (flushed, position) = oneshot::channel();
        self.commits.submit(None, Outbox { flushed: Some(flushed), ..Outbox::default() }).map_err(|_| End::Panicked)?;
        // If a commit has failed, the loop is about to hear of it.
        let Ok(position) = position.await else { return Ok(()) };

        let mut changes = Changes::default();
        for name in &self.dirty.teams {
            changes.teams.push((name.clone(), self.actors.team(name, |team| encode(team)).await?));
        }
        for id in &self.dirty.agents {
            let is_alive = self.actors.has_agent(id);
            let core = if is_alive { Some(self.actors.agent(id, |agent| encode(agent)).await?) } else { None };
            changes.agents.push((id.clone(), core));
        }
        match self.checkpoints.save(position, &changes, &self.answers.unsaved, now()) {
            Ok(()) => drop((mem::take(&mut self.dirty), mem::take(&mut self.answers.unsaved))),
            Err(cause) => tracing::warn!(%cause, "cannot save a checkpoint; the next start will take longer"),
        }
        Ok(())
    }
}

fn encoded(turn: Turn) -> Result<(Turn, Option<Entry>), Lost> {
    let entry = turn.record.as_ref().map(|record| Entry::of(record.team.as_str(), record.encode()));
    if entry.as_ref().and_then(|entry| entry.record.as_ref()).is_some_and(|record| record.len() > Record::MAX_BYTES) {
        tracing::error!("a turn made a record of over {} bytes", Record::MAX_BYTES);
        return Err(Lost);
    }
    Ok((turn, entry))
}

fn release(effects: &Arc<dyn Effects>, partition: u16, position: Position, outboxes: Vec<Outbox>) {
    effects.committed(partition, position);
    for Outbox { order, reply, finished, flushed, .. } in outboxes {
        order.into_iter().for_each(|order| effects.order(order));
        for (client, answer) in reply.into_iter().chain(finished) {
            client.send(answer).ok();
        }
        flushed.map(|flushed| flushed.send(position));
    }
}

fn withhold(cause: &godel_journal::Error, outboxes: Vec<Outbox>) -> Error {
    let error = match cause {
        godel_journal::Error::Full => Error::storage_full("write to the journal"),
        cause => {
            let message = format!("the journal failed ({cause}); send the command again with the same id");
            Error::new(Code::OutcomeUnknown, message).retryable()
        }
    };
    for (client, _) in outboxes.into_iter().filter_map(|outbox| outbox.reply) {
        client.send(Err(error.clone())).ok();
    }
    error
}

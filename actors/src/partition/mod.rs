//! A partition: the one writer of its teams' records, on a thread of its own.
//!
//! Turns run ahead of the disk. Their replies and orders are held back until their records are
//! committed. After a failed commit or a panic, the actors are dropped and rebuilt from the log.

mod actors;
pub(crate) mod checkpoint;
pub(crate) mod recovery;
mod session;
#[cfg(test)]
mod tests;

use std::{
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, SystemTime},
};

use godel_events::{Answer, Code, Envelope, Error, Order, Timestamp};
use godel_journal::{Journal, Position};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

use self::session::{End, Session};

/// Clients' commands that may be queued or uncommitted at once.
const MAX_IN_FLIGHT: usize = 4096;
const RETRY_AFTER: Duration = Duration::from_millis(250);

/// What follows from a commit. Both are called on the committing thread, before any reply.
pub trait Effects: Send + Sync + 'static {
    fn committed(&self, partition: u16, position: Position);

    /// Also called for every live agent whenever the partition has been rebuilt.
    fn order(&self, order: Order);
}

pub struct Partition {
    from_clients: mpsc::UnboundedSender<Submission>,
    /// Served first, so that no crowd of clients can make a lease run out. Each agent has only a
    /// few of these under way, which is their bound.
    from_system: mpsc::UnboundedSender<Submission>,
    room: Arc<Semaphore>,
    closing: watch::Sender<bool>,
    health: watch::Receiver<Option<Result<(), Error>>>,
}

struct Submission {
    envelope: Envelope,
    reply: Option<oneshot::Sender<Answer>>,
    /// Gets the final answer.
    finish: Option<oneshot::Sender<Answer>>,
    permit: Option<OwnedSemaphorePermit>,
}

/// What outlives the actors.
struct Context {
    journal: Arc<dyn Journal>,
    number: u16,
    checkpoints: PathBuf,
    effects: Arc<dyn Effects>,
    alarms: mpsc::UnboundedSender<Submission>,
    from_system: mpsc::UnboundedReceiver<Submission>,
    from_clients: mpsc::UnboundedReceiver<Submission>,
    closing: watch::Receiver<bool>,
    health: watch::Sender<Option<Result<(), Error>>>,
}

impl Partition {
    /// Claims the partition and recovers it in the background. `checkpoints` is a file of its own.
    pub fn start(journal: Arc<dyn Journal>, number: u16, checkpoints: PathBuf, effects: Arc<dyn Effects>) -> Self {
        let ((to_clients, from_clients), (to_system, from_system)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let ((close, closing), (health, health_seen)) = (watch::channel(false), watch::channel(None));
        let alarms = to_system.clone();
        let context =
            Context { journal, number, checkpoints, effects, alarms, from_system, from_clients, closing, health };
        thread::spawn(move || context.supervise());
        let room = Arc::new(Semaphore::new(MAX_IN_FLIGHT));
        Self { from_clients: to_clients, from_system: to_system, room, closing: close, health: health_seen }
    }

    /// Waits for the first recovery, and says whether the partition takes commands now.
    pub async fn ready(&self) -> Result<(), Error> {
        let mut health = self.health.clone();
        let health = health.wait_for(Option::is_some).await;
        health.ok().and_then(|health| health.clone()).unwrap_or_else(|| Err(closed()))
    }

    pub fn is_ready(&self) -> bool {
        *self.health.borrow() == Some(Ok(()))
    }

    /// Answers once the command is committed or, with `wait`, once its effect is done.
    pub async fn submit(&self, envelope: Envelope, wait: bool) -> Answer {
        let is_a_clients = envelope.header.is_some();
        if !(wait && is_a_clients) {
            return self.send(envelope, None).await;
        }
        let mut was_accepted = false;
        loop {
            let (finish, finished) = oneshot::channel();
            match self.send(envelope.clone(), Some(finish)).await {
                Ok(_) => was_accepted = true,
                Err(error) if was_accepted && error.retryable && !self.from_clients.is_closed() => {
                    tokio::time::sleep(RETRY_AFTER).await;
                    continue;
                }
                Err(refusal) => return Err(refusal),
            }
            // A rebuild forgets who waits. Sent again, the command is recognised and waited for anew.
            if let Ok(answer) = finished.await {
                return answer;
            }
        }
    }

    /// Commits what is under way, saves a checkpoint and gives up the partition.
    pub async fn close(&self) {
        self.closing.send_replace(true);
        self.from_clients.closed().await;
    }

    async fn send(&self, envelope: Envelope, finish: Option<oneshot::Sender<Answer>>) -> Answer {
        let overloaded = |_| Error::new(Code::Overloaded, "too many commands are under way; try again in a moment");
        let (queue, permit) = match envelope.header {
            Some(_) => (&self.from_clients, Some(self.room.clone().try_acquire_owned().map_err(overloaded)?)),
            None => (&self.from_system, None),
        };
        let (reply, replied) = oneshot::channel();
        queue.send(Submission { envelope, reply: Some(reply), finish, permit }).map_err(|_| closed())?;
        replied.await.unwrap_or_else(|_| Err(closed()))
    }
}

impl Context {
    fn supervise(mut self) {
        loop {
            // A system of its own for each session: dropping it drops every actor and timer.
            let end = actix::System::new().block_on(async {
                let end = Session::run(&mut self).await;
                match &end {
                    End::Failed(error) => self.refuse_for_a_while(error).await,
                    End::Closed | End::Panicked => {}
                }
                end
            });
            if matches!(end, End::Closed) || *self.closing.borrow() || self.closing.has_changed().is_err() {
                self.health.send_replace(Some(Err(closed())));
                return;
            }
            metrics::counter!("godel_partition_rebuilds_total").increment(1);
        }
    }

    async fn refuse_for_a_while(&mut self, error: &Error) {
        if self.health.send_replace(Some(Err(error.clone()))) != Some(Err(error.clone())) {
            tracing::error!(partition = self.number, %error, "taking no commands until this is resolved");
        }
        let error = if error.retryable { error.clone() } else { Error::new(Code::Unavailable, error) };
        let refuse = async {
            while let Some(submission) = self.next().await {
                submission.reply.map(|reply| reply.send(Err(error.clone())));
            }
        };
        tokio::time::timeout(RETRY_AFTER, refuse).await.ok();
    }

    fn follow_up(&self, chore: Option<Envelope>) {
        if let Some(chore) = chore {
            self.alarms.send(chore.into()).ok();
        }
    }

    /// `None` when the partition is to close.
    async fn next(&mut self) -> Option<Submission> {
        tokio::select! {
            biased;
            _ = self.closing.wait_for(|closing| *closing) => None,
            submission = self.from_system.recv() => submission,
            submission = self.from_clients.recv() => submission,
        }
    }
}

impl From<Envelope> for Submission {
    fn from(envelope: Envelope) -> Self {
        Self { envelope, reply: None, finish: None, permit: None }
    }
}

fn closed() -> Error {
    Error::new(Code::Unavailable, "the node is stopping; send the command again with the same id")
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

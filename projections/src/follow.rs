//! The threads that carry each partition of the journal into the file.

use std::{
    sync::Arc,
    thread::{self, Thread},
    time::Duration,
};

use godel_events::Error;
use godel_journal::{Journal, Position};

use crate::{
    Shared,
    apply::{Applied, apply},
    fault::{Fault, Outcome},
    publish,
    store::Generation,
};

/// How soon an idle follower notices that the file has been discarded or closed.
const IDLE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(500);

pub struct Followers {
    shared: Arc<Shared>,
    threads: Vec<Thread>,
}

impl Followers {
    pub fn start(shared: &Arc<Shared>, journal: &Arc<dyn Journal>) -> Result<Self, Error> {
        let mut followers = Self { shared: shared.clone(), threads: Vec::new() };
        let progress = shared.store.progress();
        let is_new = progress.partitions.iter().all(|partition| partition.applied == Position::default());
        for (partition, following) in (0..).zip(progress.partitions) {
            let follower = Follower {
                shared: shared.clone(),
                journal: journal.clone(),
                partition,
                trusts_file: is_new,
                aim: following.committed,
            };
            let spawned = thread::Builder::new().name(format!("project-{partition}")).spawn(|| follower.run());
            followers.threads.push(spawned.map_err(|cause| Error::io("start a thread", &cause))?.thread().clone());
        }
        Ok(followers)
    }

    /// Cuts short the pause after a failure.
    pub fn retry_now(&self, partition: u16) {
        self.threads.get(usize::from(partition)).into_iter().for_each(Thread::unpark);
    }

    /// The threads write nothing more, and end when their wait for the journal does.
    pub fn stop(&self) {
        self.shared.store.close();
        self.shared.watchers.wake_all();
        self.threads.iter().for_each(Thread::unpark);
    }
}

impl Drop for Followers {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Follower {
    shared: Arc<Shared>,
    journal: Arc<dyn Journal>,
    partition: u16,
    /// Whether this process built the file, so that rebuilding it would not cure a mismatch.
    trusts_file: bool,
    /// What had been committed when the current attempt began.
    aim: Position,
}

impl Follower {
    fn run(mut self) {
        loop {
            let progress = self.shared.store.progress();
            if progress.closed {
                return;
            }
            let following = &progress.partitions[usize::from(self.partition)];
            self.aim = following.committed;
            match self.follow(progress.generation) {
                Ok(()) | Err(Fault::Replaced) => {}
                Err(Fault::Mismatch(why)) if !self.trusts_file && progress.generation == 0 => {
                    self.shared.store.discard(progress.generation, &why);
                }
                Err(fault) => {
                    if following.stalled.as_ref().is_none_or(|(earlier, _)| *earlier != fault) {
                        tracing::error!(self.partition, "the read models cannot follow the journal: {fault}");
                    }
                    self.shared.store.note_stall(self.partition, Some((fault, self.aim)));
                    thread::park_timeout(RETRY);
                }
            }
        }
    }

    /// Returns when the file has been discarded or closed.
    fn follow(&mut self, generation: Generation) -> Outcome<()> {
        let shared = self.shared.clone();
        shared.store.connect()?;
        let mut reached = shared.store.progress().partitions[usize::from(self.partition)].applied;
        let mut reader = self.journal.read(self.partition, reached)?;
        loop {
            let progress = shared.store.progress();
            if progress.closed || progress.generation != generation {
                return Ok(());
            }
            let batch = reader.next(IDLE)?;
            if batch.next == reached {
                if progress.partitions[usize::from(self.partition)].stalled.is_some() {
                    shared.store.note_stall(self.partition, None);
                }
                continue;
            }
            let applied = shared.store.write(generation, self.partition, |db| apply(db, self.partition, &batch))?;
            let following = &shared.store.progress().partitions[usize::from(self.partition)];
            self.announce(applied, following.leading && reached >= following.history_ends);
            reached = batch.next;
        }
    }

    fn announce(&self, applied: Applied, is_news: bool) {
        self.shared.changed_teams.add(applied.teams);
        applied.ended.iter().for_each(|agent| self.shared.health.forget(agent));
        self.shared.watchers.wake(&applied.agents);
        if is_news {
            applied.timings.iter().for_each(publish::record);
        }
    }
}

//! Shares the file between followers and queries, and knows how far behind the journal it is.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError, RwLock},
    time::Duration,
};

use godel_events::{Code, Error, TeamName};
use godel_journal::{Journal, Position};
use rusqlite::Connection;
use tokio::{
    sync::{Semaphore, watch},
    time::timeout,
};

use crate::{
    Projections,
    fault::{Fault, Outcome},
    file::{self, Mark, Origin},
};

const READERS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Store {
    path: PathBuf,
    pub origin: Origin,
    /// Empty between a file's removal and its making, and after closing.
    connections: RwLock<Option<Connections>>,
    turns_to_read: Arc<Semaphore>,
    progress: watch::Sender<Progress>,
}

struct Connections {
    writer: Mutex<Connection>,
    readers: Mutex<Vec<Connection>>,
}

/// Counts the files that have been discarded, so that nobody takes a new one for the one they waited for.
pub type Generation = u64;

#[derive(Clone, Default)]
pub struct Progress {
    pub generation: Generation,
    pub closed: bool,
    /// Whether there is a file to read.
    ready: bool,
    pub partitions: Vec<Following>,
}

#[derive(Clone, Default)]
pub struct Following {
    pub committed: Position,
    pub applied: Position,
    /// Records up to here were in the journal before the file was opened, so they are not news.
    pub history_ends: Position,
    pub leading: bool,
    /// Why the last attempt failed, and what had been committed when it began.
    pub stalled: Option<(Fault, Position)>,
}

impl Following {
    /// Whether this node speaks for the partition. Totals that are out of date would seem to have fallen.
    pub fn is_published(&self) -> bool {
        let is_stuck = self.stalled.is_some() && self.applied < self.committed;
        self.leading && self.applied >= self.history_ends && !is_stuck
    }

    /// Queries wait until the next file shows all that the last one did.
    fn start_again(&mut self) {
        let applied = std::mem::take(&mut self.applied);
        (self.committed, self.history_ends) = (self.committed.max(applied), self.history_ends.max(applied));
    }

    /// A full disk excuses only what was tried, or a read would miss a write just after room was made.
    fn has_dealt_with(&self, wanted: Position) -> bool {
        self.applied >= wanted || matches!(self.stalled, Some((Fault::Full, tried)) if tried >= wanted)
    }
}

impl Progress {
    pub fn partition_of(&self, team: &TeamName) -> usize {
        usize::from(team.slot()) % self.partitions.len()
    }
}

impl Store {
    pub fn open(path: &Path, journal: &dyn Journal) -> Outcome<Self> {
        let mut partitions = Vec::new();
        for partition in 0..journal.partitions() {
            let end = journal.end(partition)?;
            partitions.push(Following { committed: end, history_ends: end, leading: true, ..Following::default() });
        }
        let store = Self {
            path: path.into(),
            origin: Origin { journal: journal.id().into(), partitions: journal.partitions() },
            connections: RwLock::default(),
            turns_to_read: Arc::new(Semaphore::new(READERS)),
            progress: watch::Sender::new(Progress { partitions: partitions.clone(), ..Progress::default() }),
        };
        store.connect()?;
        if store.progress().partitions.iter().any(|partition| partition.applied > partition.committed) {
            store.discard(store.progress().generation, "it is ahead of the journal");
            store.progress.send_modify(|progress| progress.partitions = partitions);
            store.connect()?;
        }
        Ok(store)
    }

    /// Opens the file unless it is open, or makes a new one if it cannot be used.
    pub fn connect(&self) -> Outcome<()> {
        if self.progress.borrow().ready {
            return Ok(());
        }
        let mut connections = self.connections.write().unwrap_or_else(PoisonError::into_inner);
        let Progress { ready, closed, generation, .. } = self.progress();
        if ready || closed {
            return Ok(());
        }
        if generation > 0 {
            file::remove(&self.path)?;
        }
        let writer = match file::prepare(&self.path, &self.origin) {
            // SQLite has no one code for a damaged header.
            Err(fault) if fault != Fault::Full && self.path.exists() => {
                self.announce_rebuild(&fault.to_string());
                file::remove(&self.path)?;
                file::prepare(&self.path, &self.origin)?
            }
            other => other?,
        };
        let marks = file::marks(&writer)?;
        let readers = (0..READERS).map(|_| file::connect(&self.path)).collect::<Outcome<_>>()?;
        *connections = Some(Connections { writer: Mutex::new(writer), readers: Mutex::new(readers) });
        self.progress.send_modify(|progress| {
            progress.ready = true;
            for (partition, mark) in progress.partitions.iter_mut().zip(marks) {
                (partition.applied, partition.stalled) = (mark.position, None);
            }
        });
        Ok(())
    }

    /// Gives up on the file, unless someone else already has. The followers make the next one.
    pub fn discard(&self, generation: Generation, why: &str) {
        let mut connections = self.connections.write().unwrap_or_else(PoisonError::into_inner);
        if self.progress.borrow().generation == generation && connections.take().is_some() {
            self.announce_rebuild(why);
            self.progress.send_modify(|progress| {
                (progress.generation, progress.ready) = (generation + 1, false);
                progress.partitions.iter_mut().for_each(Following::start_again);
            });
        }
    }

    fn announce_rebuild(&self, why: &str) {
        tracing::warn!("rebuilding {} from the journal: {why}", self.path.display());
    }

    pub fn close(&self) {
        self.progress.send_modify(|progress| progress.closed = true);
        *self.connections.write().unwrap_or_else(PoisonError::into_inner) = None;
    }

    pub fn progress(&self) -> Progress {
        self.progress.borrow().clone()
    }

    pub fn expect(&self, partition: u16, position: Position) {
        // Wakes nobody: those who wait have already noted what they wait for.
        self.progress.send_if_modified(|progress| {
            if let Some(partition) = progress.partitions.get_mut(usize::from(partition)) {
                partition.committed = partition.committed.max(position);
            }
            false
        });
    }

    pub fn set_leading(&self, partition: u16, leading: bool) {
        self.progress.send_modify(|progress| {
            if let Some(partition) = progress.partitions.get_mut(usize::from(partition)) {
                partition.leading = leading;
            }
        });
    }

    pub async fn reach(&self, positions: &[Position], patience: Duration) -> bool {
        let mut changes = self.progress.subscribe();
        let done = changes.wait_for(|progress| {
            let mut partitions = progress.partitions.iter().zip(positions);
            progress.closed || partitions.all(|(partition, wanted)| partition.applied >= *wanted)
        });
        matches!(timeout(patience, done).await, Ok(Ok(progress)) if !progress.closed)
    }

    pub fn note_stall(&self, partition: u16, stalled: Option<(Fault, Position)>) {
        self.progress.send_modify(|progress| progress.partitions[usize::from(partition)].stalled = stalled);
    }

    pub async fn caught_up(&self) -> Result<Generation, Error> {
        let mut changes = self.progress.subscribe();
        let wanted: Vec<_> = changes.borrow().partitions.iter().map(|partition| partition.committed).collect();
        let done = changes.wait_for(|progress| {
            let mut partitions = progress.partitions.iter().zip(&wanted);
            progress.closed || progress.ready && partitions.all(|(partition, wanted)| partition.has_dealt_with(*wanted))
        });
        let problem = match timeout(PATIENCE, done).await {
            Ok(Ok(progress)) if !progress.closed => return Ok(progress.generation),
            Ok(_) => "the node is shutting down".into(),
            Err(_) => match self.progress().partitions.into_iter().find_map(|partition| partition.stalled) {
                Some((fault, _)) => format!("the read models cannot follow the journal: {fault}"),
                None => "the read models are catching up with the journal; try again shortly".into(),
            },
        };
        Err(Error::new(Code::Unavailable, problem))
    }

    /// Runs `change` in one transaction. It returns where that leaves the partition.
    pub fn write<T>(
        &self,
        generation: Generation,
        partition: u16,
        change: impl FnOnce(&Connection) -> Outcome<(Mark, T)>,
    ) -> Outcome<T> {
        self.with(generation, |connections| {
            let writer = connections.writer.lock().unwrap_or_else(PoisonError::into_inner);
            let (mark, result) = in_transaction(&writer, change)?;
            self.progress.send_modify(|progress| {
                let partition = &mut progress.partitions[usize::from(partition)];
                (partition.applied, partition.stalled) = (mark.position, None);
            });
            Ok(result)
        })
    }

    pub fn read<T>(&self, generation: Generation, query: impl FnOnce(&Connection) -> Outcome<T>) -> Outcome<T> {
        self.with(generation, |connections| {
            let idle = || connections.readers.lock().unwrap_or_else(PoisonError::into_inner);
            let taken = idle().pop();
            let reader = taken.map_or_else(|| file::connect(&self.path), Ok)?;
            let result = in_transaction(&reader, query);
            idle().push(reader);
            result
        })
    }

    fn with<T>(&self, generation: Generation, work: impl FnOnce(&Connections) -> Outcome<T>) -> Outcome<T> {
        let connections = self.connections.read().unwrap_or_else(PoisonError::into_inner);
        let current = self.progress.borrow().generation == generation;
        let result = connections.as_ref().filter(|_| current).ok_or(Fault::Replaced).and_then(work);
        drop(connections);
        if let Err(Fault::Unusable(why)) = &result {
            self.discard(generation, why);
            return Err(Fault::Replaced);
        }
        result
    }
}

pub fn in_transaction<T>(db: &Connection, work: impl FnOnce(&Connection) -> Outcome<T>) -> Outcome<T> {
    let transaction = db.unchecked_transaction()?;
    let result = work(&transaction)?;
    transaction.commit()?;
    Ok(result)
}

impl Projections {
    /// Runs `query` off the runtime, on one snapshot that has caught up. If it finds the file
    /// damaged, it runs once more on the rebuilt one.
    pub(crate) async fn query<T, Q>(&self, query: Q) -> Result<T, Error>
    where
        T: Send + 'static,
        Q: Fn(&Connection) -> Outcome<T> + Send + Sync + 'static,
    {
        let query = Arc::new(query);
        match self.attempt(query.clone()).await {
            Err(Fault::Replaced) => Ok(self.attempt(query).await?),
            other => Ok(other?),
        }
    }

    async fn attempt<T, Q>(&self, query: Arc<Q>) -> Outcome<T>
    where
        T: Send + 'static,
        Q: Fn(&Connection) -> Outcome<T> + Send + Sync + 'static,
    {
        let shared = self.shared.clone();
        let generation = shared.store.caught_up().await?;
        let Ok(Ok(turn)) = timeout(PATIENCE, shared.store.turns_to_read.clone().acquire_owned()).await else {
            return Err(Error::new(Code::Overloaded, "too many queries are running; try again shortly").into());
        };
        let reading = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            shared.store.read(generation, &*query)
        });
        reading.await.map_err(Error::internal)?
    }
}

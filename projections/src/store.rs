//! Shares the file between followers and queries, and knows how far behind the journal it is.

use std::{
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError, RwLock},
};

use godel_journal::{Journal, Position};
use rusqlite::Connection;
use tokio::sync::watch;

use crate::{
    fault::{Fault, Outcome},
    file::{self, Mark, Origin},
    progress::{Following, Generation, Progress},
};

pub const READERS: usize = 4;

pub struct Store {
    path: PathBuf,
    pub origin: Origin,
    /// Empty between a file's removal and its making, and after closing.
    connections: RwLock<Option<Connections>>,
    progress: watch::Sender<Progress>,
}

struct Connections {
    writer: Mutex<Connection>,
    readers: Mutex<Vec<Connection>>,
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

    pub fn following(&self, partition: u16) -> Option<Following> {
        self.progress.borrow().partitions.get(usize::from(partition)).cloned()
    }

    pub fn subscribe(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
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

    pub fn note_stall(&self, partition: u16, stalled: Option<(Fault, Position)>) {
        self.progress.send_modify(|progress| progress.partitions[usize::from(partition)].stalled = stalled);
    }

    /// Passes over a stretch that holds no records. The file need not know, since reading it again is harmless.
    pub fn skip(&self, generation: Generation, partition: u16, position: Position) {
        self.progress.send_modify(|progress| {
            if progress.generation == generation {
                let partition = &mut progress.partitions[usize::from(partition)];
                (partition.applied, partition.stalled) = (position, None);
            }
        });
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

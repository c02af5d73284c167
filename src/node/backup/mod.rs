//! Backing up an embedded node while it runs, and restoring it.
//!
//! Later releases must read a backup: a folder with `blobs/`, the files of the node's identity, `journal.db` and,
//! unless it is of the first release, their checksums.
//! The journal is put in place last, in both directions, so a copy that was cut off is never taken for a whole one.

mod checksums;

use std::{
    fs::{self, DirBuilder, File},
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::Path,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use godel_events::{Event, Record, TeamEvent};
use godel_journal::{Journal, Position, SqliteJournal, replay};
use godel_providers::Blobs;
use serde::Serialize;

use super::storage::{embedded_path, open_blobs};
use crate::config::Config;

const JOURNAL: &str = "journal.db";
const BLOBS: &str = "blobs";
const KEY: &str = "installation.key";
const IDENTITY: [&str; 2] = ["node.id", KEY];
const ATTEMPTS: usize = 5;

#[derive(Serialize)]
pub struct Copied {
    pub records: u64,
    /// Of the blob store, by this run.
    pub files: u64,
}

#[derive(Serialize)]
pub struct Restored {
    #[serde(flatten)]
    pub copied: Copied,
    /// The backup's files that are missing or have changed. Null if it has no checksums.
    pub damaged: Option<Vec<String>>,
    pub has_key: bool,
}

/// An earlier backup of the same node in `folder` is brought up to date.
pub async fn back_up(config: &Config, folder: &Path) -> anyhow::Result<Copied> {
    let root = embedded_root(config)?;
    require_history(config)?;
    let journal = SqliteJournal::open(&embedded_path(config))?;
    claim(folder, root)?;
    let fix = "as after a restore of an older one; name a new folder";
    ensure!(is_continued_by(folder, &journal)?, "{} has records that this node lacks, {fix}", folder.display());
    copy_identity(root, folder)?;
    let (blobs, copy) = (open_blobs(config)?, Blobs::in_folder(&folder.join(BLOBS))?);
    let mut files = 0;
    for _ in 0..ATTEMPTS {
        let draft = Draft::of(&journal, &folder.join(JOURNAL))?;
        files += blobs.copy_to(&copy).await?;
        // What was removed meanwhile may have been collected before it was copied, and the draft still names it.
        if !has_removals_after(draft.end, &journal)? {
            checksums::write(folder).with_context(|| format!("cannot write the checksums of {}", folder.display()))?;
            return Ok(Copied { records: draft.put_in_place()?, files });
        }
    }
    bail!("snapshots or templates keep being removed during the copy; try again, or after `godel node stop`")
}

/// A backup that has lost files is restored as far as it goes.
pub async fn restore(config: &Config, folder: &Path) -> anyhow::Result<Restored> {
    let (root, source) = (embedded_root(config)?, folder.join(JOURNAL));
    ensure!(source.is_file(), "{} holds no finished backup; name one that `godel node backup` made", folder.display());
    let fix = "stop its node and move it away, or choose another --data-dir";
    ensure!(!embedded_path(config).exists(), "{} has a history of its own; {fix}", root.display());
    let journal = SqliteJournal::open_frozen(&source).with_context(|| format!("cannot read {}", source.display()))?;
    let damaged = checksums::damaged(folder).with_context(|| format!("cannot check {}", folder.display()))?;
    config.data_dir.folder("journal")?;
    copy_identity(folder, root)?;
    let files = Blobs::in_folder(&folder.join(BLOBS))?.copy_to(&open_blobs(config)?).await?;
    let copied = Copied { records: Draft::of(&journal, &embedded_path(config))?.put_in_place()?, files };
    Ok(Restored { copied, damaged, has_key: config.installation_key.is_some() || folder.join(KEY).exists() })
}

/// Refuses a data folder in which no node has ever run.
pub fn require_history(config: &Config) -> anyhow::Result<()> {
    let has_history = is_clustered(config) || embedded_path(config).exists();
    ensure!(has_history, "{} has no history; check --data-dir", config.data_dir.root().display());
    Ok(())
}

fn is_clustered(config: &Config) -> bool {
    config.sharing.kafka.is_some() || config.data_dir.cluster_mark().exists()
}

fn embedded_root(config: &Config) -> anyhow::Result<&Path> {
    ensure!(
        !is_clustered(config),
        "a cluster's history is in Kafka; back up its journal topic and its blob store instead"
    );
    Ok(config.data_dir.root())
}

/// Nothing but this node's own backup is ever written over.
fn claim(folder: &Path, root: &Path) -> anyhow::Result<()> {
    let shown = folder.display();
    DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(|| format!("cannot create {shown}"))?;
    let id_in = |folder: &Path| fs::read(folder.join(IDENTITY[0])).ok();
    let is_own_backup = id_in(folder) == id_in(root) && !folder.join("journal").exists();
    let is_empty = fs::read_dir(folder)?.next().is_none();
    ensure!(is_empty || is_own_backup, "{shown} holds something else than a backup of this node; name a new folder");
    Ok(())
}

/// Whether `journal` has all that a backup has. A restored node has the id of the first, and may go another way.
fn is_continued_by(backup: &Path, journal: &SqliteJournal) -> anyhow::Result<bool> {
    if !backup.join(JOURNAL).exists() {
        return Ok(true);
    }
    let unreadable = || format!("cannot read the backup in {}; name a new folder", backup.display());
    let saved = SqliteJournal::open_frozen(&backup.join(JOURNAL)).with_context(unreadable)?;
    let Some(last) = saved.end(0)?.0.checked_sub(1) else { return Ok(true) };
    let last_in = |journal: &SqliteJournal| {
        anyhow::Ok(journal.read(0, Position(last))?.next(Duration::ZERO)?.records.into_iter().next())
    };
    Ok(last_in(&saved)? == last_in(journal)?)
}

/// There is no key file when a variable gives the key.
fn copy_identity(from: &Path, to: &Path) -> anyhow::Result<()> {
    for name in IDENTITY {
        let draft = to.join(name).with_added_extension("new");
        match fs::copy(from.join(name), &draft) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            copied => copied
                .and_then(|_| rename_durably(&draft, &to.join(name)))
                .with_context(|| format!("cannot copy {name} to {}", to.display()))?,
        }
    }
    Ok(())
}

fn has_removals_after(start: Position, journal: &SqliteJournal) -> anyhow::Result<bool> {
    use TeamEvent::{SnapshotRemoved, TemplateRemoved};
    let mut found = false;
    replay(journal, 0, (start, journal.end(0)?), |bytes| {
        let events = Record::decode(bytes)?.events;
        found |= events.iter().any(|it| matches!(it, Event::Team(SnapshotRemoved { .. } | TemplateRemoved { .. })));
        anyhow::Ok(())
    })?;
    Ok(found)
}

/// A copy of a journal, beside the place that it is meant for.
struct Draft {
    place: Box<Path>,
    end: Position,
}

impl Draft {
    fn of(journal: &SqliteJournal, place: &Path) -> anyhow::Result<Self> {
        let path = place.with_added_extension("new");
        fs::remove_file(&path).ok();
        journal.copy_to(&path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { place: place.into(), end: SqliteJournal::open_frozen(&path)?.end(0)? })
    }

    /// Gives the number of its records.
    fn put_in_place(self) -> anyhow::Result<u64> {
        let renamed = rename_durably(&self.place.with_added_extension("new"), &self.place);
        renamed.map(|()| self.end.0).with_context(|| format!("cannot write {}", self.place.display()))
    }
}

fn rename_durably(from: &Path, to: &Path) -> std::io::Result<()> {
    File::open(from)?.sync_all()?;
    fs::rename(from, to)?;
    File::open(to.with_file_name("."))?.sync_all()
}

//! A partition's cores and answers as of some position in the journal.
//!
//! It is only a cache: whatever cannot be trusted is thrown away, and the journal is read instead.

use std::{collections::HashSet, fs, path::Path, time::Duration};

use godel_events::{AgentId, Event, Record, TeamName, Timestamp};
use godel_journal::Position;
use rusqlite::{Connection, OpenFlags, OptionalExtension, params};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Agent, State, Team, Tree,
    answers::{Answered, Answers, CommandKey, KEPT_FOR},
};

/// Turns wait while a checkpoint is saved, so each one is kept small.
pub(super) const RECORDS_PER_CHECKPOINT: usize = 4000;
pub(super) const CHECKPOINT_AFTER: Duration = Duration::from_secs(10);
/// bincode cannot tell that a type has changed. Raise this whenever a core's fields do.
pub(crate) const LAYOUT: u32 = 7;
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS cursor (origin TEXT PRIMARY KEY, position INTEGER NOT NULL) STRICT;
    CREATE TABLE IF NOT EXISTS teams (name TEXT PRIMARY KEY, core BLOB NOT NULL) STRICT;
    CREATE TABLE IF NOT EXISTS agents (id TEXT PRIMARY KEY, core BLOB NOT NULL) STRICT;
    CREATE TABLE IF NOT EXISTS trees (core BLOB NOT NULL) STRICT;
    CREATE TABLE IF NOT EXISTS answers (
        team TEXT, id TEXT, expires INTEGER, answered TEXT NOT NULL, PRIMARY KEY (team, id)
    ) STRICT;
    CREATE INDEX IF NOT EXISTS answers_by_expiry ON answers (expires);
    CREATE TABLE IF NOT EXISTS debts (team TEXT, id TEXT, debt TEXT NOT NULL, PRIMARY KEY (team, id)) STRICT;";

pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(crate) struct Checkpoints {
    connection: Connection,
    /// The journal and the layout that the content must be of.
    origin: String,
}

#[derive(Default)]
pub(crate) struct Saved {
    pub position: Position,
    pub state: State,
    pub answers: Answers,
}

/// Which cores have changed since the last checkpoint.
#[derive(Default)]
pub(super) struct Dirty {
    pub teams: HashSet<TeamName>,
    pub agents: HashSet<AgentId>,
    pub records: usize,
}

/// The changed cores, encoded. An agent that has ended has none.
#[derive(Default)]
pub(super) struct Changes {
    pub teams: Vec<(TeamName, Vec<u8>)>,
    pub agents: Vec<(AgentId, Option<Vec<u8>>)>,
    /// All that are alive: they are few, and their sandboxes' events change them too.
    pub trees: Vec<Vec<u8>>,
}

impl Dirty {
    pub fn note(&mut self, record: &Record) {
        self.records += 1;
        self.teams.insert(record.team.clone());
        self.agents.extend(record.events.iter().filter_map(|event| match event {
            Event::Agent { agent, .. } => Some(agent.clone()),
            Event::Tree { .. } | Event::Team(_) | Event::Key(_) => None,
        }));
    }
}

impl Checkpoints {
    /// Opens the file, or starts afresh if it is damaged, another journal's or ahead of `end`.
    pub(super) fn open(path: &Path, journal_id: &str, end: Position) -> Result<(Self, Saved), Failure> {
        let open = || -> Result<_, Failure> {
            let checkpoints = Self::on(Connection::open(path)?, journal_id);
            checkpoints.connection.execute_batch(SCHEMA)?;
            let saved = checkpoints.load()?;
            if saved.position > end { Err("it is ahead of the journal".into()) } else { Ok((checkpoints, saved)) }
        };
        open().or_else(|cause| {
            tracing::warn!(%cause, "discarding the checkpoint and reading the whole journal");
            Self::discard(path);
            open()
        })
    }

    pub(super) fn discard(path: &Path) {
        for suffix in ["", "-wal", "-shm"] {
            let mut file = path.as_os_str().to_owned();
            file.push(suffix);
            fs::remove_file(file).ok();
        }
    }

    /// What a running partition has saved.
    pub(crate) fn peek(path: &Path, journal_id: &str) -> Result<Saved, Failure> {
        Self::on(Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?, journal_id).load()
    }

    fn on(connection: Connection, journal_id: &str) -> Self {
        Self { connection, origin: format!("{journal_id}/{LAYOUT}") }
    }

    fn load(&self) -> Result<Saved, Failure> {
        let snapshot = self.connection.unchecked_transaction()?;
        let cursor = snapshot.query_row("SELECT origin, position FROM cursor", [], |row| row.try_into()).optional()?;
        let position = match cursor {
            None::<(String, i64)> => Position::default(),
            Some((origin, position)) if origin == self.origin => Position(position.cast_unsigned()),
            Some(_) => return Err("it is of another journal or release".into()),
        };
        let (teams, agents) =
            (self.cores::<Team>("SELECT core FROM teams")?, self.cores::<Agent>("SELECT core FROM agents")?);
        let trees = self.cores::<Tree>("SELECT core FROM trees")?;
        let state = State::assemble(teams, agents, trees).ok_or("it has a core without its owner")?;
        let mut answers = Answers::default();
        for (key, answered) in self.by_command("SELECT team, id, answered FROM answers WHERE expires IS NULL")? {
            answers.await_effect(&key, &answered);
        }
        answers.debts.extend(self.by_command("SELECT team, id, debt FROM debts")?);
        Ok(Saved { position, state, answers })
    }

    fn by_command<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<(CommandKey, T)>, Failure> {
        let mut query = self.connection.prepare(query)?;
        let rows = query.query_map([], |row| <(String, String, String)>::try_from(row))?;
        rows.map(|row| {
            let (team, id, json) = row?;
            Ok(((team.parse()?, id.parse()?), serde_json::from_str(&json)?))
        })
        .collect()
    }

    fn cores<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<T>, Failure> {
        let mut query = self.connection.prepare(query)?;
        let cores = query.query_map([], |row| row.get::<_, Vec<u8>>(0))?;
        cores.map(|core| decode(&core?)).collect()
    }

    pub(super) fn answer(&self, (team, id): &CommandKey) -> Result<Option<Answered>, Failure> {
        // Nobody else writes here, so one snapshot serves until the next save, and each look-up is spared the file's locks.
        if self.connection.is_autocommit() {
            self.connection.execute_batch("BEGIN")?;
        }
        let mut query = self.connection.prepare_cached("SELECT answered FROM answers WHERE team = ? AND id = ?")?;
        let answered: Option<String> = query.query_row([team.as_str(), id.as_str()], |row| row.get(0)).optional()?;
        Ok(answered.map(|answered| serde_json::from_str(&answered)).transpose()?)
    }

    /// Everything up to `position` must be committed, and nothing after it applied.
    pub(super) fn save(
        &mut self,
        position: Position,
        changes: &Changes,
        answers: &Answers,
        now: Timestamp,
    ) -> Result<(), Failure> {
        if !self.connection.is_autocommit() {
            self.connection.execute_batch("COMMIT")?;
        }
        let save = self.connection.transaction()?;
        for (name, core) in &changes.teams {
            save.prepare_cached("REPLACE INTO teams VALUES (?, ?)")?.execute(params![name.as_str(), core])?;
        }
        for (id, core) in &changes.agents {
            match core {
                Some(core) => {
                    save.prepare_cached("REPLACE INTO agents VALUES (?, ?)")?.execute(params![id.as_str(), core])
                }
                None => save.prepare_cached("DELETE FROM agents WHERE id = ?")?.execute([id.as_str()]),
            }?;
        }
        save.prepare_cached("DELETE FROM trees")?.execute([])?;
        for core in &changes.trees {
            save.prepare_cached("INSERT INTO trees VALUES (?)")?.execute([core])?;
        }
        for ((team, id), answered) in answers.unsaved.iter().filter(|(_, answered)| !answered.has_expired(now)) {
            let expires = answered.awaits.is_none().then(|| (answered.time + KEPT_FOR).millis().cast_signed());
            let row = params![team.as_str(), id.as_str(), expires, serde_json::to_string(answered)?];
            save.prepare_cached("REPLACE INTO answers VALUES (?, ?, ?, ?)")?.execute(row)?;
        }
        for ((team, id), _) in answers.unsaved.iter().filter(|(_, answered)| answered.has_expired(now)) {
            save.prepare_cached("DELETE FROM answers WHERE team = ? AND id = ?")?
                .execute([team.as_str(), id.as_str()])?;
        }
        for key @ (team, id) in &answers.unsaved_debts {
            let (team, id) = (team.as_str(), id.as_str());
            match answers.debts.get(key).map(serde_json::to_string).transpose()? {
                Some(debt) => save.prepare_cached("REPLACE INTO debts VALUES (?, ?, ?)")?.execute([team, id, &debt]),
                None => save.prepare_cached("DELETE FROM debts WHERE team = ? AND id = ?")?.execute([team, id]),
            }?;
        }
        save.execute("DELETE FROM answers WHERE expires <= ?", [now.millis().cast_signed()])?;
        save.execute("REPLACE INTO cursor VALUES (?, ?)", params![self.origin, position.0.cast_signed()])?;
        Ok(save.commit()?)
    }
}

pub(crate) fn encode(core: &impl Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(core, bincode::config::standard())
        .expect("a core holds only what bincode can express")
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Failure> {
    // Without a limit, a damaged length would abort the process.
    let (core, read) =
        bincode::serde::decode_from_slice(bytes, bincode::config::standard().with_limit::<{ 128 << 20 }>())?;
    if read == bytes.len() { Ok(core) } else { Err("a core has bytes left over".into()) }
}

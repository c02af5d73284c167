//! Where each thing is kept.
//!
//! Later releases must read this layout:
//!
//! ```text
//! teams/TEAM/blobs/HASH                 content, named by its BLAKE3
//! teams/TEAM/uploads/HASH               the same, if a client uploaded it; an operator may delete these
//! teams/TEAM/notes/AGENT/NAME.json      notes about an agent
//! teams/TEAM/output/AGENT/EXEC/OFFSET   segments of an exec's output
//! teams/TEAM/snapshots/                 see `snapshot/format.rs`
//! teams/TEAM/images/                    see `image/store.rs`
//! store.id                              tells this store from others
//! incoming/RANDOM                       large content whose hash is not known yet
//! ```
//!
//! In `TEAM` a capital is written as `!` and its small letter, because some file systems ignore case.

use godel_events::{AgentId, Blob, Error, TaskId, TeamName};
use object_store::path::Path;

pub const TEAMS: &str = "teams";
pub const UPLOADS: &str = "uploads";
pub const INCOMING: &str = "incoming";

pub fn team_path<'a>(team: &TeamName, parts: impl IntoIterator<Item = &'a str>) -> Path {
    let spell = |c: char| c.is_ascii_uppercase().then_some('!').into_iter().chain([c.to_ascii_lowercase()]);
    let team: String = team.as_str().chars().flat_map(spell).collect();
    parts.into_iter().fold(Path::from_iter([TEAMS, &team]), Path::join)
}

pub fn blob_path(team: &TeamName, blob: &Blob) -> Result<Path, Error> {
    path_in("blobs", team, blob)
}

pub fn path_in(folder: &str, team: &TeamName, blob: &Blob) -> Result<Path, Error> {
    let hash = blake3::Hash::from_hex(&blob.hash).map_err(|_| Error::invalid("hash", "must be 64 hex digits"))?;
    Ok(team_path(team, [folder, &hash.to_hex()]))
}

pub fn note_path(team: &TeamName, agent: &AgentId, name: &str) -> Path {
    team_path(team, ["notes", agent.as_str(), &format!("{name}.json")])
}

pub fn snapshots_path(team: &TeamName) -> Path {
    team_path(team, ["snapshots"])
}

pub fn images_path(team: &TeamName) -> Path {
    team_path(team, ["images"])
}

pub fn output_path(team: &TeamName, agent: &AgentId, exec: &TaskId) -> Path {
    team_path(team, ["output", agent.as_str(), exec.as_str()])
}

//! The messages of `filesystem.Filesystem` and `/files`.

use std::{collections::BTreeMap, ops::Not};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PathRequest {
    pub path: String,
    /// How many levels a listing has. Zero means one.
    pub depth: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    pub source: String,
    pub destination: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found {
    pub entry: Entry,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entries {
    #[serde(default)]
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub name: String,
    /// Of a link's target, if that exists.
    pub r#type: FileType,
    pub path: String,
    /// In decimal, as protobuf writes 64 bits.
    pub size: String,
    pub mode: u32,
    /// Such as `drwxr-xr-x`.
    pub permissions: String,
    pub owner: String,
    pub group: String,
    /// RFC 3339.
    pub modified_time: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub symlink_target: Option<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_symlink: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileType {
    #[serde(rename = "FILE_TYPE_FILE")]
    File,
    #[serde(rename = "FILE_TYPE_DIRECTORY")]
    Directory,
    #[serde(rename = "FILE_TYPE_SYMLINK")]
    Symlink,
}

/// An upload is answered with a list of these.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Uploaded {
    pub name: String,
    pub r#type: String,
    pub path: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WatchRequest {
    pub path: String,
    pub recursive: bool,
    pub include_entry: bool,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum WatchEvent {
    Start {},
    Filesystem(Change),
    Keepalive {},
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WatcherId {
    pub watcher_id: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct ChangeList {
    pub events: Vec<Change>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    /// The path from the watched folder.
    pub name: String,
    pub r#type: ChangeType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<Box<Entry>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum ChangeType {
    #[serde(rename = "EVENT_TYPE_CREATE")]
    Create,
    #[serde(rename = "EVENT_TYPE_WRITE")]
    Write,
    #[serde(rename = "EVENT_TYPE_REMOVE")]
    Remove,
    /// The old name. The new one is created.
    #[serde(rename = "EVENT_TYPE_RENAME")]
    Rename,
    #[serde(rename = "EVENT_TYPE_CHMOD")]
    Chmod,
}

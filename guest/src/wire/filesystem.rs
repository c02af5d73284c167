//! The messages of `filesystem.Filesystem` and `/files`.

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
}

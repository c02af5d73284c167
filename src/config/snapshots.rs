//! The `[snapshots]` table.

use godel_events::{Size, Span};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct SnapshotSettings {
    max_age: Option<Span>,
    /// Of each agent.
    max_count: Option<std::num::NonZeroU32>,
    pub max_size: Size,
}

/// A snapshot that either rule does not keep is removed.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Retention {
    pub older_than: Option<Span>,
    /// Of each agent.
    pub keep_last: Option<u32>,
}

impl Default for SnapshotSettings {
    fn default() -> Self {
        Self { max_age: None, max_count: None, max_size: Size::from_mib(64 << 10) }
    }
}

impl SnapshotSettings {
    pub fn retention(self) -> Retention {
        Retention { older_than: self.max_age, keep_last: self.max_count.map(Into::into) }
    }
}

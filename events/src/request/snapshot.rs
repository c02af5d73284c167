//! The `data` of the commands about snapshots.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AgentName, SnapshotName};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateSnapshot {
    pub agent: AgentName,
    /// Serves wherever the id does, until a newer snapshot takes it.
    pub name: Option<SnapshotName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveSnapshot {
    pub snapshot: SnapshotName,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Restore {
    pub agent: AgentName,
    pub snapshot: SnapshotName,
}

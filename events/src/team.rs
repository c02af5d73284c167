//! What a team may do, and how it stands.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use crate::{Cpu, Isolation, Money, Period, Size, TeamName};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TeamSettings {
    pub budget: Option<Money>,
    pub period: Period,
    pub max_agents: Option<u32>,
    pub max_cpu: Option<Cpu>,
    pub max_memory: Option<Size>,
    /// In order of preference. Empty allows every configured runtime.
    pub runtimes: Vec<String>,
    pub min_isolation: Option<Isolation>,
}

/// A team's sums just after one of its records. The actors and the ledger each work it out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Balance {
    pub team: TeamName,
    /// Of its last event.
    pub sequence: u64,
    pub spent_total: Money,
    pub held: Money,
    pub live_agents: u64,
}

/// A change to a team. A field that is left out stays as it is; null or "none" removes a limit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct TeamPatch {
    #[serde(deserialize_with = "removable", skip_serializing_if = "Option::is_none")]
    pub budget: Option<Option<Money>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<Period>,
    #[serde(deserialize_with = "removable", skip_serializing_if = "Option::is_none")]
    pub max_agents: Option<Option<u32>>,
    #[serde(deserialize_with = "removable", skip_serializing_if = "Option::is_none")]
    pub max_cpu: Option<Option<Cpu>>,
    #[serde(deserialize_with = "removable", skip_serializing_if = "Option::is_none")]
    pub max_memory: Option<Option<Size>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtimes: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_isolation: Option<Isolation>,
}

impl TeamPatch {
    pub fn applied_to(&self, old: &TeamSettings) -> TeamSettings {
        TeamSettings {
            budget: self.budget.unwrap_or(old.budget),
            period: self.period.unwrap_or(old.period),
            max_agents: self.max_agents.unwrap_or(old.max_agents),
            max_cpu: self.max_cpu.unwrap_or(old.max_cpu),
            max_memory: self.max_memory.unwrap_or(old.max_memory),
            runtimes: self.runtimes.as_ref().unwrap_or(&old.runtimes).clone(),
            min_isolation: self.min_isolation.or(old.min_isolation),
        }
    }
}

fn removable<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<Option<T>>, D::Error> {
    match Value::deserialize(from)? {
        Value::String(word) if word == "none" => Ok(Some(None)),
        value => Option::deserialize(value).map(Some).map_err(de::Error::custom),
    }
}

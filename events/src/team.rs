//! What a team may do.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use crate::{Cpu, Isolation, Money, Period, Size};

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

//! The messages of E2B's code interpreter: plain JSON, in snake case.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Execute {
    pub code: String,
    pub context_id: Option<String>,
    /// Chooses that language's default context.
    pub language: Option<String>,
    /// For this run alone.
    pub env_vars: Option<BTreeMap<String, String>>,
    /// The sandbox's variables, which the node adds. An interpreter starts with them.
    #[serde(default)]
    pub sandbox_env: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct NewContext {
    pub language: Option<String>,
    pub cwd: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ContextInfo {
    pub id: String,
    pub language: &'static str,
    pub cwd: String,
}

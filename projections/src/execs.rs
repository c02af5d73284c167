//! The commands that have been run in each agent.

use godel_events::{AgentId, Error, Exit, TaskId, Timestamp};
use rusqlite::Connection;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Projections, fault::Outcome, sql::Statements};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ExecView {
    pub id: TaskId,
    pub agent: AgentId,
    pub argv: Vec<String>,
    pub accepted_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// Null until it has finished.
    pub exit: Option<Exit>,
}

impl Projections {
    /// In the order in which they were accepted.
    pub async fn execs(&self, agent: &AgentId) -> Result<Vec<ExecView>, Error> {
        let agent = agent.clone();
        let sql = "SELECT exec FROM execs WHERE agent = ? ORDER BY sequence";
        self.query_in(Some(agent.slot()), move |db| db.documents(sql, [agent.as_str()])).await
    }

    pub async fn exec(&self, agent: &AgentId, exec: &TaskId) -> Result<Option<ExecView>, Error> {
        let (agent, exec) = (agent.clone(), exec.clone());
        self.query_in(Some(agent.slot()), move |db| by_id(db, &agent, &exec)).await
    }
}

pub fn by_id(db: &Connection, agent: &AgentId, exec: &TaskId) -> Outcome<Option<ExecView>> {
    db.document("SELECT exec FROM execs WHERE agent = ? AND id = ?", [agent.as_str(), exec.as_str()])
}

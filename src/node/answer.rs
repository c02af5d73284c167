//! Completes answers with what the actors do not have: stored bytes, and agents that have ended.

use base64::prelude::*;
use godel_events::{AgentId, Answer, Blob, Code, Error, TaskId, TeamName, tree::Excerpt};
use godel_projections::AgentView;
use godel_providers::Head;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Caller, Node};

const MAX_INLINE_OUTPUT_BYTES: usize = 64 << 10;
const MAX_INLINE_FILE_BYTES: u64 = 512 << 10;
/// However it is escaped, it fits in a Kafka message.
const MAX_INLINE_ANSWER_BYTES: u64 = 128 << 10;

impl Node {
    pub(super) async fn with_content(&self, team: &TeamName, kind: &str, mut result: Value) -> Answer {
        match kind {
            "agent.run" | "agent.exec" => {
                let head = match (AgentId::deserialize(&result["agent"]), TaskId::deserialize(&result["exec"])) {
                    (Ok(agent), Ok(exec)) => self.outputs.head(team, &agent, &exec, MAX_INLINE_OUTPUT_BYTES).await?,
                    _ => Head { stdout: Vec::new(), stderr: Vec::new(), truncated: false },
                };
                inline(&mut result, "stdout", &head.stdout);
                inline(&mut result, "stderr", &head.stderr);
                result["truncated"] = head.truncated.into();
            }
            "file.read" => {
                let blob = Blob::deserialize(&result).map_err(Error::internal)?;
                result["truncated"] = (blob.bytes > MAX_INLINE_FILE_BYTES).into();
                if blob.bytes <= MAX_INLINE_FILE_BYTES {
                    inline(&mut result, "content", &self.blobs.get_bytes(team, &blob).await?);
                }
            }
            "tree.start" | "tree.resume" | "tree.cancel" => {
                result["truncated"] = false.into();
                for field in ["answer", "partial"] {
                    let Ok(whole) = Excerpt::deserialize(&result[field]) else { continue };
                    let head = Excerpt { bytes: whole.bytes.min(MAX_INLINE_ANSWER_BYTES), ..whole.clone() };
                    result[field] = self.blobs.excerpt(team, &head).await?.into();
                    result["truncated"] = (head != whole).into();
                }
            }
            _ => {}
        }
        Ok(result)
    }

    /// Stopping an agent that has ended, or pulling its work, has nothing left to do.
    pub(super) async fn answer_for_ended(&self, team: &TeamName, kind: &str, id: &AgentId) -> Answer {
        self.catch_up().await?;
        let agent = self.find_agent(&Caller::admin(), Some(team.clone()), &id.clone().into()).await?;
        let AgentView { state, reason, message, exec, exit_code, cost, ran, usage, branch, outputs, warnings, .. } =
            &agent;
        match kind {
            _ if !state.has_ended() => Err(Error::no_live_agent(team, id)),
            "agent.stop" => Ok(json!({
                "agent": id, "state": state, "reason": reason, "message": message, "exec": exec, "exit_code": exit_code,
                "cost": cost, "ran": ran, "usage": usage, "branch": branch, "outputs": outputs, "warnings": warnings,
                "kept": agent.kept,
            })),
            "agent.pull" if branch.is_some() => Ok(json!({ "agent": id, "branch": branch })),
            "agent.pull" => Err(Error::new(Code::Conflict, format_args!("agent {id} has ended, and left no branch"))),
            _ => Err(has_ended(&agent)),
        }
    }
}

pub(super) fn has_ended(agent: &AgentView) -> Error {
    let why = agent.message.as_ref().or(agent.reason.as_ref()).map_or("", String::as_str);
    Error::new(Code::Conflict, format_args!("agent {} has ended ({why}); start another", agent.id))
}

/// As text, and beside it in base64 if the text is not exact.
fn inline(result: &mut Value, field: &str, bytes: &[u8]) {
    result[field] = String::from_utf8_lossy(bytes).into();
    if str::from_utf8(bytes).is_err() {
        result[format!("{field}_base64")] = BASE64_STANDARD.encode(bytes).into();
    }
}

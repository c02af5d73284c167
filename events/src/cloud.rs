//! Events as subscribers see them: CloudEvents 1.0.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{CommandId, Event, KeyEvent, Principal, Record, TeamName, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CloudEvent {
    pub specversion: String,
    /// `TEAM/SEQUENCE`.
    pub id: String,
    pub source: String,
    #[serde(rename = "type")]
    pub kind: String,
    /// The agent, tree, team or key that it is about.
    pub subject: String,
    pub time: Timestamp,
    pub datacontenttype: String,
    pub team: TeamName,
    /// Counts the team's events from 1, without gaps.
    pub sequence: u64,
    pub commandid: CommandId,
    pub principal: Principal,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    pub data: Value,
}

impl Record {
    pub fn cloud_events(&self) -> impl Iterator<Item = CloudEvent> {
        self.numbered().map(|(sequence, event)| {
            let mut written = json!(event);
            without_secrets(CloudEvent {
                specversion: "1.0".into(),
                id: format!("{}/{sequence}", self.team),
                source: "/godel".into(),
                kind: format!("godel.{}", written["type"].as_str().unwrap_or_default()),
                subject: match event {
                    Event::Agent { agent, .. } => agent.to_string(),
                    Event::Tree { tree, .. } => tree.to_string(),
                    Event::Team(_) => self.team.to_string(),
                    Event::Key(KeyEvent::Created(key)) => key.id.to_string(),
                    Event::Key(KeyEvent::Revoked { id }) => id.to_string(),
                },
                time: self.time,
                datacontenttype: "application/json".into(),
                team: self.team.clone(),
                sequence,
                commandid: self.command_id(),
                principal: self.principal.clone(),
                traceparent: self.command.as_ref().and_then(|header| header.traceparent.clone()),
                data: written["data"].take(),
            })
        })
    }
}

/// Takes out sealed environments and key hashes, which no reader has a use for.
fn without_secrets(mut event: CloudEvent) -> CloudEvent {
    let secrets: &[_] = match event.kind.as_str() {
        "godel.agent.requested" => &[("/spec", "env"), ("/spec/job", "env")],
        "godel.task.accepted" => &[("/work/exec", "env")],
        "godel.tree.started" | "godel.tree.resumed" => &[("/spec", "credentials")],
        "godel.key.created" => &[("", "hash")],
        _ => &[],
    };
    for (place, field) in secrets {
        if let Some(holder) = event.data.pointer_mut(place).and_then(|holder| holder.as_object_mut()) {
            holder.shift_remove(*field);
        }
    }
    event
}

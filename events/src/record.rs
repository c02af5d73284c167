//! What one command leaves in the journal, and what its sender is told.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{AgentId, Awaited, CommandId, Error, Event, Header, Principal, TeamName, Timestamp};

pub type Answer = Result<Value, Error>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub team: TeamName,
    /// Of its first event. A team's events count from 1 without gaps; a refusal uses no number.
    pub sequence: u64,
    pub time: Timestamp,
    pub principal: Principal,
    /// Absent, like `answer`, when Godel acted by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Header>,
    pub events: Vec<Event>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<Answer>,
    /// Present when a later record will finish the command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaits: Option<Awaited>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply: Option<ReplyNote>,
}

/// Keeps account of the replies that cannot be published with their commands, so that each is
/// published once, whichever node gets to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplyNote {
    Owed(Box<OwedReply>),
    Published(CommandId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwedReply {
    pub id: CommandId,
    #[serde(rename = "type")]
    pub kind: String,
    /// The agent that the command was addressed to.
    pub agent: Option<AgentId>,
    /// Null until the command's effect is done.
    pub answer: Option<Answer>,
}

impl Record {
    pub const VERSION: u32 = 1;
    pub const MAX_BYTES: usize = 256 << 10;

    /// One with nothing in it yet.
    pub fn new(team: TeamName, sequence: u64, time: Timestamp, principal: Principal) -> Self {
        let (version, events) = (Self::VERSION, Vec::new());
        Self {
            version,
            team,
            sequence,
            time,
            principal,
            command: None,
            events,
            answer: None,
            awaits: None,
            reply: None,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a record holds only what JSON can express")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let too_new = |version| {
            Error::internal(format_args!(
                "the journal has a record of format {version}, and this release reads up to {}; upgrade Godel",
                Self::VERSION
            ))
        };
        match serde_json::from_slice::<Self>(bytes) {
            Ok(record) if record.version <= Self::VERSION => Ok(record),
            Ok(record) => Err(too_new(record.version)),
            Err(cause) => match serde_json::from_slice(bytes) {
                Ok(Versioned { version }) if version > Self::VERSION => Err(too_new(version)),
                _ => Err(Error::internal(format_args!("the journal has a damaged record: {cause}"))),
            },
        }
    }

    /// Each event with its sequence.
    pub fn numbered(&self) -> impl Iterator<Item = (u64, &Event)> {
        (self.sequence..).zip(&self.events)
    }

    pub fn command_id(&self) -> CommandId {
        self.command.as_ref().map_or_else(|| CommandId::internal(self.sequence), |header| header.id.clone())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reply {
    /// Null, like `team`, when the command was too malformed to tell.
    pub id: Option<CommandId>,
    pub team: Option<TeamName>,
    pub ok: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

impl Reply {
    pub fn new(id: Option<CommandId>, team: Option<TeamName>, answer: Answer) -> Self {
        let (result, error) = answer.map_or_else(|error| (None, Some(error)), |result| (Some(result), None));
        Self { id, team, ok: error.is_none(), result, error }
    }

    pub fn into_answer(self) -> Answer {
        self.error.map_or(Ok(self.result.unwrap_or_default()), Err)
    }
}

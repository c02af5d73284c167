//! What a tree can be asked, by its user and by its driver.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Approval, Call, ContextSummary, Excerpt, NodeStart, Progress, Reuse, Totals, TreeEnding, TreeSpec};
use crate::{Error, Money, Token, Tokens, TreeId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TreeCommand {
    Begin(Box<Begin>),
    Cancel,
    /// All that waits for approval.
    Approve,
    /// From a driver that has just started. Earlier drivers are refused from then on.
    Claim {
        round: u32,
        driver: Token,
    },
    Step(Token, Box<Step>),
    /// From its team.
    Halt(TreeEnding),
    /// From another node: its own has been silent for too long.
    HostLost,
    /// Its timer has fired, or there is something to clear up.
    Wake,
}

/// A start or, from the second round on, a resumption. An ended tree has left memory, so this
/// brings back what the read models knew of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Begin {
    pub spec: Arc<TreeSpec>,
    pub round: u32,
    pub so_far: Totals,
    pub was_completed: bool,
}

/// Each is safe to repeat, and is answered with a [`Verdict`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    NoteContext(ContextSummary),
    NoteProgress(Progress),
    AskApproval(Approval),
    StartNode(NodeStart),
    FinishNode(Token, Result<Excerpt, Error>),
    StartCall(Call),
    FinishCall(Settlement),
    ReuseCall(Reuse),
    /// `text` is the answer if the tree ends as completed, and else what the root had.
    Release {
        ending: TreeEnding,
        text: Option<Excerpt>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settlement {
    pub call: Token,
    /// `None` when nobody knows.
    pub used: Option<(Tokens, Money)>,
    pub prompt: Option<Excerpt>,
    pub reply: Result<Excerpt, Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Go,
    /// Ask again when other calls have settled.
    Wait,
    /// The tree is ending, or has another driver.
    Stop,
}

/// The place in a tree for which an agent is the sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Seat {
    pub tree: TreeId,
    pub node: Token,
    pub driver: Token,
}

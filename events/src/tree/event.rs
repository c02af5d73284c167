//! Everything that can happen to a tree. The JSON of these types is kept for ever: add, never change.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Excerpt, TreeEnding, TreeSpec, TreeState};
use crate::{Error, Money, Timestamp, Token, Tokens, text::words};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "data")]
pub enum TreeEvent {
    #[serde(rename = "tree.started")]
    Started { spec: Arc<TreeSpec>, deadline: Timestamp },
    /// It had ended without an answer, and goes on from there.
    #[serde(rename = "tree.resumed")]
    Resumed { spec: Arc<TreeSpec>, deadline: Timestamp, round: u32, so_far: Totals },
    /// A driver has taken it on. The nodes that an earlier one left unfinished start again.
    #[serde(rename = "tree.claimed")]
    Claimed { driver: Token },
    #[serde(rename = "tree.context_opened")]
    ContextOpened(ContextSummary),
    #[serde(rename = "tree.progressed")]
    Progressed(Progress),
    #[serde(rename = "tree.approval_requested")]
    ApprovalRequested(Approval),
    #[serde(rename = "tree.approved")]
    Approved { approvals: Vec<Token> },
    #[serde(rename = "tree.stopping")]
    Stopping(TreeEnding),
    /// Its driver has let go. It ends once its calls are settled and its sandboxes have gone.
    #[serde(rename = "tree.released")]
    Released { text: Option<Excerpt> },
    #[serde(rename = "tree.finished")]
    Finished(TreeEnd),

    #[serde(rename = "node.started")]
    NodeStarted(NodeStart),
    /// It has one of `answer` and `error`.
    #[serde(rename = "node.finished")]
    NodeFinished { node: Token, answer: Option<Excerpt>, error: Option<Error> },

    #[serde(rename = "call.started")]
    CallStarted(Call),
    #[serde(rename = "call.finished")]
    CallFinished(CallEnd),
    /// The cache answered, for nothing.
    #[serde(rename = "call.reused")]
    CallReused(Reuse),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    pub model_cost: Money,
    pub sandbox_cost: Money,
    /// Retries are not counted.
    pub calls: u32,
}

impl Totals {
    pub fn cost(self) -> Money {
        self.model_cost + self.sandbox_cost
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TreeEnd {
    pub state: TreeState,
    #[serde(flatten)]
    pub ending: TreeEnding,
    /// Only when it completed.
    pub answer: Option<Excerpt>,
    /// What the root had when it was stopped. It is no answer.
    pub partial: Option<Excerpt>,
    pub cost: Money,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ContextSummary {
    /// Of its text.
    pub digest: String,
    pub characters: u64,
    pub lines: u64,
    pub files: u64,
    pub skipped: u64,
    /// The first few, each with its reason.
    pub skipped_files: Vec<String>,
}

/// Of something slow, such as reading a context or indexing it. It is over when `done` is `total`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    pub activity: String,
    pub done: u64,
    pub total: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub id: Token,
    pub node: Token,
    pub calls: u32,
    /// The most that they can cost.
    pub cost: Money,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeStart {
    /// The same whenever the same code asks for the same child again.
    pub node: Token,
    pub parent: Option<Token>,
    /// The parent's turn that asked for it.
    pub turn: u32,
    /// The root's is 1.
    pub depth: u32,
    /// Of its query and its context.
    pub digest: Token,
    pub model: String,
    /// The start of its query.
    pub title: String,
    /// Of its context.
    pub characters: u64,
}

words! {
    Purpose {
        /// The node's own model, asked for its next step.
        Turn = "turn",
        /// Asked for by the node's code.
        Query = "query",
        Embedding = "embedding",
    }
}

/// Which request of which node it is. After a crash, this is what the record is searched by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Exchange {
    pub node: Token,
    /// Counts the node's turns, from 1.
    pub turn: u32,
    pub purpose: Purpose,
    pub model: String,
    /// Of the request, its model included.
    pub digest: Token,
    /// How often the node had made the same request before.
    pub occurrence: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Call {
    pub call: Token,
    #[serde(flatten)]
    pub exchange: Exchange,
    /// Counts from 1.
    pub attempt: u32,
    /// The most that it can cost. Null for a model that has no price.
    pub hold: Option<Money>,
    pub approval: Option<Token>,
    /// The code, run again, asked for something that it had not asked for at this point before.
    pub diverged: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CallEnd {
    pub call: Token,
    #[serde(flatten)]
    pub exchange: Exchange,
    pub at: Timestamp,
    pub tokens: Tokens,
    pub cost: Money,
    /// Its usage is unknown, so it cost its whole hold.
    pub estimated: bool,
    /// The part of `cost` that was beyond its hold.
    pub overrun: Money,
    /// The last message that the model was sent, without its middle if it was long.
    pub prompt: Option<Excerpt>,
    /// It has one of `reply` and `error`. A retryable error was not passed on to the node.
    pub reply: Option<Excerpt>,
    pub error: Option<Error>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reuse {
    #[serde(flatten)]
    pub exchange: Exchange,
    pub prompt: Option<Excerpt>,
    pub reply: Excerpt,
    /// What the earlier call cost.
    pub saved: Money,
}

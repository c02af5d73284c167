//! What a tree, or a part of one, has used.

use std::ops::AddAssign;

use godel_events::{Money, Tokens, tree::TreeEvent};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Bill {
    /// The sum of the next two.
    pub cost: Money,
    pub model_cost: Money,
    /// What has been charged, plus what has accrued under leases.
    pub sandbox_cost: Money,
    /// Retries and cache hits are not counted.
    pub calls: u32,
    pub tokens: Tokens,
    pub cache_hits: u32,
}

impl Bill {
    pub(crate) fn for_sandbox(cost: Money) -> Self {
        Self { cost, sandbox_cost: cost, ..Self::default() }
    }

    /// What the event adds.
    pub(crate) fn of(event: &TreeEvent) -> Self {
        let nothing = Self::default();
        match event {
            TreeEvent::CallStarted(call) => Self { calls: (call.attempt == 1).into(), ..nothing },
            TreeEvent::CallFinished(end) => {
                Self { cost: end.cost, model_cost: end.cost, tokens: end.tokens, ..nothing }
            }
            TreeEvent::CallReused(_) => Self { cache_hits: 1, ..nothing },
            _ => nothing,
        }
    }
}

impl AddAssign for Bill {
    fn add_assign(&mut self, other: Self) {
        self.cost += other.cost;
        self.model_cost += other.model_cost;
        self.sandbox_cost += other.sandbox_cost;
        self.calls = self.calls.saturating_add(other.calls);
        self.tokens += other.tokens;
        self.cache_hits = self.cache_hits.saturating_add(other.cache_hits);
    }
}

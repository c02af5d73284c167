//! What earlier drivers of a tree have paid for.

use std::collections::HashMap;

use godel_events::{
    Error, Token,
    tree::{Excerpt, Exchange, Purpose, TreeEvent},
};

type Outcome = Result<Excerpt, Error>;
/// A node, a request and its occurrence.
type Key = (Token, Token, u32);

#[derive(Default)]
pub(super) struct Memory {
    /// The digest of the context that it is about.
    pub context: Option<String>,
    calls: HashMap<Key, Outcome>,
    attempts: HashMap<Key, u32>,
    nodes: HashMap<Token, Outcome>,
    /// The last turn for which each node's model has replied.
    turns: HashMap<Token, u32>,
}

impl Memory {
    pub fn of(history: Vec<TreeEvent>) -> Self {
        let mut memory = Self::default();
        for event in history {
            match event {
                TreeEvent::ContextOpened(summary) => memory.context = Some(summary.digest),
                TreeEvent::CallFinished(end) => {
                    *memory.attempts.entry(key_of(&end.exchange)).or_default() += 1;
                    memory.note_call(end.exchange, lasting(end.reply, end.error));
                }
                TreeEvent::CallReused(reuse) => memory.note_call(reuse.exchange, Some(Ok(reuse.reply))),
                TreeEvent::NodeFinished { node, answer, error } => {
                    memory.nodes.extend(lasting(answer, error).map(|outcome| (node, outcome)));
                }
                _ => {}
            }
        }
        memory
    }

    fn note_call(&mut self, exchange: Exchange, outcome: Option<Outcome>) {
        let Some(outcome) = outcome else { return };
        if exchange.purpose == Purpose::Turn && outcome.is_ok() {
            self.turns.insert(exchange.node.clone(), exchange.turn);
        }
        self.calls.insert(key_of(&exchange), outcome);
    }

    pub fn answer_of(&self, node: &Token) -> Option<&Excerpt> {
        self.nodes.get(node)?.as_ref().ok()
    }

    pub fn call(&self, asked: &Exchange) -> Option<&Outcome> {
        let outcome = self.calls.get(&key_of(asked));
        self.binding(outcome, &asked.node, asked.turn)
    }

    /// So that a call that a crash cut off is not counted twice.
    pub fn attempts_at(&self, asked: &Exchange) -> u32 {
        self.attempts.get(&key_of(asked)).copied().unwrap_or_default()
    }

    pub fn child(&self, child: &Token, parent: &Token, turn: u32) -> Option<&Outcome> {
        self.binding(self.nodes.get(child), parent, turn)
    }

    /// Whether a request that is not in the record should have been, since its node had got further.
    pub fn diverges(&self, asked: &Exchange) -> bool {
        self.went_past(&asked.node, asked.turn - u32::from(asked.purpose == Purpose::Turn))
    }

    /// A failure is repeated if later turns were built on it. Otherwise it gets another try.
    fn binding<'a>(&self, outcome: Option<&'a Outcome>, node: &Token, turn: u32) -> Option<&'a Outcome> {
        outcome.filter(|outcome| outcome.is_ok() || self.went_past(node, turn))
    }

    fn went_past(&self, node: &Token, turn: u32) -> bool {
        self.turns.get(node).is_some_and(|last| *last > turn)
    }
}

fn key_of(exchange: &Exchange) -> Key {
    (exchange.node.clone(), exchange.digest.clone(), exchange.occurrence)
}

/// A retryable error never reached the code.
fn lasting(text: Option<Excerpt>, error: Option<Error>) -> Option<Outcome> {
    text.map(Ok).or_else(|| error.filter(|error| !error.retryable).map(Err))
}

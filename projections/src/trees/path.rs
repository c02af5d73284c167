//! The critical path: the chain of calls and code that a tree's time was spent waiting for.

use std::collections::HashMap;

use godel_events::{Error, Span, Timestamp, Token, TreeId, tree::Purpose};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CallView, NodeView, node::Node};
use crate::{Projections, sql::Statements};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Toil {
    /// The node's own model wrote its next step.
    Turn,
    /// Calls that its code made, one after another.
    Calls,
    /// All else: its code, its sandbox's start, and waits for a slot, money or approval.
    Code,
}

/// A part of the critical path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Stretch {
    pub node: Token,
    pub turn: u32,
    pub toil: Toil,
    pub calls: u32,
    pub took: Span,
}

impl Projections {
    /// From the root's start to its end, or to `now`.
    pub async fn critical_path(&self, tree: &TreeId, now: Timestamp) -> Result<Vec<Stretch>, Error> {
        let id = tree.clone();
        self.query_in(Some(id.slot()), move |db| {
            let Some(tree) = super::by_id(db, None, &id)? else { return Ok(Vec::new()) };
            let nodes = db.documents("SELECT node FROM nodes WHERE tree = ? ORDER BY sequence", [id.as_str()])?;
            let nodes: Vec<_> = nodes.into_iter().map(|node: Node| node.view_in(&tree)).collect();
            let calls = db.documents("SELECT call FROM calls WHERE tree = ?", [id.as_str()])?;
            Ok(trace(&nodes, &calls, now))
        })
        .await
    }
}

/// Something that a node waited for.
struct Wait<'a> {
    from: Timestamp,
    to: Timestamp,
    turn: u32,
    on: Awaited<'a>,
}

enum Awaited<'a> {
    Call(Purpose),
    Child(&'a NodeView),
}

#[derive(Default)]
struct Tracer<'a> {
    waits: HashMap<&'a Token, Vec<Wait<'a>>>,
    /// Latest first.
    path: Vec<Stretch>,
}

fn trace(nodes: &[NodeView], calls: &[CallView], now: Timestamp) -> Vec<Stretch> {
    let mut tracer = Tracer::default();
    for CallView { node, turn, purpose, started_at, ended_at, .. } in calls {
        let wait = Wait { from: *started_at, to: ended_at.unwrap_or(now), turn: *turn, on: Awaited::Call(*purpose) };
        tracer.waits.entry(node).or_default().push(wait);
    }
    for child in nodes {
        let (from, to) = (child.started_at, child.ended_at.unwrap_or(now));
        if let Some(parent) = &child.parent {
            tracer.waits.entry(parent).or_default().push(Wait {
                from,
                to,
                turn: child.turn,
                on: Awaited::Child(child),
            });
        }
    }
    if let Some(root) = nodes.first() {
        tracer.walk_back(root, root.ended_at.unwrap_or(now));
    }
    tracer.path.into_iter().rev().collect()
}

impl Tracer<'_> {
    /// At each point, the node had been waiting for whatever ended last before it.
    fn walk_back(&mut self, node: &NodeView, end: Timestamp) {
        let mut waits = self.waits.remove(&node.id).unwrap_or_default();
        waits.iter_mut().for_each(|wait| wait.to = wait.to.min(end));
        waits.sort_by_key(|wait| (std::cmp::Reverse(wait.to), wait.from));
        let mut time = end;
        for Wait { from, to, turn, on } in waits {
            if to > time || from > to {
                continue;
            }
            self.add(node, turn, Toil::Code, time - to);
            match on {
                Awaited::Call(Purpose::Turn) => self.add(node, turn, Toil::Turn, to - from),
                Awaited::Call(_) => self.add(node, turn, Toil::Calls, to - from),
                Awaited::Child(child) => self.walk_back(child, to),
            }
            time = from;
        }
        self.add(node, 0, Toil::Code, time - node.started_at);
    }

    /// A turn's calls and the code between them make two stretches, however often they alternate.
    fn add(&mut self, node: &NodeView, turn: u32, toil: Toil, took: Span) {
        let calls = u32::from(toil != Toil::Code);
        let mut same_turn = self.path.iter_mut().rev().take_while(|known| known.node == node.id && known.turn == turn);
        match same_turn.find(|known| known.toil == toil) {
            Some(known) => (known.calls, known.took) = (known.calls + calls, known.took + took),
            None if calls == 0 && took == Span::ZERO => {}
            None => self.path.push(Stretch { node: node.id.clone(), turn, toil, calls, took }),
        }
    }
}

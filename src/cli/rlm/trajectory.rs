//! What a tree's nodes did, turn by turn: their code, its calls and its output.

use std::collections::{BTreeMap, HashMap, HashSet};

use godel_events::{Token, TreeId, tree::Purpose};
use godel_projections::{CallState, CallView, NodeView};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    outline,
    words::{self, counted},
};
use crate::{
    cli::{
        Session,
        print::{self, dollars, rough_span},
    },
    http::{TreeCall, TreeNode},
};

// What is told of a tree unless all of it was asked for.
const MAX_NODES: usize = 5;
const MAX_CALLS_A_TURN: usize = 5;
const MAX_LINES: usize = 24;
const MAX_LINE_CHARS: usize = 160;

const CALLS_A_REQUEST: usize = 200;

#[derive(Serialize)]
pub struct Trajectory {
    pub nodes: Vec<TreeNode>,
    calls: Vec<TreeCall>,
    #[serde(skip)]
    is_whole: bool,
}

/// The calls of one node: first the attempts at each turn, then what that turn's code asked for.
type Turns<'a> = BTreeMap<(u32, Purpose), Vec<&'a TreeCall>>;
/// By the parent and the turn that asked for them.
type Children<'a> = HashMap<(Option<&'a Token>, u32), Vec<&'a NodeView>>;

impl Trajectory {
    /// Unless `is_whole`, only the calls that will be told have their texts.
    pub async fn fetch(session: &Session, id: &TreeId, is_whole: bool) -> anyhow::Result<Self> {
        let (nodes_path, path) = (format!("/trees/{id}/nodes"), format!("/trees/{id}/calls"));
        let of_call = |call: &TreeCall| call.view.sequence;
        let calls = pages(session, &path, None, is_whole, of_call).await?;
        let nodes = pages(session, &nodes_path, None, true, |node: &TreeNode| node.view.sequence).await?;
        let mut trajectory = Self { nodes, calls, is_whole };
        if !is_whole {
            for sequences in trajectory.to_tell().chunks(CALLS_A_REQUEST) {
                for call in pages(session, &path, Some(sequences.join(",")), true, of_call).await? {
                    if let Ok(place) = trajectory.calls.binary_search_by_key(&of_call(&call), of_call) {
                        trajectory.calls[place] = call;
                    }
                }
            }
        }
        Ok(trajectory)
    }

    pub fn tell(&self) -> String {
        let (mut turns, chosen) = (self.turns(), self.chosen());
        let mut children = Children::new();
        for TreeNode { view, .. } in &self.nodes {
            children.entry((view.parent.as_ref(), view.turn)).or_default().push(view);
        }
        let nodes = self.nodes.iter().filter(|node| chosen.contains(&node.view.id));
        let mut told: Vec<_> = nodes
            .map(|node| self.tell_node(node, &turns.remove(&node.view.id).unwrap_or_default(), &children))
            .collect();
        if self.nodes.len() > chosen.len() {
            told.push(format!("… the {} dearest of {} nodes; --full has all\n", chosen.len(), self.nodes.len()));
        }
        told.join("\n")
    }

    fn chosen(&self) -> HashSet<&Token> {
        let nodes = outline::dearest(self.nodes.iter().map(|node| &node.view), self.at_most(MAX_NODES));
        nodes.into_iter().map(|node| &node.id).collect()
    }

    fn turns(&self) -> HashMap<&Token, Turns<'_>> {
        let mut by_node = HashMap::<_, Turns>::new();
        for call in &self.calls {
            by_node
                .entry(&call.view.node)
                .or_default()
                .entry((call.view.turn, call.view.purpose))
                .or_default()
                .push(call);
        }
        by_node
    }

    /// Of a turn's attempts the last matter most, and of its other calls the first.
    fn sample<'a>(&self, purpose: Purpose, calls: &'a [&'a TreeCall]) -> &'a [&'a TreeCall] {
        let count = calls.len().min(self.at_most(MAX_CALLS_A_TURN));
        if purpose == Purpose::Turn { &calls[calls.len() - count..] } else { &calls[..count] }
    }

    fn to_tell(&self) -> Vec<String> {
        let (turns, chosen) = (self.turns(), self.chosen());
        let groups = chosen.iter().filter_map(|node| turns.get(node)).flatten();
        let calls = groups.flat_map(|((_, purpose), calls)| self.sample(*purpose, calls));
        calls.map(|call| call.view.sequence.to_string()).collect()
    }

    fn tell_node(&self, TreeNode { view: node, answer }: &TreeNode, turns: &Turns, children: &Children) -> String {
        let NodeView { id, parent, turn, title, characters, .. } = node;
        let origin = parent.as_ref().map(|parent| format!(", from turn {turn} of {}", words::short(parent)));
        let (size, title) = (counted(*characters, "character"), words::one_line(title, MAX_LINE_CHARS));
        let mut told = format!("NODE {}{}, over {size}: {title}\n", words::short(id), origin.unwrap_or_default());
        for (&(turn, purpose), calls) in turns {
            let sample = self.sample(purpose, calls);
            told += &match purpose {
                Purpose::Turn => self.tell_turn(turn, sample),
                _ => sample.iter().map(|call| self.tell_call(call)).collect(),
            };
            told += &left_out(calls.len() - sample.len());
            if purpose == Purpose::Turn {
                told += &self.tell_children(children.get(&(Some(id), turn)).map(Vec::as_slice).unwrap_or_default());
            }
        }
        told += &self.passage("  answer", "    │ ", answer.as_deref());
        told + &self.passage("  failed", "    │ ", node.error.as_ref().map(|error| error.message.as_str()))
    }

    /// What the model was sent for a turn is the output of the one before.
    fn tell_turn(&self, turn: u32, attempts: &[&TreeCall]) -> String {
        let sent = attempts.iter().find_map(|attempt| attempt.prompt.as_deref()).filter(|_| turn > 1 || self.is_whole);
        let attempts = attempts.iter().map(|TreeCall { view, reply, .. }| {
            format!("  turn {turn}: {}\n{}", figures(view), self.quote("    │ ", reply.as_deref()))
        });
        self.passage(if turn > 1 { "  output" } else { "  task" }, "    │ ", sent) + &attempts.collect::<String>()
    }

    fn tell_children(&self, children: &[&NodeView]) -> String {
        let count = children.len().min(self.at_most(MAX_CALLS_A_TURN));
        let lines = children[..count].iter().map(|NodeView { id, state, subtree, title, .. }| {
            let (id, title) = (words::short(id), words::one_line(title, MAX_LINE_CHARS / 2));
            format!("    child {id}: {state}, {}: {title}\n", dollars(subtree.cost))
        });
        lines.collect::<String>() + &left_out(children.len() - count)
    }

    fn tell_call(&self, TreeCall { view, prompt, reply }: &TreeCall) -> String {
        // An embedding's reply is a vector.
        let texts = [("      > ", prompt), ("      < ", reply)].into_iter().filter(|_| view.purpose == Purpose::Query);
        let texts = texts.map(|(margin, text)| match text {
            Some(text) if !self.is_whole => format!("{margin}{}\n", words::one_line(text, MAX_LINE_CHARS)),
            text => self.quote(margin, text.as_deref()),
        });
        format!("    {}: {}\n{}", view.purpose, figures(view), texts.collect::<String>())
    }

    fn passage(&self, heading: &str, margin: &str, text: Option<&str>) -> String {
        text.map(|text| format!("{heading}:\n{}", self.quote(margin, Some(text)))).unwrap_or_default()
    }

    /// A long text loses its middle.
    fn quote(&self, margin: &str, text: Option<&str>) -> String {
        let text = print::readable(text.unwrap_or_default());
        let mut lines: Vec<_> = text.lines().map(|line| words::cut(line, self.at_most(MAX_LINE_CHARS))).collect();
        if lines.len() > self.at_most(MAX_LINES + 1) {
            let middle = MAX_LINES / 2..lines.len() - MAX_LINES / 2;
            lines.splice(middle.clone(), [format!("… {} more lines; --full has all", middle.len())]);
        }
        lines.iter().map(|line| format!("{margin}{line}\n")).collect()
    }

    fn at_most(&self, limit: usize) -> usize {
        if self.is_whole { usize::MAX } else { limit }
    }
}

fn left_out(count: usize) -> String {
    if count == 0 { String::new() } else { format!("    … and {count} more; --full has all\n") }
}

fn figures(call: &CallView) -> String {
    let mut figures = vec![call.model.clone()];
    match (call.state, call.ended_at) {
        (CallState::Reused, _) => figures.push(format!("from the cache, saving {}", dollars(call.saved))),
        (_, None) => figures.push("in flight".into()),
        (_, Some(end)) => figures.extend([
            format!("{} tokens", words::token_count(call.tokens)),
            dollars(call.cost) + if call.estimated { " (estimated)" } else { "" },
            rough_span(end - call.started_at).to_string(),
        ]),
    }
    figures.extend((call.attempt > 1).then(|| format!("attempt {}", call.attempt)));
    figures.extend(call.diverged.then(|| "diverged".into()));
    figures.extend(call.error.as_ref().map(|error| format!("failed: {error}")));
    print::harmless(&figures.join(", "))
}

async fn pages<T: DeserializeOwned>(
    session: &Session,
    path: &str,
    only: Option<String>,
    texts: bool,
    sequence: fn(&T) -> u64,
) -> anyhow::Result<Vec<T>> {
    let mut all = Vec::new();
    loop {
        let query = (("only", &only), ("texts", texts), ("after", all.last().map(sequence)));
        let page: Vec<T> = session.get(path, &query).await?;
        if page.is_empty() {
            return Ok(all);
        }
        all.extend(page);
    }
}

//! Nodes in the shape of their tree.

use std::collections::{HashMap, HashSet};

use godel_events::Token;
use godel_projections::NodeView;

type Children<'a> = HashMap<Option<&'a Token>, Vec<&'a NodeView>>;

/// Each node follows its parent, with the lines that lead to it. One whose parent is missing stands at the top.
pub fn arrange<'a>(nodes: impl IntoIterator<Item = &'a NodeView>) -> Vec<(String, &'a NodeView)> {
    let (mut children, mut seen, mut lines) = (Children::new(), HashSet::new(), Vec::new());
    for node in nodes {
        children.entry(node.parent.as_ref().filter(|parent| seen.contains(parent))).or_default().push(node);
        seen.insert(&node.id);
    }
    for top in children.get(&None).into_iter().flatten() {
        lines.push((String::new(), *top));
        descend(&children, top, "", &mut lines);
    }
    lines
}

fn descend<'a>(children: &Children<'a>, from: &'a NodeView, trunk: &str, lines: &mut Vec<(String, &'a NodeView)>) {
    let own = children.get(&Some(&from.id)).map(Vec::as_slice).unwrap_or_default();
    for (number, child) in (1..).zip(own) {
        let (branch, below) = if number == own.len() { ("└ ", "  ") } else { ("├ ", "│ ") };
        lines.push((format!("{trunk}{branch}"), child));
        descend(children, child, &format!("{trunk}{below}"), lines);
    }
}

/// The nodes with the dearest subtrees, in their order. No parent is left out before its child.
pub fn dearest<'a>(nodes: impl IntoIterator<Item = &'a NodeView>, count: usize) -> Vec<&'a NodeView> {
    let mut chosen = Vec::from_iter(nodes);
    chosen.sort_by_key(|node| std::cmp::Reverse(node.subtree.cost));
    chosen.truncate(count);
    chosen.sort_by_key(|node| node.sequence);
    chosen
}

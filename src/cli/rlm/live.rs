//! A running tree, drawn on stderr if that is a terminal.

use std::{collections::BTreeMap, convert::Infallible, future::pending, time::Duration};

use godel_events::{Span, TreeId, tree::Progress};
use godel_projections::{NodeView, TreeView};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::{fetch, outline, words};
use crate::cli::{
    Session,
    print::{self, dollars, row},
    terminal,
};

const REFRESH: Duration = Duration::from_millis(250);
const MAX_NODES: usize = 12;
const MAX_BARS: usize = 3;
/// Beside its nodes: the heading, the count of other nodes, the bars and the cursor.
const OTHER_LINES: usize = MAX_BARS + 3;

/// Leaves nothing on the screen when it is dropped.
pub struct Live(MultiProgress);

impl Live {
    pub fn on_stderr() -> Self {
        Self(MultiProgress::new())
    }

    pub fn remark(&self, remark: &str) {
        self.0.suspend(|| print::remark(remark));
    }

    pub async fn keep_fresh(&self, session: &Session, id: &TreeId) -> Infallible {
        if self.0.is_hidden() {
            return pending().await;
        }
        let _quiet = terminal::QuietControls::begin();
        let (block, mut bars) = (self.add("{spinner} {msg}"), BTreeMap::new());
        loop {
            tokio::time::sleep(REFRESH).await;
            let size = terminal::size();
            let limit = usize::from(size.rows).saturating_sub(OTHER_LINES).min(MAX_NODES);
            let (path, query) = (format!("/trees/{id}/nodes"), (("running", true), ("limit", limit)));
            // Whoever waits for its end meets the same failure, and reports it.
            if let Ok((tree, nodes)) = tokio::try_join!(fetch(session, id), session.get::<Vec<_>>(&path, &query)) {
                block.set_message(picture(&tree.view, &nodes, usize::from(size.cols).saturating_sub(3)));
                block.tick();
                self.show_progress(&mut bars, &tree.view.progress);
            }
        }
    }

    fn show_progress(&self, bars: &mut BTreeMap<String, ProgressBar>, under_way: &[Progress]) {
        let under_way = &under_way[..under_way.len().min(MAX_BARS)];
        bars.retain(|activity, bar| {
            let goes_on = under_way.iter().any(|progress| progress.activity == *activity);
            if !goes_on {
                self.0.remove(bar);
            }
            goes_on
        });
        for Progress { activity, done, total } in under_way {
            let bar = bars.entry(activity.clone()).or_insert_with(|| self.add("  {msg} {wide_bar} {percent:>3}%"));
            bar.update(|state| {
                state.set_len(*total);
                state.set_pos(*done);
            });
            bar.set_message(words::one_line(activity, 30));
        }
    }

    fn add(&self, template: &str) -> ProgressBar {
        let style = ProgressStyle::with_template(template).expect("the templates are constants");
        self.0.add(ProgressBar::no_length().with_style(style))
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.0.clear().ok();
    }
}

/// The tree's totals, and under them those of each node's subtree.
fn picture(tree: &TreeView, running: &[NodeView], width: usize) -> String {
    let budget = tree.limits.budget.map(|limit| format!(" of {}", dollars(limit))).unwrap_or_default();
    // The nodes were read a moment apart from the tree, and no part should seem larger than the whole.
    let bill = running.first().filter(|node| node.parent.is_none()).map_or(tree.bill, |root| root.subtree);
    let heading = format!(
        "{} {}  {} ({} in flight)  {} tokens  {}{budget}\n",
        tree.state,
        Span::from_secs(words::age(tree).millis() / 1000),
        words::counted(bill.calls, "call"),
        tree.calls_in_flight,
        words::token_count(bill.tokens),
        words::rough_dollars(bill.cost),
    );
    let nodes = outline::arrange(running).into_iter().map(|(branch, node)| {
        row![
            format!("  {branch}{}", words::one_line(&node.title, width.saturating_sub(60).clamp(12, 48))),
            format!("turn {}", node.turns),
            words::counted(node.subtree.calls, "call"),
            format!("{} tokens", words::token_count(node.subtree.tokens)),
            words::rough_dollars(node.subtree.cost),
        ]
    });
    let (unseen, over) = (tree.running_nodes as usize, tree.nodes - tree.running_nodes);
    let rest = match (unseen.saturating_sub(running.len()), over) {
        (0, 0) => String::new(),
        (0, over) => format!("  … and {over} finished"),
        (unseen, over) => format!("  … and {unseen} more running, {over} finished"),
    };
    let whole = heading + &print::table(nodes) + &rest;
    whole.lines().map(|line| words::cut(line, width)).collect::<Vec<_>>().join("\n")
}

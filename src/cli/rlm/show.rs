//! `rlm show`: where a tree's money and time went.

use godel_events::{Money, Span, Tokens, TreeId, tree::Origin};
use godel_projections::{Bill, NodeView, Stretch, Toil, TreeView};
use serde_json::json;

use super::{
    ending, fetch, outline,
    trajectory::Trajectory,
    words::{self, counted},
};
use crate::{
    cli::{
        Session,
        print::{self, dollars, or_dash, rough_span, row},
    },
    http::{Analysis, Saving, Tree},
};

const MAX_NODES: usize = 30;
const MAX_STRETCHES: usize = 12;

pub async fn show(session: &Session, id: &TreeId, full: bool) -> anyhow::Result<()> {
    let tree = ending::whole(session, fetch(session, id).await?).await?;
    let analysis: Analysis = session.get(&format!("/trees/{id}/analysis"), &()).await?;
    let trajectory = Trajectory::fetch(session, id, full || session.common.json).await?;
    if session.common.json {
        let mut whole = json!(tree);
        (whole["analysis"], whole["trajectory"]) = (json!(analysis), json!(trajectory));
        return print::json(&whole);
    }
    let nodes: Vec<_> = trajectory.nodes.iter().map(|node| node.view.clone()).collect();
    let next = if tree.view.state.has_ended() && tree.view.answer_excerpt.is_none() {
        Some(ending::way_on(session, &tree.view).await)
    } else {
        None
    };
    let sections = [
        print::facts(facts(&tree).into_iter().chain(savings(&tree.view, &analysis)).chain([("to go on", next)])),
        model_table(&tree.view),
        node_table(&nodes, if full { usize::MAX } else { MAX_NODES }),
        critical_path(&analysis.critical_path, if full { usize::MAX } else { MAX_STRETCHES }),
        trajectory.tell(),
    ];
    print::text(&sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n"))
}

fn facts(Tree { view: tree, answer, partial, .. }: &Tree) -> Vec<(&'static str, Option<String>)> {
    let origin = match &tree.origin {
        Origin::Uri(uri) => uri.clone(),
        Origin::Stored(blob) => format!("blob:{}", blob.hash),
    };
    let size = tree.context.as_ref().map(|context| {
        let parts = [(context.characters, "character"), (context.lines, "line"), (context.files, "file")];
        format!(" ({})", parts.map(|(count, noun)| counted(count, noun)).join(", "))
    });
    let others = [(tree.calls_in_flight, "in flight"), (tree.retries, "repeated after a failure")];
    let others = others.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
    let some = |count: u32, fact: String| (count > 0).then(|| format!("{} {fact}", counted(count, "call")));
    let line = |text: &String| words::one_line(text, 200);
    vec![
        ("id", Some(tree.id.to_string())),
        ("team", Some(tree.team.to_string())),
        ("state", Some(words::state(tree))),
        ("message", tree.message.clone()),
        ("question", Some(line(&tree.question))),
        ("answer", answer.as_ref().map(line)),
        ("partial", partial.as_ref().map(line)),
        ("context", Some(origin + &size.unwrap_or_default())),
        ("skipped", tree.context.as_ref().and_then(words::skipped)),
        ("to approve", (!tree.approvals.is_empty()).then(|| words::approvals(&tree.approvals))),
        ("time", Some(words::age(tree).to_string())),
        ("resumed", (tree.round > 1).then(|| counted(tree.round - 1, "time"))),
        ("calls", Some(format!("{} of {}{}", tree.bill.calls, tree.limits.max_calls, others.collect::<String>()))),
        ("cost", Some(words::cost(tree.bill))),
        ("budget", tree.limits.budget.map(dollars)),
        (
            "failures",
            tree.last_failure
                .as_ref()
                .map(|last| format!("{}, the last with: {}", tree.failures, print::harmless(last))),
        ),
        ("estimated", some(tree.estimates, format!("of unknown usage, charged {}", dollars(tree.estimated_cost)))),
        ("overrun", (tree.overrun > Money::ZERO).then(|| format!("{} beyond what was held", dollars(tree.overrun)))),
        ("diverged", some(tree.divergences, "that the code made only when it ran again".into())),
    ]
}

fn savings(tree: &TreeView, analysis: &Analysis) -> Vec<(&'static str, Option<String>)> {
    let repeats = counted(tree.repeats, "repeated call");
    let cache = match (tree.cache, tree.repeats) {
        (true, _) => format!("{} saved {}", counted(tree.bill.cache_hits, "hit"), dollars(tree.cache_saved)),
        (false, 0) => "off, and no call was a repeat".into(),
        (false, _) => format!("off; --cache would have saved {} on {repeats}", dollars(tree.repeated_cost)),
    };
    let cheaper = analysis.cheaper_models.iter().map(|Saving { model, instead_of, saving }| {
        ("cheaper", Some(format!("{model} for {instead_of} would have saved {} on the same tokens", dollars(*saving))))
    });
    [("cache", Some(cache))].into_iter().chain(cheaper).collect()
}

fn model_table(tree: &TreeView) -> String {
    let rows = tree.by_model.iter().map(|(model, Bill { calls, tokens, cost, .. })| {
        let Tokens { input, cache_read, cache_write, output } = tokens;
        row![model, calls, input, cache_read, cache_write, output, dollars(*cost)]
    });
    headed(row!["MODEL", "CALLS", "INPUT", "CACHE READ", "CACHE WRITE", "OUTPUT", "COST"], rows.collect())
}

fn node_table(nodes: &[NodeView], limit: usize) -> String {
    let rows = outline::arrange(outline::dearest(nodes, limit)).into_iter().map(|(branch, node)| {
        row![
            branch + &words::short(&node.id),
            node.state,
            node.turns,
            node.bill.calls,
            or_dash(node.ended_at.map(|end| rough_span(end - node.started_at))),
            dollars(node.bill.model_cost),
            dollars(node.bill.sandbox_cost),
            dollars(node.subtree.cost),
            words::one_line(&node.title, 40),
        ]
    });
    let header = row!["NODE", "STATE", "TURNS", "CALLS", "TIME", "MODELS", "SANDBOX", "SUBTREE", "QUERY"];
    let failed = nodes.iter().filter(|node| node.error.is_some()).count();
    let rest = format!("… the {limit} dearest of {} nodes, of which {failed} failed; --full has all\n", nodes.len());
    headed(header, rows.collect()) + if nodes.len() > limit { &rest } else { "" }
}

fn critical_path(path: &[Stretch], limit: usize) -> String {
    let mut longest = Vec::from_iter(path.iter().enumerate());
    longest.sort_by_key(|(_, stretch)| std::cmp::Reverse(stretch.took));
    longest.truncate(limit);
    longest.sort_by_key(|(place, _)| *place);
    let rows = longest.into_iter().map(|(_, Stretch { node, turn, toil, calls, took })| {
        let what = match toil {
            Toil::Turn => "its model's turn".into(),
            Toil::Calls if *calls == 1 => "a call".into(),
            Toil::Calls => format!("{} in a row", counted(*calls, "call")),
            Toil::Code if *turn == 0 => "starting".into(),
            Toil::Code => "code, or waiting to call".into(),
        };
        row![what, words::short(node), or_dash(Some(turn).filter(|turn| **turn > 0)), rough_span(*took)]
    });
    let total = |of_code: bool| {
        let stretches = path.iter().filter(|stretch| (stretch.toil == Toil::Code) == of_code);
        rough_span(stretches.fold(Span::ZERO, |sum, stretch| sum + stretch.took))
    };
    let shown = if path.len() > limit { format!("… the {limit} longest of {}; ", path.len()) } else { String::new() };
    let sum = format!("{shown}in all, {} for models and {} for the rest\n", total(false), total(true));
    headed(row!["CRITICAL PATH", "NODE", "TURN", "TIME"], rows.collect()) + if path.is_empty() { "" } else { &sum }
}

fn headed(header: Vec<String>, rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() { String::new() } else { print::table([header].into_iter().chain(rows)) }
}

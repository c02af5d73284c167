//! What the user is given and told when a tree has ended.

use std::io::{self, IsTerminal};

use futures_util::TryStreamExt;
use godel_events::{
    Money, TreeId,
    tree::{Limits, TreeReason, TreeState},
};
use godel_projections::{TeamView, TreeView};

use super::words;
use crate::{
    cli::{FAILED, Session, print},
    http::Tree,
};

const CENT: u64 = 10_000_000;

/// Gives the exit code.
pub async fn conclude(session: &Session, tree: Tree) -> anyhow::Result<u8> {
    let tree = whole(session, tree).await?;
    let is_answered = tree.view.state == TreeState::Completed;
    if let Some(partial) = tree.partial.as_ref().filter(|partial| !partial.is_empty()) {
        print::remark(format_args!("partial, and not an answer:\n{}", print::readable(partial)));
    }
    let result = match &tree.answer {
        _ if session.common.json => print::as_json(&tree)? + "\n",
        Some(answer) if io::stdout().is_terminal() => ended(print::readable(answer)),
        answer => answer.clone().map(ended).unwrap_or_default(),
    };
    let printed = print::bytes(io::stdout(), result.into()).await;
    print::remark(words::summary(&tree.view));
    words::caveats(&tree.view).for_each(print::remark);
    if is_answered {
        return printed.map(|()| 0);
    }
    tree.view.message.iter().for_each(print::remark);
    let has_fault = matches!(
        tree.view.reason,
        Some(TreeReason::ModelFailed | TreeReason::ContextFailed | TreeReason::SandboxFailed)
    );
    let condition = if has_fault { "if that can be mended, " } else { "" };
    print::remark(format_args!("{condition}to go on, paying for no call twice: {}", way_on(session, &tree.view).await));
    if tree.view.reason == Some(TreeReason::ContextFailed) {
        print::remark("a resumed run keeps its context; for another, or for other patterns, begin a new one");
    }
    Ok(FAILED)
}

pub fn tell_how_to_follow(session: &Session, id: &TreeId) {
    let [wait, cancel] = ["wait", "cancel"].map(|verb| session.hint(&format!("rlm {verb} {id}")));
    print::remark(format_args!("{id} is left to itself; `{wait}` follows it, and `{cancel}` stops it"));
}

/// With all of a long answer.
pub async fn whole(session: &Session, mut tree: Tree) -> anyhow::Result<Tree> {
    if std::mem::take(&mut tree.truncated) {
        let (client, path) = (session.client().await?, format!("/trees/{}/answer", tree.view.id));
        let is_partial = tree.view.answer_excerpt.is_none();
        let read =
            || async { client.download(&path, &[("partial", is_partial)]).await?.map_ok(Vec::from).try_concat().await };
        let text = String::from_utf8(client.persist(read).await?)?;
        *(if is_partial { &mut tree.partial } else { &mut tree.answer }) = Some(text);
    }
    Ok(tree)
}

fn ended(text: String) -> String {
    if text.ends_with('\n') { text } else { text + "\n" }
}

/// A command that doubles whichever limit was reached.
pub async fn way_on(session: &Session, tree: &TreeView) -> String {
    let Limits { budget, max_calls, max_turns, timeout, .. } = tree.limits;
    let resume = |flag: &str| session.hint(&format!("rlm resume {}{flag}", tree.id));
    match tree.reason {
        Some(TreeReason::MaxCalls) => resume(&format!(" --max-calls {}", (max_calls * 2).min(1_000_000))),
        Some(TreeReason::MaxTurns) => resume(&format!(" --max-turns {}", (max_turns * 2).min(1000))),
        Some(TreeReason::Timeout) => resume(&format!(" --timeout {}", timeout * 2)),
        Some(TreeReason::BudgetExhausted) => {
            let team = session.get::<TeamView>(&format!("/teams/{}", tree.team), &()).await.ok().map(|it| it.budget);
            let own_left = budget.map(|limit| limit - tree.bill.cost);
            let is_tighter = |limit: &Money, spent| own_left.is_none_or(|own| *limit - spent < own);
            match team.and_then(|team| team.limit.filter(|limit| is_tighter(limit, team.spent + team.held))) {
                Some(limit) => {
                    let raise = session.hint(&format!("team set {} --budget {}", tree.team, doubled(limit)));
                    format!("{raise} && {}", resume(""))
                }
                None => resume(
                    &budget
                        .map(|limit| format!(" --budget {}", doubled(limit.max(tree.bill.cost + tree.turn_hold))))
                        .unwrap_or_default(),
                ),
            }
        }
        _ => resume(""),
    }
}

/// In whole cents, and at least one.
fn doubled(limit: Money) -> Money {
    Money::from_nanos((limit + limit).nanos().div_ceil(CENT).max(1).saturating_mul(CENT))
}

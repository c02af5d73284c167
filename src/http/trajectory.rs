//! Looking into a tree: its nodes, its calls, and what they say of its time and money.

use axum::Json;
use futures_util::{StreamExt, TryStreamExt, stream};
use godel_events::{
    Error, Model, Money, TeamName, Token, TokenPrice,
    tree::{Excerpt, TreeSpec},
};
use godel_projections::{CallFilter, CallView, NodeFilter, NodeView, Stretch, TreeView};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ask::{Ask, TeamQuery, flag, list_of, number, scoped_query, whole_page},
    failure::Answer,
    now,
    trees::READS_AT_ONCE,
};
use crate::node::Node;

/// A page ends early once its texts come to this much.
const MAX_PAGE_BYTES: u64 = 4 << 20;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TreeNode {
    #[serde(flatten)]
    pub view: NodeView,
    /// Only with `texts`.
    pub answer: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TreeCall {
    #[serde(flatten)]
    pub view: CallView,
    /// Only with `texts`, like `reply`. It is the last message that the model was sent, without its
    /// middle if it was long. A turn's holds the output of the turn before.
    pub prompt: Option<String>,
    pub reply: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Analysis {
    /// From the root's start to its end.
    pub critical_path: Vec<Stretch>,
    pub cheaper_models: Vec<Saving>,
}

/// What the tokens of one model would have cost less at the price of another.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Saving {
    pub model: String,
    pub instead_of: String,
    pub saving: Money,
}

scoped_query!(Nodes {
    /// Only those that are running.
    #[serde(default, deserialize_with = "flag")]
    running: bool,
    /// Adds their answers. These can make a page shorter, so only an empty page is the last.
    #[serde(default, deserialize_with = "flag")]
    texts: bool,
    /// The last `sequence` of the previous page.
    #[serde(default, deserialize_with = "number")]
    after: u64,
    /// At most 1,000, which is also the default.
    #[serde(default = "whole_page", deserialize_with = "number")]
    limit: usize,
});

scoped_query!(Calls {
    /// Only this node's.
    node: Option<Token>,
    /// Only those with one of these values of `sequence`, separated by commas.
    only: Option<String>,
    /// Adds their prompts and replies. These can make a page shorter, so only an empty page is the last.
    #[serde(default, deserialize_with = "flag")]
    texts: bool,
    /// The last `sequence` of the previous page.
    #[serde(default, deserialize_with = "number")]
    after: u64,
    /// At most 1,000, which is also the default.
    #[serde(default = "whole_page", deserialize_with = "number")]
    limit: usize,
});

pub async fn nodes(ask: Ask<Nodes>) -> Answer<Json<Vec<TreeNode>>> {
    let (tree, Nodes { running, texts, after, limit, .. }) = (ask.tree().await?, &ask.query);
    let filter = NodeFilter { only_running: *running, after: *after, limit: Some(*limit) };
    let page = ask.node.projections.nodes(&tree.id, filter, now()).await?;
    let excerpts = page.iter().map(|node| [node.answer_excerpt.clone().filter(|_| *texts)]);
    let texts = read(&ask.node, &tree.team, excerpts.collect()).await?;
    Ok(Json(page.into_iter().zip(texts).map(|(view, [answer])| TreeNode { view, answer }).collect()))
}

pub async fn calls(ask: Ask<Calls>) -> Answer<Json<Vec<TreeCall>>> {
    let (tree, Calls { node, only, texts, after, limit, .. }) = (ask.tree().await?, &ask.query);
    let only = only.as_deref().map(|only| list_of(Some(only)).map(str::parse).collect()).transpose();
    let only = only.map_err(|_| Error::invalid("query: only", "expected whole numbers, separated by commas"))?;
    let filter = CallFilter { node: node.clone(), only, after: *after, limit: Some(*limit) };
    let page = ask.node.projections.calls(&tree.id, filter).await?;
    let wanted = |excerpt: &Option<Excerpt>| excerpt.clone().filter(|_| *texts);
    let excerpts = page.iter().map(|call| [&call.prompt_excerpt, &call.reply_excerpt].map(wanted));
    let texts = read(&ask.node, &tree.team, excerpts.collect()).await?;
    Ok(Json(page.into_iter().zip(texts).map(|(view, [prompt, reply])| TreeCall { view, prompt, reply }).collect()))
}

pub async fn analysis(ask: Ask<TeamQuery>) -> Answer<Json<Analysis>> {
    let (tree, projections) = (ask.tree().await?, &ask.node.projections);
    let critical_path = projections.critical_path(&tree.id, now()).await?;
    let sequel = projections.tree_sequel(&tree.id).await?;
    let listed = |model: &Model| ask.node.catalog().cheaper_than(model);
    let cheaper_models = sequel.map(|(_, sequel)| savings(&tree, &sequel.spec, listed)).unwrap_or_default();
    Ok(Json(Analysis { critical_path, cheaper_models }))
}

/// The tree's own sub-model comes before any that `listed` names.
fn savings(tree: &TreeView, spec: &TreeSpec, listed: impl Fn(&Model) -> Option<(String, TokenPrice)>) -> Vec<Saving> {
    let saving = |used: &Model, other: Option<(String, TokenPrice)>| {
        let (bill, (model, price)) = tree.by_model.get(&used.alias).zip(other)?;
        let saving = used.price?.cost(bill.tokens) - price.cost(bill.tokens);
        (saving > Money::ZERO).then(|| Saving { model, instead_of: used.alias.clone(), saving })
    };
    let TreeSpec { model, sub_model, .. } = spec;
    let own = sub_model.price.map(|price| (sub_model.alias.clone(), price));
    let for_root = saving(model, own).or_else(|| saving(model, listed(model)));
    let for_rest = saving(sub_model, listed(sub_model));
    for_root.filter(|_| model.alias != sub_model.alias).into_iter().chain(for_rest).collect()
}

/// The texts of as many rows as fit in a page, and of the first in any case.
async fn read<const N: usize>(
    node: &Node,
    team: &TeamName,
    mut rows: Vec<[Option<Excerpt>; N]>,
) -> Result<Vec<[Option<String>; N]>, Error> {
    let mut bytes = 0;
    rows.retain(|row| {
        let fits = bytes < MAX_PAGE_BYTES;
        bytes += row.iter().flatten().map(|excerpt| excerpt.bytes).sum::<u64>();
        fits
    });
    let texts = stream::iter(rows).map(|row| async move {
        let mut texts = [const { None }; N];
        for (text, excerpt) in texts.iter_mut().zip(row) {
            if let Some(excerpt) = excerpt {
                *text = Some(node.blobs.excerpt(team, &excerpt).await?);
            }
        }
        Ok(texts)
    });
    texts.buffered(READS_AT_ONCE).try_collect().await
}

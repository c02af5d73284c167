//! Waiting for a tree's end. The node answers only when there is news, so its calls cost us nothing.

use godel_events::{Token, TreeId};
use godel_projections::TreeView;

use super::{live::Live, words};
use crate::{cli::Session, http::Tree};

pub async fn to_its_end(session: &Session, id: &TreeId) -> anyhow::Result<Tree> {
    let live = Live::on_stderr();
    let following = async {
        let (path, mut told, mut revision) = (format!("/trees/{id}/wait"), Told::default(), 0);
        loop {
            let tree: Tree = session.get(&path, &(("team", session.team()), ("after", revision))).await?;
            told.news(session, &tree.view).iter().for_each(|news| live.remark(news));
            if tree.view.state.has_ended() {
                return Ok(tree);
            }
            revision = tree.view.revision;
        }
    };
    tokio::select! {
        tree = following => tree,
        never = live.keep_fresh(session, id) => match never {},
    }
}

/// What the user knows already.
#[derive(Default)]
struct Told {
    context: bool,
    approvals: Vec<Token>,
}

impl Told {
    fn news(&mut self, session: &Session, tree: &TreeView) -> Vec<String> {
        let mut news = Vec::new();
        if let Some(context) = tree.context.as_ref().filter(|_| !self.context) {
            news.extend(words::skipped(context).map(|skipped| format!("skipped {skipped}")));
            self.context = true;
        }
        if tree.approvals.iter().any(|pending| !self.approvals.contains(&pending.id)) {
            let (id, calls) = (&tree.id, words::approvals(&tree.approvals));
            news.push(format!("{id} waits for approval of {calls}: {}", session.hint(&format!("rlm approve {id}"))));
        }
        self.approvals = tree.approvals.iter().map(|pending| pending.id.clone()).collect();
        news
    }
}

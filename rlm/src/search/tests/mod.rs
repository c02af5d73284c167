//! Searches whose right hits are known by construction.

mod keyword;
mod semantic;

use std::sync::Mutex;

use godel_events::{Code, Error, TeamName, tree::Progress};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tempfile::TempDir;

use super::{Embedder, Hit, Indexes, Mode, passages};
use crate::context::Context;

struct Node {
    cache: TempDir,
    indexes: Indexes,
    team: TeamName,
    reports: Mutex<Vec<Progress>>,
}

impl Node {
    fn new() -> Self {
        Self::on(tempfile::tempdir().unwrap())
    }

    fn on(cache: TempDir) -> Self {
        Self {
            indexes: Indexes::new(cache.path().into()),
            cache,
            team: TeamName::default_team(),
            reports: Mutex::default(),
        }
    }

    /// Also checks that each hit is what lies at its offsets.
    async fn search(
        &self,
        context: &Context,
        query: &str,
        mode: Mode,
        by: Option<&dyn Embedder>,
    ) -> Result<Vec<Hit>, Error> {
        let report = |progress| self.reports.lock().unwrap().push(progress);
        let hits = self.indexes.search(&self.team, context, query, mode, 5, by, &report).await?;
        assert!(hits.is_sorted_by(|a, b| a.score >= b.score));
        for hit in &hits {
            assert!(hit.start < hit.end && hit.end <= context.characters());
            assert_eq!(hit.text, context.read(hit.start..hit.end).await?);
        }
        Ok(hits)
    }

    async fn keyword(&self, context: &Context, query: &str) -> Vec<Hit> {
        self.search(context, query, Mode::Keyword, None).await.unwrap()
    }

    fn builds(&self) -> usize {
        self.reports.lock().unwrap().iter().filter(|progress| progress.done == progress.total).count()
    }
}

/// Lines of 64 characters that say nothing, but for those given by their numbers, from 1.
fn haystack(lines: usize, needles: &[(usize, &str)]) -> Context {
    let line = |number| needles.iter().find(|(at, _)| *at == number).map_or("hay", |(_, needle)| needle);
    Context::from_text((1..=lines).map(|number| format!("{:<63}\n", line(number))).collect())
}

#[tokio::test]
async fn passages_hold_every_visible_character_once_and_in_order() {
    let mut random = StdRng::seed_from_u64(7);
    let pieces = ["word ", "é", "日本語。", "\n", "\r\n\r\n", "🦀", ". ", &"x".repeat(1500), &" ".repeat(1200)];
    for length in [0, 1, 1000, passages::SECTION, passages::SECTION + 300, 2 * passages::SECTION + 5000] {
        let kinds = random.random_range(6..=pieces.len());
        let endless = std::iter::repeat_with(|| pieces[..kinds].choose(&mut random).unwrap().chars()).flatten();
        let text: Vec<char> = endless.take(length.try_into().unwrap()).collect();
        let (context, mut at) = (Context::from_text(String::from_iter(&text)), 0);
        for section in passages::sections(&(0..length)) {
            for passage in passages::of_section(context.clone(), section).await.unwrap() {
                let [start, end] = [passage.span.start, passage.span.end].map(|it| usize::try_from(it).unwrap());
                assert!(text[at..start].iter().all(|c| c.is_whitespace()));
                assert_eq!(passage.text, String::from_iter(&text[start..end]));
                assert!((1..=passages::PASSAGE_BYTES).contains(&passage.text.len()));
                at = end;
            }
        }
        assert!(text[at..].iter().all(|c| c.is_whitespace()));
    }
}

#[tokio::test]
async fn a_search_that_cannot_work_says_why() {
    let (node, context) = (Node::new(), haystack(3, &[]));
    for (query, mode, code, cause) in [
        (" ", Mode::Keyword, Code::InvalidCommand, "query: is empty"),
        (&"x".repeat(8001), Mode::Keyword, Code::InvalidCommand, "longer than 8000 bytes"),
        ("hay", Mode::Semantic, Code::Unsupported, "needs an embedding model"),
        ("hay", Mode::Hybrid, Code::Unsupported, "needs an embedding model"),
    ] {
        let error = node.search(&context, query, mode, None).await.unwrap_err();
        assert!(error.code == code && error.message.contains(cause), "{error}");
    }
    assert_eq!(node.builds(), 0);
}

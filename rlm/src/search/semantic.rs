//! Search by meaning: the cosine of the query with every passage.
//!
//! Each call's vectors are a file of their own, written as soon as they arrive. So a build that is
//! cut short keeps what was paid for, and a search embeds only the sections that its slice touches.

use std::{
    io::{Read, Write},
    ops::Range,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use futures_util::{StreamExt, future, stream};
use godel_events::{Code, Error, TeamName};

use super::{
    Embedder, Scored, check_size, keep_best, overlap,
    passages::{self, Passage},
    vectors::{self, Batch},
};
use crate::context::{
    Context,
    shelf::{self, Shelf},
    work::{Report, Tally, Turns, blocking},
};

/// As ASCII it takes 512 calls, of the 1,000 that a tree has by default.
const MOST_BYTES: u64 = 128 << 20;
const SHELF_BYTES: u64 = 2 << 30;
const SECTIONS_AT_ONCE: usize = 4;

/// OpenAI takes 2,048 inputs and 300,000 tokens in a request, and a token is at least a byte.
const BATCH_TEXTS: usize = 2048;
const BATCH_BYTES: usize = 290_000;

pub struct Meanings {
    shelf: Shelf,
    turns: Turns,
    pub(super) most_bytes: u64,
}

/// One team's use of one model on one text.
struct Search<'a> {
    meanings: &'a Meanings,
    team: &'a TeamName,
    embedder: &'a dyn Embedder,
    whole: Context,
    /// Of sections, shown once one is found missing.
    tally: Tally<'a>,
}

impl Meanings {
    pub fn new(folder: PathBuf) -> Self {
        Self { shelf: Shelf::new(folder, SHELF_BYTES), turns: Turns::default(), most_bytes: MOST_BYTES }
    }

    pub async fn search(
        &self,
        team: &TeamName,
        context: &Context,
        query: &str,
        limit: usize,
        embedder: &dyn Embedder,
        report: Report<'_>,
    ) -> Result<Vec<Scored>, Error> {
        check_size(context, self.most_bytes, "semantic", "search by keyword")?;
        let (whole, slice) = context.parent();
        let sections = passages::sections(&slice);
        let tally = Tally::new("embedding the context", sections.end - sections.start, report);
        let search = Search { meanings: self, team, embedder, whole, tally };
        let query = Arc::new(search.query(query).await?);

        // After a failure nothing new starts, but calls under way are paid for, so they may finish.
        let failure = OnceLock::new();
        let mut ranked = stream::iter(sections)
            .take_while(|_| future::ready(failure.get().is_none()))
            .map(|number| search.rank(number, query.clone(), slice.clone()))
            .buffer_unordered(SECTIONS_AT_ONCE);
        let mut found = Vec::new();
        while let Some(outcome) = ranked.next().await {
            match outcome {
                Ok(scored) => {
                    found.extend(scored);
                    keep_best(&mut found, limit);
                    search.tally.advance();
                }
                Err(error) => _ = failure.set(error),
            }
        }
        if search.tally.is_shown() {
            self.trim().await?;
        }
        failure.get().cloned().map_or(Ok(found), Err)
    }

    async fn trim(&self) -> Result<(), Error> {
        let shelf = self.shelf.clone();
        tokio::task::spawn_blocking(move || shelf.trim()).await.map_err(Error::internal)
    }
}

impl Search<'_> {
    /// Kept too, so that a run that is replayed does not pay for it again.
    async fn query(&self, query: &str) -> Result<Batch, Error> {
        let key = self.key(["query", query]);
        let _turn = self.meanings.turns.take(&key).await;
        if let Some(known) = self.load(key.clone()).await? {
            return Ok(known);
        }
        let batch = self.embed(key, 1, vec![Passage { span: 0..0, text: query.into() }]).await?;
        // A trim lists the whole shelf, and a query adds little to it.
        if rand::random_ratio(1, 100) {
            self.meanings.trim().await?;
        }
        Ok(batch)
    }

    /// The section's passages within `slice`.
    async fn rank(&self, section: u64, query: Arc<Batch>, slice: Range<u64>) -> Result<Vec<Scored>, Error> {
        let batches = match self.stored(section).await? {
            Some(batches) => batches,
            None => self.complete(section).await?,
        };
        if batches.iter().any(|batch| batch.width() != query.width()) {
            let (model, fix) = (self.embedder.model(), "delete the folder `vectors` in the node's cache");
            let problem = format!("{model} gives vectors of another width than it did; if it was replaced, {fix}");
            return Err(Error::new(Code::ModelFailed, problem));
        }
        blocking(move || {
            let scored = batches.iter().flat_map(|batch| batch.cosines(&query));
            Ok(scored.filter(|scored| !overlap(&scored.span, &slice).is_empty()).collect())
        })
        .await
    }

    async fn stored(&self, section: u64) -> Result<Option<Vec<Batch>>, Error> {
        let mut batches = Vec::new();
        while batches.len() < batches.first().map_or(1, Batch::batches_in_section) {
            let Some(batch) = self.load(self.batch_key(section, batches.len())).await? else { return Ok(None) };
            batches.push(batch);
        }
        Ok(Some(batches))
    }

    /// Embeds those of the section's batches that nobody else has meanwhile.
    async fn complete(&self, section: u64) -> Result<Vec<Batch>, Error> {
        self.tally.show();
        let _turn = self.meanings.turns.take(&self.batch_key(section, 0)).await;
        if let Some(batches) = self.stored(section).await? {
            return Ok(batches);
        }
        let groups = group(passages::of_section(self.whole.clone(), section).await?);
        let (count, mut batches) = (groups.len(), Vec::new());
        for (number, passages) in groups.into_iter().enumerate() {
            let key = self.batch_key(section, number);
            batches.push(match self.load(key.clone()).await? {
                Some(batch) => batch,
                None => self.embed(key, count, passages).await?,
            });
        }
        Ok(batches)
    }

    async fn load(&self, key: String) -> Result<Option<Batch>, Error> {
        let (shelf, mut bytes) = (self.meanings.shelf.clone(), Vec::new());
        let read = move || shelf.open(&key)?.read_to_end(&mut bytes).ok().and_then(|_| Batch::parse(bytes));
        blocking(|| Ok(read())).await
    }

    async fn embed(&self, key: String, batches_in_section: usize, passages: Vec<Passage>) -> Result<Batch, Error> {
        let failed = |cause| Error::io("keep embeddings in the cache", &cause);
        let (spans, texts): (Vec<_>, _) = passages.into_iter().map(|it| (it.span, it.text)).unzip();
        let vectors = self.embedder.embed(texts).await?;
        let shelf = self.meanings.shelf.clone();
        blocking(move || {
            let batch = Batch::new(batches_in_section, &spans, &vectors)?;
            let mut draft = shelf.draft().map_err(failed)?;
            draft.write_all(batch.bytes()).map_err(failed)?;
            shelf.keep(&key, draft);
            Ok(batch)
        })
        .await
    }

    fn batch_key(&self, section: u64, number: usize) -> String {
        self.key([&self.whole.content_key(), &format!("{section} {number} {BATCH_TEXTS} {BATCH_BYTES}")])
    }

    fn key(&self, what: [&str; 2]) -> String {
        shelf::key(
            [passages::LAYOUT, vectors::LAYOUT, self.team.as_str(), self.embedder.model()].into_iter().chain(what),
        )
    }
}

/// As few requests as can carry the passages, in order.
fn group(passages: Vec<Passage>) -> Vec<Vec<Passage>> {
    let (mut groups, mut bytes) = (Vec::<Vec<_>>::new(), 0);
    for passage in passages {
        bytes += passage.text.len();
        match groups.last_mut() {
            Some(group) if group.len() < BATCH_TEXTS && bytes <= BATCH_BYTES => group.push(passage),
            _ => {
                bytes = passage.text.len();
                groups.push(vec![passage]);
            }
        }
    }
    groups
}

//! BM25, by SQLite's FTS5. An index is one file, which never changes once it is built.

use std::{ops::Range, path::PathBuf};

use futures_util::{StreamExt, stream};
use godel_events::Error;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tokio::{runtime::Handle, sync::Semaphore};

use super::{
    Scored, check_size, overlap,
    passages::{self, PASSAGE_BYTES, Passage},
    query,
};
use crate::context::{
    Context,
    shelf::{self, Shelf},
    work::{Meter, Report, Turns, ahead, blocking, metered},
};

const MOST_BYTES: u64 = 1 << 30;
const SHELF_BYTES: u64 = 2 << 30;
const BUILDS_AT_ONCE: usize = 4;
const SECTIONS_AHEAD: usize = 4;

/// A row's id is its passage's start times this, plus its length. So a slice is a range of ids.
const LENGTHS: u64 = PASSAGE_BYTES as u64 + 1;

/// Fewer matches than this are quick to rank, however little they say.
const MANY_MATCHES: i64 = 5000;

const SCHEMA: &str = "
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE VIRTUAL TABLE passages USING fts5(text, content = '', tokenize = 'porter unicode61 remove_diacritics 2');";

pub struct Keywords {
    shelf: Shelf,
    turns: Turns,
    builds: Semaphore,
    pub(super) most_bytes: u64,
}

impl Keywords {
    pub fn new(folder: PathBuf) -> Self {
        let (shelf, builds) = (Shelf::new(folder, SHELF_BYTES), Semaphore::new(BUILDS_AT_ONCE));
        Self { shelf, turns: Turns::default(), builds, most_bytes: MOST_BYTES }
    }

    pub async fn search(
        &self,
        context: &Context,
        query: &str,
        limit: usize,
        report: Report<'_>,
    ) -> Result<Vec<Scored>, Error> {
        check_size(context, self.most_bytes, "keyword", "scan it with a regular expression")?;
        let (whole, slice) = context.parent();
        let terms = query::terms(query);
        if terms.is_empty() {
            return Ok(Vec::new());
        }
        let indexed = if whole.approximate_bytes() <= self.most_bytes { 0..whole.characters() } else { slice.clone() };
        let sections = passages::sections(&indexed);
        let key = shelf::key([passages::LAYOUT, SCHEMA, &whole.content_key(), &format!("{sections:?}")]);

        // Each of the slice's ends may cut off the part of a passage that matched.
        let ask = Ask { terms, slice: slice.clone(), limit: limit + 2 };
        let ranked = self.rank(&key, &whole, sections, &ask, report).await?;
        let mut found = Vec::new();
        for scored in ranked {
            let inside = overlap(&scored.span, &slice);
            if inside == scored.span || ask.clone().matches(whole.read(inside).await?).await? {
                found.push(scored);
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    /// Builds the index if it is missing or damaged.
    async fn rank(
        &self,
        key: &str,
        whole: &Context,
        sections: Range<u64>,
        ask: &Ask,
        report: Report<'_>,
    ) -> Result<Vec<Scored>, Error> {
        let inputs = || (self.shelf.clone(), key.to_owned(), ask.clone());
        let stored = || {
            let (shelf, key, ask) = inputs();
            blocking(move || Ok(open(&shelf, &key).and_then(|index| ask.rank(&index).ok())))
        };
        if let Some(found) = stored().await? {
            return Ok(found);
        }
        let _turn = self.turns.take(key).await;
        if let Some(found) = stored().await? {
            return Ok(found);
        }
        let _build = self.builds.acquire().await;
        let ((shelf, key, ask), whole) = (inputs(), whole.clone());
        metered("indexing words", sections.end - sections.start, report, move |meter| {
            ask.rank(&build(&shelf, &key, &whole, sections, meter)?).map_err(failed)
        })
        .await
    }
}

#[derive(Clone)]
struct Ask {
    terms: Vec<String>,
    slice: Range<u64>,
    limit: usize,
}

impl Ask {
    fn rank(&self, index: &Connection) -> rusqlite::Result<Vec<Scored>> {
        let telling = self.telling_terms(index)?;
        let found = self.rank_by(index, &telling)?;
        if found.is_empty() && telling.len() < self.terms.len() { self.rank_by(index, &self.terms) } else { Ok(found) }
    }

    /// FTS5 gives no weight to a term that half of the passages have, but would still visit them all.
    fn telling_terms(&self, index: &Connection) -> rusqlite::Result<Vec<String>> {
        let passages: i64 = index.query_row("SELECT count(*) FROM passages_docsize", [], |row| row.get(0))?;
        let mut count = index.prepare("SELECT count(*) FROM passages WHERE passages MATCH ?")?;
        let mut telling = Vec::new();
        for term in &self.terms {
            if count.query_row([term], |row| row.get::<_, i64>(0))? < MANY_MATCHES.max(passages / 2) {
                telling.push(term.clone());
            }
        }
        Ok(telling)
    }

    fn rank_by(&self, index: &Connection, terms: &[String]) -> rusqlite::Result<Vec<Scored>> {
        if terms.is_empty() {
            return Ok(Vec::new());
        }
        let Self { slice: Range { start, end }, limit, .. } = self;
        let (first, past) = (start.saturating_sub(LENGTHS) * LENGTHS, end * LENGTHS);
        let mut best = index.prepare(&format!(
            "SELECT rowid, -bm25(passages) AS score FROM passages
             WHERE passages MATCH ? AND rowid >= {first} AND rowid < {past}
               AND rowid / {LENGTHS} + rowid % {LENGTHS} > {start}
             ORDER BY score DESC, rowid LIMIT {limit}"
        ))?;
        let rows = best.query_map([terms.join(" OR ")], |row| {
            let id = row.get::<_, i64>(0)?.cast_unsigned();
            Ok(Scored { span: id / LENGTHS..id / LENGTHS + id % LENGTHS, score: row.get(1)? })
        })?;
        rows.collect()
    }

    async fn matches(self, text: String) -> Result<bool, Error> {
        let matches = move || {
            let index = Connection::open_in_memory()?;
            index.execute_batch(SCHEMA)?;
            insert(&index, &[Passage { span: self.slice.start..self.slice.start + 1, text }])?;
            Ok(!self.rank_by(&index, &self.terms)?.is_empty())
        };
        blocking(|| matches().map_err(failed)).await
    }
}

fn open(shelf: &Shelf, key: &str) -> Option<Connection> {
    shelf.open(key)?;
    Connection::open_with_flags(shelf.path(key), OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)
        .ok()
}

/// The connection works even if the shelf is deleted meanwhile.
fn build(shelf: &Shelf, key: &str, whole: &Context, sections: Range<u64>, meter: &Meter) -> Result<Connection, Error> {
    let unwritten = |cause| Error::io("write a keyword index", &cause);
    let draft = shelf.draft().map_err(unwritten)?;
    let index = Connection::open(draft.path()).map_err(failed)?;
    index.execute_batch(&format!("{SCHEMA} BEGIN")).map_err(failed)?;
    let mut sections = stream::iter(sections)
        .map(|number| ahead(passages::of_section(whole.clone(), number)))
        .buffered(SECTIONS_AHEAD);
    for done in 0.. {
        meter.reach(done)?;
        let Some(passages) = Handle::current().block_on(sections.next()) else { break };
        insert(&index, &passages?).map_err(failed)?;
    }
    index.execute_batch("INSERT INTO passages(passages) VALUES ('optimize'); COMMIT").map_err(failed)?;
    draft.as_file().sync_all().map_err(unwritten)?;
    shelf.keep(key, draft);
    shelf.trim();
    Ok(index)
}

fn insert(index: &Connection, passages: &[Passage]) -> rusqlite::Result<()> {
    let mut insert = index.prepare("INSERT INTO passages(rowid, text) VALUES (?, ?)")?;
    for Passage { span, text } in passages {
        let id = span.start * LENGTHS + (span.end - span.start);
        insert.execute((id.cast_signed(), query::spaced(text)))?;
    }
    Ok(())
}

fn failed(cause: rusqlite::Error) -> Error {
    match cause.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => Error::storage_full("write a keyword index"),
        _ => Error::internal(format_args!("the keyword index failed: {cause}")),
    }
}

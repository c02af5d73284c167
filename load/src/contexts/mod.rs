//! Range reads and searches on one large context, through the library that the node uses.

mod bucket;
mod corpus;

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use godel_events::TeamName;
use godel_rlm::{
    context::{Context, Contexts, Source},
    search::{Hit, Indexes, Mode},
};
use object_store::ObjectStoreExt;

use self::{
    bucket::Bucket,
    corpus::{Corpus, Synthetic},
};
use crate::{
    report::{Target, bars, row},
    samples::Samples,
    wait::{self, block_on},
};

const BYTES: usize = 40_000_000;
const ROUNDS: usize = 200;
const HITS: usize = 10;

pub fn run(scratch: &Path) -> Result<()> {
    let (mut corpus, path) = (Corpus::new(BYTES), scratch.join("context.txt"));
    fs::write(&path, &corpus.text)?;
    // Each has a block cache of its own, and so starts cold.
    let open = |source| block_on(Contexts::new(scratch.join("cache")).open(source, &[], &[], &drop));

    let file = File::open(&path)?;
    range_reads("a local file", 10.0, &mut corpus, &open(Source::Path(path.clone()))?, |start, length| {
        let mut bytes = vec![0; length];
        Ok(file.read_exact_at(&mut bytes, start).map(|()| bytes)?)
    })?;

    let (bucket, key) = (Bucket::start(scratch)?, object_store::path::Path::from("context.txt"));
    block_on(bucket.store.put(&key, corpus.text.clone().into()))?;
    let object = Source::Object { store: bucket.store.clone(), path: key.clone(), name: key.to_string() };
    range_reads("S3 on loopback", 50.0, &mut corpus, &open(object)?, |start, length| {
        Ok(block_on(bucket.store.get_range(&key, start..start + length as u64))?.into())
    })?;
    drop(bucket);

    searches(&Indexes::new(scratch.join("cache")), &mut corpus, &open(Source::Path(path.clone()))?, &path)
}

fn range_reads(
    source: &str,
    target_ms: f64,
    corpus: &mut Corpus,
    context: &Context,
    plain_read: impl Fn(u64, usize) -> Result<Vec<u8>>,
) -> Result<()> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for (characters, bytes) in corpus.ranges(ROUNDS) {
        let text = timed(&mut ours, || Ok(block_on(context.read(characters))?))?;
        let plain = timed(&mut theirs, || plain_read(bytes.start as u64, bytes.len()))?;
        ensure!(text.as_bytes() == plain, "bytes {bytes:?} were misread");
    }
    compare(&format!("A range read from {source}"), "", ours, "A plain read of its bytes", theirs, target_ms)
}

fn searches(indexes: &Indexes, corpus: &mut Corpus, context: &Context, path: &Path) -> Result<()> {
    let team = TeamName::default_team();
    let best = |query: &str, mode| -> Result<Hit> {
        let hits = block_on(indexes.search(&team, context, query, mode, HITS, Some(&Synthetic), &drop))?;
        hits.into_iter().next().with_context(|| format!("nothing was found for `{query}`"))
    };
    let [mut builds, mut keyword, mut semantic, mut plain] = Default::default();
    for mode in [Mode::Keyword, Mode::Semantic] {
        timed(&mut builds, || best(&corpus.query(), mode))?;
    }
    for _ in 0..ROUNDS {
        let query = corpus.query();
        let passage = timed(&mut keyword, || best(&query, Mode::Keyword))?;
        ensure!(query.split(' ').any(|word| passage.text.contains(word)), "a hit has no word of `{query}`");
        let nearest = timed(&mut semantic, || best(&passage.text, Mode::Semantic))?;
        ensure!(nearest.text == passage.text, "a passage is not the nearest to itself");
        timed(&mut plain, || Ok(fs::read(path)?))?;
    }
    let baseline = "A plain read of the whole file";
    let detail = format!(", after {:.1} s to index", builds[0].as_secs_f64());
    compare("Keyword search", &detail, keyword, baseline, plain.clone(), 100.0)?;
    let detail = " over synthetic 384-wide vectors, without a model's time";
    compare("Semantic search", detail, semantic, baseline, plain, 200.0)
}

fn timed<T>(timings: &mut Vec<Duration>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    wait::go_on()?;
    let began = Instant::now();
    work().inspect(|_| timings.push(began.elapsed()))
}

/// The chart has no room for `detail`.
fn compare(
    figure: &str,
    detail: &str,
    ours: Vec<Duration>,
    baseline: &str,
    theirs: Vec<Duration>,
    target_ms: f64,
) -> Result<()> {
    let [ours, theirs] = [ours, theirs].map(Samples::from_iter);
    row(
        &format!("{figure}{detail}, in {} MB, p50 / p95 / p99", BYTES / 1_000_000),
        ours.spread(),
        format_args!("{baseline}: {}", theirs.spread()),
        Target(&format!("p95 under {target_ms} ms"), ours.percentile(95) < target_ms),
    );
    bars(&format!("{figure}, p95, ms"), &[("Godel", ours.percentile(95)), ("A plain read", theirs.percentile(95))])
}

//! Contexts from real files, and from objects in memory, against a plain `String`.

mod encodings;
mod folders;
mod ranges;
mod sources;

use std::{
    fs,
    io::Write,
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering},
};

use godel_events::{Code, Error, tree::Progress};
use tempfile::TempDir;

use super::{Context, Contexts, Document, Place, Source, map::BLOCK_BYTES};

struct Node {
    scratch: TempDir,
    contexts: Contexts,
    scans: AtomicUsize,
}

impl Node {
    fn new() -> Self {
        Self::on(tempfile::tempdir().unwrap())
    }

    fn on(scratch: TempDir) -> Self {
        Self { contexts: Contexts::new(scratch.path().join("cache")), scratch, scans: 0.into() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    async fn open(&self, name: &str) -> Result<Context, Error> {
        self.open_source(Source::Path(self.path(name)), &[], &[]).await
    }

    async fn open_source(&self, source: Source, include: &[&str], exclude: &[&str]) -> Result<Context, Error> {
        let [include, exclude] =
            [include, exclude].map(|patterns| Vec::from_iter(patterns.iter().map(|it| it.to_string())));
        let report = |it: Progress| _ = self.scans.fetch_add((it.done == it.total).into(), Ordering::Relaxed);
        self.contexts.open(source, &include, &exclude, &report).await
    }

    async fn text_of(&self, bytes: &[u8]) -> String {
        self.write("file", bytes);
        text(&self.open("file").await.unwrap()).await
    }

    fn scans(&self) -> usize {
        self.scans.load(Ordering::Relaxed)
    }
}

async fn text(context: &Context) -> String {
    context.read(0..u64::MAX).await.unwrap()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, Error>, code: Code, cause: &str) {
    let error = outcome.err().expect("an error");
    assert!(error.code == code && error.message.contains(cause), "{error:?}");
}

//! Seeded text whose words are as unevenly common as a language's, and vectors that mean nothing.

use std::ops::Range;

use async_trait::async_trait;
use godel_events::Error;
use godel_rlm::search::Embedder;
use rand::{RngExt, SeedableRng, distr::weighted::WeightedIndex, rngs::StdRng, seq::SliceRandom};

const WORDS: u32 = 50_000;
const WORDS_IN_LINE: usize = 12;
const WORDS_IN_QUERY: usize = 6;

/// About 10,000 characters.
const LINES_IN_RANGE: usize = 120;

const WIDTH: usize = 384;

pub struct Corpus {
    pub text: String,
    /// Where each line starts, in characters and in bytes.
    lines: Vec<(u64, usize)>,
    ranks: WeightedIndex<f64>,
    random: StdRng,
}

impl Corpus {
    pub fn new(bytes: usize) -> Self {
        let ranks =
            WeightedIndex::new((1..=WORDS).map(|rank| 1.0 / f64::from(rank))).expect("the weights are positive");
        let mut corpus = Self { text: String::new(), lines: Vec::new(), ranks, random: StdRng::seed_from_u64(7) };
        let mut characters = 0;
        while corpus.text.len() < bytes {
            // The dash keeps characters from being bytes, which would be the easy case.
            let line = corpus.words(WORDS_IN_LINE) + " —\n";
            corpus.lines.push((characters, corpus.text.len()));
            characters += line.chars().count() as u64;
            corpus.text += &line;
        }
        corpus
    }

    pub fn query(&mut self) -> String {
        self.words(WORDS_IN_QUERY)
    }

    fn words(&mut self, count: usize) -> String {
        Vec::from_iter((0..count).map(|_| format!("wo{}r", self.random.sample(&self.ranks)))).join(" ")
    }

    /// In characters and in bytes. They are far apart, so none is in a block that another has cached.
    pub fn ranges(&mut self, count: usize) -> Vec<(Range<u64>, Range<usize>)> {
        let windows = self.lines.windows(LINES_IN_RANGE + 1).step_by(self.lines.len() / count);
        let ends = windows.map(|lines| (lines[0], lines[LINES_IN_RANGE]));
        let mut ranges = Vec::from_iter(ends.map(|(start, end)| (start.0..end.0, start.1..end.1)));
        ranges.shuffle(&mut self.random);
        ranges
    }
}

/// A text's vector is its hash.
pub struct Synthetic;

#[async_trait]
impl Embedder for Synthetic {
    fn model(&self) -> &str {
        "synthetic"
    }

    async fn embed(&self, texts: Vec<String>) -> Result<Vec<Vec<f32>>, Error> {
        let vector = |text: &String| {
            let mut bytes = [0; WIDTH];
            blake3::Hasher::new().update(text.as_bytes()).finalize_xof().fill(&mut bytes);
            bytes.map(|byte| f32::from(byte.cast_signed())).into()
        };
        Ok(texts.iter().map(vector).collect())
    }
}

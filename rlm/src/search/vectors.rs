//! The vectors of one call, as they are stored and compared.
//!
//! A component takes one byte, which changes a cosine by about a thousandth. A batch is a header
//! (a checksum of the rest, the batches in its section, the width), then a row for each passage
//! (start, end, the vector's squared length, its components).

use std::ops::Range;

use godel_events::{Code, Error};

use super::Scored;
use crate::context::map::{checksum, index};

/// Change it with the layout above.
pub const LAYOUT: &str = "vectors 1";

/// The header, and what a row has before its components, are both three numbers.
const NUMBERS_BYTES: usize = 24;

/// At this width a dot product still fits an `i32`.
const WIDEST: usize = 1 << 16;

pub struct Batch(Vec<u8>);

struct Row<'a> {
    span: Range<u64>,
    square: u64,
    components: &'a [u8],
}

impl Batch {
    /// Refuses what a broken server may send, so that it is never stored.
    pub fn new(batches_in_section: usize, spans: &[Range<u64>], vectors: &[Vec<f32>]) -> Result<Self, Error> {
        let width = vectors.first().map_or(0, Vec::len);
        let is_sound = |vector: &Vec<f32>| vector.len() == width && vector.iter().all(|it| it.is_finite());
        if vectors.len() != spans.len() || !(1..=WIDEST).contains(&width) || !vectors.iter().all(is_sound) {
            let (texts, fix) = (spans.len(), "check that it is an embedding model");
            let problem = format!("the model did not give one vector for each of {texts} texts, all of one width");
            return Err(Error::new(Code::ModelFailed, format_args!("{problem}; {fix}")));
        }
        let mut bytes = Vec::from([0, batches_in_section as u64, width as u64].map(u64::to_le_bytes).as_flattened());
        for (span, vector) in spans.iter().zip(vectors) {
            let components = quantise(vector);
            let square = dot(&components, &components).unsigned_abs().into();
            bytes.extend([span.start, span.end, square].map(u64::to_le_bytes).as_flattened());
            bytes.extend(components);
        }
        let sum = checksum(&bytes[8..]);
        bytes[..8].copy_from_slice(&sum.to_le_bytes());
        Ok(Self(bytes))
    }

    /// `None` if a crash has left it torn.
    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        (bytes.len() >= NUMBERS_BYTES && number(&bytes, 0) == checksum(&bytes[8..])).then_some(Self(bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn batches_in_section(&self) -> usize {
        index(number(&self.0, 1))
    }

    pub fn width(&self) -> usize {
        index(number(&self.0, 2))
    }

    fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.0[NUMBERS_BYTES..].chunks_exact(NUMBERS_BYTES + self.width()).map(|row| Row {
            span: number(row, 0)..number(row, 1),
            square: number(row, 2),
            components: &row[NUMBERS_BYTES..],
        })
    }

    /// Each passage's cosine with the vector of `query`, which has the same width.
    pub fn cosines(&self, query: &Self) -> impl Iterator<Item = Scored> {
        query.rows().flat_map(|query| {
            self.rows().map(move |row| {
                let lengths = ((query.square * row.square).max(1) as f32).sqrt();
                Scored { score: dot(query.components, row.components) as f32 / lengths, span: row.span }
            })
        })
    }
}

fn number(bytes: &[u8], place: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[place])
}

#[expect(clippy::cast_possible_truncation, reason = "it is within ±127, and a zero vector's NaN becomes 0")]
fn quantise(vector: &[f32]) -> Vec<u8> {
    let largest = vector.iter().fold(0f32, |largest, component| largest.max(component.abs()));
    vector.iter().map(|component| ((component / largest * 127.0).round() as i8).cast_unsigned()).collect()
}

fn dot(a: &[u8], b: &[u8]) -> i32 {
    a.iter().zip(b).map(|(a, b)| i32::from(a.cast_signed()) * i32::from(b.cast_signed())).sum()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn a_stored_cosine_is_within_two_thousandths() {
        let mut random = StdRng::seed_from_u64(7);
        let mut vectors: Vec<Vec<f32>> = vec![vec![0.0; 384]; 50];
        vectors.iter_mut().flatten().for_each(|component| *component = random.random_range(-3.0..3.0));
        let spans = Vec::from_iter((0..50).map(|start| start..start + 1));
        let batch = Batch::parse(Batch::new(1, &spans, &vectors).unwrap().0).unwrap();
        let query = Batch::new(1, &spans[..1], &vectors[..1]).unwrap();
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        assert_eq!(batch.cosines(&query).count(), 50);
        for (scored, vector) in batch.cosines(&query).zip(&vectors) {
            let exact = dot(vector, &vectors[0]) / (dot(vector, vector) * dot(&vectors[0], &vectors[0])).sqrt();
            assert!((scored.score - exact).abs() < 0.002, "{} is not {exact}", scored.score);
        }
    }

    #[test]
    fn unsound_vectors_are_refused() {
        for vectors in [vec![vec![1.0]], vec![vec![1.0], vec![]], vec![vec![1.0], vec![f32::NAN]], vec![vec![]; 2]] {
            assert_eq!(Batch::new(1, &[0..1, 1..2], &vectors).err().unwrap().code, Code::ModelFailed);
        }
    }
}

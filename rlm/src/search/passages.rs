//! Cutting a text into the passages that a search ranks.
//!
//! A text is first cut into sections, whose places follow from their numbers. So the passages of any
//! part of it can be found without reading what comes before.

use std::ops::Range;

use godel_events::Error;

use crate::context::{Context, text::take, work::blocking};

/// Change it with how a text is cut, and indexes are built anew.
pub const LAYOUT: &str = "passages 1";

/// About 250 tokens of English, which even small embedding models take whole.
pub const PASSAGE_BYTES: usize = 1000;

/// In characters. As ASCII, a section fills one request for embeddings.
pub const SECTION: u64 = 1 << 18;

/// How many characters a section may run over, to end at a line or a word.
const SLACK: u64 = 1000;

/// Where a passage would best end, in order.
const BREAKS: [&[&str]; 4] = [&["\n\n", "\n\r\n"], &["\n"], &[". ", "? ", "! ", "。"], &[" ", "\t", ","]];

pub struct Passage {
    pub span: Range<u64>,
    pub text: String,
}

/// The numbers of the sections that may hold these characters.
pub fn sections(characters: &Range<u64>) -> Range<u64> {
    characters.start.saturating_sub(SLACK) / SECTION..characters.end.div_ceil(SECTION)
}

/// None is blank, and none spans two files.
pub async fn of_section(whole: Context, number: u64) -> Result<Vec<Passage>, Error> {
    let nominal = number * SECTION;
    let section = whole.slice(border(&whole, nominal).await?..border(&whole, nominal + SECTION).await?);
    let text = section.read(0..u64::MAX).await?;
    blocking(move || {
        let (mut passages, mut rest, mut at) = (Vec::new(), text.as_str(), 0);
        for body in section.bodies() {
            take(&mut rest, body.start - at);
            cut(take(&mut rest, body.end - body.start), section.parent().1.start + body.start, &mut passages);
            at = body.end;
        }
        Ok(passages)
    })
    .await
}

async fn border(whole: &Context, nominal: u64) -> Result<u64, Error> {
    if nominal == 0 {
        return Ok(0);
    }
    let next = whole.read(nominal..nominal + SLACK).await?;
    Ok(nominal + next.find('\n').or_else(|| next.find(' ')).map_or(0, |at| characters(&next[..=at])))
}

fn cut(mut text: &str, mut start: u64, passages: &mut Vec<Passage>) {
    while !text.is_empty() {
        let (piece, rest) = text.split_at(passage_end(text));
        let trimmed = piece.trim();
        if !trimmed.is_empty() {
            let first = start + characters(&piece[..piece.len() - piece.trim_start().len()]);
            passages.push(Passage { span: first..first + characters(trimmed), text: trimmed.into() });
        }
        (text, start) = (rest, start + characters(piece));
    }
}

/// At the best break in the second half of the longest passage.
fn passage_end(text: &str) -> usize {
    if text.len() <= PASSAGE_BYTES {
        return text.len();
    }
    let (half, most) = (text.floor_char_boundary(PASSAGE_BYTES / 2), text.floor_char_boundary(PASSAGE_BYTES));
    let after =
        |mark: &&str| Some(half + memchr::memmem::rfind(&text.as_bytes()[half..most], mark.as_bytes())? + mark.len());
    BREAKS.iter().find_map(|marks| marks.iter().filter_map(after).max()).unwrap_or(most)
}

fn characters(text: &str) -> u64 {
    text.chars().count() as u64
}

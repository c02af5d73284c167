//! Text as SQLite's full-text index should see it. Nothing that a user writes is query syntax.

use std::{borrow::Cow, collections::BTreeSet};

/// What a passage may hold to match, each quoted. A compound such as `max_depth` or `ERR-17` counts
/// by its parts and again as a whole.
pub fn terms(query: &str) -> Vec<String> {
    let mut terms = BTreeSet::new();
    for compound in query.to_lowercase().split(|c: char| c.is_whitespace() || c.is_control()) {
        let compound = compound.trim_matches(|c: char| c.is_ascii_punctuation());
        terms.insert(spaced(compound).into_owned());
        for word in compound.split(|c: char| !c.is_alphanumeric()) {
            let letters: Vec<char> = word.chars().collect();
            for run in letters.chunk_by(|a, b| is_unspaced(*a) == is_unspaced(*b)) {
                let width = if is_unspaced(run[0]) { run.len().min(2) } else { run.len() };
                terms.extend(run.windows(width).map(|term| spaced(&String::from_iter(term)).into_owned()));
            }
        }
    }
    let terms = terms.into_iter().filter(|term| term.contains(char::is_alphanumeric));
    terms.map(|term| format!("\"{}\"", term.replace('"', " "))).collect()
}

/// Makes a word of each character of a script that has no spaces. A query then looks for pairs of them.
pub fn spaced(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let mut spaced = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unspaced(c) { spaced.extend([' ', c, ' ']) } else { spaced.push(c) }
    }
    spaced.into()
}

/// Thai, kana and Han; and Hangul, which joins particles to its words.
fn is_unspaced(c: char) -> bool {
    matches!(u32::from(c), 0xe00..=0xe7f | 0x3040..=0x30ff | 0x3400..=0x9fff | 0xac00..=0xd7a3 | 0x2_0000..=0x3_ffff)
}

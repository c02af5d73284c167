use std::ops::Range;

use futures_util::TryStreamExt;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;

fn random_text(random: &mut StdRng, pieces: usize) -> String {
    let kinds = ["some words ", "\n", "\r\n", "é", "語", "🦀"];
    let kinds = &kinds[..random.random_range(2..=kinds.len())];
    "a start\n".chars().chain((0..pieces).flat_map(|_| kinds.choose(random).unwrap().chars())).collect()
}

/// Sometimes past the end, or backwards.
fn random_range(random: &mut StdRng, length: usize) -> Range<usize> {
    let start = random.random_range(0..length + 3);
    let reach = *[3, 300, length + 3].choose(random).unwrap();
    start..(start + random.random_range(0..reach)).saturating_sub(1)
}

fn wide(range: &Range<usize>) -> Range<u64> {
    range.start as u64..range.end as u64
}

fn clamped<'a>(text: &'a [char], range: &Range<usize>) -> &'a [char] {
    text.get(range.start..range.end.min(text.len())).unwrap_or_default()
}

async fn assert_alike(context: &Context, text: &str, random: &mut StdRng) {
    let plain = Vec::from_iter(text.chars());
    assert_eq!((context.characters(), context.summary().lines), (plain.len() as u64, text.lines().count() as u64));
    assert_eq!(context.digest().await, Context::from_text(text.into()).digest().await);
    for _ in 0..12 {
        let outer = random_range(random, plain.len());
        let (slice, sliced) = (context.slice(wide(&outer)), clamped(&plain, &outer));
        let expected = String::from_iter(sliced);
        assert!(slice.stream().try_collect::<Vec<_>>().await.unwrap().concat() == expected.as_bytes(), "{outer:?}");
        assert_eq!(slice.digest().await, Context::from_text(expected).digest().await);
        let inner = random_range(random, sliced.len());
        assert!(slice.read(wide(&inner)).await.unwrap() == String::from_iter(clamped(sliced, &inner)), "{inner:?}");
    }
}

#[tokio::test]
async fn any_range_of_any_slice_is_what_a_string_gives() {
    let (node, mut random) = (Node::new(), StdRng::seed_from_u64(7));
    for pieces in [0, 30, 30_000, 45_000] {
        let text = random_text(&mut random, pieces);
        assert_alike(&Context::from_text(text.clone()), &text, &mut random).await;
        for bytes in [text.clone().into(), utf16(&text, u16::to_be_bytes), gzip(&text)] {
            node.write("file", bytes);
            assert_alike(&node.open("file").await.unwrap(), &text, &mut random).await;
        }
    }
}

#[tokio::test]
async fn a_file_of_many_pieces_streams_in_order() {
    let (node, plain) = (Node::new(), String::from_iter((0..50_000).map(|number| format!("{number:>99}é\n"))));
    assert!(node.text_of(plain.as_bytes()).await == plain);
}

#[tokio::test]
async fn every_offset_of_a_folder_has_its_file_and_line() {
    let (node, mut random, mut whole) = (Node::new(), StdRng::seed_from_u64(7), String::new());
    let files = [40_000, 0, 5, 25_000, 70].map(|pieces| random_text(&mut random, pieces));
    for (number, file) in files.iter().enumerate() {
        node.write(&format!("folder/{number}"), if number % 3 == 0 { gzip(file) } else { file.clone().into() });
        let line_end = if whole.is_empty() || whole.ends_with('\n') { "" } else { "\n" };
        whole += &format!("{line_end}==> {number} <==\n{file}");
    }
    let context = node.open("folder").await.unwrap();
    assert_alike(&context, &whole, &mut random).await;
    assert_eq!(context.documents().len(), files.len());
    for (Document { name, start, end }, file) in context.documents().into_iter().zip(&files) {
        assert!(context.read(start..end).await.unwrap() == *file);
        for _ in 0..5 {
            let (from, within) = (random.random_range(0..=start), random.random_range(0..end - start));
            let line = 1 + file.chars().take(within.try_into().unwrap()).filter(|c| *c == '\n').count() as u64;
            let place = context.slice(from..end).locate(start + within - from).await.unwrap();
            assert_eq!(place, Place { file: Some(name.clone()), line });
        }
    }
}

/// Children are named by it, so a release that changed it would pay for running trees again.
#[tokio::test]
async fn a_digest_is_the_start_of_the_texts_blake3() {
    assert_eq!(Context::from_text(String::new()).digest().await.unwrap().as_str(), "af1349b9f5f9a1a6a0404dea36dcc949");
}

use std::{fs, sync::Arc};

use futures_util::future::try_join_all;

use super::*;
use crate::context::{Contexts, Source};

/// The files of a folder that match, the best first.
async fn files_found(files: &[(&str, &str)], queries: &[(&str, &[&str])]) {
    let (node, folder) = (Node::new(), tempfile::tempdir().unwrap());
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let contexts = Contexts::new(node.cache.path().into());
    let context = contexts.open(Source::Path(folder.path().into()), &[], &[], &drop).await.unwrap();
    for (query, expected) in queries {
        let found = Vec::from_iter(node.keyword(&context, query).await.into_iter().map(|hit| hit.file.unwrap()));
        assert_eq!(found, *expected, "{query}");
    }
}

#[tokio::test]
async fn words_match_in_any_ordinary_spelling() {
    let files = [
        ("a", "The café was running late"),
        ("b", "depth of the max"),
        ("c", "set the max_depth here"),
        ("d", "私は東京都に住んでいます"),
        ("e", "Привет, мир"),
        ("f", "京の東"),
    ];
    let queries: [(_, &[_]); _] = [
        ("CAFE", &["a"]),
        ("cafe\u{301}'s", &["a"]),
        ("runs", &["a"]),
        ("max_depth", &["c", "b"]),
        ("東京はどこ", &["d"]),
        ("ПРИВЕТ", &["e"]),
        ("absent", &[]),
    ];
    files_found(&files, &queries).await;
}

#[tokio::test]
async fn a_query_is_never_syntax() {
    let long = String::from_iter((0..1500).map(|number| format!("{number} "))) + "cats";
    let queries: [(_, &[_]); _] = [
        ("NOT", &["b"]),
        ("cats NOT dogs", &["b", "a"]),
        ("\"cats", &["a"]),
        ("ca\"ts\0cats", &["a"]),
        ("text:cats", &["a"]),
        ("NEAR(cats -x ^y", &["a"]),
        ("ca*", &[]),
        ("'; DROP TABLE passages; --", &[]),
        ("*** () \"\"", &[]),
        (&long, &["a"]),
    ];
    files_found(&[("a", "cats"), ("b", "not dogs"), ("c", "fish")], &queries).await;
}

#[tokio::test]
async fn a_slice_finds_only_its_own_text_with_its_parents_index() {
    let (node, context) = (Node::new(), haystack(9000, &[(10, "needle one"), (8000, "needle two"), (8002, "pin")]));
    assert_eq!(node.keyword(&context, "needle").await.len(), 2);
    let line = |number: u64| (number - 1) * 64;
    let hits = node.keyword(&context.slice(line(8000)..line(8002)), "needle").await;
    assert_eq!(
        Vec::from_iter(hits.iter().map(|hit| (hit.start, hit.line, &hit.text[..10]))),
        [(0, 8000, "needle two")]
    );
    assert_eq!(node.keyword(&context.slice(line(8000)..line(8002)), "pin").await, []);
    assert_eq!(node.keyword(&context.slice(line(11)..line(8000)), "needle").await, []);
    assert_eq!(node.builds(), 1);
}

#[tokio::test]
async fn an_index_is_built_once_for_each_content_unless_it_is_lost() {
    let (node, text) = (Arc::new(Node::new()), || haystack(5000, &[(4321, "needle")]));
    let askers =
        (0..8).map(|_| node.clone()).map(|node| tokio::spawn(async move { node.keyword(&text(), "needle").await }));
    let hits = try_join_all(askers).await.unwrap();
    assert!(hits.iter().all(|it| it.len() == 1 && *it == hits[0]));
    assert_eq!(node.builds(), 1);

    let node = Node::on(Arc::into_inner(node).unwrap().cache);
    assert_eq!((&node.keyword(&text(), "needle").await, node.builds()), (&hits[0], 0));
    let index = fs::read_dir(node.cache.path().join("keywords")).unwrap().next().unwrap().unwrap();
    fs::write(index.path(), "damaged").unwrap();
    assert_eq!((&node.keyword(&text(), "needle").await, node.builds()), (&hits[0], 1));
}

#[tokio::test]
async fn a_build_outlives_the_deletion_of_its_folder() {
    let (node, context) = (Node::new(), haystack(20_000, &[(4321, "needle")]));
    let delete = |_| _ = fs::remove_dir_all(node.cache.path());
    let hits = node.indexes.search(&node.team, &context, "needle", Mode::Keyword, 5, None, &delete).await.unwrap();
    assert!(hits[0].text.contains("needle"));
}

#[tokio::test]
async fn a_word_that_is_everywhere_counts_only_when_no_other_matches() {
    let passage = format!("hay{}\n", " ".repeat(600));
    let (node, context) = (Node::new(), Context::from_text(passage.repeat(5100) + "needle"));
    assert_eq!(node.keyword(&context, "hay needle").await.len(), 1);
    assert_eq!(node.keyword(&context, "hay absent").await.len(), 5);
}

#[tokio::test]
async fn a_text_that_is_too_large_is_searched_by_slices() {
    let (mut node, context) = (Node::new(), haystack(20_000, &[(19_000, "needle")]));
    node.indexes.keywords.most_bytes = 1 << 20;
    let error = node.search(&context, "needle", Mode::Keyword, None).await.unwrap_err();
    assert!(error.message.contains("at most 1 MiB, and this text has 2 MiB; search a slice"), "{error}");
    assert_eq!(node.keyword(&context.slice(1_100_000..u64::MAX), "needle").await.len(), 1);
    assert_eq!(node.reports.lock().unwrap().last().unwrap().total, 1);
}

use std::{
    os::unix::{fs::symlink, net::UnixListener},
    sync::Arc,
};

use object_store::{ObjectStoreExt, memory::InMemory};

use super::*;

fn names(context: &Context) -> Vec<String> {
    context.documents().into_iter().map(|document| document.name).collect()
}

#[tokio::test]
async fn a_folder_is_its_files_in_order_each_under_a_header() {
    let node = Node::new();
    for (name, text) in [("src/b.py", "b\n"), ("a", "one\ntwo"), ("empty", ""), ("new\nline", "n"), (".git/HEAD", "x")]
    {
        node.write(&format!("folder/{name}"), text);
    }
    let context = node.open("folder").await.unwrap();
    assert_eq!(
        text(&context).await,
        "==> a <==\none\ntwo\n==> empty <==\n==> new\\nline <==\nn\n==> src/b.py <==\nb\n"
    );
    assert_eq!(names(&context), ["a", "empty", "new\\nline", "src/b.py"]);
    assert_eq!(context.slice(14..20).documents(), [Document { name: "a".into(), start: 0, end: 3 }]);
    assert_eq!(context.locate(17).await.unwrap(), Place { file: Some("a".into()), line: 2 });
    assert_eq!(context.locate(18).await.unwrap(), Place { file: Some("empty".into()), line: 1 });
}

#[tokio::test]
async fn patterns_work_as_in_gitignore_for_folders_and_buckets_alike() {
    let (node, store) = (Node::new(), Arc::new(InMemory::new()));
    for name in ["a.py", "b.md", "docs/src/e.md", "src/c.py", "src/gen/d.py", "src/.git/config"] {
        node.write(&format!("folder/{name}"), "text");
        store.put(&format!("folder/{name}").into(), "text".into()).await.unwrap();
    }
    store.put(&"folder/src".into(), "".into()).await.unwrap();
    store.put(&"folder2/beside".into(), "text".into()).await.unwrap();
    let cases: [(&[_], &[_], &[_]); _] = [
        (&[], &[], &["a.py", "b.md", "docs/src/e.md", "src/c.py", "src/gen/d.py"]),
        (&["*.py"], &["gen/"], &["a.py", "src/c.py"]),
        (&["src/"], &[], &["docs/src/e.md", "src/c.py", "src/gen/d.py"]),
        (&["./src", "!d.py"], &[], &["src/c.py"]),
        (&["src/**/*.py", "/*.md"], &[], &["b.md", "src/c.py", "src/gen/d.py"]),
        (&["*.{md,txt}"], &["docs"], &["b.md"]),
        (&[], &["*.py", "!c.py", "*.md"], &["src/c.py"]),
        (&[], &["src", "!c.py"], &["a.py", "b.md"]),
    ];
    for (include, exclude, expected) in cases {
        let bucket = Source::Object { store: store.clone(), path: "folder".into(), name: "s3://b/folder/".into() };
        for source in [Source::Path(node.path("folder")), bucket] {
            let context = node.open_source(source, include, exclude).await.unwrap();
            assert_eq!(names(&context), expected, "{include:?} {exclude:?}");
        }
    }
}

#[tokio::test]
async fn what_is_not_the_folders_own_text_is_skipped_and_reported() {
    let node = Node::new();
    node.write("secret/key", "secret");
    node.write("folder/a", "kept");
    node.write("folder/image", [0, 1, 2]);
    let long = gzip("lost\n".repeat(BLOCK_BYTES));
    node.write("folder/cut.gz", &long[..long.len() - 4]);
    for (link, target) in [("inner", "a"), ("outer", "../secret/key"), ("up", "../secret"), ("loop", "."), ("to", "no")]
    {
        symlink(target, node.path("folder").join(link)).unwrap();
    }
    let _socket = UnixListener::bind(node.path("folder/socket")).unwrap();
    let context = node.open("folder").await.unwrap();
    let expected = "==> a <==\nkept\n==> inner <==\nkept";
    assert_eq!(text(&context).await, expected);
    assert_eq!(context.digest().await, Context::from_text(expected.into()).digest().await);
    let summary = context.summary();
    assert_eq!((summary.files, summary.lines, summary.skipped), (2, 4, 7));
    let out = "a link that is broken or leads out of the folder";
    let reasons = [("loop", "a link to a folder"), ("outer", out), ("socket", "not a regular file"), ("to", out)];
    let reasons = reasons.into_iter().chain([("up", out), ("cut.gz", "damaged gzip"), ("image", "binary")]);
    for (reported, (name, reason)) in summary.skipped_files.iter().zip(reasons) {
        assert!(reported.starts_with(&format!("{name}: {reason}")), "{reported}");
    }
}

#[tokio::test]
async fn a_source_without_text_says_why() {
    let node = Node::new();
    node.write("images/a.png", [0, 1]);
    node.write("bare/.git/HEAD", "x");
    let _socket = UnixListener::bind(node.path("socket")).unwrap();
    let images = async |include| node.open_source(Source::Path(node.path("images")), &[include], &[]).await;
    assert_refused(node.open("missing").await, Code::NotFound, "missing on the node's host");
    assert_refused(node.open("socket").await, Code::InvalidCommand, "neither a file nor a folder");
    assert_refused(node.open("bare").await, Code::InvalidCommand, "has no files");
    assert_refused(images("*").await, Code::InvalidCommand, "was skipped, such as a.png: binary");
    assert_refused(images("*.py").await, Code::InvalidCommand, "the patterns leave out all 1 files");
    assert_refused(images("{a").await, Code::InvalidCommand, "include: ");
}

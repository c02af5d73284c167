use super::*;

/// The ways in which `text` may have been saved.
fn spellings(text: &str) -> [Vec<u8>; 7] {
    let marked = format!("\u{feff}{text}");
    let [little, big] = [u16::to_le_bytes, u16::to_be_bytes];
    let zipped = gzip(utf16(&marked, little));
    [
        text.into(),
        utf16(text, little),
        utf16(text, big),
        utf16(&marked, little),
        utf16(&marked, big),
        zipped,
        marked.into(),
    ]
}

#[tokio::test]
async fn unicode_is_read_however_it_was_saved() {
    let node = Node::new();
    for text in ["a", "naïve\r\nline 🦀\r\n", "Привет, большой мир!\nЕщё одна строка", "tab\tbed\u{1}fields\n"]
    {
        for (number, bytes) in spellings(text).iter().enumerate() {
            assert_eq!(node.text_of(bytes).await, text, "spelling {number}");
        }
    }
}

#[tokio::test]
async fn a_character_across_a_block_boundary_is_whole() {
    let node = Node::new();
    for before in (BLOCK_BYTES - 5..=BLOCK_BYTES).chain(BLOCK_BYTES / 2 - 3..=BLOCK_BYTES / 2) {
        let text = "x".repeat(before) + "🦀é語";
        let [plain, little, _, _, marked_big, ..] = spellings(&text);
        for bytes in [plain, little, marked_big] {
            assert!(node.text_of(&bytes).await == text, "after {before}");
        }
    }
}

#[tokio::test]
async fn bytes_that_are_not_utf8_are_windows_1252() {
    let node = Node::new();
    let files: [(&[u8], &str); _] = [
        (b"sister\xf0city", "sisterðcity"),
        (b"\x93caf\xe9\x94 \x80 5", "“café” € 5"),
        (b"caf\xc3\xa9 and caf\xe9 \xf0\x9f\xa6\x80", "café and café 🦀"),
        (b"cut short \xe8\xaa", "cut short èª"),
        (b"\x81\x8d", "\u{81}\u{8d}"),
    ];
    for (bytes, text) in files {
        assert_eq!(node.text_of(bytes).await, text);
    }
    let german = [b"sch\xf6n ".repeat(20), b"\x84gro\xdf\x93".into()].concat();
    assert_eq!(node.text_of(&german).await, "schön ".repeat(20) + "„groß“");
}

#[tokio::test]
async fn a_binary_file_is_refused_but_a_log_with_a_nul_is_text() {
    let node = Node::new();
    let log = "a line of the log\n\0 and the last";
    assert_eq!(node.text_of(log.as_bytes()).await, log);
    let counting = Vec::from_iter((0..4000u32).flat_map(u32::to_le_bytes));
    for bytes in
        [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR".into(), b"%PDF-1.7\n".into(), b"abc\0def".into(), gzip([0; 99]), counting]
    {
        node.write("file", bytes);
        assert_refused(node.open("file").await, Code::InvalidCommand, "file: binary; a context is text");
    }
}

#[tokio::test]
async fn gzip_is_found_by_its_content_and_read_to_its_last_member() {
    let (node, crab) = (Node::new(), "🦀".as_bytes());
    assert_eq!(node.text_of(&[gzip("one "), gzip(&crab[..2]), gzip(&crab[2..])].concat()).await, "one 🦀");
    node.write("plain.gz", "not packed");
    assert_eq!(text(&node.open("plain.gz").await.unwrap()).await, "not packed");
    node.write("cut.gz", &gzip("some text")[..20]);
    assert_refused(node.open("cut.gz").await, Code::InvalidCommand, "cut.gz: damaged gzip");
}

#[tokio::test]
async fn a_gzip_bomb_is_stopped_and_leaves_nothing() {
    let mut node = Node::new();
    node.contexts.unpacked_bytes = (1 << 20, 1 << 20);
    node.write("bomb", gzip("a".repeat(1 << 16)).repeat(10_000));
    assert_refused(node.open("bomb").await, Code::TooLarge, "unpacks to more than 1 MiB");
    assert_eq!(fs::read_dir(node.path("cache/maps")).unwrap().count(), 0);
}

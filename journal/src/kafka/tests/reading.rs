//! Inboxes, readers and the bulletin.

use std::thread;

use futures_executor::block_on;
use rdkafka::{
    Offset,
    admin::AdminOptions,
    message::{Header, OwnedHeaders},
};

use super::*;

fn command<'a>(journal: &'a KafkaJournal, value: &'a [u8]) -> BaseRecord<'a, str, [u8]> {
    BaseRecord::to(&journal.topics.commands).partition(0).payload(value)
}

fn delete_before(settings: &KafkaSettings, topic: &str, offset: i64) {
    let before = client::partitions_at(topic, [0], Offset::Offset(offset)).unwrap();
    block_on(connecting::admin(settings).delete_records(&before, &AdminOptions::new())).unwrap();
}

#[test]
fn an_inbox_reads_every_codec_and_any_message() {
    let journal = connect(&settings!());
    let (compressible, oversized) = (vec![b'x'; 4096], vec![b'y'; 7 << 20]);
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        produce(&journal.settings, codec, [command(&journal, &compressible).key(codec)]);
    }
    let headers = [("other", "a"), ("traceparent", "00-trace")]
        .into_iter()
        .fold(OwnedHeaders::new(), |headers, (key, value)| headers.insert(Header { key, value: Some(value) }));
    let bare = BaseRecord::to(&journal.topics.commands).partition(0);
    produce(&journal.settings, "none", [command(&journal, &oversized).headers(headers), bare]);

    let mut inbox = journal.inbox(0).unwrap();
    let deliveries = gather(6, |patience| inbox.next(patience));
    for (codec, delivery) in ["gzip", "snappy", "lz4", "zstd"].iter().zip(&deliveries) {
        assert!(delivery.key.as_deref() == Some(codec.as_bytes()) && delivery.value == compressible, "{codec}");
    }
    assert!(deliveries[4].value == oversized && deliveries[4].traceparent.as_deref() == Some("00-trace"));
    assert_eq!(deliveries[5], Delivery { offset: 5, key: None, value: Vec::new(), traceparent: None });
}

#[test]
fn a_command_too_large_to_unpack_blocks_no_other() {
    let limits = [("receive.message.max.bytes", "2000000"), ("fetch.max.bytes", "1000000")];
    let settings = settings!();
    let properties = limits.map(|(key, value)| (key.into(), value.into())).into();
    let (journal, huge) = (connect(&KafkaSettings { properties, ..settings.clone() }), vec![b'x'; 7 << 20]);
    produce(&settings, "zstd", [&huge[..], b"a", &huge, &huge, b"b"].map(|value| command(&journal, value)));
    let mut inbox = journal.inbox(0).unwrap();
    let offsets: Vec<_> = gather(2, |patience| inbox.next(patience)).iter().map(|command| command.offset).collect();
    assert_eq!(offsets, [1, 4]);
}

#[test]
fn an_inbox_resumes_after_what_was_consumed_in_bounded_batches() {
    let journal = connect(&settings!());
    produce(&journal.settings, "none", (0..3000).map(|_| command(&journal, b"{}")));
    let mut writer = journal.claim(0).unwrap();
    for consumed in [9, 99, 999] {
        writer.commit(&[consuming(consumed)]).unwrap();
        let mut inbox = journal.inbox(0).unwrap();
        let batch = gather(1, |patience| inbox.next(patience));
        assert!(batch[0].offset == consumed + 1 && batch.len() <= 1024);
        assert_eq!(journal.inbox_lag(0, inbox.position()), Ok(2999 - batch[batch.len() - 1].offset));
    }

    delete_before(&journal.settings, &journal.topics.commands, 2990);
    let mut inbox = journal.inbox(0).unwrap();
    assert_eq!(gather(10, |patience| inbox.next(patience))[0].offset, 2990);
    assert_eq!(journal.inbox_lag(0, inbox.position()), Ok(0));
    produce(&journal.settings, "none", (0..5).map(|_| command(&journal, b"{}")));
    assert_eq!(journal.inbox_lag(0, inbox.position()), Ok(5), "it grows while nobody reads");
    assert_eq!(journal.inbox_lag(0, Position(0)), Ok(15), "what has expired is not counted");
}

#[test]
fn an_inbox_that_holds_only_markers_has_no_lag() {
    let journal = connect(&settings!());
    let forward = Entry { messages: vec![message(Destination::Inbox(1), "team", "a")], ..Entry::default() };
    journal.writer(0).unwrap().prepare(&[forward], Deadline::after(PATIENCE)).unwrap();
    let _successor = journal.claim(0).unwrap();
    let mut inbox = journal.inbox(1).unwrap();
    wait_until(|| {
        assert_eq!(inbox.next(MOMENT), Ok(Vec::new()));
        inbox.position() > Position(0) && journal.inbox_lag(1, inbox.position()) == Ok(0)
    });
}

#[test]
fn a_reader_refuses_to_skip_deleted_records() {
    let journal = connect(&settings!());
    journal.claim(0).unwrap().commit(&[Entry::of("team", "a"), Entry::of("team", "b")]).unwrap();
    delete_before(&journal.settings, &journal.topics.journal, 1);
    let mut reader = journal.read(0, Position(0)).unwrap();
    for _ in 0..2 {
        assert!(reader.next(PATIENCE).err().unwrap().to_string().contains("were records deleted?"));
    }
}

#[test]
fn a_bulletin_tells_history_from_news() {
    let journal = connect(&settings!());
    let first = journal.bulletin().unwrap();
    first.post("a", b"old");
    first.flush(PATIENCE);
    let second = journal.bulletin().unwrap();
    let posts = thread::scope(|scope| {
        let reader = scope.spawn(|| gather(2, |patience| second.next(patience)));
        second.post("b", b"new");
        reader.join().unwrap()
    });
    let post = |key: &str, value: &str, is_history| Post { key: key.into(), value: value.into(), is_history };
    assert_eq!(posts, [post("a", "old", true), post("b", "new", false)]);
}

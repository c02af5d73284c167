//! What a commit writes, and that it is all or nothing.

use super::*;

/// A record, an event, a reply, a forwarded command and an offset.
fn everything(text: &str, consumed: u64) -> Entry {
    let messages = vec![
        message(Destination::Events, "team", text),
        message(Destination::Replies, "default", text),
        message(Destination::Inbox(0), "other", text),
    ];
    Entry { messages, consumed: Some(consumed), ..Entry::of("team", text) }
}

/// Where [`everything`] goes, from partition 1.
fn assert_committed(journal: &KafkaJournal, texts: &[&str], next_offset: Option<u64>) {
    let Topics { journal: records, events, replies, commands, .. } = &*journal.topics;
    for (topic, partition, key) in
        [(records, 1, "team"), (events, 1, "team"), (replies, 1, "default"), (commands, 0, "other")]
    {
        let expected: Vec<_> = texts.iter().map(|text| format!("{key}={text}")).collect();
        assert_eq!(contents(journal, topic, partition), expected, "{topic}");
        assert_eq!(contents(journal, topic, 1 - partition), [""; 0], "{topic}");
    }
    assert_eq!(journal.settled.committed(commands, 1).unwrap(), next_offset);
}

#[test]
fn a_record_its_messages_and_its_offset_commit_together_or_not_at_all() {
    let journal = connect(&settings!());
    let mut deposed = journal.writer(1).unwrap();
    deposed.commit(&[everything("a", 7), everything("b", 3)]).unwrap();
    assert_committed(&journal, &["a", "b"], Some(8));

    deposed.prepare(&[everything("interrupted", 20)], Deadline::after(PATIENCE)).unwrap();
    let mut successor = journal.claim(1).unwrap();
    assert_committed(&journal, &["a", "b"], Some(8));
    successor.commit(&[everything("c", 8)]).unwrap();
    assert_committed(&journal, &["a", "b", "c"], Some(9));
}

#[test]
fn a_fenced_writer_commits_nothing_of_any_kind() {
    let journal = connect(&settings!());
    let reply = Entry { messages: vec![message(Destination::Replies, "id", "a")], ..Entry::default() };
    for entry in [everything("a", 0), reply, consuming(0), Entry::default()] {
        let mut deposed = journal.claim(1).unwrap();
        let _successor = journal.claim(1).unwrap();
        assert_eq!(deposed.commit(&[entry]), Err(Error::Fenced));
    }
    assert_committed(&journal, &[], None);
}

#[test]
fn a_message_that_kafka_refuses_fails_the_whole_commit_and_ends_the_writer() {
    let journal = connect(&settings!());
    let mut writer = journal.claim(1).unwrap();
    let oversized = Entry::of("team", vec![0; 9 << 20]);
    let failure = writer.commit(&[everything("a", 0), oversized]).unwrap_err();
    assert!(failure.to_string().contains("too large"), "{failure}");
    assert_eq!(writer.commit(&[everything("b", 1)]), Err(failure));
    let _successor = journal.claim(1).unwrap();
    assert_committed(&journal, &[], None);
}

#[test]
fn an_open_transaction_is_unseen_and_times_out_when_its_writer_is_gone() {
    let journal = connect(&settings!());
    let mut writer = journal.writer(1).unwrap();
    let committed = writer.commit(&[Entry::of("team", "a")]).unwrap();
    writer.prepare(&[Entry::of("team", "open")], Deadline::after(PATIENCE)).unwrap();
    drop(writer);
    let (settled, latest) = (journal.ends(true, PATIENCE).unwrap(), journal.ends(false, PATIENCE).unwrap());
    assert!(committed <= settled[1] && settled[1] < latest[1], "{settled:?} {latest:?}");
    assert_eq!([settled[0], latest[0]], [Position(0); 2]);
    assert_eq!(contents(&journal, &journal.topics.journal, 1), ["team=a"]);
    assert!(journal.ends(true, PATIENCE).unwrap()[1] > latest[1]);
}

#[test]
fn a_commit_returns_only_once_it_can_be_read() {
    let journal = connect(&settings!());
    let mut writer = journal.claim(0).unwrap();
    for _ in 0..20 {
        let position = writer.commit(&[Entry::of("team", "a")]).unwrap();
        assert!(journal.ends(true, PATIENCE).unwrap()[0] >= position);
    }
}

#[test]
fn the_largest_reply_fits_a_topic_that_was_made_with_fewer_partitions() {
    let settings = KafkaSettings { partitions: None, ..settings!() };
    connecting::create(&settings, "replies", 5, &[("max.message.bytes", "8388608")]);
    let (journal, largest) = (connect(&settings), "x".repeat(2 << 20));
    assert_eq!(journal.partitions(), 12);
    let messages = vec![message(Destination::Replies, "id", largest.as_str())];
    journal.claim(7).unwrap().commit(&[Entry { messages, ..Entry::default() }]).unwrap();
    assert!(contents(&journal, &journal.topics.replies, 2) == [format!("id={largest}")]);
}

#[test]
fn a_commit_without_records_returns_the_position_after_an_earlier_writers() {
    let journal = connect(&settings!());
    let position = journal.claim(0).unwrap().commit(&[Entry::of("team", "a")]).unwrap();
    let unchanged = journal.claim(0).unwrap().commit(&[Entry::default()]).unwrap();
    assert!(unchanged >= position);
    assert_eq!(replay(&journal, 0, (position, unchanged), |_| Err(Error::Full)), Ok(unchanged));
    assert_eq!(journal.settled.committed(&journal.topics.commands, 0), Ok(None));
}

//! What every journal must do. Each test gets a fresh one, and a way to open it a second time.

use std::{thread, time::Duration};

use crate::{Entry, Error, Journal, Position, replay};

const PATIENCE: Duration = Duration::from_secs(60);

macro_rules! conformance_tests {
    ($fresh:expr) => {
        $crate::conformance::conformance_tests!($fresh => commits_are_read_in_order_from_any_position,
            a_claim_fences_every_earlier_writer, a_reader_waits_for_the_next_commit, records_of_any_size_are_kept_whole,
            an_empty_entry_writes_nothing_and_still_meets_the_fence);
    };
    ($fresh:expr => $($test:ident),+) => {
        $(#[test]
        fn $test() {
            $crate::conformance::$test($fresh);
        })+
    };
}
pub(crate) use conformance_tests;

fn entries(records: &[&str]) -> Vec<Entry> {
    records.iter().map(|record| Entry::of("team", *record)).collect()
}

fn read_from(journal: &dyn Journal, partition: u16, from: Position) -> Vec<String> {
    let mut records = Vec::new();
    replay(journal, partition, (from, journal.end(partition).unwrap()), |record| {
        records.push(String::from_utf8(record.into()).unwrap());
        Ok::<_, Error>(())
    })
    .unwrap();
    records
}

pub fn commits_are_read_in_order_from_any_position<J: Journal>(open: impl Fn() -> J) {
    let journal = open();
    let partition = journal.partitions() - 1;
    assert_eq!(read_from(&journal, partition, Position::default()), [""; 0]);
    let mut writer = journal.claim(partition).unwrap();
    let first = writer.commit(&entries(&["a", "b"])).unwrap();
    let second = writer.commit(&entries(&["c"])).unwrap();
    assert!(first < second && second <= journal.end(partition).unwrap());

    let reopened = open();
    assert_eq!(reopened.id(), journal.id());
    assert_eq!(read_from(&reopened, partition, Position::default()), ["a", "b", "c"]);
    assert_eq!(read_from(&reopened, partition, first), ["c"]);
    assert_eq!(read_from(&reopened, partition, second), [""; 0]);
    assert!((0..partition).all(|other| read_from(&reopened, other, Position::default()).is_empty()));
}

pub fn a_claim_fences_every_earlier_writer<J: Journal>(open: impl Fn() -> J) {
    let (here, elsewhere) = (open(), open());
    let mut deposed = here.claim(0).unwrap();
    deposed.commit(&entries(&["before"])).unwrap();
    let mut successor = elsewhere.claim(0).unwrap();
    assert_eq!(read_from(&elsewhere, 0, Position::default()), ["before"]);
    assert_eq!(deposed.commit(&entries(&["stale"])), Err(Error::Fenced));
    successor.commit(&entries(&["after"])).unwrap();
    assert!(deposed.commit(&entries(&["stale again"])).is_err());
    assert_eq!(read_from(&here, 0, Position::default()), ["before", "after"]);
}

pub fn a_reader_waits_for_the_next_commit<J: Journal>(open: impl Fn() -> J) {
    let journal = open();
    let (mut writer, mut reader) = (journal.claim(0).unwrap(), journal.read(0, Position::default()).unwrap());
    assert!(reader.next(Duration::from_millis(10)).unwrap().records.is_empty());
    let waiting = thread::spawn(move || reader.next(PATIENCE).unwrap());
    let position = writer.commit(&entries(&["a"])).unwrap();
    let batch = waiting.join().unwrap();
    assert!(batch.records == [b"a"] && batch.next >= position);
}

pub fn records_of_any_size_are_kept_whole<J: Journal>(open: impl Fn() -> J) {
    let (journal, largest) = (open(), "é".repeat(128 << 10));
    let records = [vec![largest.as_str(); 12], vec!["x"; 1000]].concat();
    journal.claim(0).unwrap().commit(&entries(&records)).unwrap();
    assert!(read_from(&journal, 0, Position::default()) == records);
}

pub fn an_empty_entry_writes_nothing_and_still_meets_the_fence<J: Journal>(open: impl Fn() -> J) {
    let journal = open();
    let mut deposed = journal.claim(0).unwrap();
    let position = deposed.commit(&entries(&["a"])).unwrap();
    assert!(deposed.commit(&[Entry::default()]).unwrap() >= position);
    let _successor = open().claim(0).unwrap();
    assert_eq!(deposed.commit(&[Entry::default()]), Err(Error::Fenced));
    assert_eq!(read_from(&journal, 0, Position::default()), ["a"]);
}

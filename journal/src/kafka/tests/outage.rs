//! Losing the broker, with one that no other test uses.

use std::{fs, net::TcpListener, process::Command, thread};

use tempfile::TempDir;

use super::{membership::Node, *};

struct Broker(TempDir, u16);

impl Broker {
    fn new() -> Self {
        let is_free = |port: u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
        // A broker that is stopped leaves its ports free, so each begins its search elsewhere.
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let first = 16_000 + u16::try_from(process::id() % 1000 * 2 + COUNT.fetch_add(100, Ordering::Relaxed)).unwrap();
        let port = (first..19_000).step_by(2).find(|port| is_free(*port) && is_free(port + 1));
        Self(tempfile::tempdir().unwrap(), port.unwrap())
    }

    fn script(&self, action: &str) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/services/kafka"));
        command.arg(action).arg(self.0.path());
        command
    }

    fn start(&self) {
        assert!(self.script("start").arg(self.1.to_string()).status().unwrap().success());
    }

    fn stop(&self) {
        assert!(self.script("stop").status().unwrap().success());
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.stop();
    }
}

#[test]
fn writers_fail_and_everything_else_recovers_by_itself() {
    let (shared, broker) = (settings!(), Broker::new());
    let settings = KafkaSettings { brokers: format!("127.0.0.1:{}", broker.1), ..shared };
    broker.start();
    let mut node = Node::join(&settings);
    wait_until(|| node.owned() == [0, 1]);
    let mut leaver = Node::join(&KafkaSettings { prefix: "other".into(), ..settings.clone() });
    wait_until(|| leaver.owned() == [0, 1]);
    let (mut reader, mut inbox) = (node.journal.read(0, Position(0)).unwrap(), node.journal.inbox(1).unwrap());
    let (mut writer, bulletin) = (node.journal.claim(0).unwrap(), node.journal.bulletin().unwrap());
    let mut idle = node.journal.claim(1).unwrap();
    writer.commit(&[Entry::of("team", "before")]).unwrap();
    assert_eq!(gather(1, |patience| Ok(reader.next(patience)?.records)), [b"before"]);

    broker.stop();
    leaver.membership = None;
    assert!(leaver.owned().is_empty());
    bulletin.post("node", b"too late to matter");
    assert!(matches!(writer.commit(&[Entry::of("team", "during")]), Err(Error::Failed(_))));
    drop(writer);
    assert!(node.journal.ends(true, MOMENT).is_err());
    assert!(reader.next(MOMENT).unwrap().records.is_empty() && inbox.next(MOMENT).unwrap().is_empty());
    let refusal = KafkaJournal::connect(settings).err().unwrap().to_string();
    assert!(refusal.contains("Connection refused"), "{refusal}");
    wait_until(|| node.owned().is_empty());

    broker.start();
    wait_until(|| node.owned() == [0, 1]);
    let after = Entry { messages: vec![message(Destination::Inbox(1), "team", "after")], ..Entry::of("team", "after") };
    let position = node.journal.claim(0).unwrap().commit(&[after]).unwrap();
    idle.commit(&[Entry::of("team", "unaware")]).unwrap();
    assert!(node.journal.ends(false, PATIENCE).unwrap()[0] >= position);
    assert_eq!(gather(1, |patience| Ok(reader.next(patience)?.records)), [b"after"]);
    assert_eq!(gather(1, |patience| inbox.next(patience))[0].value, b"after");
    let posts = gather(1, |patience| {
        bulletin.post("node", b"back");
        bulletin.next(patience)
    });
    assert_eq!(posts[0].value, b"back");
}

/// A broker that is stopping takes the leaders away first, and loses the markers of what it commits after that.
#[test]
fn commits_under_way_when_the_broker_stops_are_whole_and_none_that_returned_is_lost() {
    let (shared, broker) = (settings!(), Broker::new());
    broker.start();
    let journal =
        connect(&KafkaSettings { brokers: format!("127.0.0.1:{}", broker.1), partitions: Some(24), ..shared });
    let commit_until_it_fails = |mut writer: Box<dyn Writer>| {
        let entry = |number: u64| {
            let messages = [Destination::Events, Destination::Replies].map(|to| message(to, "", number.to_string()));
            Entry { messages: messages.into(), consumed: Some(number), ..Entry::of("", number.to_string()) }
        };
        (0..).take_while(|number| writer.commit(&[entry(*number)]).is_ok()).count()
    };
    let acknowledged: Vec<_> = thread::scope(|scope| {
        let writers = Vec::from_iter((0..journal.partitions()).map(|partition| journal.claim(partition).unwrap()));
        let threads = Vec::from_iter(writers.into_iter().map(|writer| scope.spawn(|| commit_until_it_fails(writer))));
        // On a thread, so that the writers are stopped even if the wait fails.
        let waited =
            scope.spawn(|| wait_until(|| journal.ends(true, PATIENCE).unwrap().iter().all(|end| end.0 > 4))).join();
        broker.stop();
        waited.unwrap();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });

    broker.start();
    let check = |partition: u16, acknowledged: usize| {
        Deadline::after(PATIENCE).retry(|_| true, |_| journal.claim(partition)).unwrap();
        let Topics { journal: records, events, replies, commands, .. } = &*journal.topics;
        let kept = journal.settled.committed(commands, partition).unwrap().unwrap();
        let expected = Vec::from_iter((0..kept).map(|number| format!("={number}")));
        assert!(expected.len() >= acknowledged, "partition {partition} has {kept} of {acknowledged} commits");
        for topic in [records, events, replies] {
            assert_eq!(contents(&journal, topic, partition), expected, "partition {partition} of {topic}");
        }
    };
    thread::scope(|scope| {
        (0..).zip(acknowledged).for_each(|(partition, count)| drop(scope.spawn(move || check(partition, count))))
    });
}

/// As one is that wakes from a long pause. Only some clients are left without brokers by it, so there are many.
#[test]
fn clients_outlast_a_broker_that_is_fenced() {
    let (shared, broker) = (settings!(), Broker::new());
    let settings = KafkaSettings { brokers: format!("127.0.0.1:{}", broker.1), ..shared };
    let properties = broker.0.path().join("extra.properties");
    fs::write(&properties, "broker.heartbeat.interval.ms=6000\nbroker.session.timeout.ms=4000\n").unwrap();
    broker.start();
    let connect = || Deadline::after(PATIENCE).retry(|_| true, |_| KafkaJournal::connect(settings.clone())).unwrap();
    let journals = [(); 16].map(|()| connect());
    let mut readers = journals.each_ref().map(|journal| journal.read(0, Position(0)).unwrap());
    let deadline = Deadline::after(Duration::from_secs(20));
    thread::scope(|scope| {
        for (journal, settled) in journals.iter().flat_map(|journal| [(journal, true), (journal, false)]) {
            scope.spawn(move || {
                while !deadline.has_passed() {
                    journal.ends(settled, deadline.left()).ok();
                    thread::sleep(MOMENT * 3);
                }
            });
        }
    });

    broker.stop();
    fs::remove_file(properties).unwrap();
    broker.start();
    for (journal, settled) in journals.iter().flat_map(|journal| [(journal, true), (journal, false)]) {
        wait_until(|| journal.ends(settled, Duration::from_secs(5)).is_ok());
    }
    wait_until(|| journals[0].claim(0).and_then(|mut writer| writer.commit(&[Entry::of("team", "after")])).is_ok());
    for reader in &mut readers {
        assert_eq!(gather(1, |patience| Ok(reader.next(patience)?.records))[0], b"after");
    }
}

//! Sharing partitions among nodes.

use std::{
    collections::BTreeSet,
    io::BufRead,
    process::{Child, Command, Stdio},
    sync::mpsc,
};

use super::*;

pub(super) struct Node {
    pub journal: KafkaJournal,
    pub membership: Option<Membership>,
    changes: mpsc::Receiver<Change>,
    owned: BTreeSet<u16>,
    revoked: usize,
}

impl Node {
    pub fn join(settings: &KafkaSettings) -> Self {
        let (journal, (tell, changes)) = (connect(settings), mpsc::channel());
        let membership = journal.join("node", move |change| tell.send(change).unwrap()).ok();
        Self { journal, membership, changes, owned: BTreeSet::new(), revoked: 0 }
    }

    pub fn owned(&mut self) -> Vec<u16> {
        for change in self.changes.try_iter() {
            match change {
                Change::Assigned(gained) => assert!(gained.into_iter().all(|number| self.owned.insert(number))),
                Change::Revoked(lost) => {
                    assert!(lost.iter().all(|number| self.owned.remove(number)));
                    self.revoked += lost.len();
                }
            }
        }
        self.owned.iter().copied().collect()
    }
}

#[test]
fn nodes_share_the_partitions_and_claim_only_their_own() {
    let settings = KafkaSettings { partitions: Some(4), session_timeout: PATIENCE * 2, ..settings!() };
    let onlooker = connect(&settings);
    assert_eq!(onlooker.has_members(), Ok(false));
    let mut first = Node::join(&settings);
    wait_until(|| first.owned() == [0, 1, 2, 3]);
    assert_eq!(onlooker.has_members(), Ok(true));

    let mut second = Node::join(&settings);
    wait_until(|| second.owned().len() == 2);
    let (kept, moved) = (first.owned(), second.owned());
    assert!(kept.iter().all(|number| !moved.contains(number)) && first.revoked == 2);
    let mut writer = second.journal.claim(moved[0]).unwrap();
    assert_eq!(first.journal.claim(moved[0]).err(), Some(Error::Fenced));
    writer.commit(&[Entry::of("team", "a")]).unwrap();

    // The session is longer than the test's patience, so only a farewell can move these.
    second.membership = None;
    assert!(second.owned().is_empty());
    assert_eq!(second.journal.claim(moved[0]).err(), Some(Error::Fenced));
    wait_until(|| first.owned() == [0, 1, 2, 3]);
    first.journal.claim(moved[0]).unwrap().commit(&[Entry::of("team", "b")]).unwrap();
    first.membership = None;
    wait_until(|| !onlooker.has_members().unwrap());
}

/// A node in a process of its own, which a signal can stop.
struct Sleeper(Child);

impl Sleeper {
    fn signal(&self, name: &str) {
        let status = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &self.0.id().to_string()]).status();
        assert!(status.unwrap().success());
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Claims its partition when it is told to, and reports on standard error.
fn act_as_sleeper(settings: &KafkaSettings) {
    let mut node = Node::join(settings);
    wait_until(|| node.owned() == [0, 1]);
    eprintln!("assigned");
    io::stdin().read_line(&mut String::new()).unwrap();
    eprintln!("{:?}", node.journal.claim(0).err());
    wait_until(|| node.owned().len() == 1 && node.revoked == 2);
    eprintln!("lost both and rejoined");
}

#[test]
fn a_node_that_slept_through_its_session_does_not_fence_its_successor() {
    const PREFIX: &str = "GODEL_TEST_SLEEPER_PREFIX";
    let settings = settings!();
    if let Ok(prefix) = env::var(PREFIX) {
        return act_as_sleeper(&KafkaSettings { prefix, ..settings });
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--nocapture", "a_node_that_slept_through"]).env(PREFIX, &settings.prefix);
    let mut sleeper =
        Sleeper(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
    let mut reports = io::BufReader::new(sleeper.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(reports.next().unwrap(), "assigned");

    sleeper.signal("STOP");
    let mut successor = Node::join(&settings);
    wait_until(|| successor.owned() == [0, 1]);
    let mut writer = successor.journal.claim(0).unwrap();
    drop(sleeper.0.stdin.take());
    sleeper.signal("CONT");
    assert_eq!(reports.next().unwrap(), "Some(Fenced)");
    writer.commit(&[Entry::of("team", "a")]).unwrap();
    assert_eq!(reports.next().unwrap(), "lost both and rejoined");
}

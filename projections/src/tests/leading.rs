//! One node among several: what it publishes, and what it waits for.

use std::time::Duration;

use godel_journal::Batch;

use super::*;
use crate::{BalanceFeed, file};

const LONG: Duration = Duration::from_secs(60);
const BRIEF: Duration = Duration::from_millis(10);

/// Of two partitions.
fn team_in(partition: u16) -> String {
    (0..).map(|number| format!("t{number}")).find(|name| parsed::<TeamName>(name).partition(2) == partition).unwrap()
}

/// The agents that were requested, by the `team` label.
async fn requests(views: &Projections) -> HashMap<String, u64> {
    let sample = |line: &str| {
        let team = line.strip_prefix("godel_agents_requested_total{team=\"")?.split('"').next()?;
        Some((team.into(), parsed(line.rsplit(' ').next()?)))
    };
    views.render_metrics(at(0)).await.lines().filter_map(sample).collect()
}

#[tokio::test]
async fn a_teams_series_go_with_its_partition() {
    let mut rig = Rig::partitioned(2);
    let [stays, moves] = [0, 1].map(team_in);
    rig.spawn(&stays, 0, json!({}));
    rig.spawn(&moves, 0, json!({}));
    assert_eq!(requests(&rig.views).await.len(), 2);

    rig.views.set_leading(1, false);
    rig.spawn(&moves, 1, json!({}));
    assert_eq!(requests(&rig.views).await, HashMap::from([(stays, 1)]));
    assert!(!rig.views.render_metrics(at(1)).await.contains(&format!("team=\"{moves}\"")));

    rig.views.set_leading(1, true);
    assert_eq!(requests(&rig.views).await[&moves], 2);
}

#[tokio::test]
async fn the_youngest_teams_of_a_partition_share_a_label() {
    let mut rig = Rig::partitioned(24);
    let names = (0..).map(|number| format!("t{}", 99_999 - number));
    let partition = TeamName::default_team().partition(24);
    let names: Vec<_> = names.filter(|name| parsed::<TeamName>(name).partition(24) == partition).take(23).collect();
    for name in names.iter().map(String::as_str).chain(["default"]) {
        rig.spawn(name, 0, json!({}));
    }
    let named = names[..20].iter().cloned().chain(["default".into()]).map(|name| (name, 1));
    assert_eq!(requests(&rig.views).await, named.chain([(format!("_other_{partition}"), 3)]).collect());
}

#[tokio::test]
async fn the_feed_tells_of_takeovers_and_new_periods() {
    let mut rig = Rig::partitioned(2);
    let ours = 1 - TeamName::default_team().partition(2);
    let (team, mut feed) = (team_in(ours), BalanceFeed::of(&rig.views.shared));
    let mut read = async |rig: &Rig, seconds| {
        rig.views.caught_up().await.unwrap();
        Vec::from_iter(feed.read(at(seconds)).into_iter().map(|it| (it.team.to_string(), it.budget.spent.nanos())))
    };
    rig.views.set_leading(1 - ours, false);
    let agent = rig.spawn(&team, 0, json!({}));
    rig.tell(&agent, 5, &[leased(0, 9), charged(0, 5)]);
    rig.tell_team("_system", 5, &[("key.created", json!({ "id": "k0000000000001", "hash": "h" }))]);
    assert_eq!(read(&rig, 5).await, [(team.clone(), 5000)]);
    assert_eq!(read(&rig, DAY).await, [(team.clone(), 0)]);

    rig.views.set_leading(1 - ours, true);
    assert_eq!(read(&rig, DAY).await, [("default".into(), 0), (team, 0)]);
}

#[tokio::test]
async fn reaching_waits_for_another_nodes_commit_and_holds_up_nobody() {
    let mut rig = Rig::partitioned(2);
    let follower = Projections::open(&rig.folder.path().join("follower"), rig.journal.clone()).unwrap();
    let agent = rig.spawn(&team_in(1), 0, json!({}));
    let ends = [0, 1].map(|partition| rig.journal.end(partition).unwrap());
    assert!(follower.reach(&ends, LONG).await);
    assert!(follower.agent(None, &agent.into(), at(0)).await.unwrap().is_some());

    let never = [Position(u64::MAX)];
    assert!(!follower.reach(&never, BRIEF).await);
    let query_and_close = async {
        assert_eq!(follower.teams(at(0)).await.unwrap().len(), 2);
        follower.close();
    };
    assert!(!tokio::join!(follower.reach(&never, Duration::MAX), query_and_close).0);
}

#[tokio::test]
async fn a_partition_that_lags_holds_up_neither_keys_nor_other_teams() {
    let mut rig = Rig::partitioned(2);
    let sound = TeamName::system().partition(2);
    rig.tell_team("_system", 0, &[("key.created", json!({ "id": "k0000000000001", "hash": "h" }))]);
    rig.spawn(&team_in(sound), 0, json!({}));
    rig.views.committed(1 - sound, Position(u64::MAX));
    assert!(rig.views.key_by_hash("h").await.unwrap().is_some());
    assert_eq!(rig.views.team(&parsed(&team_in(sound)), at(0)).await.unwrap().unwrap().agents, 1);
}

/// A partition of nothing but transaction markers.
struct Markers(Position);

impl Journal for Markers {
    fn id(&self) -> &str {
        "markers"
    }

    fn partitions(&self) -> u16 {
        1
    }

    fn claim(&self, _: u16) -> Result<Box<dyn Writer>, Error> {
        Err(Error::Fenced)
    }

    fn end(&self, _: u16) -> Result<Position, Error> {
        Ok(Position(100))
    }

    fn read(&self, _: u16, from: Position) -> Result<Box<dyn Reader>, Error> {
        Ok(Box::new(Self(from)))
    }
}

impl Reader for Markers {
    fn next(&mut self, patience: Duration) -> Result<Batch, Error> {
        if self.0 < self.end(0)? {
            self.0.0 += 1
        } else {
            std::thread::sleep(patience)
        }
        Ok(Batch { records: Vec::new(), next: self.0 })
    }
}

#[tokio::test]
async fn a_marker_is_passed_without_a_write() {
    let folder = TempDir::new().unwrap();
    let views = Projections::open(&folder.path().join("views"), Arc::new(Markers(Position(0)))).unwrap();
    assert_eq!(views.query(file::marks).await.unwrap(), [file::Mark::default()]);
    assert!(views.reach(&[Position(100)], BRIEF).await);
}

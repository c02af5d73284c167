//! Which nodes there are, where they listen and what they lead, from their heartbeats.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use godel_events::Timestamp;
use godel_journal::{Bulletin, KafkaJournal, Post};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::node::now;

const BEAT_EVERY: Duration = Duration::from_secs(1);
/// A node that has missed this many beats is not waited for.
const QUIET: Duration = Duration::from_secs(5);
const FIRST_READING: Duration = Duration::from_secs(30);

/// What all of a cluster's nodes must have in common.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::node) struct Introduction {
    /// A digest of the installation's key.
    pub installation: String,
    /// The id of the blob store.
    pub blobs: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Heartbeat {
    #[serde(flatten)]
    introduction: Introduction,
    /// Null when the node does not serve.
    url: Option<String>,
    /// Since when it has led each of its partitions.
    leads: BTreeMap<u16, Timestamp>,
    sent_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub node: String,
    pub url: String,
}

#[derive(Clone)]
pub(in crate::node) struct Directory(Arc<Shared>);

struct Shared {
    node: String,
    bulletin: Bulletin,
    own: watch::Sender<Heartbeat>,
    known: watch::Sender<Known>,
}

/// Silence is measured by a clock that runs only while this node hears its own heartbeats. So a
/// broker's outage, or this node's own, makes no other node seem lost.
#[derive(Default)]
struct Known {
    listened: Duration,
    last_echo: Option<Instant>,
    /// Each node's last heartbeat, and what that clock said then.
    nodes: BTreeMap<String, (Heartbeat, Duration)>,
}

impl Directory {
    /// Blocks. Refuses to join nodes that have another installation key or blob store.
    pub fn open(journal: &KafkaJournal, node: String, introduction: Introduction) -> anyhow::Result<Self> {
        let own = Heartbeat { introduction, url: None, leads: BTreeMap::new(), sent_at: now() };
        let shared =
            Shared { node, bulletin: journal.bulletin()?, own: watch::Sender::new(own), known: Default::default() };
        shared.read_history()?;
        let ours = shared.own.borrow().introduction.clone();
        for (node, (Heartbeat { introduction: theirs, .. }, _)) in &shared.known.borrow().nodes {
            let same_key = theirs.installation == ours.installation;
            ensure!(same_key, "node {node} of this cluster has another key; give all the same GODEL_INSTALLATION_KEY");
            ensure!(
                theirs.blobs == ours.blobs,
                "node {node} of this cluster has another blob store; give all the same --blobs"
            );
        }
        let shared = Arc::new(shared);
        let weak = Arc::downgrade(&shared);
        thread::Builder::new().name("directory".into()).spawn(move || Shared::run(&weak))?;
        Ok(Self(shared))
    }

    pub fn node(&self) -> &str {
        &self.0.node
    }

    pub fn announce(&self, url: String) {
        self.0.beat(|own| own.url = Some(url));
    }

    pub fn set_leading(&self, partition: u16, is_leading: bool) {
        self.0.beat(|own| {
            own.leads.remove(&partition);
            own.leads.extend(is_leading.then(|| (partition, now())));
        });
    }

    pub fn sign_off(&self) {
        self.0.beat(|own| own.leads.clear());
    }

    /// The ids and URLs of the nodes that are being heard from.
    pub fn alive(&self) -> BTreeMap<String, String> {
        self.0.known.borrow().alive().map(|(address, _)| (address.node, address.url)).collect()
    }

    /// Whether its own heartbeats come back, which shows that the brokers are there.
    pub(super) fn hears_itself(&self) -> bool {
        self.0.known.borrow().last_echo.is_some_and(|echo| echo.elapsed() < QUIET)
    }

    /// The last sign of life of a node that has been silent for `longer_than`.
    pub(super) fn lost_since(&self, node: &str, longer_than: Duration) -> Option<Timestamp> {
        let known = self.0.known.borrow();
        let (sent_at, heard) = known.nodes.get(node).map(|(beat, heard)| (beat.sent_at, *heard)).unwrap_or_default();
        (known.listened - heard > longer_than).then_some(sent_at)
    }

    pub(super) fn leader_of(&self, partition: u16) -> Option<Address> {
        self.0.known.borrow().leader_of(partition)
    }

    pub(super) fn address_of(&self, node: &str) -> Option<Address> {
        self.0.known.borrow().address_of(node)
    }

    /// Resolves when `leader` has gone quiet or has been replaced.
    pub(super) async fn deposed(&self, partition: u16, leader: &Address) {
        self.0.known.subscribe().wait_for(|known| known.leader_of(partition).as_ref() != Some(leader)).await.ok();
    }

    /// Resolves when the node has gone quiet or has moved.
    pub(super) async fn gone(&self, address: &Address) {
        self.0.known.subscribe().wait_for(|known| known.address_of(&address.node).as_ref() != Some(address)).await.ok();
    }
}

impl Shared {
    /// Whatever was posted before a post of its own has been read when that comes back.
    fn read_history(&self) -> anyhow::Result<()> {
        let (began, marker) = (Instant::now(), rand::random::<u64>().to_string().into_bytes());
        let mut posted_at = None;
        while began.elapsed() < FIRST_READING {
            if posted_at.is_none_or(|at: Instant| at.elapsed() > BEAT_EVERY) {
                posted_at = Some(Instant::now());
                self.bulletin.post("_marker", &marker);
            }
            let posts = self.bulletin.next(BEAT_EVERY)?;
            let is_back = posts.iter().any(|post| post.value == marker);
            self.hear(posts);
            if is_back {
                return Ok(());
            }
        }
        bail!("cannot read the other nodes' heartbeats from Kafka")
    }

    fn run(shared: &Weak<Self>) {
        let mut beat_at = Instant::now();
        while let Some(shared) = shared.upgrade() {
            if beat_at <= Instant::now() {
                beat_at = Instant::now() + BEAT_EVERY;
                shared.beat(|_| {});
            }
            match shared.bulletin.next(beat_at.saturating_duration_since(Instant::now())) {
                Ok(posts) => shared.hear(posts),
                Err(cause) => {
                    tracing::warn!(%cause, "cannot read the other nodes' heartbeats");
                    thread::sleep(BEAT_EVERY);
                }
            }
        }
    }

    /// Posts while it holds the heartbeat, so that an older one never follows a newer.
    fn beat(&self, change: impl FnOnce(&mut Heartbeat)) {
        self.own.send_modify(|own| {
            change(own);
            own.sent_at = now();
            self.bulletin.post(&self.node, &serde_json::to_vec(own).unwrap_or_default());
        });
    }

    fn hear(&self, posts: Vec<Post>) {
        self.known.send_modify(|known| {
            for Post { key, value, is_history } in posts {
                let Ok(heartbeat) = serde_json::from_slice(&value) else { continue };
                if key == self.node && !is_history {
                    let gap = known.last_echo.replace(Instant::now()).map(|last| last.elapsed());
                    known.listened += gap.unwrap_or_default().min(BEAT_EVERY);
                }
                known.nodes.insert(key, (heartbeat, known.listened));
            }
        });
    }
}

impl Known {
    fn alive(&self) -> impl Iterator<Item = (Address, &Heartbeat)> {
        let heard = self.nodes.iter().filter(|(_, (_, heard))| self.listened - *heard < QUIET);
        heard.filter_map(|(node, (beat, _))| Some((Address { node: node.clone(), url: beat.url.clone()? }, beat)))
    }

    fn leader_of(&self, partition: u16) -> Option<Address> {
        let claims = self.alive().filter_map(|(address, beat)| Some((address, *beat.leads.get(&partition)?)));
        claims.max_by_key(|(_, since)| *since).map(|(address, _)| address)
    }

    fn address_of(&self, node: &str) -> Option<Address> {
        self.alive().map(|(address, _)| address).find(|address| address.node == node)
    }
}

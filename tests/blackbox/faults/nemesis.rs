//! The faults, and their order.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    iter,
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use rand::{RngExt, rngs::StdRng, seq::SliceRandom};
use rustix::process::Signal;

use super::{
    network::{Party, Way},
    rig::{NODES, Rig},
};
use crate::harness::{self, Calls, Service, at_once};

/// Long enough for a takeover.
const BRIEF: Duration = Duration::from_secs(12);
/// Long enough for a host to be given up.
const LONG: Duration = Duration::from_secs(35);
const BOTH_WAYS: &[Way] = &[Way::In, Way::Out];

#[derive(Clone, Copy)]
pub struct Fault {
    pub name: &'static str,
    /// Breaks something, waits, and undoes it. Dead nodes are left for the caller to start.
    act: fn(&Rig, usize),
}

const FAULTS: [Fault; 17] = [
    Fault { name: "kill", act: |rig, node| kill(rig, &[node], BRIEF) },
    Fault { name: "kill-long", act: |rig, node| kill(rig, &[node], LONG) },
    Fault { name: "kill-all", act: |rig, _| kill(rig, &Vec::from_iter(0..NODES), BRIEF) },
    Fault { name: "pause", act: |rig, node| pause(|signal| rig.cluster[node].signal(signal), BRIEF) },
    Fault { name: "pause-long", act: |rig, node| pause(|signal| rig.cluster[node].signal(signal), LONG) },
    Fault { name: "isolate-long", act: |rig, node| cut(rig, node, &[Party::Peers, Party::Services], BOTH_WAYS, LONG) },
    Fault { name: "deafen", act: |rig, node| cut(rig, node, &[Party::Peers, Party::Services], &[Way::In], BRIEF) },
    Fault { name: "cut-peers", act: |rig, node| cut(rig, node, &[Party::Peers], BOTH_WAYS, BRIEF) },
    Fault {
        name: "cut-kafka-long",
        act: |rig, node| cut(rig, node, &[Party::Service(broker(rig).port)], BOTH_WAYS, LONG),
    },
    Fault {
        name: "cut-runtimes-long",
        act: |rig, node| cut(rig, node, &[Party::ServicesBut(broker(rig).port)], BOTH_WAYS, LONG),
    },
    Fault { name: "kill-kafka", act: |rig, _| kill_service(broker(rig)) },
    Fault { name: "pause-kafka-long", act: |rig, _| pause(|signal| broker(rig).signal(signal), LONG) },
    Fault { name: "kill-redis", act: |rig, _| kill_service(&rig.cluster.redis) },
    Fault { name: "e2b-loses-replies", act: |rig, _| lose_e2bs_replies(rig) },
    Fault { name: "full-disk-long", act: |rig, node| fill(&rig.data_disk(node), LONG, || ()) },
    Fault {
        name: "full-disk-kill",
        act: |rig, node| fill(&rig.data_disk(node), BRIEF, || kill(rig, &[node], Duration::ZERO)),
    },
    Fault { name: "full-blobs", act: |rig, _| fill(&rig.blob_disk(), BRIEF, || ()) },
];

impl Fault {
    /// Those in a list with commas, or else all.
    pub fn named(list: Option<&str>) -> Vec<Self> {
        let find = |name| {
            let found = FAULTS.into_iter().find(|fault| fault.name == name);
            found.unwrap_or_else(|| panic!("{name} is none of {:?}", FAULTS.map(|fault| fault.name)))
        };
        list.map_or_else(|| FAULTS.into(), |list| list.split(',').map(find).collect())
    }

    pub fn inflict(self, rig: &Rig, victim: usize) {
        (self.act)(rig, victim);
    }
}

/// Without end, each fault with its victim. None comes again before all have come.
pub fn schedule(faults: &[Fault], mut dice: StdRng) -> impl Iterator<Item = (Fault, usize)> {
    let deal = move || {
        let mut deck = Vec::from_iter(faults.iter().map(|fault| (*fault, dice.random_range(0..NODES))));
        deck.shuffle(&mut dice);
        deck
    };
    iter::repeat_with(deal).flatten()
}

fn broker(rig: &Rig) -> &Service {
    rig.cluster.broker.as_ref().unwrap()
}

fn kill(rig: &Rig, victims: &[usize], length: Duration) {
    at_once(victims.iter().map(|victim| &rig.cluster[*victim]), |node| {
        assert_eq!(node.end(Signal::KILL), -9, "the node had ended by itself");
    });
    sleep(length);
}

fn kill_service(service: &Service) {
    service.kill();
    sleep(BRIEF);
    service.start();
}

fn pause(send: impl Fn(Signal), length: Duration) {
    send(Signal::STOP);
    sleep(length);
    send(Signal::CONT);
}

fn cut(rig: &Rig, node: usize, parties: &[Party], ways: &[Way], length: Duration) {
    for party in parties {
        ways.iter().for_each(|way| rig.network.cut(node, *party, *way));
    }
    sleep(length);
    rig.network.mend(node);
}

fn lose_e2bs_replies(rig: &Rig) {
    rig.cloud.inject(Calls::All, harness::Fault::LoseReply);
    sleep(BRIEF);
    rig.cloud.heal();
}

/// Takes whatever comes free meanwhile too.
fn fill(disk: &Path, length: Duration, before_making_room: impl Fn()) {
    let (path, began) = (disk.join("filler"), Instant::now());
    let (mut filler, zeros) = (File::create(&path).unwrap(), vec![0; 1 << 20]);
    while began.elapsed() < length {
        let refusal = iter::repeat_with(|| filler.write_all(&zeros)).find_map(Result::err).unwrap();
        assert_eq!(refusal.kind(), ErrorKind::StorageFull);
        sleep(Duration::from_millis(20));
    }
    before_making_room();
    fs::remove_file(path).unwrap();
}

//! Telling one command's processes from another's.

use std::{
    collections::{HashMap, HashSet},
    fs,
    sync::Arc,
    time::Duration,
};

use rustix::process::{Pid, Signal, getpid, kill_process};

use crate::{Workload, aside};

/// A process that cannot be killed must not keep its command from ending.
const MAX_PASSES: usize = 100;

/// A command's processes are those with its mark or its session, and their descendants.
#[derive(Clone, Copy)]
pub struct Tree {
    pub leader: Pid,
    /// Its own hard limit on file locks, which Linux does not enforce and every process inherits.
    pub mark: Option<u64>,
}

impl Tree {
    pub async fn kill(self, workload: &Arc<dyn Workload>) {
        for _ in 0..MAX_PASSES {
            let workload = workload.clone();
            if !aside::surely(move || self.kill_once(&*workload)).await {
                return;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// False if none was left. They are all stopped first, so that none forks into a dead one's place.
    fn kill_once(self, workload: &dyn Workload) -> bool {
        let mut stopped = HashSet::new();
        for _ in 0..MAX_PASSES {
            let before = stopped.len();
            stopped.extend(self.members(workload).into_iter().filter(|pid| kill_process(*pid, Signal::STOP).is_ok()));
            if stopped.len() == before {
                break;
            }
        }
        for pid in &stopped {
            let _ = kill_process(*pid, Signal::KILL);
        }
        !stopped.is_empty()
    }

    fn members(self, workload: &dyn Workload) -> Vec<Pid> {
        let mut candidates: HashSet<Pid> = workload.processes().unwrap_or_default().into_iter().collect();
        // It may not have joined the workload yet.
        if Kin::of(self.leader).is_some_and(|kin| kin.parent == getpid().as_raw_pid()) {
            candidates.insert(self.leader);
        }
        let (mut members, mut children) = (Vec::new(), HashMap::<i32, Vec<Pid>>::new());
        for (pid, kin) in candidates.into_iter().filter_map(|pid| Some((pid, Kin::of(pid)?))) {
            let is_marked = self.mark.is_some() && mark_of(pid) == self.mark;
            if pid == self.leader || kin.session == self.leader.as_raw_pid() || is_marked {
                members.push(pid);
            } else {
                children.entry(kin.parent).or_default().push(pid);
            }
        }
        let mut next = 0;
        while let Some(member) = members.get(next) {
            members.extend(children.remove(&member.as_raw_pid()).unwrap_or_default());
            next += 1;
        }
        members
    }
}

struct Kin {
    parent: i32,
    session: i32,
}

impl Kin {
    fn of(pid: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
        // The name before it may hold any byte.
        let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let field = |index| after_name.split_whitespace().nth(index)?.parse().ok();
        Some(Self { parent: field(1)?, session: field(3)? })
    }
}

/// From /proc, because a sandbox forbids the system call on another process.
fn mark_of(pid: Pid) -> Option<u64> {
    let limits = fs::read_to_string(format!("/proc/{}/limits", pid.as_raw_pid())).ok()?;
    limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?.split_whitespace().nth(1)?.parse().ok()
}

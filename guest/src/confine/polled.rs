//! The limits that the guest keeps by looking, where the kernel does not.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

use super::{
    census::{self, Process},
    image::Image,
    locked,
    namespaces::reading_everything,
    tree::bytes_in,
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const IDLE_PAUSE: Duration = Duration::from_secs(1);

/// When to look again, so that looking takes at most a twentieth of a core.
pub fn pause_after(started: Instant) -> Duration {
    (started.elapsed() * 20).max(SHORTEST_PAUSE)
}

/// Slows the patrols of a workload that is only sleeping.
#[derive(Default)]
pub struct Pace {
    processes: Vec<Process>,
    pause: Duration,
}

impl Pace {
    pub fn least_pause(&mut self, processes: Vec<Process>) -> Duration {
        let is_idle = processes == self.processes;
        self.pause = if is_idle { (self.pause * 2).clamp(SHORTEST_PAUSE, IDLE_PAUSE) } else { Duration::ZERO };
        self.processes = processes;
        self.pause
    }
}

pub struct Memory {
    limit: u64,
    peak: AtomicU64,
}

impl Memory {
    pub fn new(limit: u64) -> Self {
        Self { limit, peak: AtomicU64::new(0) }
    }

    /// Bytes now, and at most.
    pub fn usage(&self, processes: &[Process]) -> (u64, u64) {
        let now = processes.iter().map(Process::memory_bytes).sum();
        (now, self.peak.fetch_max(now, Relaxed).max(now).max(census::largest_reaped_bytes()))
    }

    /// Kills the largest processes until the rest fit.
    pub fn enforce(&self, processes: &[Process]) -> Vec<Pid> {
        let mut sizes: Vec<_> = processes.iter().map(|process| (process.memory_bytes(), process.pid)).collect();
        sizes.sort_by_key(|(bytes, _)| *bytes);
        let mut total: u64 = sizes.iter().map(|(bytes, _)| bytes).sum();
        self.peak.fetch_max(total, Relaxed);
        let mut killed = Vec::new();
        while total > self.limit
            && let Some((bytes, pid)) = sizes.pop()
        {
            total -= bytes;
            killed.extend(kill_process(pid, Signal::KILL).is_ok().then_some(pid));
        }
        killed
    }
}

pub enum Disk {
    Image(Image),
    Folder { top: OwnedFd, quota: Option<Mutex<Quota>> },
}

pub struct Quota {
    limit: u64,
    next_look: Instant,
    /// A patrol came too early to look.
    is_behind: bool,
    last: Look,
}

struct Look {
    bytes: u64,
    processes: Vec<Pid>,
    verdict: Verdict,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Clear,
    Spared,
    Breach,
}

impl Disk {
    pub fn folder(top: OwnedFd, limit: Option<u64>) -> Self {
        let quota = limit.map(|limit| {
            let last = Look { bytes: measure(&top), processes: Vec::new(), verdict: Verdict::Clear };
            Mutex::new(Quota { limit, next_look: Instant::now(), is_behind: false, last })
        });
        Self::Folder { top, quota }
    }

    pub fn is_polled(&self) -> bool {
        matches!(self, Self::Folder { quota: Some(_), .. })
    }

    /// Whether to look again even with no process left, so that the next is not blamed for the last.
    pub fn is_behind(&self) -> bool {
        matches!(self, Self::Folder { quota: Some(quota), .. } if locked(quota).is_behind)
    }

    pub fn used_bytes(&self) -> u64 {
        match self {
            Self::Image(image) => image.used_bytes().unwrap_or(0),
            Self::Folder { top, .. } => measure(top),
        }
    }

    pub fn is_breached_by(&self, processes: &[Pid]) -> bool {
        let Self::Folder { top, quota: Some(quota) } = self else { return false };
        let mut quota = locked(quota);
        let started = Instant::now();
        quota.is_behind = started < quota.next_look;
        if quota.is_behind {
            return false;
        }
        let bytes = measure(top);
        quota.next_look = started + pause_after(started);
        quota.is_breached(bytes, processes)
    }
}

impl Quota {
    /// Only growth beyond the limit is a breach, so that a later command can clean up. Newcomers
    /// are spared once, since the growth may be the work of a command that has ended.
    fn is_breached(&mut self, bytes: u64, processes: &[Pid]) -> bool {
        let has_overgrown = bytes > self.limit.max(self.last.bytes);
        let has_lingered = processes.iter().any(|pid| self.last.processes.contains(pid));
        let verdict = match self.last.verdict {
            // What grew since is the last of the killed processes' writing.
            Verdict::Breach => Verdict::Clear,
            Verdict::Spared if has_overgrown || has_lingered && bytes == self.last.bytes => Verdict::Breach,
            _ if has_overgrown && has_lingered => Verdict::Breach,
            _ if has_overgrown && !processes.is_empty() => Verdict::Spared,
            _ => Verdict::Clear,
        };
        self.last = Look { bytes, processes: processes.into(), verdict };
        verdict == Verdict::Breach
    }
}

fn measure(top: &OwnedFd) -> u64 {
    reading_everything(|| bytes_in(top.as_fd()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each look is the bytes in use and the one process that runs. The limit is 100.
    fn breaches(looks: &[(u64, i32)]) -> Vec<bool> {
        let last = Look { bytes: 0, processes: Vec::new(), verdict: Verdict::Clear };
        let mut quota = Quota { limit: 100, next_look: Instant::now(), is_behind: false, last };
        looks.iter().map(|(bytes, pid)| quota.is_breached(*bytes, Pid::from_raw(*pid).as_slice())).collect()
    }

    #[test]
    fn a_writer_is_stopped_and_a_cleaner_is_not() {
        assert_eq!(breaches(&[(50, 2), (100, 2), (150, 2)]), [false, false, true]);
        assert_eq!(breaches(&[(50, 2), (150, 2), (160, 3), (160, 3), (10, 3)]), [false, true, false, false, false]);
    }

    #[test]
    fn a_writer_that_was_quicker_than_the_first_look_is_stopped_at_the_second() {
        assert_eq!(breaches(&[(150, 2), (150, 2)]), [false, true]);
        assert_eq!(breaches(&[(150, 2), (120, 2), (120, 2)]), [false, false, false]);
    }

    #[test]
    fn changing_its_pid_does_not_save_a_writer() {
        assert_eq!(breaches(&[(50, 2), (150, 3), (250, 4)]), [false, false, true]);
    }
}

//! The workload of a sandbox on this host: cgroups where there are any, signals and polling for the rest.

use std::{
    io,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, setrlimit};

use super::{
    Held, Limits, PATIENCE,
    census::{self, Process},
    cgroup::Controls,
    locked,
    polled::{Disk, Memory, Pace, pause_after},
    seccomp::Filter,
    wait_until,
};
use crate::{Breach, Patrol, Usage, Workload};

/// How many patrols may find that a stopped workload has run, before it is killed.
const WAKINGS_ALLOWED: u32 = 10;

pub struct Processes {
    confined: bool,
    controls: Controls,
    /// On top of the guest's own.
    filter: Option<Filter>,
    /// Stands in for a pids cgroup. The kernel counts it for each user namespace.
    nproc: Option<u64>,
    /// Stands in for a memory cgroup.
    memory: Memory,
    disk: Disk,
    /// What nobody reaps drops out of the census, and these counts must not fall with it.
    cpu_millis: AtomicU64,
    read_bytes: AtomicU64,
    written_bytes: AtomicU64,
    frozen: Mutex<Option<Frozen>>,
    pace: Mutex<Pace>,
}

#[derive(Default)]
struct Frozen {
    /// At the last patrol.
    cpu_millis: Option<u64>,
    wakings: u32,
}

impl Processes {
    pub fn new(confined: bool, limits: &Limits, controls: Controls, disk: Disk) -> Self {
        // The guest and the keeper count too.
        let nproc = (u64::from(limits.pids) + 2).min(getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX));
        Self {
            confined,
            nproc: (confined && !controls.limits_pids).then_some(nproc),
            controls,
            filter: None,
            memory: Memory::new(limits.memory_bytes),
            disk,
            cpu_millis: AtomicU64::new(0),
            read_bytes: AtomicU64::new(0),
            written_bytes: AtomicU64::new(0),
            frozen: Mutex::default(),
            pace: Mutex::default(),
        }
    }

    pub(super) fn filtered_by(self, filter: Option<Filter>) -> Self {
        Self { filter, ..self }
    }

    pub fn held(&self) -> Held {
        Held {
            cpu: self.controls.limits_cpu,
            memory: self.controls.memory.is_some(),
            pids: self.controls.limits_pids || self.nproc.is_some(),
            disk: matches!(self.disk, Disk::Image(_)),
            freezer: self.controls.freezer.is_some(),
            overlay: false,
        }
    }

    fn has_limits_to_keep(&self) -> bool {
        self.controls.memory.is_none() || self.disk.is_polled()
    }

    fn hold(&self) -> io::Result<()> {
        self.controls.freezer.as_ref().map_or_else(census::stop_descendants, |freezer| freezer.freeze())
    }

    fn release(&self) -> io::Result<()> {
        let resume = || census::signal_descendants(Signal::CONT);
        self.controls.freezer.as_ref().map_or_else(resume, |freezer| freezer.thaw())
    }

    /// A stopped process can have a timer send it SIGCONT. That must not buy it time.
    fn keep_stopped(&self, frozen: &mut Frozen) -> io::Result<()> {
        census::signal_descendants(Signal::STOP)?;
        let now = census::cpu_millis(&census::descendants()?);
        frozen.wakings += u32::from(frozen.cpu_millis.replace(now).is_some_and(|before| now > before));
        if frozen.wakings > WAKINGS_ALLOWED { census::signal_descendants(Signal::KILL) } else { Ok(()) }
    }

    fn enforce_memory(&self, processes: &[Process]) -> Vec<(Pid, Breach)> {
        let killed = if self.controls.memory.is_none() { self.memory.enforce(processes) } else { Vec::new() };
        killed.into_iter().map(|pid| (pid, Breach::Memory)).collect()
    }

    fn enforce_disk(&self, processes: &[Process]) -> Vec<(Pid, Breach)> {
        let pids = living(processes);
        let is_killed = self.disk.is_breached_by(&pids) && self.signal_all(Signal::KILL).is_ok();
        pids.into_iter().filter(|_| is_killed).map(|pid| (pid, Breach::Disk)).collect()
    }
}

/// A real-time process is bound by no CPU quota, and could starve the guest.
fn leave_real_time() -> io::Result<()> {
    // SAFETY: the call reads one priority. It is refused only to a process that is below the ordinary already.
    unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_OTHER, &0i32) };
    Ok(setrlimit(Resource::Rtprio, Rlimit { current: Some(0), maximum: Some(0) })?)
}

fn living(processes: &[Process]) -> Vec<Pid> {
    processes.iter().filter(|process| process.is_alive()).map(|process| process.pid).collect()
}

impl Workload for Processes {
    fn enter(&self) -> io::Result<()> {
        if self.nproc.is_some() {
            setrlimit(Resource::Nproc, Rlimit { current: self.nproc, maximum: self.nproc })?;
        }
        leave_real_time()?;
        self.filter.iter().try_for_each(Filter::apply)?;
        self.controls.join()
    }

    fn freeze(&self) -> io::Result<()> {
        let mut frozen = locked(&self.frozen);
        frozen.get_or_insert_default();
        self.hold()
    }

    fn thaw(&self) -> io::Result<()> {
        let mut frozen = locked(&self.frozen);
        *frozen = None;
        self.release()
    }

    fn processes(&self) -> io::Result<Vec<Pid>> {
        Ok(living(&census::descendants()?))
    }

    fn signal_all(&self, signal: Signal) -> io::Result<()> {
        let frozen = locked(&self.frozen);
        let must_hold = !self.confined && frozen.is_none();
        // Even if some will not freeze, the signal must go out and the others must be released.
        let held = if must_hold { self.hold() } else { Ok(()) };
        let sent = census::signal_descendants(signal);
        if must_hold {
            self.release()?;
        } else if frozen.is_some() && signal == Signal::KILL && self.controls.freezer.is_some() {
            // Under cgroup v1 the frozen cannot even die.
            self.release()?;
            let died = wait_until(PATIENCE, "the workload to die", || Ok(self.processes()?.is_empty()));
            self.hold().and(died)?;
        }
        held.and(sent)
    }

    fn has_own_network(&self) -> bool {
        self.confined
    }

    fn oom_kills(&self) -> u64 {
        self.controls.memory.as_ref().map_or(0, |memory| memory.oom_kills())
    }

    fn usage(&self) -> Usage {
        let census = || census::descendants().unwrap_or_default();
        let cpu_millis = self.controls.cpu_millis().unwrap_or_else(|| census::cpu_millis(&census()));
        let (memory_bytes, peak_memory_bytes) = match &self.controls.memory {
            Some(memory) => memory.usage(),
            None => self.memory.usage(&census()),
        };
        let highest = |so_far: &AtomicU64, now: u64| so_far.fetch_max(now, Relaxed).max(now);
        let io = census::io().map(|now| crate::Io {
            read_bytes: highest(&self.read_bytes, now.read_bytes),
            written_bytes: highest(&self.written_bytes, now.written_bytes),
        });
        let cpu_millis = highest(&self.cpu_millis, cpu_millis);
        Usage { cpu_millis, memory_bytes, peak_memory_bytes, disk_bytes: self.disk.used_bytes(), io, traffic: None }
    }

    fn needs_patrols(&self) -> bool {
        self.has_limits_to_keep() || self.controls.freezer.is_none()
    }

    fn patrol(&self) -> Patrol {
        let started = Instant::now();
        let is_frozen = match &mut *locked(&self.frozen) {
            Some(frozen) if self.controls.freezer.is_none() => self.keep_stopped(frozen).is_ok(),
            _ if !self.has_limits_to_keep() => return Patrol::default(),
            frozen => frozen.is_some(),
        };
        let Ok(processes) = census::descendants() else {
            return Patrol { killed: Vec::new(), again_in: Some(pause_after(started)) };
        };
        let mut killed = if is_frozen { Vec::new() } else { self.enforce_memory(&processes) };
        // The disk keeps its own, slower pace.
        let pause = pause_after(started);
        if !is_frozen {
            killed.extend(self.enforce_disk(&processes));
        }
        let is_due_again = !processes.is_empty() || !is_frozen && self.disk.is_behind();
        let again_in = is_due_again.then(|| locked(&self.pace).least_pause(processes).max(pause));
        Patrol { killed, again_in }
    }
}

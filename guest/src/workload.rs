//! The guest's hold on all the processes that it starts, however the host lets it keep one.

use std::{io, time::Duration};

use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

/// Every process in a sandbox except the guest. The guest is outside their limits, and is not
/// frozen with them.
pub trait Workload: Send + Sync + 'static {
    /// Joins the calling process to the workload. It runs between `fork` and `exec`, so it must
    /// not allocate or lock.
    fn enter(&self) -> io::Result<()>;

    /// Returns once no process runs.
    fn freeze(&self) -> io::Result<()>;

    fn thaw(&self) -> io::Result<()>;

    /// Those that are alive, as the guest numbers them.
    fn processes(&self) -> io::Result<Vec<Pid>>;

    /// Reaches every process, also while they fork as fast as they can.
    fn signal_all(&self, signal: Signal) -> io::Result<()>;

    /// Whether the guest's loopback is the sandbox's alone, and not the host's.
    fn has_own_network(&self) -> bool {
        false
    }

    /// How many processes the kernel has killed for want of memory.
    fn oom_kills(&self) -> u64;

    /// Can be slow: it may walk the sandbox's files.
    fn usage(&self) -> Usage;

    /// False if the kernel enforces everything. That spares each command the threads of its patrols.
    fn needs_patrols(&self) -> bool {
        true
    }

    /// Enforces what the kernel does not. The guest calls it whenever a command starts and after
    /// a freeze, and again for as long as it asks.
    fn patrol(&self) -> Patrol;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub peak_memory_bytes: u64,
    pub disk_bytes: u64,
    /// Absent where the kernel keeps no count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub io: Option<Io>,
    /// Absent unless it has a way out.
    #[serde(default)]
    pub traffic: Option<Traffic>,
}

/// Through the way out, as the workload sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

/// From and to storage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Io {
    pub read_bytes: u64,
    pub written_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Patrol {
    /// The processes that it killed, and why.
    pub killed: Vec<(Pid, Breach)>,
    pub again_in: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    Memory,
    Disk,
}

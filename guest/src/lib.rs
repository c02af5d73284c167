//! The process inside a sandbox: commands, files and the lease.

mod workload;

pub use workload::{Breach, Patrol, Usage, Workload};

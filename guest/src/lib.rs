//! The process inside a sandbox: commands, files and the lease.

pub mod wire;
mod workload;

pub use workload::{Breach, Patrol, Usage, Workload};

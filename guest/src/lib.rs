//! The process inside a sandbox: commands, files and the lease.

pub mod confine;
pub mod wire;
mod workload;

pub use confine::become_launcher_if_asked;
pub use workload::{Breach, Patrol, Usage, Workload};

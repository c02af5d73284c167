//! The process inside a Godel sandbox: commands, files and the lease.

//! The files in which each version of cgroups takes its limits.

use std::io::{self, ErrorKind};

use super::{Cgroup, Role, Version, write};
use crate::confine::{Limits, tolerate};

/// The most that `pids.max` accepts.
const MOST_PIDS: u32 = 1 << 22;

impl Cgroup {
    /// Says whether the kernel now holds the limit that belongs to `role`.
    pub(super) fn limit(&self, role: Role, limits: &Limits) -> io::Result<bool> {
        let set = |file: &str, value: &dyn ToString| write(&self.path, file, &value.to_string());
        // Kernels without swap accounting lack these files.
        let set_if_there = |file, value: &dyn ToString| tolerate(ErrorKind::NotFound, set(file, value));
        // The shortest quota is a millisecond, so the smallest shares need a longer period.
        let period_micros: u64 = if limits.cpu_millis < 10 { 1_000_000 } else { 100_000 };
        let quota_micros = u64::from(limits.cpu_millis.max(1)) * period_micros / 1000;
        let result = match (role, self.version) {
            (Role::Cpu, Version::V1) => set("cpu.cfs_period_us", &period_micros)
                // A quota above an ancestor's is refused, and the ancestor's then holds.
                .and_then(|()| tolerate(ErrorKind::InvalidInput, set("cpu.cfs_quota_us", &quota_micros))),
            (Role::Cpu, Version::V2) => set("cpu.max", &format!("{quota_micros} {period_micros}")),
            (Role::Memory, Version::V1) => set("memory.limit_in_bytes", &limits.memory_bytes)
                .and_then(|()| set_if_there("memory.memsw.limit_in_bytes", &limits.memory_bytes))
                .and_then(|()| set_if_there("memory.swappiness", &0))
                // An ancestor may have turned the OOM killer off, and that is inherited.
                .and_then(|()| set("memory.oom_control", &0)),
            (Role::Memory, Version::V2) => {
                set("memory.max", &limits.memory_bytes).and_then(|()| set_if_there("memory.swap.max", &0))
            }
            (Role::Pids, _) => set("pids.max", &limits.pids.min(MOST_PIDS)),
            (Role::CpuTime | Role::Freezer, _) => return Ok(false),
        };
        match result {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            result => result.map(|()| true),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// What lands in `files`, which are all that the cgroup has, and whether the limit is held.
    fn written(role: Role, cpu_millis: u32, files: &[&str]) -> (bool, Vec<String>) {
        let folder = tempfile::tempdir().unwrap();
        for file in files {
            fs::write(folder.path().join(file), "").unwrap();
        }
        let cgroup = Cgroup { path: folder.path().into(), version: Version::V2, roles: vec![role] };
        let limits = Limits { cpu_millis, memory_bytes: 1 << 26, pids: u32::MAX, disk_bytes: None };
        let is_held = cgroup.limit(role, &limits).unwrap();
        (is_held, files.iter().map(|file| fs::read_to_string(folder.path().join(file)).unwrap()).collect())
    }

    #[test]
    fn v2_limits_are_written_as_the_kernel_takes_them() {
        assert_eq!(written(Role::Cpu, 2500, &["cpu.max"]), (true, vec!["250000 100000".into()]));
        assert_eq!(written(Role::Cpu, 1, &["cpu.max"]), (true, vec!["1000 1000000".into()]));
        assert_eq!(written(Role::Pids, 1, &["pids.max"]), (true, vec!["4194304".into()]));
        let memory = written(Role::Memory, 1, &["memory.max", "memory.swap.max"]);
        assert_eq!(memory, (true, vec!["67108864".into(), "0".into()]));
    }

    #[test]
    fn a_limit_that_the_kernel_lacks_is_not_claimed() {
        assert_eq!(written(Role::Cpu, 1000, &[]), (false, vec![]));
        assert_eq!(written(Role::Memory, 1000, &["memory.max"]), (true, vec!["67108864".into()]));
    }
}

//! What the host can tell of memory and processes.

use std::{collections::HashMap, fs, time::Duration};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;

use crate::wait;

pub const MB: f64 = 1e6;
/// What the baselines' sandboxes see of the host.
pub const SYSTEM_FOLDERS: [&str; 5] = ["/usr", "/etc", "/bin", "/lib", "/lib64"];

/// All bytes that are neither free, nor anonymous, nor cached from a disk, once the count holds still.
pub fn kernel_memory() -> Result<f64> {
    let read = || -> Result<f64> {
        let (memory, zones) = (fs::read_to_string("/proc/meminfo")?, fs::read_to_string("/proc/zoneinfo")?);
        let sum = |keys: &[&str]| keys.iter().map(|key| bytes_in(&memory, key)).sum::<Result<f64>>();
        // Each processor keeps some free pages, which MemFree leaves out.
        let kept_free = numbers_in(&zones, "count:").sum::<f64>() * rustix::param::page_size() as f64;
        Ok(sum(&["MemTotal:", "Shmem:"])? - sum(&["MemFree:", "AnonPages:", "Cached:", "Buffers:"])? - kept_free)
    };
    let mut latest = read()?;
    for _ in 0..10 {
        wait::pause(Duration::from_secs(1))?;
        let earlier = std::mem::replace(&mut latest, read()?);
        if (latest - earlier).abs() < MB {
            break;
        }
    }
    Ok(latest)
}

/// The sum of one line of the processes' `smaps_rollup`, in bytes.
pub fn memory_of(processes: &[Pid], key: &str) -> Result<f64> {
    processes.iter().map(|pid| bytes_in(&fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?, key)).sum()
}

pub fn descriptors_of(process: Pid) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{process}/fd"))?.count())
}

pub fn cpu_time_of(processes: &[Pid]) -> Result<Duration> {
    let of_one = |pid: &Pid| {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: each call writes only to the variable that it is lent.
        let is_read = unsafe {
            libc::clock_getcpuclockid(pid.as_raw_pid(), &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0
        };
        ensure!(is_read, "process {pid} has ended");
        Ok(Duration::new(time.tv_sec.try_into()?, time.tv_nsec.try_into()?))
    };
    processes.iter().map(of_one).sum()
}

pub fn descendants(root: Pid) -> Result<Vec<Pid>> {
    let family = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        Some((pid, Pid::from_raw(stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?)?))
    };
    let parents: HashMap<Pid, Pid> = fs::read_dir("/proc")?.flatten().filter_map(family).collect();
    let descends = |pid: &Pid| std::iter::successors(parents.get(pid), |pid| parents.get(pid)).any(|pid| *pid == root);
    Ok(parents.keys().copied().filter(descends).collect())
}

fn bytes_in(text: &str, key: &str) -> Result<f64> {
    numbers_in(text, key).next().map(|kibibytes| kibibytes * 1024.0).with_context(|| format!("/proc has no {key}"))
}

fn numbers_in(text: &str, key: &str) -> impl Iterator<Item = f64> {
    text.lines().filter_map(move |line| line.trim_start().strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

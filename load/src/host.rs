//! What the host can tell of memory and processes, and its scratch space.

use std::{
    collections::HashMap,
    env, fs,
    io::Read,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;

use crate::wait;

pub const MB: f64 = 1e6;
/// What the baselines' sandboxes see of the host.
pub const SYSTEM_FOLDERS: [&str; 5] = ["/usr", "/etc", "/bin", "/lib", "/lib64"];

/// A folder that is removed when this is dropped.
pub struct Scratch(PathBuf);

impl Scratch {
    /// In /var/tmp by default, because /tmp is often in memory, where a sync is free.
    pub fn new(name: &str) -> Result<Self> {
        let parent = PathBuf::from(env::var_os("TMPDIR").unwrap_or("/var/tmp".into()));
        let path = parent.join(format!("godel-load-{}-{name}", process::id()));
        fs::create_dir(&path).with_context(|| format!("cannot make {}", path.display()))?;
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(cause) = fs::remove_dir_all(&self.0) {
            eprintln!("cannot remove {}: {cause}", self.0.display());
        }
    }
}

/// How large a benchmark is, unless the variable says otherwise for a trial.
pub fn size(variable: &str, default: usize) -> Result<usize> {
    let Ok(text) = env::var(variable) else { return Ok(default) };
    text.parse().ok().filter(|size| *size >= 2).with_context(|| format!("{variable}: use a whole number from 2"))
}

/// Runs a command to its end, and returns how long its first byte took, and all its output.
pub fn first_byte_of(command: &mut Command) -> Result<(Duration, Vec<u8>)> {
    let (began, mut output) = (Instant::now(), vec![0]);
    let mut child = command.stdout(Stdio::piped()).spawn().with_context(|| format!("cannot run {command:?}"))?;
    let mut stdout = child.stdout.take().context("no stdout")?;
    let first = stdout.read_exact(&mut output).map(|()| began.elapsed());
    stdout.read_to_end(&mut output)?;
    ensure!(child.wait()?.success(), "{command:?} failed");
    Ok((first?, output))
}

/// Its stdout, if it succeeds. Ctrl-C does not reach it.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.process_group(0).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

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

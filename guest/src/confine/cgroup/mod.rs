//! A workload's cgroups, in whichever hierarchies the host has: v1, v2 or some of each.

mod controls;
mod host;
mod limits;

use std::{
    fs::{self, OpenOptions},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

pub(super) use controls::{Controls, Freezer};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::{Failure, Limits, PATIENCE, plan::Step, tolerate, wait_until};

/// At most one cgroup for each role.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cgroups(Vec<Cgroup>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Cgroup {
    path: PathBuf,
    version: Version,
    roles: Vec<Role>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Version {
    V1,
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Role {
    Cpu,
    Memory,
    Pids,
    CpuTime,
    Freezer,
}

impl Role {
    const ALL: [Self; 5] = [Self::Cpu, Self::Memory, Self::Pids, Self::CpuTime, Self::Freezer];

    fn controller(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Pids => "pids",
            Self::CpuTime => "cpuacct",
            Self::Freezer => "freezer",
        }
    }

    /// In v2 the others are part of every cgroup.
    fn is_v2_controller(self) -> bool {
        matches!(self, Self::Cpu | Self::Memory | Self::Pids)
    }
}

impl Cgroups {
    /// An agent's cgroups beneath these. An installation's agents share a parent, so that however
    /// many are busy, together they weigh no more with the scheduler than the node does.
    pub fn for_agent(&self, installation: &str, agent: &str) -> Self {
        let path = |base: &Cgroup| base.path.join(format!("godel-{installation}")).join(agent);
        Self(self.0.iter().map(|base| Cgroup { path: path(base), ..base.clone() }).collect())
    }

    pub(super) fn make(&self, limits: &Limits) -> Result<Controls, Failure> {
        let mut controls = Controls::default();
        for cgroup in &self.0 {
            let made = cgroup.make().and_then(|()| controls.take_up(cgroup, limits));
            made.doing(format_args!("set up the cgroup {}", cgroup.path.display()))?;
        }
        Ok(controls)
    }

    /// Returns when no process is left in them.
    pub(super) fn kill(&self) -> io::Result<()> {
        // Every process is in all of them, so one will do.
        let with_freezer = self.0.iter().find(|cgroup| cgroup.roles.contains(&Role::Freezer));
        let Some(cgroup) = with_freezer.or(self.0.first()) else { return Ok(()) };
        tolerate(ErrorKind::NotFound, wait_until(PATIENCE, "the workload to die", || cgroup.is_empty_or_kill()))
    }

    pub fn remove(&self) -> io::Result<()> {
        self.kill()?;
        for Cgroup { path, .. } in &self.0 {
            wait_until(PATIENCE, "the workload to leave its cgroup", || match fs::remove_dir(path) {
                Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(false),
                result => tolerate(ErrorKind::NotFound, result).map(|()| true),
            })?;
            // The kernel refuses, unless this was the installation's last agent.
            let _ = fs::remove_dir(path.with_file_name(""));
        }
        Ok(())
    }
}

impl Cgroup {
    fn make(&self) -> io::Result<()> {
        let parent = self.path.with_file_name("");
        // The removal of another agent can take the empty parent away at any moment.
        wait_until(PATIENCE, "the parent cgroup to stay", || {
            tolerate(ErrorKind::AlreadyExists, fs::create_dir(&parent))?;
            match fs::create_dir(&self.path) {
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENODEV)) => Ok(false),
                result => tolerate(ErrorKind::AlreadyExists, result).map(|()| true),
            }
        })?;
        if self.version == Version::V2 {
            for role in self.roles.iter().filter(|role| role.is_v2_controller()) {
                enable(&parent, *role)?;
            }
        }
        Ok(())
    }

    fn is_empty_or_kill(&self) -> io::Result<bool> {
        if members(&self.path)?.is_empty() {
            return Ok(true);
        }
        if self.version == Version::V2 && write(&self.path, "cgroup.kill", "1").is_ok() {
            return Ok(false);
        }
        // While frozen they can neither fork, nor exit and leave their pids to strangers.
        let freezer = self.roles.contains(&Role::Freezer).then(|| Freezer::open(self)).transpose()?;
        let _ = freezer.as_ref().map(Freezer::freeze);
        for pid in members(&self.path)? {
            let _ = kill_process(pid, Signal::KILL);
        }
        freezer.as_ref().map_or(Ok(()), Freezer::thaw).map(|()| false)
    }
}

fn members(cgroup: &Path) -> io::Result<Vec<Pid>> {
    let listed = fs::read_to_string(cgroup.join("cgroup.procs"))?;
    Ok(listed.lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect())
}

/// Gives the children of a v2 cgroup a controller.
fn enable(cgroup: &Path, role: Role) -> io::Result<()> {
    write(cgroup, "cgroup.subtree_control", &format!("+{}", role.controller()))
}

/// Unlike `fs::write`, this reports a file that the kernel lacks as not found.
fn write(cgroup: &Path, file: &str, value: &str) -> io::Result<()> {
    OpenOptions::new().write(true).open(cgroup.join(file))?.write_all(value.as_bytes())
}

//! The baseline for sandboxes: runc's default container, with an agent's limits, the host's system folders and a home.

use std::{
    fs,
    os::unix::{fs::symlink, process::CommandExt},
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, geteuid};
use serde_json::{Value, json};

use crate::{
    host::SYSTEM_FOLDERS,
    program::{Output, first_byte_of, output_of},
    wait,
};

/// Dropping it removes its containers.
pub struct Runc {
    bundle: PathBuf,
    detached: Vec<String>,
}

impl Runc {
    pub fn new(bundle: &Path, argv: &[&str]) -> Result<Self> {
        ensure!(geteuid().is_root(), "runc needs root to set limits; run this one as root");
        let (runc, root) = (Self { bundle: bundle.into(), detached: Vec::new() }, bundle.join("rootfs"));
        fs::create_dir_all(&root)?;
        output_of(runc.command().arg("spec"))?;
        let file = bundle.join("config.json");
        let mut spec: Value = serde_json::from_slice(&fs::read(&file)?)?;
        spec["process"]["terminal"] = false.into();
        spec["process"]["args"] = argv.into();
        spec["process"]["cwd"] = "/home".into();
        let limits = &mut spec["linux"]["resources"];
        limits["cpu"] = json!({ "quota": 100_000, "period": 100_000 });
        limits["memory"] = json!({ "limit": 1 << 30 });
        limits["pids"] = json!({ "limit": 1024 });
        let mounts = spec["mounts"].as_array_mut().context("runc's default has no mounts")?;
        fs::create_dir(bundle.join("home"))?;
        mounts.push(json!({ "source": bundle.join("home"), "destination": "/home", "options": ["bind"] }));
        for folder in SYSTEM_FOLDERS {
            if let Ok(target) = fs::read_link(folder) {
                symlink(target, root.join(&folder[1..]))?;
            } else if fs::exists(folder)? {
                mounts.push(json!({ "source": folder, "destination": folder, "options": ["rbind", "ro"] }));
            }
        }
        fs::write(file, spec.to_string())?;
        Ok(runc)
    }

    /// Runs a container to its end.
    pub fn run(&self) -> Result<Output> {
        first_byte_of(self.command().args(["run", &self.next_name()]))
    }

    /// Leaves a container running, and returns its process.
    pub fn detach(&mut self) -> Result<Pid> {
        wait::go_on()?;
        let (name, pid_file) = (self.next_name(), self.bundle.join("pid"));
        let mut run = self.command();
        run.args(["run", "--detach", "--pid-file"]).arg(&pid_file).arg(&name).stdout(Stdio::null());
        ensure!(run.status()?.success(), "runc failed");
        self.detached.push(name);
        Pid::from_raw(fs::read_to_string(pid_file)?.parse()?).context("runc wrote no pid")
    }

    /// It also names the container's cgroups, which the whole host shares.
    fn next_name(&self) -> String {
        format!("godel-load-{}-{}", process::id(), self.detached.len())
    }

    fn command(&self) -> Command {
        let mut command = Command::new("runc");
        command.arg("--root").arg(self.bundle.join("state"));
        command.current_dir(&self.bundle).stdin(Stdio::null()).process_group(0);
        command
    }
}

impl Drop for Runc {
    fn drop(&mut self) {
        // `delete --force` would sleep for 100 ms on each that is still alive.
        let kills = self.detached.iter().map(|name| ["kill", name, "KILL"]);
        for arguments in kills.chain(self.detached.iter().map(|name| ["delete", "--force", name])) {
            if let Err(cause) = output_of(self.command().args(arguments)) {
                eprintln!("{cause:#}");
            }
        }
    }
}

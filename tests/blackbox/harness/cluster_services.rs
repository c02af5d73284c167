//! The servers of `tests/services`, each for one test alone.

use std::{
    fs,
    net::TcpListener,
    process::{self, Command},
    sync::atomic::{AtomicU32, Ordering},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Stopped when it is dropped.
pub struct Service {
    pub port: u16,
    script: String,
    folder: TempDir,
}

impl Service {
    #[track_caller]
    pub fn started(name: &str) -> Self {
        let script = format!("{}/tests/services/{name}", env!("CARGO_MANIFEST_DIR"));
        let service = Self { port: free_port(), script, folder: tempfile::tempdir().unwrap() };
        service.start();
        service
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// With the port and the data that it had.
    #[track_caller]
    pub fn start(&self) {
        assert!(self.command("start").arg(self.port.to_string()).status().unwrap().success());
    }

    #[track_caller]
    pub fn stop(&self) {
        assert!(self.command("stop").status().unwrap().success());
    }

    pub fn signal(&self, signal: Signal) {
        let pid = fs::read_to_string(self.folder.path().join("pid")).unwrap();
        kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), signal).unwrap();
    }

    /// What Redis answers to a command, split at spaces.
    #[track_caller]
    pub fn ask(&self, line: &str) -> String {
        let mut client = Command::new("redis-cli");
        let output = client.args(["-h", "127.0.0.1", "-p", &self.port.to_string()]).args(line.split(' ')).output();
        String::from_utf8(output.unwrap().stdout).unwrap().trim().into()
    }

    fn command(&self, action: &str) -> Command {
        let mut command = Command::new(&self.script);
        command.arg(action).arg(self.folder.path());
        command
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.command("stop").status().ok();
    }
}

/// The next port is free too. Both lie below the ephemeral range, so no client takes one during a restart.
pub fn free_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next = || 20_000 + (process::id() % 60 * 100 + TRIED.fetch_add(1, Ordering::Relaxed)) % 6000 * 2;
    let is_free = |port: u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
    (0..6000).map(|_| next().try_into().unwrap()).find(|port| is_free(*port) && is_free(port + 1)).unwrap()
}

//! One of the tests' servers, on loopback.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::program::output_of;

/// Stopped when it is dropped.
pub struct Service {
    script: PathBuf,
    folder: PathBuf,
}

impl Service {
    /// `name` is that of its script.
    pub fn start(name: &str, scratch: &Path, port: u32) -> Result<Self> {
        let service = Self { script: Path::new("tests/services").join(name), folder: scratch.join(name) };
        output_of(service.command("start").arg(port.to_string()))?;
        Ok(service)
    }

    fn command(&self, action: &str) -> Command {
        let mut command = Command::new(&self.script);
        command.arg(action).arg(&self.folder);
        command
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Err(cause) = output_of(&mut self.command("stop")) {
            eprintln!("{cause:#}");
        }
    }
}

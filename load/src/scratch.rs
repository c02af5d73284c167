//! Where a benchmark keeps its files.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process,
};

use anyhow::{Context, Result};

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

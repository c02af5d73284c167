//! Where a node keeps what.

use std::{
    fs::DirBuilder,
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::anyhow;

#[derive(Clone, Debug)]
pub struct DataDir(PathBuf);

impl DataDir {
    pub(super) fn at(root: PathBuf) -> Self {
        Self(root)
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join("node.sock")
    }

    /// Of a node in the background.
    pub fn log(&self) -> PathBuf {
        self.0.join("node.log")
    }

    /// Exists from `godel env` until `godel node stop`. Meanwhile a background node listens, and is never idle.
    pub fn env_mark(&self) -> PathBuf {
        self.0.join("env.wanted")
    }

    /// Where a background node last listened for `godel env`.
    pub fn env_address(&self) -> PathBuf {
        self.0.join("env.address")
    }

    /// Exists once the folder's history is in Kafka.
    pub fn cluster_mark(&self) -> PathBuf {
        self.0.join("cluster")
    }

    pub fn create(&self) -> anyhow::Result<()> {
        create_private(&self.0)
    }

    /// A folder within it, made if need be. Each is private, even if the data folder is not.
    pub fn folder(&self, name: &str) -> anyhow::Result<PathBuf> {
        let folder = self.0.join(name);
        create_private(&folder).map(|()| folder)
    }
}

fn create_private(folder: &Path) -> anyhow::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|cause| {
        let room = if cause.kind() == ErrorKind::StorageFull { "free some space, or " } else { "" };
        anyhow!("cannot create {}: {cause}; {room}choose another --data-dir or GODEL_DATA_DIR", folder.display())
    })
}

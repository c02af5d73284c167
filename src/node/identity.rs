//! What makes a data folder one node's: its lock, its id and its installation's key.

use std::{
    fmt,
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};

use crate::config::{Config, InstallationKey};

#[derive(Debug)]
pub struct AlreadyRunning(PathBuf);

impl fmt::Display for AlreadyRunning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "another node runs on {}; stop it with `godel node stop`", self.0.display())
    }
}

impl std::error::Error for AlreadyRunning {}

pub(super) struct Identity {
    pub id: String,
    pub installation_key: [u8; 32],
    _lock: File,
}

impl Identity {
    pub fn claim(config: &Config) -> anyhow::Result<Self> {
        config.data_dir.create()?;
        let root = config.data_dir.root();
        let lock = File::options().create(true).append(true).mode(0o600).open(root.join("node.lock"));
        let lock = lock.with_context(|| format!("cannot write in {}", root.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(AlreadyRunning(root.into()).into()),
            locked => locked.with_context(|| format!("cannot lock {}", root.display()))?,
        }
        let id = read_or_mint(&root.join("node.id"), &rand::random::<[u8; 6]>())?;
        let InstallationKey(installation_key) = match config.installation_key {
            Some(key) => InstallationKey(key),
            None => {
                let path = root.join("installation.key");
                let key = read_or_mint(&path, &rand::random::<[u8; 32]>())?;
                key.parse().map_err(|problem| anyhow!("{}: {problem}", path.display()))?
            }
        };
        Ok(Self { id, installation_key, _lock: lock })
    }
}

/// The file appears whole and durable, or not at all.
fn read_or_mint(path: &Path, random: &[u8]) -> anyhow::Result<String> {
    let mint = || -> io::Result<()> {
        let draft = path.with_added_extension("new");
        let mut file = File::options().create(true).write(true).truncate(true).mode(0o600).open(&draft)?;
        writeln!(file, "{}", hex::encode(random))?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        File::open(path.with_file_name(""))?.sync_all()
    };
    if !path.try_exists()? {
        mint().with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?.trim().into())
}

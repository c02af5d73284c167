//! The snapshots or the images that are unpacked on this node, and which agent stands on which.
//! What is not async blocks.
//!
//! ```text
//! bases/KEY/home       never changed; its forks' overlays share it
//! bases/KEY/unflushed  the host's boot id, until all of home is on the disk
//! claims/AGENT.KEY     empty
//! claims/pin.KEY       a template's, which stays when no agent stands on it
//! scratch/             what is being made or removed
//! ```

use std::{
    collections::HashSet,
    fs::{self, File},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, SystemTime},
};

use godel_events::{AgentId, Error};
use godel_guest::confine::remove_tree;
use rustix::fs::{AtFlags, syncfs, unlinkat};
use tokio::sync::OwnedMutexGuard;

use crate::turns::Turns;

/// How many that no agent stands on are kept for the next fork.
const SPARE_BASES: usize = 2;
const FLUSH_AFTER: Duration = Duration::from_mins(1);
const UNFLUSHED: &str = "unflushed";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const PIN: &str = "pin";

pub struct Bases {
    folder: PathBuf,
    /// Held to claim, and to sweep.
    claiming: Mutex<()>,
    making: Turns<String>,
}

impl Bases {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let folder = std::path::absolute(folder)?;
        _ = remove_tree(&folder.join("scratch"));
        ["bases", "claims", "scratch"].iter().try_for_each(|name| fs::create_dir_all(folder.join(name)))?;
        let bases = Self { folder, claiming: Mutex::default(), making: Turns::default() };
        // The host may have gone down before it was written. No sandbox has outlived that, and the next one unpacks it anew.
        for slot in bases.keys()?.iter().map(|key| bases.slot(key)) {
            if fs::read(slot.join(UNFLUSHED)).is_ok_and(|boot| Some(boot) != fs::read(BOOT_ID).ok()) {
                let bin = bases.scratch();
                fs::rename(slot, &bin).and_then(|()| remove_tree(&bin))?;
            }
        }
        Ok(bases)
    }

    pub fn home(&self, key: &str) -> PathBuf {
        self.slot(key).join("home")
    }

    /// For whoever would make this base, so that a hundred forks make it once.
    pub async fn turn_to_make(&self, key: &str) -> OwnedMutexGuard<()> {
        self.making.take(key).await
    }

    /// Saves the base from being swept, and says whether it exists yet.
    pub fn claim(&self, agent: &AgentId, key: &str) -> io::Result<bool> {
        let _claiming = self.claiming.lock();
        File::create(self.folder.join(format!("claims/{agent}.{key}")))?;
        match File::open(self.slot(key)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
            slot => slot?.set_modified(SystemTime::now()).map(|()| true),
        }
    }

    /// Keeps it for agents that are yet to come.
    pub fn pin(&self, key: &str) -> io::Result<()> {
        File::create(self.folder.join(format!("claims/{PIN}.{key}"))).map(drop)
    }

    /// Removes the bases that `goes` picks, pinned or not, unless an agent stands on them.
    pub fn unpin_and_sweep(&self, goes: impl Fn(&str) -> bool) -> io::Result<Vec<String>> {
        for (_, key) in self.claims()?.iter().filter(|(claimant, key)| claimant == PIN && goes(key)) {
            remove_tree(&self.folder.join(format!("claims/{PIN}.{key}")))?;
        }
        self.sweep(|_, key| goes(key))
    }

    /// Does the work off the runtime.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        doing: &str,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let bases = self.clone();
        let outcome = tokio::task::spawn_blocking(move || work(&bases)).await.map_err(Error::internal)?;
        outcome.map_err(|cause| Error::io(doing, &cause))
    }

    /// It appears whole or not at all. Until it is flushed, it lasts only while the host is up.
    pub fn make(&self, key: &str, fill: impl FnOnce(&Path) -> Result<(), Error>) -> Result<(), Error> {
        let draft = self.scratch();
        let make = || {
            let home = draft.join("home");
            fs::create_dir_all(&home).map_err(failed)?;
            fs::set_permissions(&home, PermissionsExt::from_mode(0o755)).map_err(failed)?;
            fs::read(BOOT_ID).and_then(|boot| fs::write(draft.join(UNFLUSHED), boot)).map_err(failed)?;
            let slot = File::open(&draft).and_then(|draft| draft.sync_all().map(|()| draft)).map_err(failed)?;
            fill(&home)?;
            fs::rename(&draft, self.slot(key)).map(|()| flush_later(slot)).map_err(failed)
        };
        make().inspect_err(|_| _ = remove_tree(&draft))
    }

    /// Drops the agent's claims, but for the one on `except`. Returns the bases that went with them.
    pub fn release(&self, agent: &AgentId, except: Option<&str>) -> io::Result<Vec<String>> {
        let mut claims = self.claims()?;
        claims.retain(|(claimant, key)| claimant == agent.as_str() && Some(key.as_str()) != except);
        claims.iter().try_for_each(|(_, key)| fs::remove_file(self.folder.join(format!("claims/{agent}.{key}"))))?;
        if claims.is_empty() { Ok(Vec::new()) } else { self.sweep(|age, _| age >= SPARE_BASES) }
    }

    /// Removes the unclaimed bases that `goes` picks, by how many others were used later and by their keys.
    fn sweep(&self, goes: impl Fn(usize, &str) -> bool) -> io::Result<Vec<String>> {
        let claiming = self.claiming.lock();
        let claimed: HashSet<_> = self.claims()?.into_iter().map(|(_, key)| key).collect();
        let mut spare = Vec::new();
        for key in self.keys()?.into_iter().filter(|key| !claimed.contains(key)) {
            spare.push((fs::metadata(self.slot(&key))?.modified()?, key));
        }
        spare.sort_unstable();
        let going = spare.into_iter().rev().enumerate().filter(|(age, (_, key))| goes(*age, key));
        let (keys, bins): (Vec<_>, Vec<_>) = going.map(|(_, (_, key))| (key, self.scratch())).unzip();
        keys.iter().zip(&bins).try_for_each(|(key, bin)| fs::rename(self.slot(key), bin))?;
        drop(claiming);
        bins.iter().try_for_each(|bin| remove_tree(bin)).map(|()| keys)
    }

    pub fn keys(&self) -> io::Result<Vec<String>> {
        self.names_in("bases")
    }

    fn claims(&self) -> io::Result<Vec<(String, String)>> {
        let split = |name: &String| name.split_once('.').map(|(agent, key)| (agent.into(), key.into()));
        Ok(self.names_in("claims")?.iter().filter_map(split).collect())
    }

    fn names_in(&self, folder: &str) -> io::Result<Vec<String>> {
        fs::read_dir(self.folder.join(folder))?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn slot(&self, key: &str) -> PathBuf {
        self.folder.join("bases").join(key)
    }

    pub fn scratch(&self) -> PathBuf {
        self.folder.join(format!("scratch/{:032x}", rand::random::<u128>()))
    }
}

/// One flush of the file system costs far less than one for each file. By then the kernel has written most
/// of it, so that no commit of the journal waits behind it.
fn flush_later(slot: File) {
    _ = thread::Builder::new().spawn(move || {
        thread::sleep(FLUSH_AFTER);
        syncfs(&slot).and_then(|()| unlinkat(&slot, UNFLUSHED, AtFlags::empty()))
    });
}

fn failed(cause: impl Into<io::Error>) -> Error {
    Error::io("keep an unpacked snapshot or image on this node", &cause.into())
}

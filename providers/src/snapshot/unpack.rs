//! Makes a snapshot's tree in an empty folder. It blocks.
//!
//! Everything is made anew, by one name in a folder that was made here and is still open. So no link is
//! followed and nothing is overwritten, whatever the listing says.

use std::{
    collections::VecDeque,
    fs::File,
    io,
    os::{fd::OwnedFd, unix::fs::FileExt},
    path::Path,
    sync::LazyLock,
};

use blake3::Hash;
use bytes::Bytes;
use godel_events::{Error, SnapshotId};
use godel_guest::wire::survey::{Item, Kind, Stamp};
use rustix::fs::{
    AtFlags, CWD, Gid, Mode, OFlags, Timespec, Timestamps, Uid, chmodat, chownat, fstat, mkdirat, openat, symlinkat,
    utimensat,
};
use tokio::runtime::Handle;

use super::{
    format::{self, CHUNK_BYTES, Head, Trail},
    index::{Index, Packs, Place},
    store::{Folder, Store},
};

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
const NEW_FILE: OFlags = OFlags::WRONLY.union(OFlags::CREATE).union(OFlags::EXCL).union(OFlags::CLOEXEC);
const LEAST_WINDOW_BYTES: u64 = 256 << 10;
const WINDOWS: usize = 8;
/// It is left as a hole.
static ZEROES: LazyLock<Hash> = LazyLock::new(|| blake3::hash(&vec![0; CHUNK_BYTES]));

pub struct Unpacker {
    pub snapshot: SnapshotId,
    pub store: Store,
    pub index: Index,
    pub packs: Packs,
    pub owner: Option<(u32, u32)>,
    /// Under which the new files' stamps are remembered.
    pub key: String,
    pub runtime: Handle,
}

/// Where the next entry goes, and what was read last.
struct Progress {
    top: OwnedFd,
    /// They get their modes and times once they are full.
    open: Vec<(OwnedFd, Item)>,
    /// Parts of packs, by where they start. A chunk's neighbours tend to be needed next.
    windows: VecDeque<(Place, Bytes)>,
    stamps: Vec<(Stamp, Vec<Hash>)>,
}

impl Unpacker {
    pub fn unpack(&self, head: &Head, into: &Path) -> Result<(), Error> {
        let top = openat(CWD, into, FOLDER, Mode::empty()).map_err(failed)?;
        self.hand_over(&top, b".").map_err(failed)?;
        let mut progress = Progress { top, open: Vec::new(), windows: VecDeque::new(), stamps: Vec::new() };
        let (mut listing, mut trail) = (Vec::new(), Trail::default());
        for hash in &head.listing {
            let hash = Hash::from_hex(hash).map_err(|cause| self.damaged(cause))?;
            listing.extend_from_slice(&self.chunk(&mut progress, &hash)?);
            let mut rest = &listing[..];
            while let Some(record) = format::next_record(&mut rest) {
                let entry = format::read_record(record).filter(|(item, _)| trail.step(item));
                let (item, chunks) = entry.ok_or_else(|| self.damaged("its entries do not make a tree"))?;
                self.make(&mut progress, item, chunks)?;
            }
            listing = rest.to_vec();
            self.index.remember(&self.key, &std::mem::take(&mut progress.stamps))?;
        }
        if !listing.is_empty() {
            return Err(self.damaged("its listing is cut short"));
        }
        self.climb(&mut progress, 0).map_err(failed)
    }

    fn make(&self, progress: &mut Progress, item: Item, chunks: Vec<Hash>) -> Result<(), Error> {
        self.climb(progress, item.depth.into()).map_err(failed)?;
        let name = &item.name[..];
        match &item.kind {
            Kind::Folder => {
                mkdirat(progress.folder(), name, Mode::RWXU).map_err(failed)?;
                progress.open.push((openat(progress.folder(), name, FOLDER, Mode::empty()).map_err(failed)?, item));
            }
            Kind::Link { target } => {
                symlinkat(&target[..], progress.folder(), name).map_err(failed)?;
                self.finish(progress.folder(), &item).map_err(failed)?;
            }
            Kind::File { bytes } => {
                let file = File::from(openat(progress.folder(), name, NEW_FILE, Mode::RUSR).map_err(failed)?);
                if self.fill(progress, &file, &chunks)? != *bytes {
                    return Err(self.damaged("a file does not have its size"));
                }
                self.finish(progress.folder(), &item).map_err(failed)?;
                progress.stamps.push((Stamp::of(&fstat(&file).map_err(failed)?), chunks));
            }
        }
        Ok(())
    }

    fn fill(&self, progress: &mut Progress, file: &File, chunks: &[Hash]) -> Result<u64, Error> {
        let mut size = 0;
        for hash in chunks {
            if *hash == *ZEROES {
                size += CHUNK_BYTES as u64;
                file.set_len(size).map_err(failed)?;
            } else {
                let chunk = self.chunk(progress, hash)?;
                file.write_all_at(&chunk, size).map_err(failed)?;
                size += chunk.len() as u64;
            }
        }
        Ok(size)
    }

    fn climb(&self, progress: &mut Progress, depth: usize) -> rustix::io::Result<()> {
        while progress.open.len() > depth
            && let Some((_, item)) = progress.open.pop()
        {
            self.finish(progress.folder(), &item)?;
        }
        Ok(())
    }

    /// The owner comes first, as a change of owner clears some of a mode's bits.
    fn finish(&self, folder: &OwnedFd, item: &Item) -> rustix::io::Result<()> {
        let (name, time) = (&item.name[..], Timespec { tv_sec: item.modified.0, tv_nsec: item.modified.1.into() });
        self.hand_over(folder, name)?;
        if !matches!(item.kind, Kind::Link { .. }) {
            chmodat(folder, name, Mode::from_raw_mode(item.mode.into()), AtFlags::empty())?;
        }
        utimensat(folder, name, &Timestamps { last_access: time, last_modification: time }, AtFlags::SYMLINK_NOFOLLOW)
    }

    fn hand_over(&self, folder: &OwnedFd, name: &[u8]) -> rustix::io::Result<()> {
        let Some((uid, gid)) = self.owner else { return Ok(()) };
        chownat(folder, name, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)), AtFlags::SYMLINK_NOFOLLOW)
    }

    fn chunk(&self, Progress { windows, .. }: &mut Progress, hash: &Hash) -> Result<Bytes, Error> {
        let place = self.index.find(hash, &self.packs)?.ok_or_else(|| self.damaged("a part of it is missing"))?;
        let within = |(first, window): &(Place, Bytes)| {
            let start = place.start.checked_sub(first.start).filter(|_| first.pack == place.pack)? as usize;
            window.get(start..start + place.length as usize).map(|chunk| window.slice_ref(chunk))
        };
        let chunk = if let Some(chunk) = windows.iter().find_map(within) {
            Some(chunk)
        } else {
            let (start, length) = (u64::from(place.start), LEAST_WINDOW_BYTES.max(4 * u64::from(place.length)));
            let window =
                self.runtime.block_on(self.store.read_pack(&self.packs[&place.pack], start..start + length))?;
            windows.truncate(WINDOWS - 1);
            windows.push_front((place, window));
            windows.front().and_then(within)
        };
        chunk.filter(|chunk| blake3::hash(chunk) == *hash).ok_or_else(|| {
            // Or the next snapshot of the same files would be damaged too.
            _ = self.runtime.block_on(self.store.put(Folder::Retired, &self.packs[&place.pack], Vec::new()));
            self.damaged("a part of it has changed")
        })
    }

    fn damaged(&self, how: impl std::fmt::Display) -> Error {
        format::damaged(&self.snapshot, how)
    }
}

impl Progress {
    fn folder(&self) -> &OwnedFd {
        self.open.last().map_or(&self.top, |(folder, _)| folder)
    }
}

pub fn failed(cause: impl Into<io::Error>) -> Error {
    Error::io("unpack the snapshot", &cause.into())
}

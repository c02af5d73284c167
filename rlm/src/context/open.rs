//! Opening a source: finding its map in the cache, or making it.
//!
//! A file in the cache holds what was unpacked from gzip, then the map, then the map's offset and checksum.

use std::{fs::File, io, os::unix::fs::FileExt, path::PathBuf, sync::Arc};

use godel_events::{Error, tree::Progress};
use tokio::sync::Semaphore;

use super::{
    Context,
    cache::BlockCache,
    folder::read_range,
    map::{Map, checksum},
    patterns::Patterns,
    scan::Scan,
    shelf::{self, Shelf},
    source::{Listing, Source},
    text::{Backing, Text},
    work::{Meter, Turns, blocking, metered},
};

/// Change it with the map's layout, or with how bytes become text.
const LAYOUT: &str = "map 2";

const SHELF_BYTES: u64 = 4 << 30;

/// Each holds some 12 MB of what it has read ahead.
const SCANS_AT_ONCE: usize = 4;

/// Gzip may unpack to this many times the source's size, within the bounds that follow.
const UNPACKED_RATIO: u64 = 100;
const UNPACKED_BYTES: (u64, u64) = (1 << 30, 32 << 30);

/// One for the node.
pub struct Contexts {
    shelf: Shelf,
    blocks: Arc<BlockCache>,
    turns: Turns,
    scans: Semaphore,
    pub(super) unpacked_bytes: (u64, u64),
}

impl Contexts {
    /// The folder may be deleted at any time.
    pub fn new(cache_folder: PathBuf) -> Self {
        Self {
            shelf: Shelf::new(cache_folder.join("maps"), SHELF_BYTES),
            blocks: Arc::new(BlockCache::new()),
            turns: Turns::default(),
            scans: Semaphore::new(SCANS_AT_ONCE),
            unpacked_bytes: UNPACKED_BYTES,
        }
    }

    /// The patterns choose among a folder's files. Progress counts bytes, and none is reported for
    /// a source that is as it was when last opened.
    pub async fn open(
        &self,
        source: Source,
        include: &[String],
        exclude: &[String],
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<Context, Error> {
        let listing = Arc::new(source.list(Patterns::new(include, exclude)?).await?);
        let key = identity(&listing);
        let _turn = self.turns.take(&key).await;
        let place = || (self.shelf.clone(), key.clone(), listing.clone());

        let (shelf, name, _) = place();
        let (map, unpacked) = match blocking(move || Ok(shelf.open(&name).and_then(load))).await? {
            Some(known) => known,
            None => {
                let _scan = self.scans.acquire().await;
                let (least, most) = self.unpacked_bytes;
                let most = listing.bytes().saturating_mul(UNPACKED_RATIO).clamp(least, most);
                let (shelf, key, listing) = place();
                let total = listing.bytes();
                metered("reading the context", total, progress, move |meter| make(&shelf, &key, &listing, most, meter))
                    .await?
            }
        };
        let (shelf, key, listing) = place();
        let backing = Backing { listing, unpacked: Arc::new(unpacked), shelf, key, blocks: self.blocks.clone() };
        Ok(Context::of(Arc::new(Text { map, backing: Some(backing) })))
    }
}

fn identity(listing: &Listing) -> String {
    let entries = listing.entries.iter().map(|entry| format!("{:?} {} {}", entry.name, entry.size, entry.version));
    let skipped = listing.skipped.iter().map(|skipped| format!("{skipped:?}"));
    shelf::key([format!("{LAYOUT} {} {}", listing.is_folder, listing.name)].into_iter().chain(entries).chain(skipped))
}

fn make(shelf: &Shelf, key: &str, listing: &Listing, most_unpacked: u64, meter: &Meter) -> Result<(Map, File), Error> {
    let failed = |cause| Error::io(format_args!("keep the map of {} in the cache", listing.name), &cause);
    let draft = shelf.draft().map_err(failed)?;
    let map = Scan::new(listing, draft.as_file(), most_unpacked, meter).run()?;
    store(&map, draft.as_file()).map_err(failed)?;
    let file = shelf.keep(key, draft);
    shelf.trim();
    Ok((map, file))
}

fn store(map: &Map, file: &File) -> io::Result<()> {
    let offset = file.metadata()?.len();
    let mut bytes = bincode::serde::encode_to_vec(map, bincode::config::standard()).map_err(io::Error::other)?;
    bytes.extend([offset, checksum(&bytes)].map(u64::to_le_bytes).as_flattened());
    file.write_all_at(&bytes, offset)
}

/// `None` if a crash has left it torn.
fn load(file: File) -> Option<(Map, File)> {
    let end = file.metadata().ok()?.len().checked_sub(16)?;
    let number = |at| Some(u64::from_le_bytes(*read_range(&file, at..at + 8).ok()?.first_chunk()?));
    let offset = number(end).filter(|offset| *offset < end && end - offset < 1 << 30)?;
    let bytes = read_range(&file, offset..end).ok().filter(|bytes| Some(checksum(bytes)) == number(end + 8))?;
    let (map, _) = bincode::serde::decode_from_slice(&bytes, bincode::config::standard()).ok()?;
    Some((map, file))
}

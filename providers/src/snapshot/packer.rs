//! Stores the chunks that a team does not have yet, many to a pack.

use std::{
    collections::{BTreeSet, HashSet},
    mem,
};

use blake3::Hash;
use godel_events::{Error, SnapshotId};
use tokio::task::JoinSet;

use super::{
    format,
    index::{Index, Packs},
    store::{Folder, Store},
};

const PACK_BYTES: usize = 8 << 20;
const PACK_CHUNKS: usize = 8192;
const UPLOADS_AT_ONCE: usize = 2;

/// A pack is freed only as a whole, so what tends to go together is kept together.
#[derive(Clone, Copy)]
pub enum Lane {
    Small,
    Large,
}

pub struct Packer {
    store: Store,
    index: Index,
    snapshot: SnapshotId,
    usable: Packs,
    used: BTreeSet<i64>,
    lanes: [Open; 2],
    /// The chunks in the lanes.
    waiting: HashSet<Hash>,
    uploads: JoinSet<Result<(), Error>>,
    added_bytes: u64,
}

#[derive(Default)]
struct Open {
    content: Vec<u8>,
    chunks: Vec<(Hash, u32)>,
}

impl Packer {
    pub async fn begin(store: Store, index: Index, snapshot: SnapshotId) -> Result<Self, Error> {
        let usable = index.load(&store, store.open_packs().await?).await?;
        let (used, lanes, waiting, uploads, added_bytes) = Default::default();
        Ok(Self { store, index, snapshot, usable, used, lanes, waiting, uploads, added_bytes })
    }

    /// Whether all of them are stored. If so, the snapshot leans on their packs from now on.
    pub fn adopt(&mut self, chunks: &[Hash]) -> Result<bool, Error> {
        let mut packs = Vec::new();
        for hash in chunks.iter().filter(|hash| !self.waiting.contains(hash)) {
            let Some(place) = self.index.find(hash, &self.usable)? else { return Ok(false) };
            packs.push(place.pack);
        }
        self.used.extend(packs);
        Ok(true)
    }

    pub async fn put(&mut self, lane: Lane, chunk: &[u8]) -> Result<Hash, Error> {
        let hash = blake3::hash(chunk);
        if self.adopt(&[hash])? {
            return Ok(hash);
        }
        let open = &mut self.lanes[lane as usize];
        open.content.extend_from_slice(chunk);
        open.chunks.push((hash, chunk.len().try_into().map_err(Error::internal)?));
        self.waiting.insert(hash);
        if open.content.len() >= PACK_BYTES || open.chunks.len() >= PACK_CHUNKS {
            self.close(lane).await?;
        }
        Ok(hash)
    }

    /// Ends the lane's pack, and begins to store it.
    pub async fn close(&mut self, lane: Lane) -> Result<(), Error> {
        let Open { mut content, chunks } = mem::take(&mut self.lanes[lane as usize]);
        if chunks.is_empty() {
            return Ok(());
        }
        let (store, name) = (self.store.clone(), format::name_pack(&self.snapshot));
        let number = self.index.add(&name, &chunks)?;
        chunks.iter().for_each(|(hash, _)| _ = self.waiting.remove(hash));
        self.usable.insert(number, name.clone());
        self.used.insert(number);
        format::seal_pack(&mut content, &chunks);
        self.added_bytes += content.len() as u64;
        self.await_uploads(UPLOADS_AT_ONCE - 1).await?;
        self.uploads.spawn(async move { store.put(Folder::Packs, &name, content).await });
        Ok(())
    }

    /// Returns when all is durable, with the packs that the snapshot needs and the bytes that it added.
    pub async fn finish(mut self) -> Result<(Vec<String>, u64), Error> {
        self.close(Lane::Large).await?;
        self.close(Lane::Small).await?;
        self.await_uploads(0).await?;
        Ok((self.used.iter().filter_map(|number| self.usable.remove(number)).collect(), self.added_bytes))
    }

    async fn await_uploads(&mut self, left: usize) -> Result<(), Error> {
        while self.uploads.len() > left
            && let Some(upload) = self.uploads.join_next().await
        {
            upload.map_err(Error::internal)??;
        }
        Ok(())
    }
}

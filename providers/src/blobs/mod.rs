//! The bytes that bypass the journal, kept per team.

mod copy;
mod intake;
mod layout;
mod objects;
mod uri;

use std::{fs, io, os::unix::fs::DirBuilderExt, sync::Arc};

use bytes::Bytes;
use godel_events::{AgentId, Blob, Code, Error, TeamName, tree::Excerpt};
use object_store::{GetResult, ObjectStore, ObjectStoreExt, local::LocalFileSystem, path::Path};
use serde::{Serialize, de::DeserializeOwned};

pub(crate) use self::layout::{images_path, output_path, snapshots_path};
pub use self::uri::Bucket;
use self::{
    intake::remove_abandoned,
    layout::{INCOMING, UPLOADS, blob_path, note_path, path_in, team_path},
    objects::{content_of, store_error},
};
use crate::ByteStream;

const READING: &str = "read a stored file";
const STORING: &str = "store a file";

/// Whatever a `put` has returned for is durable.
#[derive(Clone, Debug)]
pub struct Blobs {
    store: Arc<dyn ObjectStore>,
    /// Unless it is a bucket.
    folder: Option<Arc<std::path::Path>>,
}

impl Blobs {
    pub fn new(store: Arc<dyn ObjectStore>) -> Self {
        Self { store, folder: None }
    }

    /// Tells stores apart, however they are reached. Whoever asks first mints it.
    pub async fn id(&self) -> Result<String, Error> {
        let (path, doing) = (Path::from("store.id"), "read the blob store's id");
        if self.read(&path, doing).await?.is_none() {
            let minted = hex::encode(rand::random::<[u8; 8]>());
            match self.store.put_opts(&path, minted.into(), object_store::PutMode::Create.into()).await {
                Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => {}
                Err(cause) => return Err(store_error("write to the blob store", &cause)),
            }
        }
        Ok(String::from_utf8_lossy(&self.read(&path, doing).await?.unwrap_or_default()).into())
    }

    /// Makes the folder if there is none, for its owner only.
    pub fn in_folder(folder: &std::path::Path) -> Result<Self, Error> {
        let doing = format!("open the blob store in {}", folder.display());
        make_durably(folder).map_err(|cause| Error::io(&doing, &cause))?;
        remove_abandoned(&folder.join(INCOMING));
        let store = LocalFileSystem::new_with_prefix(folder).map_err(|cause| store_error(&doing, &cause))?;
        Ok(Self { store: Arc::new(store.with_fsync(true)), folder: Some(folder.into()) })
    }

    pub async fn put(&self, team: &TeamName, content: Bytes) -> Result<Blob, Error> {
        let blob = Blob { hash: blake3::hash(&content).to_string(), bytes: content.len() as u64 };
        self.write(&blob_path(team, &blob)?, content.into(), STORING).await?;
        Ok(blob)
    }

    /// Keeps nothing if the stream fails (`unavailable`) or passes `max_bytes` (`too_large`).
    pub async fn put_stream(&self, team: &TeamName, content: ByteStream, max_bytes: u64) -> Result<Blob, Error> {
        self.store_stream(content, max_bytes, |blob| blob_path(team, blob)).await
    }

    /// The same, but kept apart so that it can be counted. It is read like any other blob.
    pub async fn put_upload(&self, team: &TeamName, content: ByteStream, max_bytes: u64) -> Result<Blob, Error> {
        self.store_stream(content, max_bytes, |blob| path_in(UPLOADS, team, blob)).await
    }

    pub async fn upload_sizes(&self, team: &TeamName) -> Result<Vec<u64>, Error> {
        let found = self.store.list_with_delimiter(Some(&team_path(team, [UPLOADS]))).await;
        let found = found.map_err(|cause| store_error("list the team's uploads", &cause))?;
        Ok(found.objects.iter().map(|object| object.size).collect())
    }

    /// Only the blob's hash is looked at.
    pub async fn get(&self, team: &TeamName, blob: &Blob) -> Result<ByteStream, Error> {
        self.find(team, blob).await.map(content_of)
    }

    pub async fn get_bytes(&self, team: &TeamName, blob: &Blob) -> Result<Bytes, Error> {
        self.find(team, blob).await?.bytes().await.map_err(|cause| store_error(READING, &cause))
    }

    /// Without a character that its end cuts in two.
    pub async fn excerpt(&self, team: &TeamName, excerpt: &Excerpt) -> Result<String, Error> {
        if excerpt.bytes == 0 {
            return Ok(String::new());
        }
        let path = blob_path(team, &Blob { hash: excerpt.hash.clone(), bytes: 0 })?;
        let bytes = self.store.get_range(&path, excerpt.offset..excerpt.offset + excerpt.bytes).await;
        Ok(bytes.map_err(|cause| store_error(READING, &cause))?.utf8_chunks().map(|chunk| chunk.valid()).collect())
    }

    pub async fn with_hash(&self, team: &TeamName, hash: &str) -> Result<Blob, Error> {
        let blob = Blob { hash: hash.to_ascii_lowercase(), bytes: 0 };
        Ok(Blob { bytes: self.find(team, &blob).await?.meta.size, ..blob })
    }

    /// For reading it by range.
    pub async fn place_of(&self, team: &TeamName, blob: &Blob) -> Result<Bucket, Error> {
        Ok(Bucket { store: self.store.clone(), path: self.find(team, blob).await?.meta.location })
    }

    async fn find(&self, team: &TeamName, blob: &Blob) -> Result<GetResult, Error> {
        for path in [blob_path(team, blob)?, path_in(UPLOADS, team, blob)?] {
            match self.store.get(&path).await {
                Err(object_store::Error::NotFound { .. }) => {}
                found => return found.map_err(|cause| store_error(READING, &cause)),
            }
        }
        Err(Error::new(Code::NotFound, format_args!("team {team} has no blob {}", blob.hash)))
    }

    /// Replaces any earlier note of that name, whole or not at all.
    pub async fn put_note<T: Serialize>(
        &self,
        team: &TeamName,
        agent: &AgentId,
        name: &str,
        note: &T,
    ) -> Result<(), Error> {
        let json = serde_json::to_vec(note).map_err(Error::internal)?;
        self.write(&note_path(team, agent, name), json.into(), "store a note about the agent").await
    }

    pub async fn note<T: DeserializeOwned>(
        &self,
        team: &TeamName,
        agent: &AgentId,
        name: &str,
    ) -> Result<Option<T>, Error> {
        let path = note_path(team, agent, name);
        let json = self.read(&path, "read a note about the agent").await?;
        let note = json.map(|json| serde_json::from_slice(&json)).transpose();
        note.map_err(|cause| Error::internal(format_args!("{path} in the blob store is damaged: {cause}")))
    }
}

fn make_durably(folder: &std::path::Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    fs::File::open(folder.join(".."))?.sync_all()
}

#[cfg(test)]
mod tests;

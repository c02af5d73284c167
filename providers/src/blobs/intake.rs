//! Stores a stream whose size and hash are known only at its end.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures_util::TryStreamExt;
use godel_events::{Blob, Code, Error, Size};
use object_store::{ObjectStoreExt, WriteMultipart, path::Path};

use super::{Blobs, STORING, layout::INCOMING, objects::store_error};
use crate::ByteStream;

/// The smallest part that S3 takes. Content up to this size is stored in one step.
pub const PART_BYTES: usize = 5 << 20;
/// An upload that has not grown for this long was left by a node that died.
pub const ABANDONED_AFTER: Duration = Duration::from_hours(1);

impl Blobs {
    pub(crate) async fn store_stream(
        &self,
        content: ByteStream,
        max_bytes: u64,
        place_of: impl Fn(&Blob) -> Result<Path, Error>,
    ) -> Result<Blob, Error> {
        let mut source = Source::new(content, max_bytes);
        let start = source.first_part().await?;
        if start.len() <= PART_BYTES {
            let blob = source.blob();
            return self.write(&place_of(&blob)?, start.into(), STORING).await.map(|()| blob);
        }

        let staged = Path::from_iter([INCOMING, &format!("{:032x}", rand::random::<u128>())]);
        let stored = async {
            self.upload(&staged, start, &mut source).await?;
            let blob = source.blob();
            self.store.rename(&staged, &place_of(&blob)?).await.map_err(|cause| store_error(STORING, &cause))?;
            Ok(blob)
        }
        .await;
        if stored.is_err() {
            _ = self.store.delete(&staged).await;
        }
        stored
    }

    pub(super) async fn upload(&self, to: &Path, start: Bytes, rest: &mut Source) -> Result<(), Error> {
        let upload = self.store.put_multipart(to).await.map_err(|cause| store_error(STORING, &cause))?;
        let mut upload = WriteMultipart::new_with_chunk_size(upload, PART_BYTES);
        upload.put(start);
        let sent = async {
            while let Some(bytes) = rest.next().await? {
                upload.wait_for_capacity(2).await.map_err(|cause| store_error(STORING, &cause))?;
                upload.write(&bytes);
            }
            Ok(())
        };
        if let Err(error) = sent.await {
            _ = upload.abort().await;
            return Err(error);
        }
        upload.finish().await.map(drop).map_err(|cause| store_error(STORING, &cause))
    }
}

/// Content on its way in, measured and hashed as it passes.
pub struct Source {
    content: ByteStream,
    max_bytes: u64,
    hasher: blake3::Hasher,
}

impl Source {
    pub fn new(content: ByteStream, max_bytes: u64) -> Self {
        Self { content, max_bytes, hasher: blake3::Hasher::new() }
    }

    /// All of the content, unless this is longer than [`PART_BYTES`].
    pub async fn first_part(&mut self) -> Result<Bytes, Error> {
        let mut part = Vec::new();
        while part.len() <= PART_BYTES
            && let Some(bytes) = self.next().await?
        {
            part.extend_from_slice(&bytes);
        }
        Ok(part.into())
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let broken = |cause| Error::new(Code::Unavailable, format_args!("the content did not arrive whole: {cause}"));
        let Some(bytes) = self.content.try_next().await.map_err(broken)? else { return Ok(None) };
        if self.hasher.update(&bytes).count() > self.max_bytes {
            let limit = Size::from_bytes(self.max_bytes);
            return Err(Error::new(Code::TooLarge, format_args!("the content is over the size limit of {limit}")));
        }
        Ok(Some(bytes))
    }

    pub fn blob(&self) -> Blob {
        Blob { hash: self.hasher.finalize().to_string(), bytes: self.hasher.count() }
    }
}

pub fn remove_abandoned(incoming: &std::path::Path) {
    for entry in fs::read_dir(incoming).into_iter().flatten().flatten() {
        let changed = entry.metadata().and_then(|metadata| metadata.modified());
        if changed.is_ok_and(|changed| changed + ABANDONED_AFTER < SystemTime::now()) {
            _ = fs::remove_file(entry.path());
        }
    }
}

//! Copies what one store holds into another.

use futures_util::{TryStreamExt, future::ready};
use godel_events::{Blob, Error};
use object_store::{ObjectStoreExt, path::Path};

use super::{
    Blobs, READING, STORING,
    intake::{PART_BYTES, Source},
    layout::TEAMS,
    objects::{content_of, store_error},
};

const FILES_AT_ONCE: usize = 8;

impl Blobs {
    /// Copies and reads back each file that `target` lacks or has otherwise, and counts those.
    /// Each store keeps its own id.
    pub async fn copy_to(&self, target: &Self) -> Result<u64, Error> {
        let files = self.store.list(Some(&TEAMS.into())).map_err(|cause| store_error("list the blob store", &cause));
        let copies = files.map_ok(|file| async move { self.copy_file(&file.location, target).await });
        copies
            .try_buffer_unordered(FILES_AT_ONCE)
            .try_fold(0, |count, copied| ready(Ok(count + u64::from(copied))))
            .await
    }

    async fn copy_file(&self, path: &Path, target: &Self) -> Result<bool, Error> {
        if let Some(present) = target.measure(path).await?
            && self.measure(path).await? == Some(present)
        {
            return Ok(false);
        }
        let Some(mut source) = self.open(path).await? else { return Ok(false) };
        match source.first_part().await? {
            start if start.len() > PART_BYTES => target.upload(path, start, &mut source).await?,
            whole => target.write(path, whole.into(), STORING).await?,
        }
        if target.measure(path).await? != Some(source.blob()) {
            return Err(Error::internal(format_args!("the copy of {path} does not read back as it was written")));
        }
        Ok(true)
    }

    async fn measure(&self, path: &Path) -> Result<Option<Blob>, Error> {
        let Some(mut source) = self.open(path).await? else { return Ok(None) };
        while source.next().await?.is_some() {}
        Ok(Some(source.blob()))
    }

    async fn open(&self, path: &Path) -> Result<Option<Source>, Error> {
        match self.store.get(path).await {
            Ok(found) => Ok(Some(Source::new(content_of(found), u64::MAX))),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(store_error(READING, &cause)),
        }
    }
}

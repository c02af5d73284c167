//! The store's objects by their paths, for the modules that have a folder of their own in it.

use std::{error::Error as _, fs, io, iter};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use godel_events::{Code, Error};
use object_store::{GetOptions, GetRange, GetResult, GetResultPayload, ObjectStoreExt, PutPayload, path::Path};
use tokio_util::io::ReaderStream;

use super::{Blobs, READING};
use crate::ByteStream;

const READ_BYTES: usize = 256 << 10;

impl Blobs {
    pub(crate) async fn write(&self, path: &Path, content: PutPayload, doing: &str) -> Result<(), Error> {
        self.store.put(path, content).await.map(drop).map_err(|cause| store_error(doing, &cause))
    }

    pub(crate) async fn read(&self, path: &Path, doing: &str) -> Result<Option<Bytes>, Error> {
        match async { self.store.get(path).await?.bytes().await }.await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(store_error(doing, &cause)),
        }
    }

    pub(crate) async fn stream(&self, path: &Path, doing: &str) -> Result<ByteStream, Error> {
        self.store.get(path).await.map(content_of).map_err(|cause| store_error(doing, &cause))
    }

    /// With the size of the whole.
    pub(crate) async fn read_part(
        &self,
        path: &Path,
        range: GetRange,
        doing: &str,
    ) -> Result<Option<(Bytes, u64)>, Error> {
        let read = async {
            let found = self.store.get_opts(path, GetOptions { range: Some(range), ..GetOptions::default() }).await?;
            let size = found.meta.size;
            found.bytes().await.map(|bytes| (bytes, size))
        };
        match read.await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            read => read.map(Some).map_err(|cause| store_error(doing, &cause)),
        }
    }

    /// The names of what is directly in a folder, in no order.
    pub(crate) async fn list(&self, folder: &Path, doing: &str) -> Result<Vec<String>, Error> {
        let found = self.store.list_with_delimiter(Some(folder)).await.map_err(|cause| store_error(doing, &cause))?;
        Ok(found.objects.iter().filter_map(|object| object.location.filename()).map(str::to_owned).collect())
    }

    /// The files of the writes to a folder that are under way, or were cut short, by the names that they were
    /// to get. A listing leaves them out, and a bucket has none.
    pub(crate) async fn drafts(&self, folder: &Path) -> Vec<(String, std::path::PathBuf)> {
        let Some(folder) = self.on_this_host(folder) else { return Vec::new() };
        let draft = |file: fs::DirEntry| Some((file.file_name().to_str()?.split_once('#')?.0.into(), file.path()));
        let list = move || fs::read_dir(folder).into_iter().flatten().flatten().filter_map(draft).collect();
        tokio::task::spawn_blocking(list).await.unwrap_or_default()
    }

    pub(crate) fn on_this_host(&self, path: &Path) -> Option<std::path::PathBuf> {
        self.folder.as_ref().map(|top| top.join(path.as_ref()))
    }

    pub(crate) async fn remove(&self, path: &Path, doing: &str) -> Result<(), Error> {
        match self.store.delete(path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(cause) => Err(store_error(doing, &cause)),
        }
    }
}

pub fn content_of(found: GetResult) -> ByteStream {
    match found.payload {
        // The store's own stream would cross threads for every 8 KiB of a file.
        GetResultPayload::File(file, _) => ReaderStream::with_capacity(tokio::fs::File::from_std(file), READ_BYTES)
            .map_err(|cause| io::Error::other(Error::io(READING, &cause)))
            .boxed(),
        GetResultPayload::Stream(stream) => {
            stream.map_err(|cause| io::Error::other(store_error(READING, &cause))).boxed()
        }
    }
}

pub fn store_error(doing: &str, cause: &object_store::Error) -> Error {
    let mut causes = iter::successors(cause.source(), |cause| (*cause).source());
    // A broken connection to a bucket passes, unlike a fault of this host's disk.
    let is_remote = matches!(cause, object_store::Error::Generic { store: "S3" | "GCS" | "HTTP", .. });
    match causes.find_map(|cause| cause.downcast_ref::<io::Error>()).filter(|_| !is_remote) {
        Some(cause) => Error::io(doing, cause),
        None => Error::new(Code::Unavailable, format_args!("cannot {doing}: {cause}")),
    }
}

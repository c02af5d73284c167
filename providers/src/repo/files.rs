//! File work that the rest of this module shares.

use std::{
    fs,
    io::{self, Write},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use futures_util::StreamExt;
use godel_events::Error;
use tokio_util::io::ReaderStream;

use super::git::quoted;
use crate::ByteStream;

/// Runs file work off the async threads. A failure reads "cannot `doing`".
pub(super) async fn blocking<T: Send + 'static>(
    doing: impl std::fmt::Display,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?.map_err(|cause| Error::io(doing, &cause))
}

/// A folder that is removed with this value.
pub(super) struct Scratch(PathBuf);

impl Scratch {
    pub async fn new(parent: &Path) -> Result<Self, Error> {
        let scratch = Self(parent.join(format!("godel-{:032x}", rand::random::<u128>())));
        let made = tokio::fs::create_dir(&scratch.0).await;
        made.map_err(|cause| Error::io(format_args!("make a folder in {}", parent.display()), &cause))?;
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// A new file to write and read back. It has no name, and lasts as long as it is open.
    pub async fn file(&self) -> Result<tokio::fs::File, Error> {
        let folder = self.0.clone();
        blocking("make a temporary file", || tempfile::tempfile_in(folder)).await.map(Into::into)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let folder = std::mem::take(&mut self.0);
        let remove = move || _ = fs::remove_dir_all(folder);
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) => _ = runtime.spawn_blocking(remove),
            Err(_) => remove(),
        }
    }
}

/// Lays out an empty `.git` in `top` that can read the objects in `borrowed`.
pub(super) fn make_git_folder(top: &Path, config: &[u8], borrowed: &Path) -> io::Result<PathBuf> {
    let git = top.join(".git");
    for folder in ["info", "objects/info", "objects/pack", "refs/heads", "refs/tags"] {
        fs::create_dir_all(git.join(folder))?;
    }
    fs::write(git.join("HEAD"), "ref: refs/heads/main\n")?;
    fs::write(git.join("config"), config)?;
    fs::write(git.join("objects/info/alternates"), quoted(borrowed.as_os_str().as_bytes()))?;
    Ok(git)
}

/// Keeps the time of the last change, by which git tells whether an index can be trusted.
pub(super) fn copy_dated(mut from: &fs::File, mut to: &fs::File) -> io::Result<()> {
    let modified = from.metadata()?.modified()?;
    io::copy(&mut from, &mut to)?;
    to.set_modified(modified)
}

/// Durably, and whole or not at all.
pub(super) fn replace(path: &Path, content: &[u8], staging: &Path) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(staging)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    path.parent().map_or(Ok(()), |folder| fs::File::open(folder)?.sync_all())
}

/// Gives what the node's user owns under `path` to `owner`. It follows no link, and passes over
/// files with a second name, which may be somebody else's too.
pub(super) fn hand_over(path: &Path, owner: (u32, u32)) -> io::Result<()> {
    let Some(metadata) = if_present(fs::symlink_metadata(path))? else { return Ok(()) };
    if metadata.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| hand_over(&entry?.path(), owner))?;
    }
    if metadata.uid() == rustix::process::geteuid().as_raw() && (metadata.is_dir() || metadata.nlink() == 1) {
        std::os::unix::fs::lchown(path, Some(owner.0), Some(owner.1))?;
    }
    Ok(())
}

pub(super) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

pub(super) fn stream(file: tokio::fs::File) -> ByteStream {
    ReaderStream::with_capacity(file, 64 << 10).boxed()
}

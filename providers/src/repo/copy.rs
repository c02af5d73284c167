//! Copies a user's working files, following no link, so that their index still describes them.

use std::{
    collections::HashSet,
    fs::{self, File},
    io,
    os::{
        fd::OwnedFd,
        unix::fs::{MetadataExt, OpenOptionsExt, symlink},
    },
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use rustix::{
    fs::{AtFlags, FileType, Mode, OFlags, openat, readlinkat, statat},
    io::Errno,
};

use super::{files::copy_dated, git::as_path, survey::Entry};

const READ: OFlags = OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);
/// In 2001, before any index was written.
const LONG_AGO: Duration = Duration::from_secs(1_000_000_000);

/// Returns the overlooked files that are there, which it does not copy.
///
/// `filtered` names the files that only a filter such as LFS's can compare with the index.
pub(super) fn copy_files<'a>(
    from: &Path,
    to: &Path,
    entries: &'a [Entry],
    filtered: &HashSet<&Path>,
) -> io::Result<Vec<&'a Path>> {
    let mut copier = Copier { top: File::open(from)?.into(), to, folder: None, stamps: HashSet::new(), redated: 0 };
    let mut overlooked = Vec::new();
    for entry in entries {
        let present = copier
            .copy(entry, filtered.contains(&*entry.path))
            .map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", from.join(&entry.path).display())))?;
        overlooked.extend((present && entry.overlooked).then_some(&*entry.path));
    }
    Ok(overlooked)
}

struct Copier<'a> {
    top: OwnedFd,
    to: &'a Path,
    /// The one that the last file was in.
    folder: Option<(PathBuf, OwnedFd)>,
    stamps: HashSet<(u64, i64)>,
    redated: u64,
}

impl Copier<'_> {
    /// Whether there is such a file.
    fn copy(&mut self, entry: &Entry, filtered: bool) -> io::Result<bool> {
        let (Some(parent), Some(name)) = (entry.path.parent(), entry.path.file_name()) else { return Ok(false) };
        let target = self.to.join(&entry.path);
        let Some(folder) = self.enter(parent)?.filter(|_| name != ".git") else { return Ok(false) };
        let Some(stat) = unless_gone(statat(folder, name, AtFlags::SYMLINK_NOFOLLOW))? else { return Ok(false) };
        match FileType::from_raw_mode(stat.st_mode) {
            _ if entry.overlooked => {}
            FileType::Directory => fs::create_dir_all(target)?,
            FileType::Symlink => symlink(as_path(readlinkat(folder, name, [])?.as_bytes()), target)?,
            FileType::RegularFile => match unless_gone(openat(folder, name, READ, Mode::empty()))? {
                Some(file) => self.copy_file(&file.into(), &target, filtered)?,
                None => return Ok(false),
            },
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn copy_file(&mut self, file: &File, target: &Path, filtered: bool) -> io::Result<()> {
        let metadata = file.metadata()?;
        let mode = if metadata.mode() & 0o100 == 0 { 0o644 } else { 0o755 };
        let copy = File::options().write(true).create_new(true).mode(mode).open(target)?;
        copy_dated(file, &copy)?;
        // The checkout's git knows a file by its size and second alone. Were two alike, it would not
        // notice one being moved over the other.
        if !filtered && !self.stamps.insert((metadata.size(), metadata.mtime())) {
            self.redated += 1;
            copy.set_modified(SystemTime::UNIX_EPOCH + LONG_AGO + Duration::from_secs(self.redated))?;
        }
        Ok(())
    }

    /// Opens the user's folder and makes the copy's. `None` if it is gone, or has become a link.
    fn enter(&mut self, path: &Path) -> io::Result<Option<&OwnedFd>> {
        if self.folder.as_ref().is_none_or(|(last, _)| last != path) {
            let mut folder = self.top.try_clone()?;
            for component in path.components() {
                let Component::Normal(name) = component else { return Ok(None) };
                match unless_gone(openat(&folder, name, READ | OFlags::DIRECTORY, Mode::empty()))? {
                    Some(next) if name != ".git" => folder = next,
                    _ => return Ok(None),
                }
            }
            fs::create_dir_all(self.to.join(path))?;
            self.folder = Some((path.into(), folder));
        }
        Ok(self.folder.as_ref().map(|(_, folder)| folder))
    }
}

fn unless_gone<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        result => Ok(Some(result?)),
    }
}

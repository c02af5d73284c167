//! A bounded folder of files that can be made again. Anyone may delete it at any time, and a file
//! that is open outlives that. Everything here blocks.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use tempfile::NamedTempFile;

const DRAFT: &str = "draft-";

/// A draft that nobody wrote to for this long was left by a crash.
const DRAFT_LIFE: Duration = Duration::from_hours(1);

#[derive(Clone)]
pub struct Shelf {
    folder: PathBuf,
    capacity_bytes: u64,
}

impl Shelf {
    pub fn new(folder: PathBuf, capacity_bytes: u64) -> Self {
        Self { folder, capacity_bytes }
    }

    pub fn path(&self, key: &str) -> PathBuf {
        self.folder.join(key)
    }

    /// Also marks the file as used.
    pub fn open(&self, key: &str) -> Option<File> {
        let file = File::open(self.path(key)).ok()?;
        file.set_modified(SystemTime::now()).ok();
        Some(file)
    }

    pub fn draft(&self) -> io::Result<NamedTempFile> {
        fs::create_dir_all(&self.folder)?;
        NamedTempFile::with_prefix_in(DRAFT, &self.folder)
    }

    /// The file stays usable even if it could not be kept.
    pub fn keep(&self, key: &str, draft: NamedTempFile) -> File {
        draft.persist(self.path(key)).unwrap_or_else(|failure| {
            tracing::warn!("cannot keep a file in {}: {}", self.folder.display(), failure.error);
            failure.file.into_file()
        })
    }

    pub fn discard(&self, key: &str) {
        fs::remove_file(self.path(key)).ok();
    }

    /// Removes the files that were used longest ago until the rest fit. The newest always stays.
    pub fn trim(&self) {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let Ok((used, bytes)) = entry.metadata().and_then(|it| Ok((it.modified()?, it.len()))) else { continue };
            if !entry.file_name().to_string_lossy().starts_with(DRAFT) {
                files.push((used, bytes.next_multiple_of(4096), entry.path()));
            } else if used.elapsed().is_ok_and(|idle| idle > DRAFT_LIFE) {
                fs::remove_file(entry.path()).ok();
            }
        }
        files.sort_unstable();
        let mut total = files.pop().map_or(0, |(_, bytes, _)| bytes);
        for (_, bytes, path) in files.into_iter().rev() {
            total += bytes;
            if total > self.capacity_bytes {
                fs::remove_file(path).ok();
            }
        }
    }
}

/// A file's name, from all that its content depends on.
pub fn key<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.as_ref().len() as u64).to_le_bytes()).update(part.as_ref());
    }
    hasher.finalize().to_hex()[..32].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trimming_keeps_what_was_used_last_and_drafts_that_are_being_written() {
        let folder = tempfile::tempdir().unwrap();
        let shelf = Shelf::new(folder.path().join("shelf"), 2 * 4096);
        let hours_ago = |hours| SystemTime::now() - Duration::from_hours(hours);
        for (key, hours) in [("a", 5), ("b", 4), ("c", 3)] {
            let file = shelf.keep(key, shelf.draft().unwrap());
            file.set_len(4096).unwrap();
            file.set_modified(hours_ago(hours)).unwrap();
        }
        let (fresh, stale) = (shelf.draft().unwrap(), shelf.draft().unwrap());
        stale.as_file().set_modified(hours_ago(2)).unwrap();
        shelf.open("a").unwrap();
        shelf.trim();
        assert_eq!(["a", "b", "c"].map(|key| shelf.path(key).exists()), [true, false, true]);
        assert_eq!([fresh, stale].map(|draft| draft.path().exists()), [true, false]);
    }
}

//! The hash of each file in a backup, in the form that `b3sum --check` reads.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use super::{BLOBS, IDENTITY, rename_durably};

const LIST: &str = "checksums.b3";

/// Leaves out the journal, which takes its place later, and which SQLite checks as it is read.
pub fn write(backup: &Path) -> io::Result<()> {
    let mut files = Vec::from_iter(IDENTITY.into_iter().map(PathBuf::from).filter(|name| backup.join(name).exists()));
    add_files_in(backup, BLOBS.as_ref(), &mut files)?;
    let line = |file: &PathBuf| Ok(format!("{}  {}\n", hash_of(&backup.join(file))?, file.display()));
    let draft = backup.join(LIST).with_added_extension("new");
    fs::write(&draft, files.iter().map(line).collect::<io::Result<String>>()?)?;
    rename_durably(&draft, &backup.join(LIST))
}

/// The files that are missing or have changed. `None` for a backup that has no list.
pub fn damaged(backup: &Path) -> io::Result<Option<Vec<String>>> {
    let list = match fs::read(backup.join(LIST)) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        list => list?,
    };
    let if_damaged = |line: &str| {
        let (hash, file) = line.split_once("  ").unwrap_or(("", LIST));
        (!hash_of(&backup.join(file)).is_ok_and(|found| found == hash)).then(|| file.to_owned())
    };
    Ok(Some(String::from_utf8_lossy(&list).lines().filter_map(if_damaged).collect()))
}

fn add_files_in(backup: &Path, folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(backup.join(folder))? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if entry.file_type()?.is_dir() { add_files_in(backup, &path, files)? } else { files.push(path) }
    }
    Ok(())
}

fn hash_of(file: &Path) -> io::Result<String> {
    Ok(blake3::Hasher::new().update_reader(File::open(file)?)?.finalize().to_string())
}

//! What a client says about a file, kept in its extended attributes.

use std::{collections::BTreeMap, fs::File, io};

use hyper::HeaderMap;
use rustix::fs::{XattrFlags, fsetxattr, lgetxattr, llistxattr};

use super::spot::Spot;
use crate::wire::Fault;

const HEADER_PREFIX: &str = "x-metadata-";
const ATTRIBUTE_PREFIX: &str = "user.e2b.";
const MAX_BYTES: usize = 4 << 10;

pub type Metadata = BTreeMap<String, String>;

pub fn in_headers(headers: &HeaderMap) -> Result<Metadata, Fault> {
    let pairs = headers.iter().filter_map(|(name, value)| {
        let key = name.as_str().strip_prefix(HEADER_PREFIX)?;
        Some((key.to_owned(), String::from_utf8_lossy(value.as_bytes()).into_owned()))
    });
    let metadata: Metadata = pairs.collect();
    if metadata.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_BYTES {
        return Err(Fault::invalid("a file's metadata may have at most 4 KiB in all"));
    }
    Ok(metadata)
}

pub fn write(file: &File, metadata: &Metadata) -> io::Result<()> {
    metadata.iter().try_for_each(|(key, value)| {
        fsetxattr(file, format!("{ATTRIBUTE_PREFIX}{key}"), value.as_bytes(), XattrFlags::empty())
            .map_err(|cause| super::invalid(format_args!("its file system does not take the metadata {key}: {cause}")))
    })
}

/// As much as can be read and fits the limit, which a command need not have kept to.
pub fn read(spot: &Spot) -> Metadata {
    let path = spot.folder.handle().join(&spot.name);
    let mut names = [0; MAX_BYTES];
    let length = llistxattr(&path, &mut names).unwrap_or_default();
    let pairs = names[..length].split(|byte| *byte == 0).filter_map(|name| {
        let key = str::from_utf8(name).ok()?.strip_prefix(ATTRIBUTE_PREFIX)?;
        let mut value = [0; MAX_BYTES];
        let length = lgetxattr(&path, name, &mut value).ok()?;
        Some((key.to_owned(), String::from_utf8_lossy(&value[..length]).into_owned()))
    });
    let fitting = pairs.scan(MAX_BYTES, |room, (key, value)| {
        *room = room.checked_sub(key.len() + value.len())?;
        Some((key, value))
    });
    fitting.collect()
}

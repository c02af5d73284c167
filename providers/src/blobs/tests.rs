//! The blob store, on a real folder.

use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, TryStreamExt, stream};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{
    intake::{ABANDONED_AFTER, PART_BYTES},
    *,
};

/// BLAKE3 of no bytes.
const EMPTY_HASH: &str = "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262";

fn team(name: &str) -> TeamName {
    name.parse().unwrap()
}

fn open() -> (tempfile::TempDir, Blobs) {
    let folder = tempfile::tempdir().unwrap();
    let blobs = Blobs::in_folder(folder.path()).unwrap();
    (folder, blobs)
}

fn in_pieces(content: &[u8]) -> ByteStream {
    stream::iter(content.chunks(70_001).map(|piece| Ok(Bytes::copy_from_slice(piece))).collect::<Vec<_>>()).boxed()
}

fn files_in(folder: &std::path::Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            files.extend(files_in(&entry.path()).iter().map(|file| format!("{name}/{file}")));
        } else {
            files.push(name);
        }
    }
    files.sort();
    files
}

#[tokio::test]
async fn the_layout_never_changes() {
    let (folder, blobs) = open();
    let agent = "a000000000000001".parse().unwrap();
    blobs.put(&team("ml"), Bytes::new()).await.unwrap();
    blobs.put(&team("ML"), Bytes::new()).await.unwrap();
    blobs.put_note(&team("ml"), &agent, "base", &["x"]).await.unwrap();
    blobs.put_upload(&team("ml"), in_pieces(b""), 0).await.unwrap();

    let note = "teams/ml/notes/a000000000000001/base.json";
    let empty_in = |folder| format!("teams/{folder}/{EMPTY_HASH}");
    let expected = [empty_in("!m!l/blobs"), empty_in("ml/blobs"), note.into(), empty_in("ml/uploads")];
    assert_eq!(files_in(folder.path()), expected);
    assert_eq!(fs::read(folder.path().join(note)).unwrap(), br#"["x"]"#);
    assert_eq!(blobs.note(&team("ml"), &agent, "base").await, Ok(Some(["x".to_owned()])));
    assert_eq!(blobs.note::<()>(&team("ML"), &agent, "base").await, Ok(None));
}

#[tokio::test]
async fn content_of_any_size_is_stored_once_and_reads_back() {
    for bytes in [0, 1, PART_BYTES, PART_BYTES + 1, 2 * PART_BYTES + 7] {
        let (folder, blobs) = open();
        let mut content = vec![0; bytes];
        content.chunks_mut(4096).for_each({
            let mut random = StdRng::seed_from_u64(1);
            move |page| page.fill(random.random())
        });
        let blob = blobs.put_stream(&team("ml"), in_pieces(&content), bytes as u64).await.unwrap();

        let pieces: Vec<_> = blobs.get(&team("ml"), &blob).await.unwrap().try_collect().await.unwrap();
        assert!(pieces.concat() == content, "{bytes}");
        assert!(blobs.get_bytes(&team("ml"), &blob).await.unwrap() == content, "{bytes}");
        assert_eq!(blobs.put(&team("ml"), content.into()).await, Ok(blob));
        assert_eq!(files_in(folder.path()).len(), 1, "{bytes}");
    }
}

#[tokio::test]
async fn a_failed_put_leaves_nothing() {
    let (folder, blobs) = open();
    for bytes in [10, 2 * PART_BYTES] {
        let content = vec![1; bytes];
        let too_large = blobs.put_stream(&team("ml"), in_pieces(&content), bytes as u64 - 1).await;
        assert_eq!(too_large.unwrap_err().code, Code::TooLarge);
        let cut = in_pieces(&content).chain(stream::iter([Err(io::ErrorKind::ConnectionReset.into())]));
        assert_eq!(blobs.put_stream(&team("ml"), cut.boxed(), u64::MAX).await.unwrap_err().code, Code::Unavailable);
        assert_eq!(files_in(folder.path()), [""; 0]);
    }
}

#[tokio::test]
async fn a_hash_reaches_only_its_own_teams_blob() {
    let (_folder, blobs) = open();
    let blob = blobs.put(&team("ml"), "x".into()).await.unwrap();
    assert_eq!(blobs.get_bytes(&team("Ml"), &blob).await.unwrap_err().code, Code::NotFound);
    let shouted = Blob { hash: blob.hash.to_uppercase(), bytes: 0 };
    assert_eq!(blobs.get_bytes(&team("ml"), &shouted).await.unwrap(), "x");
    for hash in [String::new(), "g".repeat(64), format!("../../ml/blobs/{}", blob.hash)] {
        let error = blobs.get_bytes(&team("web"), &Blob { hash, bytes: 1 }).await.unwrap_err();
        assert_eq!(error.message, "hash: must be 64 hex digits");
    }
}

#[test]
fn only_abandoned_uploads_are_removed_at_the_start() {
    let (folder, _) = open();
    fs::create_dir(folder.path().join(INCOMING)).unwrap();
    for (name, age) in [("old#1", 2 * ABANDONED_AFTER), ("live#1", Duration::ZERO)] {
        let upload = fs::File::create(folder.path().join(INCOMING).join(name)).unwrap();
        upload.set_modified(SystemTime::now() - age).unwrap();
    }
    Blobs::in_folder(folder.path()).unwrap();
    assert_eq!(files_in(folder.path()), ["incoming/live#1"]);
}

#[test]
fn a_full_disk_is_told_from_a_store_that_is_down() {
    let failure = |source| object_store::Error::Generic { store: "test", source };
    let full = failure(failure(io::Error::from_raw_os_error(libc::ENOSPC).into()).into());
    assert_eq!(store_error(STORING, &full), Error::storage_full(STORING));
    assert_eq!(store_error(STORING, &failure("no answer".into())).code, Code::Unavailable);
}

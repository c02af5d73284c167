//! A private S3 server.

use std::{
    path::{Path, PathBuf},
    process::{self, Command},
    sync::Arc,
};

use anyhow::Result;
use object_store::{ObjectStore, aws::AmazonS3Builder};

use crate::host::output_of;

const SERVICE: &str = "tests/services/s3";

/// Stopped when it is dropped.
pub struct Bucket {
    folder: PathBuf,
    pub store: Arc<dyn ObjectStore>,
}

impl Bucket {
    pub fn start(scratch: &Path) -> Result<Self> {
        // Above the broker's ports.
        let port = 26_000 + process::id() % 200 * 10;
        let store = AmazonS3Builder::new()
            .with_endpoint(format!("http://127.0.0.1:{port}"))
            .with_allow_http(true)
            .with_bucket_name("godel")
            .with_access_key_id("godel")
            .with_secret_access_key("godel-secret");
        let bucket = Self { folder: scratch.join("s3"), store: Arc::new(store.build()?) };
        output_of(Command::new(SERVICE).arg("start").arg(&bucket.folder).arg(port.to_string()))?;
        Ok(bucket)
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        if let Err(cause) = output_of(Command::new(SERVICE).arg("stop").arg(&self.folder)) {
            eprintln!("{cause:#}");
        }
    }
}

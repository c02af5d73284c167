//! A private S3 server.

use std::{path::Path, process, sync::Arc};

use anyhow::Result;
use object_store::{ObjectStore, aws::AmazonS3Builder};

use crate::service::Service;

/// Stopped when it is dropped.
pub struct Bucket {
    pub store: Arc<dyn ObjectStore>,
    _service: Service,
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
        Ok(Self { store: Arc::new(store.build()?), _service: Service::start("s3", scratch, port)? })
    }
}

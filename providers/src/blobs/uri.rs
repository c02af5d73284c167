//! Opens the store that a path or a URI names.

use std::{ffi::OsString, os::unix::ffi::OsStringExt, path::PathBuf, sync::Arc, time::Duration};

use godel_events::Error;
use object_store::{
    ClientConfigKey, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    path::Path,
    prefix::PrefixStore,
};
use percent_encoding::percent_decode_str;

use super::Blobs;

const FORMS: &str = "use a folder's path, file:///FOLDER, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX";
const RETRY_FOR: Duration = Duration::from_secs(10);
/// A download goes at the pace of its reader, so it is silence that counts as a failure.
const TIMEOUTS: [(ClientConfigKey, &str); 2] =
    [(ClientConfigKey::Timeout, "24h"), (ClientConfigKey::ReadTimeout, "30s")];

#[derive(Debug, PartialEq)]
enum Place<'a> {
    Folder(PathBuf),
    S3(&'a str, Path),
    Gcs(&'a str, Path),
}

impl Blobs {
    /// A bucket is configured by the `AWS_*` or `GOOGLE_*` variables, and is not contacted yet.
    pub fn at(uri: &str) -> Result<Self, Error> {
        let (store, prefix) = match Place::parse(uri).map_err(|problem| Error::invalid("blobs", problem))? {
            Place::Folder(folder) => return Self::in_folder(&folder),
            Place::S3(bucket, prefix) => (s3(bucket).map_err(|cause| misconfigured("AWS", &cause))?, prefix),
            Place::Gcs(bucket, prefix) => (gcs(bucket).map_err(|cause| misconfigured("GOOGLE", &cause))?, prefix),
        };
        Ok(Self::new(Arc::new(PrefixStore::new(store, prefix))))
    }
}

impl<'a> Place<'a> {
    /// A refusal does not quote the URI, in case it has a password.
    fn parse(uri: &'a str) -> Result<Self, String> {
        let Some((scheme, rest)) = uri.split_once("://") else { return Ok(Self::Folder(uri.into())) };
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let in_bucket = |place: fn(&'a str, Path) -> Self| {
            let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
            if !is_name || path.contains('?') {
                let fix = "keys and endpoints go in AWS_* or GOOGLE_* variables";
                return Err(format!("expected {scheme}://BUCKET/PREFIX and nothing more; {fix}"));
            }
            Path::parse(path).map(|prefix| place(host, prefix)).map_err(|cause| format!("not a prefix: {cause}"))
        };
        match scheme.to_ascii_lowercase().as_str() {
            "file" if matches!(host, "" | "localhost") && !path.is_empty() => {
                Ok(Self::Folder(OsString::from_vec(percent_decode_str(path).collect()).into()))
            }
            "file" => Err("expected an absolute path after file://, such as file:///srv/godel/blobs".into()),
            "s3" => in_bucket(Self::S3),
            "gs" => in_bucket(Self::Gcs),
            _ => Err(format!("Godel has no store for `{scheme}://`; {FORMS}")),
        }
    }
}

fn s3(bucket: &str) -> object_store::Result<Box<dyn ObjectStore>> {
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retries());
    for (key, value) in TIMEOUTS {
        builder = builder.with_config(AmazonS3ConfigKey::Client(key), value);
    }
    let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
    if endpoints.iter().find_map(|key| builder.get_config_value(key)).is_some_and(|url| url.starts_with("http://")) {
        builder = builder.with_allow_http(true);
    }
    Ok(Box::new(builder.build()?))
}

fn gcs(bucket: &str) -> object_store::Result<Box<dyn ObjectStore>> {
    let mut builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).with_retry(retries());
    for (key, value) in TIMEOUTS {
        builder = builder.with_config(GoogleConfigKey::Client(key), value);
    }
    Ok(Box::new(builder.build()?))
}

fn retries() -> RetryConfig {
    RetryConfig { retry_timeout: RETRY_FOR, ..RetryConfig::default() }
}

fn misconfigured(variables: &str, cause: &object_store::Error) -> Error {
    Error::invalid("blobs", format_args!("{cause}; check the {variables}_* variables"))
}

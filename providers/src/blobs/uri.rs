//! Opens the store that a path or a URI names.

use std::{
    collections::BTreeMap, env, ffi::OsString, os::unix::ffi::OsStringExt, path::PathBuf, sync::Arc, time::Duration,
};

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

const FORMS: &str = "use a path, file:///PATH, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX";
const RETRY_FOR: Duration = Duration::from_secs(10);
/// A download goes at the pace of its reader, so it is silence that counts as a failure.
const TIMEOUTS: [(ClientConfigKey, &str); 2] =
    [(ClientConfigKey::Timeout, "24h"), (ClientConfigKey::ReadTimeout, "30s")];

type Variables = BTreeMap<String, String>;

/// An object, or a prefix of objects.
pub struct Bucket {
    pub store: Arc<dyn ObjectStore>,
    pub path: Path,
}

#[derive(Debug, PartialEq)]
enum Place<'a> {
    Folder(PathBuf),
    S3(&'a str, Path),
    Gcs(&'a str, Path),
}

impl Blobs {
    /// A bucket is configured by the `AWS_*` or `GOOGLE_*` variables, and is not contacted yet.
    pub fn at(uri: &str) -> Result<Self, Error> {
        match Bucket::path_in("blobs", uri)? {
            Some(folder) => Self::in_folder(&folder),
            None => {
                let Bucket { store, path } = Bucket::at("blobs", uri, &Variables::new())?;
                Ok(Self::new(Arc::new(PrefixStore::new(store, path))))
            }
        }
    }
}

impl Bucket {
    /// The usual ways to say where a bucket is and who asks.
    pub const VARIABLES: [&str; 15] = [
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AWS_REGION",
        "AWS_DEFAULT_REGION",
        "AWS_ENDPOINT",
        "AWS_ENDPOINT_URL",
        "AWS_ENDPOINT_URL_S3",
        "AWS_SKIP_SIGNATURE",
        "GOOGLE_APPLICATION_CREDENTIALS",
        "GOOGLE_SERVICE_ACCOUNT",
        "GOOGLE_SERVICE_ACCOUNT_KEY",
        "GOOGLE_BEARER_TOKEN",
        "GOOGLE_BASE_URL",
        "GOOGLE_SKIP_SIGNATURE",
    ];

    /// The path on this host that a URI names. `None` if it names a bucket.
    pub fn path_in(field: &str, uri: &str) -> Result<Option<PathBuf>, Error> {
        let place = Place::parse(uri).map_err(|problem| Error::invalid(field, problem))?;
        Ok(if let Place::Folder(path) = place { Some(path) } else { None })
    }

    /// If any of its cloud's variables was `brought`, those take the place of all of the node's own.
    pub fn at(field: &str, uri: &str, brought: &Variables) -> Result<Self, Error> {
        let (prefix, open, bucket, path): (_, fn(_, _) -> _, _, _) = match Place::parse(uri) {
            Ok(Place::S3(bucket, path)) => ("AWS_", s3, bucket, path),
            Ok(Place::Gcs(bucket, path)) => ("GOOGLE_", gcs, bucket, path),
            Ok(Place::Folder(_)) => return Err(Error::invalid(field, "expected s3://… or gs://…")),
            Err(problem) => return Err(Error::invalid(field, problem)),
        };
        let own = env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let is_brought = brought.keys().any(|name| name.starts_with(prefix));
        let mut variables = if is_brought { brought.clone() } else { own.collect() };
        variables.retain(|name, _| name.starts_with(prefix));
        let misconfigured = |cause| Error::invalid(field, format_args!("{cause}; check the {prefix}* variables"));
        Ok(Self { store: open(bucket, variables).map_err(misconfigured)?, path })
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

fn s3(bucket: &str, variables: Variables) -> object_store::Result<Arc<dyn ObjectStore>> {
    let timeouts = TIMEOUTS.map(|(key, value)| (AmazonS3ConfigKey::Client(key), value.into()));
    let mut builder = AmazonS3Builder::new();
    for (key, value) in settings(variables).chain(timeouts) {
        builder = builder.with_config(key, value);
    }
    let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
    if endpoints.iter().find_map(|key| builder.get_config_value(key)).is_some_and(|url| url.starts_with("http://")) {
        builder = builder.with_allow_http(true);
    }
    Ok(Arc::new(builder.with_bucket_name(bucket).with_retry(retries()).build()?))
}

fn gcs(bucket: &str, variables: Variables) -> object_store::Result<Arc<dyn ObjectStore>> {
    let timeouts = TIMEOUTS.map(|(key, value)| (GoogleConfigKey::Client(key), value.into()));
    let mut builder = GoogleCloudStorageBuilder::new();
    for (key, value) in settings(variables).chain(timeouts) {
        builder = builder.with_config(key, value);
    }
    Ok(Arc::new(builder.with_bucket_name(bucket).with_retry(retries()).build()?))
}

/// The variables that a store knows.
fn settings<Key: std::str::FromStr>(variables: Variables) -> impl Iterator<Item = (Key, String)> {
    variables.into_iter().filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value)))
}

fn retries() -> RetryConfig {
    RetryConfig { retry_timeout: RETRY_FOR, ..RetryConfig::default() }
}

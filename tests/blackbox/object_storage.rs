//! Blob stores by URI, with a real S3 server on loopback.

use std::fs;

use serde_json::json;

use crate::harness::{Cli, Cluster, Fields, Godel, Service, at_once, noise};

/// Without both an endpoint and keys, a node would look for them beyond this host.
fn variables(s3: &Service) -> [(&'static str, String); 3] {
    [
        ("AWS_ENDPOINT_URL", format!("http://{}", s3.address())),
        ("AWS_ACCESS_KEY_ID", "godel".into()),
        ("AWS_SECRET_ACCESS_KEY", "godel-secret".into()),
    ]
}

fn reaching(s3: &Service, cli: &Cli) -> Cli {
    variables(s3).into_iter().fold(cli.clone(), |cli, (name, value)| cli.with_env(name, value))
}

fn cluster_on(s3: &Service, uri: &str) -> Option<Cluster> {
    let cluster = Cluster::new()?.with_env("GODEL_BLOBS", uri);
    Some(variables(s3).iter().fold(cluster, |cluster, (name, value)| cluster.with_env(name, value)))
}

/// Runs an agent that prints `content` and keeps it as the file `big`.
fn keep(cli: &Cli, content: &[u8]) {
    let printed = cli.call("run --name keeper --output big").sh("tee big").stdin(content).exits(0).stdout;
    assert!(printed == content);
}

fn assert_kept(cli: &Cli, content: &[u8]) {
    assert!(cli.call("logs keeper").exits(0).stdout == content);
    assert!(cli.call("cp keeper:big -").exits(0).stdout == content);
}

#[test]
fn nodes_share_output_and_large_files_through_a_bucket() {
    let s3 = Service::started("s3");
    let Some(cluster) = cluster_on(&s3, "s3://godel/some/prefix").map(|cluster| cluster.start(2)) else { return };
    let content = noise(11 << 20);
    keep(&cluster[0], &content);
    assert_kept(&cluster[1], &content);
    assert!(cluster.nodes.iter().all(|node| !node.path("data/blobs").exists()));
    assert!(!cluster[0].call("run -- env").ok().contains("AWS_"));

    let stranger = tempfile::tempdir().unwrap();
    let operator = cluster.settings_for(&cluster[0]).with_env("GODEL_DATA_DIR", stranger.path());
    let serve = |uri: &str| operator.call(format!("serve --listen 127.0.0.1:0 --blobs {uri}"));
    serve("s3://godel/some").exits(1).says(&["another blob store"]);
    serve("s3://absent/x").exits(1).says(&["blob store", "NoSuchBucket"]);
    let refused = serve("s3://godel/some/prefix").env("AWS_SECRET_ACCESS_KEY", "hunter2").exits(1);
    assert!(!refused.says(&["blob store", "403"]).stderr.contains("hunter2"));
    serve("S3://godel/some/prefix/").start().prints("listening on");
}

#[test]
fn a_snapshot_in_a_bucket_is_forked_and_collected_by_any_node() {
    let s3 = Service::started("s3");
    let Some(cluster) = cluster_on(&s3, "s3://godel/snapshots").map(|cluster| cluster.start(2)) else { return };
    let (first, second, sums) = (&cluster[0], &cluster[1], "cat * | md5sum");
    first.spawn("--name web");
    first.exec("web", "head -c 9M /dev/urandom > large; seq 300 | split -l 1");
    let old = second.call("snapshot create web").ok();
    let sum = first.exec("web", &format!("head -c 5M /dev/urandom > large; {sums}"));
    second.call("snapshot create web --name new").ok();
    first.call(format!("snapshot rm {old} --yes")).ok();
    let freed = at_once([first, second], |node| node.call("snapshot gc --json").json()["freed_bytes"].number());
    assert!(freed.iter().sum::<u64>() > 9 << 20, "{freed:?}");

    let fork = second.call("fork new").ok();
    assert!(second.sandboxes().contains(&fork));
    assert_eq!(first.exec(&fork, &format!("{sums}; rm large")), sum);
    first.call(format!("restore {fork} new --yes")).ok();
    assert_eq!(first.exec(&fork, sums), sum);
}

#[test]
fn a_bucket_that_is_away_is_worth_another_try() {
    let (s3, godel) = (Service::started("s3"), Godel::new());
    let server = reaching(&s3, &godel).serve("--blobs s3://godel");
    let (api, job) = (server.admin(), json!({ "argv": ["cat"], "stdin": "hello" }));
    s3.stop();
    api.command("agent.run", job.clone()).refuses(503, "unavailable", &["cannot store a file"]);
    s3.start();
    assert_eq!(api.command("agent.run", job).result()["stdout"], "hello");
}

#[test]
fn a_migration_copies_the_files_into_a_bucket() {
    let s3 = Service::started("s3");
    let Some(cluster) = cluster_on(&s3, "s3://godel/moved") else { return };
    let (mut cluster, godel, content) = (cluster.with_env("GODEL_INSTALLATION_KEY", ""), Godel::new(), noise(6 << 20));
    keep(&godel, &content);
    assert!(cluster.settings_for(&godel).call("migrate --json").json()["files_copied"].number() > 2);
    fs::remove_dir_all(godel.path("data/blobs")).unwrap();
    cluster.add(vec![godel]);
    assert_kept(&cluster[0], &content);
}

#[test]
fn a_file_uri_names_a_folder() {
    let godel = Godel::new();
    let spelled = |start: &str| godel.with_env("GODEL_BLOBS", format!("{start}{}", godel.path("my%20blobs").display()));
    keep(&spelled("file://"), b"hello");
    assert_kept(&spelled("file://localhost"), b"hello");
    assert_kept(&godel.with_env("GODEL_BLOBS", godel.path("my blobs")), b"hello");
}

#[test]
fn a_uri_that_names_no_store_is_refused_with_those_that_do() {
    let (s3, godel) = (Service::started("s3"), Godel::new());
    for (uri, parts) in [
        ("ftp://localhost/blobs", &["`ftp://`", "file://", "s3://", "gs://"][..]),
        ("file://blobs/here", &["absolute path"]),
        ("s3:///prefix", &["s3://BUCKET/PREFIX"]),
        ("s3://me:hunter2@godel/prefix", &["s3://BUCKET/PREFIX", "AWS_*"]),
        ("s3://godel/a/../b", &["not a prefix"]),
        ("gs://", &["gs://BUCKET/PREFIX"]),
    ] {
        let refused = reaching(&s3, &godel).call(format!("serve --listen 127.0.0.1:0 --blobs {uri}")).exits(1);
        assert!(!refused.says(parts).stderr.contains("hunter2"));
    }
}

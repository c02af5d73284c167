//! A node does not start where it would lose or split a history.

use crate::harness::{Cli, Cluster, Godel};

#[track_caller]
fn assert_refuses_to_start(operator: &Cli, parts: &[&str]) {
    let outcome = operator.call("serve --listen 127.0.0.1:0 --data-dir newcomer").exits(1).says(parts);
    assert_eq!(outcome.text(), "");
}

#[test]
fn a_node_that_disagrees_with_its_cluster_refuses_to_start() {
    let Some(cluster) = Cluster::new().map(|cluster| cluster.start(1)) else { return };
    let godel = Godel::new();
    let differences = [
        ("GODEL_KAFKA_PARTITIONS", "12".into(), "has 6 partitions, not 12"),
        ("GODEL_KAFKA_PARTITIONS", "7".into(), "divides 240"),
        ("GODEL_INSTALLATION_KEY", "ab".repeat(32), "the same GODEL_INSTALLATION_KEY"),
        ("GODEL_INSTALLATION_KEY", String::new(), "GODEL_INSTALLATION_KEY"),
        ("GODEL_BLOBS", "other-blobs".into(), "the same --blobs"),
        ("GODEL_BLOBS", String::new(), "--blobs"),
    ];
    for (name, value, complaint) in differences {
        assert_refuses_to_start(&cluster.settings_for(&godel).with_env(name, value), &[complaint]);
    }
    assert_eq!(cluster[0].status()["nodes"].as_object().unwrap().len(), 1);
    assert_eq!(cluster[0].call("run -- echo unharmed").ok(), "unharmed");
}

#[test]
fn a_node_refuses_topics_that_would_lose_or_split_a_history() {
    let for_ever = [("retention.ms", "-1")];
    let topics: [(_, _, &[_], &[_]); 5] = [
        ("journal", 6, &[], &["retention.ms=604800000", "kafka-configs.sh"]),
        ("journal", 6, &[for_ever[0], ("retention.bytes", "1000000000")], &["retention.bytes"]),
        ("journal", 6, &[for_ever[0], ("cleanup.policy", "compact")], &["cleanup.policy"]),
        ("journal", 4, &for_ever, &["has 4 partitions, not 6"]),
        ("commands", 2, &[], &["has 2 partitions", "--partitions 6"]),
    ];
    for (topic, partitions, config, complaint) in topics {
        let Some(cluster) = Cluster::new() else { return };
        cluster.kafka.create(topic, partitions, config);
        let godel = Godel::new();
        assert_refuses_to_start(&cluster.settings_for(&godel), complaint);
    }
}

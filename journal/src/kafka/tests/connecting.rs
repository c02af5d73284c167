//! Creating topics, logging in, and every refusal to start.

use std::{collections::BTreeSet, net::TcpListener, thread};

use futures_executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};

use super::*;

pub(super) fn admin(settings: &KafkaSettings) -> AdminClient<Logged> {
    client::create(&settings.config(&[]), Logged).unwrap()
}

pub(super) fn create(settings: &KafkaSettings, suffix: &str, partitions: i32, config: &[(&str, &str)]) {
    let name = settings.name(suffix);
    let topic = NewTopic { config: config.into(), ..NewTopic::new(&name, partitions, TopicReplication::Fixed(1)) };
    assert!(block_on(admin(settings).create_topics([&topic], &AdminOptions::new())).unwrap()[0].is_ok());
}

/// Waits, because a change to a topic takes a moment to reach the broker.
#[track_caller]
fn assert_refused(settings: &KafkaSettings, words: &[&str]) {
    let refusal =
        Deadline::after(PATIENCE).retry(|()| true, |_| KafkaJournal::connect(settings.clone()).err().ok_or(()));
    let refusal = refusal.expect("it was not refused").to_string();
    assert!(words.iter().all(|word| refusal.contains(word)), "{refusal}");
    assert!(!refusal.contains("secret"), "{refusal}");
}

fn login(password: &str) -> KafkaSecurity {
    KafkaSecurity { username: Some("godel".into()), password: Some(password.into()), ..KafkaSecurity::default() }
}

#[test]
fn nodes_that_start_together_share_one_journal() {
    let settings = settings!();
    let ids: BTreeSet<_> = thread::scope(|scope| {
        let nodes: Vec<_> = (0..4).map(|_| scope.spawn(|| connect(&settings).id)).collect();
        nodes.into_iter().map(|node| node.join().unwrap()).collect()
    });
    let later = connect(&KafkaSettings { partitions: None, ..settings });
    assert_eq!((ids, later.partitions()), ([later.id().into()].into(), 2));
}

#[test]
fn a_journal_that_is_created_anew_has_another_id() {
    let settings = settings!();
    let (first, topic) = (connect(&settings).id, settings.name("journal"));
    block_on(admin(&settings).delete_topics(&[&topic], &AdminOptions::new())).unwrap();
    let probe = Probe::new(&settings, "probe", "read_committed").unwrap();
    wait_until(|| probe.partitions(&topic).unwrap().is_none());
    assert_ne!(connect(&settings).id, first);
}

#[test]
fn a_partition_count_that_differs_is_refused() {
    let settings = settings!();
    connect(&settings);
    assert_refused(&KafkaSettings { partitions: Some(3), ..settings.clone() }, &["has 2 partitions, not 3"]);

    let (settings, admin) = (KafkaSettings { partitions: None, ..settings.clone() }, admin(&settings));
    for (suffix, words) in [("commands", "commands has 4 partitions"), ("journal", "created with 2 partitions")] {
        let topic = settings.name(suffix);
        block_on(admin.create_partitions([&NewPartitions::new(&topic, 4)], &AdminOptions::new())).unwrap();
        let probe = Probe::new(&settings, "probe", "read_committed").unwrap();
        wait_until(|| probe.partitions(&topic).unwrap() == Some(4));
        assert_refused(&settings, &[words]);
    }
}

#[test]
fn a_journal_that_would_discard_records_is_refused() {
    let settings = settings!();
    connect(&settings);
    let (topic, admin) = (settings.name("journal"), admin(&settings));
    // In the order opposite to that of the checks, so that each is the first to fail.
    for (key, value) in [("retention.bytes", "1000000"), ("retention.ms", "86400000"), ("cleanup.policy", "compact")] {
        let change = AlterConfig::new(ResourceSpecifier::Topic(&topic)).set("retention.ms", "-1").set(key, value);
        assert!(block_on(admin.alter_configs([&change], &AdminOptions::new())).unwrap()[0].is_ok());
        let words = [format!("has {key}={value}"), format!("--add-config {key}=")];
        let names_it = |refusal: Error| words.iter().all(|word| refusal.to_string().contains(word));
        wait_until(|| KafkaJournal::connect(settings.clone()).is_err_and(names_it));
    }
}

#[test]
fn topics_that_others_created_unsuitably_are_refused() {
    let cases: [(_, _, &[_], _); 5] = [
        ("journal", 2, &[], "retention.ms=-1"),
        ("journal", 7, &[("retention.ms", "-1")], "does not divide 240"),
        ("commands", 1, &[], "--partitions 2"),
        ("events", 1, &[], "--partitions 2"),
        ("replies", 1, &[], "max.message.bytes"),
    ];
    for (suffix, partitions, config, words) in cases {
        let settings = KafkaSettings { partitions: (suffix != "journal").then_some(2), ..settings!() };
        create(&settings, suffix, partitions, config);
        assert_refused(&settings, &[&settings.name(suffix), words]);
    }
    assert_refused(&KafkaSettings { replication: Some(3), ..settings!() }, &["too few brokers"]);
}

#[test]
fn sasl_admits_the_right_password_only() {
    let settings = settings!("GODEL_TEST_KAFKA_SASL");
    assert_refused(&KafkaSettings { security: login("wrong-secret"), ..settings.clone() }, &["refused the login"]);
    assert_refused(&settings, &["SASL"]);
    let journal = connect(&KafkaSettings { security: login("godel-secret"), ..settings });
    journal.claim(0).unwrap().commit(&[Entry::of("team", "a")]).unwrap();
    assert_eq!(contents(&journal, &journal.topics.journal, 0), ["team=a"]);
}

#[test]
fn a_listener_that_is_not_kafka_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || listener.incoming().for_each(drop));
    assert_refused(&KafkaSettings::new(&address), &["cannot reach Kafka", &address]);
}

#[test]
fn unusable_settings_are_refused_before_connecting() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let refuse = |change: &dyn Fn(&mut KafkaSettings), words| {
        let mut settings = KafkaSettings::new(listener.local_addr().unwrap().to_string());
        change(&mut settings);
        assert_refused(&settings, &[words]);
        assert!(!format!("{settings:?}").contains("secret"));
    };
    let sasl = |name: &str| KafkaSecurity { sasl_mechanism: Some(name.into()), ..login("secret") };
    refuse(&|it| it.brokers.clear(), "HOST:PORT");
    refuse(&|it| it.prefix = "a b".into(), "letters, digits");
    refuse(&|it| it.partitions = Some(0), "must divide 240");
    refuse(&|it| it.partitions = Some(7), "must divide 240");
    refuse(&|it| it.session_timeout = Duration::ZERO, "session timeout");
    refuse(&|it| it.security.password = Some("secret".into()), "username");
    refuse(&|it| it.security.key_file = Some("key.pem".into()), "certificate file");
    refuse(&|it| it.security = sasl("gssapi"), "SCRAM-SHA-256");
    refuse(&|it| it.properties = [("isolation.level".into(), "read_uncommitted".into())].into(), "remove it");
    refuse(&|it| it.properties = [("sasl.pasword".into(), "secret".into())].into(), "sasl.pasword");
    if !cfg!(feature = "tls") {
        refuse(&|it| it.security.tls = true, "kafka-tls");
        refuse(&|it| it.security.ca_file = Some("ca.pem".into()), "kafka-tls");
        refuse(&|it| it.security = sasl("scram-sha-512"), "kafka-tls");
        refuse(&|it| it.properties = [("security.protocol".into(), "ssl".into())].into(), "kafka-tls");
    }
}

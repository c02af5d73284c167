//! How to reach Kafka, and what that means in librdkafka's terms.

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use rdkafka::{ClientConfig, config::RDKafkaLogLevel};

use crate::Error;

/// Teams are spread over this many slots, and each partition holds an equal share of them.
pub(super) const SLOTS: u16 = 240;

const MECHANISMS: &[&str] = &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// The journal's guarantees rest on these.
const RESERVED_PROPERTIES: &[&str] = &[
    "acks",
    "allow.auto.create.topics",
    "auto.offset.reset",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.idempotence",
    "group.id",
    "group.instance.id",
    "group.protocol",
    "isolation.level",
    "partition.assignment.strategy",
    "request.required.acks",
    "transactional.id",
];

const EVERY_CLIENT: &[(&str, &str)] = &[
    ("allow.auto.create.topics", "false"),
    ("enable.metrics.push", "false"),
    ("log.connection.close", "false"),
    // A broker that is starting can list no brokers at all, and only bootstrapping anew recovers from that.
    ("metadata.recovery.strategy", "rebootstrap"),
    ("metadata.recovery.rebootstrap.trigger.ms", "10000"),
    // It also paces that bootstrapping, each round of which starts threads.
    ("reconnect.backoff.ms", "200"),
    ("reconnect.backoff.max.ms", "1000"),
    ("retry.backoff.ms", "2"),
    ("retry.backoff.max.ms", "250"),
    ("socket.connection.setup.timeout.ms", "10000"),
    ("socket.keepalive.enable", "true"),
    ("socket.timeout.ms", "15000"),
    ("topic.metadata.refresh.fast.interval.ms", "20"),
];

#[derive(Clone, PartialEq, Eq)]
pub struct KafkaSettings {
    /// `HOST:PORT`, with commas between several.
    pub brokers: String,
    /// Starts the name of every topic, group and transactional id.
    pub prefix: String,
    /// Must divide 240. By default 12 for a new journal, and otherwise what exists.
    pub partitions: Option<u16>,
    /// For new topics. By default 3, or the number of brokers if there are fewer.
    pub replication: Option<u16>,
    pub security: KafkaSecurity,
    /// How long a silent node keeps its partitions.
    pub session_timeout: Duration,
    /// Passed to every librdkafka client.
    pub properties: BTreeMap<String, String>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct KafkaSecurity {
    /// `PLAIN`, `SCRAM-SHA-256` or `SCRAM-SHA-512`. A username alone means `PLAIN`.
    pub sasl_mechanism: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    /// Any of the files implies it.
    pub tls: bool,
    /// By default, the system's certificates are trusted.
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl KafkaSettings {
    pub fn new(brokers: impl Into<String>) -> Self {
        Self {
            brokers: brokers.into(),
            prefix: "godel".into(),
            partitions: None,
            replication: None,
            security: KafkaSecurity::default(),
            session_timeout: Duration::from_secs(6),
            properties: BTreeMap::new(),
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let Self { brokers, prefix, .. } = self;
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let fault = if brokers.trim().is_empty() {
            "no Kafka broker is named; give HOST:PORT".into()
        } else if !(1..=200).contains(&prefix.len()) || !prefix.chars().all(is_legal) {
            format!("{prefix:?} is no topic prefix; use 1 to 200 letters, digits, dots, dashes and underscores")
        } else if let Some(count) = self.partitions.filter(|count| !SLOTS.is_multiple_of(*count)) {
            format!("the number of partitions must divide {SLOTS}, and {count} does not; try 6, 12, 24 or 48")
        } else if self.replication == Some(0) {
            "Kafka's replication must be at least 1".into()
        } else if !(1..=3600).contains(&self.session_timeout.as_secs()) {
            "Kafka's session timeout must be between a second and an hour".into()
        } else if let Some(key) = RESERVED_PROPERTIES.iter().find(|key| self.properties.contains_key(**key)) {
            format!("the Kafka property {key} is Godel's to set; remove it")
        } else {
            return self.security.check();
        };
        Err(Error::Failed(fault))
    }

    /// Of a topic or a group.
    pub(super) fn name(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.prefix)
    }

    pub(super) fn config(&self, role: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("client.id", &self.prefix);
        self.security.apply(&mut config);
        config.extend(EVERY_CLIENT.iter().chain(role).map(|&(key, value)| (key.into(), value.into())));
        config.extend(self.properties.clone());
        let is_debugging = self.properties.contains_key("debug");
        config.set_log_level(if is_debugging { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Warning });
        config
    }
}

impl KafkaSecurity {
    fn mechanism(&self) -> Option<String> {
        let implied = self.username.as_ref().or(self.password.as_ref()).map(|_| "PLAIN");
        self.sasl_mechanism.as_deref().or(implied).map(str::to_uppercase)
    }

    fn check(&self) -> Result<(), Error> {
        let mechanism = self.mechanism();
        let fault = if let Some(other) = mechanism.as_deref().filter(|name| !MECHANISMS.contains(name)) {
            format!("the SASL mechanism {other} is not supported; use one of {}", MECHANISMS.join(", "))
        } else if mechanism.is_some() && (self.username.is_none() || self.password.is_none()) {
            "SASL needs both a Kafka username and a password".into()
        } else if self.cert_file.is_some() != self.key_file.is_some() {
            "a client certificate for Kafka needs both its certificate file and its key file".into()
        } else {
            return Ok(());
        };
        Err(Error::Failed(fault))
    }

    fn apply(&self, config: &mut ClientConfig) {
        let text = |file: &Option<PathBuf>| file.as_ref().map(|path| path.display().to_string());
        let tls = self.tls || self.ca_file.is_some() || self.cert_file.is_some();
        let protocol = match (self.mechanism().is_some(), tls) {
            (false, false) => "plaintext",
            (false, true) => "ssl",
            (true, false) => "sasl_plaintext",
            (true, true) => "sasl_ssl",
        };
        let properties = [
            ("security.protocol", Some(protocol.into())),
            ("sasl.mechanism", self.mechanism()),
            ("sasl.username", self.username.clone()),
            ("sasl.password", self.password.clone()),
            // An OpenSSL that is compiled in does not know where this system keeps its certificates.
            ("ssl.ca.location", text(&self.ca_file).or(tls.then(|| "probe".into()))),
            ("ssl.certificate.location", text(&self.cert_file)),
            ("ssl.key.location", text(&self.key_file)),
        ];
        config.extend(properties.into_iter().filter_map(|(key, value)| Some((key.into(), value?))));
    }
}

/// Leaves out the properties' values, which can be secrets.
impl fmt::Debug for KafkaSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaSettings")
            .field("brokers", &self.brokers)
            .field("prefix", &self.prefix)
            .field("security", &self.security)
            .field("properties", &self.properties.keys())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for KafkaSecurity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaSecurity")
            .field("sasl_mechanism", &self.sasl_mechanism)
            .field("username", &self.username)
            .field("tls", &self.tls)
            .finish_non_exhaustive()
    }
}

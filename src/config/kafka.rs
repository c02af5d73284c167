//! The `[kafka]` table, whose settings make a node one of a cluster.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::ensure;
use godel_events::{SLOTS, Span};
use godel_journal::{KafkaSecurity, KafkaSettings};
use serde::Deserialize;

use super::{path_variable, variable};

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Kafka {
    brokers: Option<String>,
    prefix: Option<String>,
    partitions: Option<u16>,
    replication: Option<u16>,
    session_timeout: Option<Span>,
    /// Whether commands that come through Kafka act with the administrator's authority.
    admin: Option<bool>,
    sasl_mechanism: Option<String>,
    username: Option<String>,
    password: Option<String>,
    tls: Option<bool>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    /// Passed to librdkafka as they are.
    properties: BTreeMap<String, String>,
}

impl Kafka {
    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.ca_file, &mut self.cert_file, &mut self.key_file].into_iter().flatten()
    }

    /// Lays the flag and the variables over the file's settings. `None` without brokers.
    pub(super) fn resolve(self, flag: Option<String>) -> anyhow::Result<Option<Self>> {
        let kafka = Self {
            brokers: flag.or(variable("GODEL_KAFKA")?).or(self.brokers),
            prefix: variable("GODEL_KAFKA_PREFIX")?.or(self.prefix),
            partitions: variable("GODEL_KAFKA_PARTITIONS")?.or(self.partitions),
            replication: variable("GODEL_KAFKA_REPLICATION")?.or(self.replication),
            session_timeout: variable("GODEL_KAFKA_SESSION_TIMEOUT")?.or(self.session_timeout),
            admin: variable("GODEL_KAFKA_ADMIN")?.or(self.admin),
            sasl_mechanism: variable("GODEL_KAFKA_SASL_MECHANISM")?.or(self.sasl_mechanism),
            username: variable("GODEL_KAFKA_USERNAME")?.or(self.username),
            password: variable("GODEL_KAFKA_PASSWORD")?.or(self.password),
            tls: variable("GODEL_KAFKA_TLS")?.or(self.tls),
            ca_file: path_variable("GODEL_KAFKA_CA_FILE").or(self.ca_file),
            cert_file: path_variable("GODEL_KAFKA_CERT_FILE").or(self.cert_file),
            key_file: path_variable("GODEL_KAFKA_KEY_FILE").or(self.key_file),
            properties: self.properties,
        };
        let divides = kafka.partitions.is_none_or(|partitions| partitions > 0 && SLOTS.is_multiple_of(partitions));
        ensure!(divides, "kafka.partitions: use a number that divides {SLOTS}, such as 12, 24 or 48");
        Ok(kafka.brokers.is_some().then_some(kafka))
    }

    pub fn prefix(&self) -> &str {
        self.prefix.as_deref().unwrap_or("godel")
    }

    pub fn is_admin(&self) -> bool {
        self.admin == Some(true)
    }

    pub fn settings(&self) -> KafkaSettings {
        let Self { sasl_mechanism, username, password, ca_file, cert_file, key_file, .. } = self.clone();
        let tls = self.tls.unwrap_or(ca_file.is_some() || cert_file.is_some());
        KafkaSettings {
            brokers: self.brokers.clone().unwrap_or_default(),
            prefix: self.prefix().into(),
            partitions: self.partitions,
            replication: self.replication,
            security: KafkaSecurity { sasl_mechanism, username, password, tls, ca_file, cert_file, key_file },
            session_timeout: self.session_timeout.unwrap_or(Span::from_secs(6)).into(),
            properties: self.properties.clone(),
        }
    }
}

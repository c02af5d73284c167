//! What every librdkafka client here needs: to be made, heard, retried and let go.

use std::{
    collections::BTreeMap,
    fmt::Display,
    ops::Deref,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use rdkafka::{
    ClientConfig, ClientContext, Offset, TopicPartitionList,
    config::{FromClientConfigAndContext, RDKafkaLogLevel},
    error::{KafkaError, KafkaResult},
    producer::{Producer, ProducerContext, ThreadedProducer},
};

use crate::Error;

/// How long Kafka gets to do one thing, retries included.
pub(super) const PATIENCE: Duration = Duration::from_secs(15);

pub(super) fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
    config: &ClientConfig,
    context: C,
) -> Result<T, Error> {
    config.create_with_context(context).map_err(|cause| {
        let cause = match cause {
            // Its own text holds the value, which can be a secret.
            KafkaError::ClientConfig(_, description, ..) | KafkaError::ClientCreation(description) => description,
            other => other.to_string(),
        };
        Error::Failed(if !cfg!(feature = "tls") && cause.to_lowercase().contains("openssl") {
            "this build of Godel has no TLS or SCRAM for Kafka; build it with `--features kafka-tls`".into()
        } else {
            format!("Kafka's settings are not usable: {cause}")
        })
    })
}

/// Destroys its client on another thread, because that waits for the network.
pub(super) struct Detached<T: Send + 'static>(Option<T>);

impl<T: Send> From<T> for Detached<T> {
    fn from(client: T) -> Self {
        Self(Some(client))
    }
}

impl<T: Send> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only dropping takes the client")
    }
}

impl<T: Send> Drop for Detached<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        drop(thread::Builder::new().name("kafka-close".into()).spawn(move || drop(client)));
    }
}

#[derive(Clone, Copy)]
pub(super) struct Deadline(Instant);

impl Deadline {
    pub fn after(patience: Duration) -> Self {
        // librdkafka counts milliseconds in 32 bits.
        Self(Instant::now() + patience.min(Duration::from_secs(86_400)))
    }

    pub fn left(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    pub fn has_passed(self) -> bool {
        self.left().is_zero()
    }

    /// Repeats an attempt while it fails in a way that can pass. Each is told how much time is left.
    pub fn retry<T, E>(
        self,
        can_pass: impl Fn(&E) -> bool,
        mut attempt: impl FnMut(Duration) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut pause = Duration::from_millis(1);
        loop {
            match attempt(self.left()) {
                Err(cause) if can_pass(&cause) && self.left() > pause * 2 => thread::sleep(pause),
                outcome => return outcome,
            }
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    }
}

/// Waits for every delivery report. rdkafka's own flush does that in steps of 100 ms.
pub(super) fn flush<C: ProducerContext>(producer: &ThreadedProducer<C>, deadline: Deadline) -> KafkaResult<()> {
    let milliseconds = i32::try_from(deadline.left().as_millis()).unwrap_or(i32::MAX);
    // SAFETY: The borrow keeps the handle alive, and librdkafka's calls are thread-safe.
    match unsafe { rdkafka::bindings::rd_kafka_flush(producer.client().native_ptr(), milliseconds) } {
        rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
        code => Err(KafkaError::Flush(code.into())),
    }
}

pub(super) fn partitions_at(
    topic: &str,
    partitions: impl IntoIterator<Item = u16>,
    offset: Offset,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for partition in partitions {
        list.add_partition(topic, partition.into()).set_offset(offset)?;
    }
    Ok(list)
}

pub(super) fn cannot(action: impl Display, cause: impl Display) -> Error {
    Error::Failed(format!("cannot {action}: {cause}"))
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn log(level: RDKafkaLogLevel, facility: &str, message: &str) {
    // CONFWARN tells of a consumer's property given to a producer. FAIL and FATAL also come as errors.
    if matches!(level, RDKafkaLogLevel::Debug) || matches!(facility, "CONFWARN" | "FAIL" | "FATAL") {
        tracing::debug!("Kafka: {message}");
    } else {
        warn_sparingly(facility, message);
    }
}

pub(super) fn log_error(error: &KafkaError, reason: &str) {
    warn_sparingly(&format!("{:?}", error.rdkafka_error_code()), reason);
}

/// A process has dozens of clients, and all of them report the same outage.
fn warn_sparingly(kind: &str, message: &str) {
    const QUIET: Duration = Duration::from_secs(30);
    static QUIET_UNTIL: Mutex<BTreeMap<String, Deadline>> = Mutex::new(BTreeMap::new());
    let mut quiet_until = lock(&QUIET_UNTIL);
    if quiet_until.get(kind).is_none_or(|deadline| deadline.has_passed()) {
        quiet_until.insert(kind.into(), Deadline::after(QUIET));
        tracing::warn!("Kafka: {message}");
    } else {
        tracing::debug!("Kafka: {message}");
    }
}

/// Makes a type a client's context that sends librdkafka's logs and errors to `tracing`.
macro_rules! logs_to_tracing {
    ($context:ty) => {
        impl rdkafka::ClientContext for $context {
            fn log(&self, level: rdkafka::config::RDKafkaLogLevel, facility: &str, message: &str) {
                $crate::kafka::client::log(level, facility, message);
            }

            fn error(&self, error: rdkafka::error::KafkaError, reason: &str) {
                $crate::kafka::client::log_error(&error, reason);
            }
        }
    };
}
pub(super) use logs_to_tracing;

/// The context of a client that has nothing to remember.
pub(super) struct Logged;

logs_to_tracing!(Logged);

impl ProducerContext for Logged {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &rdkafka::message::DeliveryResult<'_>, (): ()) {}
}

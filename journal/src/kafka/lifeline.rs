//! Gives a client its bootstrap addresses again when it knows no broker.
//!
//! A broker that is fenced, as after a long pause, can list no brokers. librdkafka then forgets them all. It
//! bootstraps anew only after a connection or a request has failed, and with no broker it makes neither.

use std::{ffi::CString, sync::Mutex, time::Duration};

use rdkafka::{
    ClientContext,
    bindings::{rd_kafka_brokers_add, rd_kafka_brokers_learned_ids, rd_kafka_mem_free},
    client::Client,
};

use super::{
    KafkaSettings,
    client::{Deadline, lock},
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// librdkafka keeps a copy of the addresses each time, so an outage must not bring many.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// For each client that is kept after a failure.
pub(super) struct Lifeline {
    brokers: CString,
    /// When the next check is due, and the pause before it.
    next: Mutex<(Deadline, Duration)>,
}

impl Lifeline {
    pub fn new(settings: &KafkaSettings) -> Self {
        let brokers = CString::new(settings.brokers.as_str()).unwrap_or_default();
        Self { brokers, next: Mutex::new((Deadline::after(SHORTEST_PAUSE), SHORTEST_PAUSE)) }
    }

    /// Cheap enough for each use of the client.
    pub fn check(&self, client: &Client<impl ClientContext>) {
        let (due, pause) = &mut *lock(&self.next);
        if !due.has_passed() {
            return;
        }
        let (handle, mut known) = (client.native_ptr(), 0);
        // SAFETY: The borrow keeps the handle alive, and the list that is freed is ours.
        unsafe { rd_kafka_mem_free(handle, rd_kafka_brokers_learned_ids(handle, &mut known).cast()) };
        if known == 0 {
            // SAFETY: The handle is alive, and librdkafka copies the addresses.
            unsafe { rd_kafka_brokers_add(handle, self.brokers.as_ptr()) };
        }
        *pause = if known == 0 { LONGEST_PAUSE.min(*pause * 2) } else { SHORTEST_PAUSE };
        *due = Deadline::after(*pause);
    }
}

//! The commands that wait for one partition.

use std::time::Duration;

use rdkafka::message::{BorrowedMessage, Headers, Message};

use super::cursor::{self, Cursor};
use crate::{Error, Position};

pub struct Inbox(pub(super) Cursor);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// For [`Entry::consumed`](crate::Entry::consumed).
    pub offset: u64,
    pub key: Option<Vec<u8>>,
    /// Empty if the message has none.
    pub value: Vec<u8>,
    /// From the header of that name.
    pub traceparent: Option<String>,
}

impl Inbox {
    /// The next commands, waiting up to `patience` for there to be any. It can return none sooner.
    pub fn next(&mut self, patience: Duration) -> Result<Vec<Delivery>, Error> {
        self.0.advance(patience, |message| Delivery {
            offset: message.offset().cast_unsigned(),
            key: message.key().map(Vec::from),
            value: cursor::value(message),
            traceparent: traceparent(message),
        })
    }

    /// Just after the commands that have been returned.
    pub fn position(&self) -> Position {
        self.0.position()
    }
}

/// Asks librdkafka by name, because rdkafka panics on meeting a header whose name is not UTF-8.
fn traceparent(message: &BorrowedMessage<'_>) -> Option<String> {
    let headers = message.headers().filter(|headers| headers.count() > 0)?;
    let (mut value, mut size) = (std::ptr::null(), 0);
    // SAFETY: `BorrowedHeaders` is librdkafka's list itself, and the value lives as long as the message.
    let bytes = unsafe {
        let list = std::ptr::from_ref(headers).cast();
        rdkafka::bindings::rd_kafka_header_get_last(list, c"traceparent".as_ptr(), &mut value, &mut size);
        (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast::<u8>(), size))
    };
    str::from_utf8(bytes?).ok().map(String::from)
}

//! The format of what the node and the interpreter say to each other. Numbers are little-endian.
//!
//! *Fields* are UTF-8 texts, each after its length in four bytes. The interpreter sends *frames*: a
//! mark, a length, and fields. The node sends *messages*: the id of the request that it answers
//! (0 for a command), a byte of flags, a length, and a payload.

use bytes::{Buf, BufMut, BytesMut};
use godel_events::{Code, Error};

const MARK: u8 = 0xf5;
const HEADER_BYTES: usize = 5;
const MAX_FRAME_BYTES: usize = 128 << 20;
pub const MAX_BATCH: usize = 10_000;
pub const FIELDS_PER_QUERY: usize = 4;
const MAX_FIELDS: usize = 3 + FIELDS_PER_QUERY * MAX_BATCH;

/// The payload names a file that holds the real one.
pub const IN_FILE: u8 = 1;
/// The payload says why the request failed.
pub const FAILED: u8 = 2;
/// Another message for the same request will follow.
pub const MORE: u8 = 4;

pub struct Message {
    pub id: u32,
    pub flags: u8,
    pub payload: Vec<u8>,
}

impl Message {
    pub fn write_to(&self, bytes: &mut Vec<u8>) {
        bytes.put_u32_le(self.id);
        bytes.put_u8(self.flags);
        put_field(bytes, &self.payload);
    }
}

pub fn command(fields: &[&str]) -> Vec<u8> {
    let mut bytes = Vec::new();
    Message { id: 0, flags: 0, payload: pack(fields) }.write_to(&mut bytes);
    bytes
}

pub fn pack(fields: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    fields.into_iter().for_each(|field| put_field(&mut bytes, field.as_ref().as_bytes()));
    bytes
}

fn put_field(bytes: &mut Vec<u8>, field: &[u8]) {
    let length = u32::try_from(field.len()).unwrap_or(u32::MAX);
    bytes.put_u32_le(length);
    bytes.put_slice(&field[..length as usize]);
}

/// How a command ended.
pub struct Done {
    pub error: Option<String>,
    pub answer: Option<String>,
    pub draft: Option<String>,
}

impl Done {
    /// A field that is present starts with "=".
    pub fn parse(fields: &[String]) -> Result<Self, Error> {
        let [_, error, answer, draft] = fields else { return Err(garbled("a result of the wrong shape")) };
        let [error, answer, draft] = [error, answer, draft].map(|field| field.strip_prefix('=').map(str::to_owned));
        Ok(Self { error, answer, draft })
    }
}

#[derive(Default)]
pub struct Frames(BytesMut);

impl Frames {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= HEADER_BYTES + MAX_FRAME_BYTES
    }

    pub fn pop(&mut self) -> Result<Option<Vec<String>>, Error> {
        let mut header = &self.0[..];
        if header.try_get_u8().is_ok_and(|mark| mark != MARK) {
            return Err(garbled("bytes that are no frame"));
        }
        let Ok(length) = header.try_get_u32_le().map(|length| length as usize) else { return Ok(None) };
        if length > MAX_FRAME_BYTES {
            return Err(garbled("a frame that is too large"));
        }
        let Some(body) = header.get(..length) else { return Ok(None) };
        let fields = unpack(body).ok_or_else(|| garbled("a malformed frame"))?;
        self.0.advance(HEADER_BYTES + length);
        if self.0.is_empty() {
            self.0 = BytesMut::new();
        }
        Ok(Some(fields))
    }
}

fn unpack(mut body: &[u8]) -> Option<Vec<String>> {
    let mut fields = Vec::new();
    while !body.is_empty() && fields.len() < MAX_FIELDS {
        let length = body.try_get_u32_le().ok()?;
        let (field, rest) = body.split_at_checked(length as usize)?;
        fields.push(str::from_utf8(field).ok()?.to_owned());
        body = rest;
    }
    body.is_empty().then_some(fields)
}

pub fn garbled(what: &str) -> Error {
    let cause = "the code may have written to a file descriptor that is not its own";
    Error::new(Code::SandboxFailed, format_args!("the Python interpreter sent {what}; {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(body: &[u8]) -> Vec<u8> {
        let mut bytes = vec![MARK];
        put_field(&mut bytes, body);
        bytes
    }

    #[test]
    fn a_frame_may_come_a_byte_at_a_time() {
        let mut frames = Frames::default();
        for byte in frame(&pack(["done", "", "é"])) {
            assert_eq!(frames.pop(), Ok(None));
            frames.push(&[byte]);
        }
        assert_eq!(frames.pop().unwrap().unwrap(), ["done", "", "é"]);
    }

    #[test]
    fn garbage_is_refused() {
        let too_many = frame(&pack(vec![""; MAX_FIELDS + 1]));
        for bytes in [&b"h"[..], b"\xf5\xff\xff\xff\xff", &frame(b"\x09\0\0\0a"), &frame(b"\x01\0\0\0\xff"), &too_many]
        {
            let mut frames = Frames::default();
            frames.push(bytes);
            assert_eq!(frames.pop().unwrap_err().code, Code::SandboxFailed);
        }
    }
}

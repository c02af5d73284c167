//! The frames of a log stream: a byte for the kind, four for the length (big-endian), and that many.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use godel_events::{Exit, TaskId};
use godel_projections::AgentView;
use godel_providers::Channel;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const HEADER_BYTES: usize = 5;
const MAX_PAYLOAD_BYTES: usize = 16 << 20;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const NOTE: u8 = 3;

#[derive(Debug)]
pub enum Frame {
    Output(Channel, Bytes),
    Note(Note),
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Note {
    /// The output that follows is this exec's, from this offset.
    Exec {
        exec: TaskId,
        offset: u64,
    },
    /// So many bytes were not kept, and the offset moves past them.
    Gap {
        bytes: u64,
    },
    Exit {
        exec: TaskId,
        exit: Exit,
    },
    /// Comes near the start, and whenever the agent's state changes.
    Agent {
        agent: Box<AgentView>,
    },
    /// The stream is complete, and this is the agent after all that it told of.
    End {
        agent: Box<AgentView>,
    },
    /// Keeps a quiet stream alive. A type from a later release is read as this too.
    #[serde(other)]
    Idle,
}

impl Frame {
    pub fn encode(&self) -> Bytes {
        let (kind, payload) = match self {
            Self::Output(Channel::Stdout, bytes) => (STDOUT, bytes.clone()),
            Self::Output(Channel::Stderr, bytes) => (STDERR, bytes.clone()),
            Self::Note(note) => (NOTE, serde_json::to_vec(note).expect("a note is plain JSON").into()),
        };
        let mut frame = BytesMut::with_capacity(HEADER_BYTES + payload.len());
        frame.put_u8(kind);
        frame.put_uint(payload.len() as u64, 4);
        frame.put(payload);
        frame.freeze()
    }

    /// Takes the first frame from `received`, if all of it is there.
    pub fn take(received: &mut BytesMut) -> io::Result<Option<Self>> {
        let Some(&[kind, ref length @ ..]) = received.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        let length = u32::from_be_bytes(*length) as usize;
        if length > MAX_PAYLOAD_BYTES {
            return Err(io::Error::other("a frame is too long"));
        }
        if received.len() < HEADER_BYTES + length {
            return Ok(None);
        }
        received.advance(HEADER_BYTES);
        let payload = received.split_to(length).freeze();
        Ok(Some(match kind {
            STDOUT => Self::Output(Channel::Stdout, payload),
            STDERR => Self::Output(Channel::Stderr, payload),
            NOTE => Self::Note(serde_json::from_slice(&payload)?),
            _ => Self::Note(Note::Idle),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_read_back_however_they_are_cut() {
        let frames = [
            Frame::Output(Channel::Stdout, Bytes::from_static(b"\0\xff")),
            Frame::Note(Note::Gap { bytes: 7 }),
            Frame::Output(Channel::Stderr, Bytes::new()),
            Frame::Note(Note::Idle),
        ];
        let wire: Vec<u8> = frames.iter().flat_map(Frame::encode).collect();
        assert!(wire.starts_with(b"\x01\0\0\0\x02\0\xff\x03\0\0\0\x18{\"type\":\"gap\",\"bytes\":7}"));
        for size in 1..wire.len() {
            let (mut received, mut read) = (BytesMut::new(), Vec::new());
            for piece in wire.chunks(size) {
                received.extend_from_slice(piece);
                read.extend(std::iter::from_fn(|| Frame::take(&mut received).unwrap()));
            }
            assert_eq!(format!("{read:?}"), format!("{frames:?}"));
        }
    }
}

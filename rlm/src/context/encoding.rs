//! Turning bytes into text a block at a time, with no state between blocks.

use std::borrow::Cow;

use encoding_rs::{UTF_16BE, UTF_16LE, WINDOWS_1252};
use serde::{Deserialize, Serialize};

const SAMPLE_BYTES: usize = 8 << 10;

/// Windows-1252 sometimes spells valid UTF-8 by chance, as `ß“` does. With this many other bytes for
/// each such sequence, a block is taken to be Windows-1252 throughout.
const STRAYS_PER_ACCIDENT: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encoding {
    /// Bytes that are not UTF-8 are Windows-1252, which has all of Latin-1's letters.
    Utf8,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    /// How a file that starts with `head` is encoded, and the length of its BOM. `None` if it is binary.
    pub fn detect(head: &[u8]) -> Option<(Self, usize)> {
        let head = &head[..head.len().min(SAMPLE_BYTES)];
        let (encoding, bom) = match head {
            [0xef, 0xbb, 0xbf, ..] => (Self::Utf8, 3),
            [0xff, 0xfe, ..] => (Self::Utf16Le, 2),
            [0xfe, 0xff, ..] => (Self::Utf16Be, 2),
            [b'%', b'P', b'D', b'F', b'-', ..] => return None,
            _ => ([Self::Utf16Le, Self::Utf16Be].into_iter().find(|it| it.is_evident(head)).unwrap_or(Self::Utf8), 0),
        };
        (!is_binary(&encoding.decode(&head[bom..]))).then_some((encoding, bom))
    }

    /// Whether UTF-16 in this order would be mostly ASCII, or spaced like words.
    fn is_evident(self, head: &[u8]) -> bool {
        let units = head.as_chunks().0;
        let ascii = || units.iter().filter_map(|unit| u8::try_from(self.unit(*unit)).ok());
        let spaces = ascii().filter(u8::is_ascii_whitespace).count();
        let visible = ascii().filter(u8::is_ascii_graphic).count();
        (spaces + visible) * 2 > units.len() || (spaces >= 2 && spaces * 50 >= units.len())
    }

    fn unit(self, bytes: [u8; 2]) -> u16 {
        if self == Self::Utf16Be { u16::from_be_bytes(bytes) } else { u16::from_le_bytes(bytes) }
    }

    /// How many of `bytes` are left without a last character that may go on after them.
    pub fn whole(self, bytes: &[u8]) -> usize {
        let unfinished = match self {
            Self::Utf8 => bytes.iter().rev().take(3).position(|byte| *byte >= 0xc0).map_or(0, |after| after + 1),
            Self::Utf16Le | Self::Utf16Be => {
                let (units, odd) = bytes.as_chunks();
                let opens_pair = units.last().is_some_and(|unit| (0xd800..0xdc00).contains(&self.unit(*unit)));
                odd.len() + if opens_pair { 2 } else { 0 }
            }
        };
        bytes.len() - unfinished
    }

    pub fn decode(self, bytes: &[u8]) -> Cow<'_, str> {
        match self {
            Self::Utf8 => str::from_utf8(bytes).map_or_else(|_| decode_mixed(bytes), Cow::Borrowed),
            Self::Utf16Le => UTF_16LE.decode_without_bom_handling(bytes).0,
            Self::Utf16Be => UTF_16BE.decode_without_bom_handling(bytes).0,
        }
    }
}

fn decode_mixed(bytes: &[u8]) -> Cow<'_, str> {
    let legacy = |bytes| WINDOWS_1252.decode_without_bom_handling(bytes).0;
    let (mut text, mut strays, mut sequences) = (String::with_capacity(bytes.len()), 0, 0);
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.push_str(&legacy(chunk.invalid()));
        strays += chunk.invalid().len();
        sequences += chunk.valid().bytes().filter(|byte| *byte >= 0xc0).count();
    }
    if strays >= sequences * STRAYS_PER_ACCIDENT { legacy(bytes) } else { text.into() }
}

/// One NUL in a log does not make it binary, and neither do fields that control characters divide.
fn is_binary(sample: &str) -> bool {
    let controls = sample.bytes().filter(|byte| *byte < b' ' && !b"\t\n\x0c\r\x1b".contains(byte)).count();
    let tolerated = (sample.len() / 100).max(sample.contains('\n').into());
    sample.contains('\0') && controls > tolerated
}

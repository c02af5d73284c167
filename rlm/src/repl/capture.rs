//! What the code prints, which is all of the interpreter's standard error. Only its ends are kept.

use std::mem;

use memchr::memmem;

const END_OF_BLOCK: &[u8] = b"\xff\x00end of block\x00\xff";
const ADDRESS: &[u8] = b" at 0x";
/// More than the marker or an address takes, so that one that is cut in two is still seen.
const HELD_BACK: usize = 32;
const HEAD_BYTES: usize = 10_000;
const TAIL_BYTES: usize = 6_000;

#[derive(Default)]
pub struct Capture {
    unsettled: Vec<u8>,
    current: Printed,
    /// What a thread or a subprocess prints after this belongs to the next block.
    complete: Option<Printed>,
}

impl Capture {
    pub fn push(&mut self, bytes: &[u8]) {
        self.unsettled.extend_from_slice(bytes);
        self.unsettled = without_addresses(mem::take(&mut self.unsettled));
        if self.complete.is_none()
            && let Some(at) = memmem::find(&self.unsettled, END_OF_BLOCK)
        {
            self.current.push(&self.unsettled[..at]);
            self.unsettled.drain(..at + END_OF_BLOCK.len());
            self.complete = Some(mem::take(&mut self.current));
        }
        let settled = self.unsettled.len().saturating_sub(HELD_BACK);
        self.current.push(&self.unsettled[..settled]);
        self.unsettled.drain(..settled);
    }

    pub fn is_complete(&self) -> bool {
        self.complete.is_some()
    }

    pub fn bytes(&self) -> usize {
        self.current.bytes
    }

    pub fn take(&mut self) -> Printed {
        self.complete.take().unwrap_or_else(|| {
            self.current.push(&mem::take(&mut self.unsettled));
            mem::take(&mut self.current)
        })
    }
}

#[derive(Default)]
pub struct Printed {
    head: Vec<u8>,
    tail: Vec<u8>,
    bytes: usize,
}

impl Printed {
    fn push(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len();
        let (head, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend_from_slice(last(rest, TAIL_BYTES));
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }

    pub fn shown(&self) -> String {
        match self.bytes - self.head.len() - self.tail.len() {
            0 => self.ending(self.bytes),
            left_out => format!("{}\n[... {left_out} bytes left out ...]\n{}", self.head(), text(&self.tail)),
        }
    }

    pub fn head(&self) -> String {
        String::from_utf8_lossy(&self.head).trim_end_matches(char::REPLACEMENT_CHARACTER).to_owned()
    }

    pub fn ending(&self, bytes: usize) -> String {
        text(last(&[&self.head[..], &self.tail[..]].concat(), bytes))
    }
}

/// Makes an error fit to show. Its end, which names the exception, matters most.
pub fn tidy(error: &str, bytes: usize) -> String {
    text(last(&without_addresses(error.into()), bytes))
}

fn last(bytes: &[u8], count: usize) -> &[u8] {
    &bytes[bytes.len().saturating_sub(count)..]
}

/// Skips the rest of a character that was cut in two.
fn text(bytes: &[u8]) -> String {
    let cut = bytes.iter().take(3).take_while(|byte| matches!(byte, 0x80..0xc0)).count();
    String::from_utf8_lossy(&bytes[cut..]).into_owned()
}

/// `<function f at 0x7f3a…>` becomes `<function f>`, because a replay must print the same.
fn without_addresses(bytes: Vec<u8>) -> Vec<u8> {
    let (mut kept, mut from) = (Vec::new(), 0);
    for at in memmem::find_iter(&bytes, ADDRESS) {
        let rest = &bytes[at + ADDRESS.len()..];
        let digits = rest.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
        if (6..=16).contains(&digits) && rest.get(digits) == Some(&b'>') {
            kept.extend_from_slice(&bytes[from..at]);
            from = at + ADDRESS.len() + digits;
        }
    }
    if from == 0 {
        return bytes;
    }
    kept.extend_from_slice(&bytes[from..]);
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_shown_does_not_depend_on_how_it_arrived() {
        let line = "é <function f at 0x7f3a12345678> fault at 0x7f3a12345678\n";
        let stream = [line.repeat(1000).as_bytes(), END_OF_BLOCK, b"later"].concat();
        let shown = [1, 7, 4096, stream.len()].map(|size| {
            let mut capture = Capture::default();
            stream.chunks(size).for_each(|chunk| capture.push(chunk));
            assert!(capture.is_complete());
            (capture.take().shown(), capture.take().shown())
        });
        assert!(shown.iter().all(|each| *each == shown[0]));
        let (block, next) = &shown[0];
        assert!(block.starts_with("é <function f> fault at 0x7f3a12345678\n") && block.ends_with("678\n"));
        assert!(block.contains("[... 24000 bytes left out ...]") && !block.contains(char::REPLACEMENT_CHARACTER));
        assert_eq!(next, "later");
    }
}

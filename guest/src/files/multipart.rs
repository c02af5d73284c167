//! The files of a `multipart/form-data` body, one after another, in flat memory.

use std::io::{self, BufRead, Read};

use bytes::{Buf, BytesMut};
use memchr::memmem;

use super::{invalid, source::read_buffered};

const MAX_HEAD_BYTES: u64 = 32 << 10;

/// Reads as the content of the current part, which ends only at a boundary.
pub struct Parts<R> {
    body: R,
    delimiter: memmem::Finder<'static>,
    received: BytesMut,
    /// How much of `received` is known to be content.
    content_bytes: usize,
}

pub fn boundary(content_type: &str) -> Option<&str> {
    let value = |(name, value): (&str, _)| name.trim().eq_ignore_ascii_case("boundary").then_some(value);
    let boundary = content_type.split(';').find_map(|parameter| value(parameter.split_once('=')?))?;
    Some(boundary.trim().trim_matches('"')).filter(|boundary| !boundary.is_empty())
}

impl<R: BufRead> Parts<R> {
    pub fn new(body: R, boundary: &str) -> Self {
        let delimiter = memmem::Finder::new(&format!("\r\n--{boundary}")).into_owned();
        // The first boundary has no line before it.
        Self { body, delimiter, received: BytesMut::from("\r\n"), content_bytes: 0 }
    }

    /// Moves to the next part that is called `file`, and returns its file name, which may be empty.
    pub fn next_file(&mut self) -> io::Result<Option<String>> {
        loop {
            io::copy(self, &mut io::sink())?;
            self.received.advance(self.delimiter.needle().len());
            while self.received.len() < 2 {
                self.receive()?;
            }
            if self.received.starts_with(b"--") {
                return Ok(None);
            }
            let head = self.head()?;
            let is_disposition = |line: &&str| line.to_ascii_lowercase().starts_with("content-disposition:");
            let disposition = head.lines().find(is_disposition).unwrap_or_default();
            if parameter(disposition, "name").as_deref() == Some("file") {
                return Ok(Some(parameter(disposition, "filename").unwrap_or_default()));
            }
        }
    }

    fn head(&mut self) -> io::Result<String> {
        loop {
            if let Some(end) = memmem::find(&self.received, b"\r\n\r\n") {
                let head = self.received.split_to(end + 4).to_vec();
                return String::from_utf8(head).map_err(|_| invalid("a part's headers are not UTF-8"));
            }
            if self.received.len() as u64 > MAX_HEAD_BYTES {
                return Err(invalid("a part's headers are longer than 32 KiB"));
            }
            self.receive()?;
        }
    }

    fn receive(&mut self) -> io::Result<()> {
        let more = self.body.fill_buf()?;
        let count = more.len();
        if count == 0 {
            return Err(invalid("the form ends before its last boundary"));
        }
        self.received.extend_from_slice(more);
        self.body.consume(count);
        Ok(())
    }
}

impl<R: BufRead> BufRead for Parts<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.content_bytes == 0 {
            let found = self.delimiter.find(&self.received);
            // The last bytes may be the first of a delimiter.
            self.content_bytes = found.unwrap_or(self.received.len().saturating_sub(self.delimiter.needle().len()));
            if found.is_some() || self.content_bytes > 0 {
                break;
            }
            self.receive()?;
        }
        Ok(&self.received[..self.content_bytes])
    }

    fn consume(&mut self, count: usize) {
        self.received.advance(count);
        self.content_bytes -= count;
    }
}

impl<R: BufRead> Read for Parts<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        read_buffered(self, buffer)
    }
}

fn parameter(header: &str, wanted: &str) -> Option<String> {
    let mut rest = header;
    loop {
        let (name, after) = rest.split_once(';')?.1.split_once('=')?;
        let value;
        (value, rest) = match after.strip_prefix('"') {
            Some(quoted) => unquote(quoted)?,
            None => (after.split(';').next()?.trim().to_owned(), after),
        };
        if name.trim().eq_ignore_ascii_case(wanted) {
            return Some(value);
        }
    }
}

/// The text up to the closing quote, and what follows that. Clients escape as HTML's forms do, or as MIME does.
fn unquote(mut rest: &str) -> Option<(String, &str)> {
    const ESCAPES: [(&str, char); 6] =
        [("%22", '"'), ("%0A", '\n'), ("%0D", '\r'), ("%09", '\t'), ("\\\"", '"'), ("\\\\", '\\')];
    let mut text = String::new();
    while !rest.starts_with('"') {
        let escaped = ESCAPES.iter().find_map(|(escape, meant)| Some((*meant, rest.strip_prefix(escape)?)));
        let mut chars = rest.chars();
        let (next, after) = escaped.or_else(|| Some((chars.next()?, chars.as_str())))?;
        text.push(next);
        rest = after;
    }
    Some((text, &rest[1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORM: &str = "preamble\r\n--edge\r\nContent-Disposition: form-data; name=\"note\"\r\n\r\nskipped\r\n\
        --edge\r\ncontent-disposition: form-data; filename=\"a; name=%22b%22\\\\é\"; name=file\r\nA: b\r\n\r\n\
        one\r\n--edg\r\n\r\n\
        --edge\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\n\r\n--edge--";

    fn files(form: &[u8], chunk_bytes: usize) -> io::Result<Vec<(String, String)>> {
        let mut parts = Parts::new(io::BufReader::with_capacity(chunk_bytes, form), "edge");
        let mut files = Vec::new();
        while let Some(name) = parts.next_file()? {
            files.push((name, io::read_to_string(&mut parts)?));
        }
        Ok(files)
    }

    #[test]
    fn a_form_reads_the_same_however_it_is_chunked() {
        let expected = [("a; name=\"b\"\\é", "one\r\n--edg\r\n"), ("", "")].map(|(a, b)| (a.to_owned(), b.to_owned()));
        for chunk_bytes in 1..=FORM.len() {
            assert_eq!(files(FORM.as_bytes(), chunk_bytes).unwrap(), expected);
        }
        assert_eq!(boundary("multipart/form-data; charset=utf-8; Boundary=\"a=b\""), Some("a=b"));
    }

    #[test]
    fn a_form_that_is_cut_anywhere_is_an_error() {
        for length in 0..FORM.len() {
            assert!(files(&FORM.as_bytes()[..length], 7).is_err(), "{length}");
        }
    }
}

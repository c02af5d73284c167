//! A request's body, for the thread that does the file work to read.

use std::io::{self, BufRead, Read};

use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::mpsc;

use super::{CHUNKS_IN_FLIGHT, invalid};

/// Only an explicit `None` ends it, so a body that breaks off is an error.
pub struct Source {
    chunks: mpsc::Receiver<Option<Bytes>>,
    current: Option<Bytes>,
}

impl Source {
    pub fn of(mut body: Incoming) -> Self {
        let (sender, chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
        // It reads on after a refusal, or the client would see a broken pipe instead of the reason.
        tokio::task::spawn_local(async move {
            while let Some(frame) = body.frame().await {
                let Ok(frame) = frame else { return };
                let _ = sender.send(Some(frame.into_data().unwrap_or_default())).await;
            }
            let _ = sender.send(None).await;
        });
        Self { chunks, current: Some(Bytes::new()) }
    }
}

impl BufRead for Source {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.current.as_ref().is_some_and(Bytes::is_empty) {
            self.current = self.chunks.blocking_recv().ok_or_else(|| invalid("the upload broke off"))?;
        }
        Ok(self.current.as_deref().unwrap_or_default())
    }

    fn consume(&mut self, count: usize) {
        if let Some(current) = &mut self.current {
            current.advance(count);
        }
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        read_buffered(self, buffer)
    }
}

pub fn read_buffered(source: &mut impl BufRead, buffer: &mut [u8]) -> io::Result<usize> {
    let count = source.fill_buf()?.read(buffer)?;
    source.consume(count);
    Ok(count)
}

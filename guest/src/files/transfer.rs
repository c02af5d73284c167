//! Streaming between an HTTP body and the thread that does the file work, in flat memory.

use std::{
    io::{self, BufWriter, Read, Write},
    path::Path,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::{
    HeaderMap, Request, StatusCode,
    body::{Frame, Incoming},
    header::{HeaderName, HeaderValue, TRAILER},
};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rustix::fs::{Mode, fchmod};
use tokio::sync::mpsc;

use super::{
    Places, invalid, job, name_of,
    pack::pack,
    spot::{self, Spot},
    unpack::unpack,
};
use crate::{
    http::{self, Response, header},
    wire::{self, Code, Fault, Uploaded},
};

const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_IN_FLIGHT: usize = 4;

#[derive(Clone, Copy)]
pub enum Form {
    File,
    Archive,
}

pub async fn download(places: &Places, form: Form, request: &Request<Incoming>) -> Result<Response, Fault> {
    let path = places.resolve(&path_in(request)?);
    let (sender, mut chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
    let outcome = job(format!("read {}", places.show(&path)), move || {
        let mut sink = BufWriter::with_capacity(CHUNK_BYTES, Sink(sender));
        match form {
            Form::File => drop(io::copy(&mut spot::open_file(&path)?, &mut sink)?),
            Form::Archive => pack(&path, &mut sink)?,
        }
        sink.flush()
    });
    let Some(first) = chunks.recv().await else {
        return outcome.await.map(|()| http::streamed(wire::OCTETS, stream::empty().boxed_local()));
    };
    let takes_trailers = header(request.headers(), "te").contains("trailers");
    let content = stream::iter([first]).chain(stream::poll_fn(move |context| chunks.poll_recv(context)));
    let failure = stream::once(outcome).filter_map(move |outcome| async move {
        outcome.err().map(|fault| if takes_trailers { trailer(fault) } else { Err(fault) })
    });
    let frames = content.map(|bytes| Ok(Frame::data(bytes))).chain(failure);
    let mut response = http::streamed(wire::OCTETS, frames.boxed_local());
    response.headers_mut().insert(TRAILER, HeaderValue::from_static(wire::FAULT_TRAILER));
    Ok(response)
}

fn trailer(fault: Fault) -> Result<Frame<Bytes>, Fault> {
    let message = &fault.message[..fault.message.floor_char_boundary(2048)];
    let value = HeaderValue::try_from(utf8_percent_encode(message, NON_ALPHANUMERIC).to_string()).map_err(|_| fault)?;
    Ok(Frame::trailers(HeaderMap::from_iter([(HeaderName::from_static(wire::FAULT_TRAILER), value)])))
}

pub async fn upload(places: &Places, form: Form, request: Request<Incoming>) -> Result<Response, Fault> {
    let is_plain = !header(request.headers(), "content-type").starts_with("multipart/")
        && matches!(header(request.headers(), "content-encoding"), "" | "identity");
    let path = path_in(&request);
    let source = Source::of(request.into_body());
    if !is_plain {
        return Err(Fault::new(Code::Unimplemented, "send the file as application/octet-stream, uncompressed"));
    }
    let path = places.resolve(&path?);
    let shown = places.show(&path);
    job(format!("write {shown}"), move || match form {
        Form::File => write_file(&path, source),
        Form::Archive => unpack(&path, source),
    })
    .await?;
    let uploaded = Uploaded { name: name_of(shown.as_ref()), r#type: "file".into(), path: shown };
    Ok(http::json(StatusCode::OK, &[uploaded]))
}

/// A file that is replaced keeps its mode, and links to it stay links.
fn write_file(path: &Path, mut content: impl Read) -> io::Result<()> {
    if spot::names_folder(path) {
        return Err(invalid("it names a folder; add the file's name"));
    }
    let spot = Spot::make_way(path)?.followed()?;
    let old = spot.stat_if_any()?;
    old.as_ref().map_or(Ok(()), spot::require_regular)?;
    spot.replace(|draft| {
        let file = draft.create(Mode::from(0o666))?;
        old.map_or(Ok(()), |old| fchmod(&file, Mode::from_raw_mode(old.st_mode)))?;
        copy_to(&file, &mut content).map(drop)
    })
}

pub fn copy_to(file: &std::fs::File, content: &mut impl Read) -> io::Result<u64> {
    let mut file = BufWriter::with_capacity(CHUNK_BYTES, file);
    let bytes = io::copy(content, &mut file)?;
    file.flush().map(|()| bytes)
}

fn path_in(request: &Request<Incoming>) -> Result<String, Fault> {
    let encoded = request.uri().query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("path="));
    let encoded = encoded.ok_or_else(|| Fault::invalid("name the file with ?path="))?.replace('+', " ");
    Ok(percent_decode_str(&encoded).decode_utf8().map_err(|_| Fault::invalid("the path is not UTF-8"))?.into_owned())
}

struct Sink(mpsc::Sender<Bytes>);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Bytes::copy_from_slice(bytes)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A request's body. Only an explicit `None` ends it, so one that breaks off is an error.
struct Source {
    chunks: mpsc::Receiver<Option<Bytes>>,
    current: Option<Bytes>,
}

impl Source {
    fn of(mut body: Incoming) -> Self {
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

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.as_ref().is_some_and(Bytes::is_empty) {
            self.current = self.chunks.blocking_recv().ok_or_else(|| invalid("the upload broke off"))?;
        }
        let Some(current) = &mut self.current else { return Ok(0) };
        current.split_to(current.len().min(buffer.len())).as_ref().read(buffer)
    }
}

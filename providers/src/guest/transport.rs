//! One HTTP exchange with a guest, on a connection of its own.

use std::{
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::Bytes;
use godel_guest::wire::{self, Fault};
use http_body_util::{BodyExt, Full, Limited, combinators::UnsyncBoxBody};
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Frame, Incoming},
    client::conn::http1,
    header,
};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::UnixStream,
};
use tokio_util::task::AbortOnDropHandle;

use super::GuestError;

/// How long a guest gets for what it can answer at once.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 64 << 10;
const MAX_BUFFER_BYTES: usize = 256 << 10;
/// What fits in a socket address on every Unix.
const MAX_SOCKET_PATH_BYTES: usize = 103;

/// A streamed body. One that breaks off yields an error.
pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub(super) fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

/// Where a guest listens.
#[derive(Debug)]
pub(super) enum Address {
    Socket(PathBuf),
}

impl Address {
    async fn connect(&self) -> io::Result<impl AsyncRead + AsyncWrite + Unpin + Send + use<>> {
        let Self::Socket(path) = self;
        match path.parent().zip(path.file_name()) {
            Some((folder, name)) if path.as_os_str().len() > MAX_SOCKET_PATH_BYTES => {
                let folder = std::fs::File::open(folder)?;
                UnixStream::connect(Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name)).await
            }
            _ => UnixStream::connect(path).await,
        }
    }

    /// Returns at the head of a successful answer.
    pub async fn send(&self, method: Method, target: &str, media: &str, body: Body) -> Result<Answer, GuestError> {
        let request = Request::builder()
            .method(method)
            .uri(target)
            .header(header::HOST, "sandbox")
            .header(header::CONTENT_TYPE, media)
            .header(header::TE, "trailers")
            .header("connect-protocol-version", "1")
            .body(body)
            .map_err(Fault::invalid)?;
        let (head, answer) = self.exchange(request).await?.into_parts();
        if head.status.is_success() { Ok(answer) } else { Err(answer.refusal(head.status).await) }
    }

    /// Returns at the head of any answer.
    pub async fn exchange(&self, request: Request<Body>) -> Result<Response<Answer>, GuestError> {
        exchange(TokioIo::new(self.connect().await.map_err(GuestError::unreachable)?), request).await
    }
}

pub(super) async fn exchange(
    stream: impl hyper::rt::Read + hyper::rt::Write + Unpin + Send + 'static,
    request: Request<Body>,
) -> Result<Response<Answer>, GuestError> {
    let handshake = http1::Builder::new().max_buf_size(MAX_BUFFER_BYTES).handshake(stream);
    let (mut sender, connection) = handshake.await.map_err(GuestError::unreachable)?;
    let connection = AbortOnDropHandle::new(tokio::spawn(connection.with_upgrades()));
    let response = sender.send_request(request).await.map_err(GuestError::unreachable)?;
    Ok(response.map(|body| Answer { body, _connection: connection }))
}

/// What Connect's errors and those of the plain routes have in common.
#[derive(Deserialize)]
struct Complaint {
    message: String,
}

/// Dropping it closes the connection.
pub(super) struct Answer {
    body: Incoming,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl Answer {
    pub fn into_body(self) -> Body {
        let Self { body, _connection: connection } = self;
        body.map_err(move |cause| {
            let _open_until_dropped = &connection;
            io::Error::other(cause)
        })
        .boxed_unsync()
    }

    pub async fn json<T: DeserializeOwned>(self) -> Result<T, GuestError> {
        let body = within(PATIENCE, async {
            Limited::new(self.body, MAX_ANSWER_BYTES).collect().await.map_err(GuestError::unreachable)
        });
        serde_json::from_slice(&body.await?.to_bytes()).map_err(GuestError::garbled)
    }

    pub async fn refusal(self, status: StatusCode) -> GuestError {
        match self.json().await {
            Ok(Complaint { message }) => Fault::new(wire::Code::of_status(status), message).into(),
            Err(garbled) => garbled,
        }
    }

    pub async fn next(&mut self) -> Result<Option<Frame<Bytes>>, GuestError> {
        self.body.frame().await.transpose().map_err(|_| GuestError::unreachable("its answer broke off"))
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, GuestError>>,
) -> Result<T, GuestError> {
    let silent = |_| GuestError::unreachable(format_args!("it did not answer in {} seconds", limit.as_secs()));
    tokio::time::timeout(limit, call).await.map_err(silent)?
}

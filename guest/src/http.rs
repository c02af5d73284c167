//! Reading requests and writing answers.

use bytes::{Bytes, BytesMut};
use futures_util::{
    Stream, StreamExt,
    stream::{self, LocalBoxStream},
};
use http_body_util::{BodyExt, Either, Full, Limited, StreamBody};
use hyper::{
    HeaderMap, StatusCode,
    body::{Frame, Incoming},
    header::{CONTENT_TYPE, HeaderValue},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::wire::{self, EndOfStream, Fault};

/// Twice what Linux usually allows for a command's arguments and environment.
const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// An error cuts the connection.
type Frames = LocalBoxStream<'static, Result<Frame<Bytes>, Fault>>;

pub type Response = hyper::Response<Either<Full<Bytes>, StreamBody<Frames>>>;

pub async fn read_json<T: DeserializeOwned>(body: Incoming) -> Result<T, Fault> {
    parse(&read(body).await?)
}

/// The one message of a streaming call.
pub async fn read_frame<T: DeserializeOwned>(body: Incoming) -> Result<T, Fault> {
    let frame = wire::Frame::take(&mut BytesMut::from(read(body).await?), MAX_MESSAGE_BYTES)?;
    parse(&frame.ok_or_else(|| Fault::invalid("the request must be one whole Connect frame"))?.json)
}

async fn read(body: Incoming) -> Result<Bytes, Fault> {
    let unread = |cause| Fault::invalid(format_args!("cannot read a request of at most 4 MiB: {cause}"));
    Ok(Limited::new(body, MAX_MESSAGE_BYTES).collect().await.map_err(unread)?.to_bytes())
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Fault> {
    serde_json::from_slice(json).map_err(|cause| Fault::invalid(format_args!("the request is malformed: {cause}")))
}

/// Empty if it is missing.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Either::Left(Full::default()));
    *response.status_mut() = status;
    response
}

pub fn json(status: StatusCode, message: &impl Serialize) -> Response {
    let json = serde_json::to_vec(message).expect("every message is valid JSON");
    of_type(wire::UNARY, empty(status).map(|_| Either::Left(json.into())))
}

pub fn streamed(media: &'static str, frames: Frames) -> Response {
    of_type(media, Response::new(Either::Right(StreamBody::new(frames))))
}

/// A Connect stream, which reports even a refusal in its last frame.
pub fn frames(messages: Result<impl Stream<Item = impl Serialize> + 'static, Fault>) -> Response {
    let (messages, error) = match messages {
        Ok(messages) => (Some(messages), None),
        Err(fault) => (None, Some(fault)),
    };
    let last = stream::iter([wire::frame(wire::END_OF_STREAM, &EndOfStream { error })]);
    let frames = stream::iter(messages).flatten().map(|message| wire::frame(0, &message)).chain(last);
    streamed(wire::STREAMING, frames.map(|bytes| Ok(Frame::data(bytes))).boxed_local())
}

fn of_type(media: &'static str, mut response: Response) -> Response {
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media));
    response
}

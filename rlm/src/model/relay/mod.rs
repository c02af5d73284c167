//! Passing on a request that an agent wrote itself, in the same API, and hearing what it used.

mod heard;
mod request;
mod stream;
mod unmetered;

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use bytes::Bytes;
use godel_events::{Api, Error};
pub use heard::{Heard, Transcripts};
pub use request::Relayed;
use reqwest::{
    Response, StatusCode,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
pub use stream::Stream;
use tokio::time::timeout;

use super::{
    Models,
    client::{SHORTEST_SECRET, Verdict, lost},
    failure,
    wire::Route,
};

const LONGEST_CALL: Duration = Duration::from_hours(1);
const LONGEST_SILENCE: Duration = Duration::from_mins(10);
/// Of a whole reply, or of one line of a stream.
const MOST_REPLY_BYTES: usize = 64 << 20;
/// No others pass, so an agent can choose no account or project, and learns nothing of the node's.
const REQUEST_HEADERS: [&str; 3] = ["anthropic-beta", "anthropic-version", "openai-beta"];
const REPLY_HEADERS: [&str; 6] =
    ["content-type", "request-id", "retry-after", "retry-after-ms", "x-request-id", "x-should-retry"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Chat,
    Responses,
    Embeddings,
    Messages,
    CountTokens,
}

pub enum Reply {
    Whole(StatusCode, HeaderMap, Bytes),
    Stream(Box<Stream>),
}

impl Endpoint {
    pub fn at(path: &str) -> Option<Self> {
        let all = [Self::Chat, Self::Responses, Self::Embeddings, Self::Messages, Self::CountTokens];
        all.into_iter().find(|endpoint| path.strip_prefix("/v1") == Some(endpoint.route()))
    }

    fn route(self) -> &'static str {
        match self {
            Self::Chat => "/chat/completions",
            Self::Responses => "/responses",
            Self::Embeddings => "/embeddings",
            Self::Messages => "/messages",
            Self::CountTokens => "/messages/count_tokens",
        }
    }

    fn api(self) -> Api {
        if matches!(self, Self::Messages | Self::CountTokens) { Api::Anthropic } else { Api::OpenAi }
    }
}

impl Models {
    /// Makes one attempt, since clients have their own retries. `heard` is right even if this is dropped midway.
    pub async fn relay(
        &self,
        request: &Relayed,
        headers: &HeaderMap,
        key: Option<&str>,
        heard: &mut Heard,
    ) -> Result<Reply, Error> {
        let began = Instant::now();
        let reply = self.pass_on(request, headers, key, heard).await;
        let verdict = match heard.status() {
            Some(200..300) if reply.is_ok() => Verdict::Answered,
            Some(429) => Verdict::RateLimited,
            Some(300..500) => Verdict::Refused,
            _ => Verdict::Failed,
        };
        self.count(request.model(), verdict, began);
        reply.map_err(|error| Error { message: format!("model {}: {error}", request.model().alias), ..error })
    }

    async fn pass_on(
        &self,
        request: &Relayed,
        headers: &HeaderMap,
        key: Option<&str>,
        heard: &mut Heard,
    ) -> Result<Reply, Error> {
        let post = self.client_for(&request.url).await?.post(request.url.clone()).timeout(LONGEST_CALL);
        let route = if request.endpoint.api() == Api::Anthropic { Route::Messages } else { Route::Chat };
        let post = route.sign(post.header(CONTENT_TYPE, "application/json"), key);
        let post = post.headers(only(&REQUEST_HEADERS, headers)).body(request.body.clone());
        heard.note_sent(true);
        let mut response = post.send().await.map_err(|error| {
            let (_, attempt) = lost(&error, &request.url);
            heard.note_sent(attempt.used.is_none());
            attempt.outcome.err().unwrap_or_else(|| failure("it gave no answer"))
        })?;
        let (status, headers) = (response.status(), only(&REPLY_HEADERS, response.headers()));
        heard.note_status(status.as_u16());
        let is_events = |media: &HeaderValue| media.as_bytes().starts_with(b"text/event-stream");
        if status.is_success() && headers.get(CONTENT_TYPE).is_some_and(is_events) {
            return Ok(Reply::Stream(Box::new(Stream::new(response, headers, request))));
        }
        // Its answer may quote a part of the key, and the agent's own token is not at fault.
        if status == StatusCode::UNAUTHORIZED {
            tracing::warn!(server = response.url().host_str(), "a model's server refused its key; replace that key");
            return Err(failure(
                "its server refused the key, which is the node's or that of whoever spawned this agent; replace it there",
            ));
        }
        let mut body = Vec::new();
        while let Some(chunk) = next_chunk(&mut response, body.len()).await? {
            body.extend_from_slice(&chunk);
        }
        if status.is_success() {
            heard.read_whole(request.endpoint, &body);
        } else if let Some(key) = key.filter(|key| key.len() >= SHORTEST_SECRET) {
            body = String::from_utf8_lossy(&body).replace(key, "[the key]").into();
        }
        Ok(Reply::Whole(status, headers, body.into()))
    }
}

async fn next_chunk(response: &mut Response, bytes_kept: usize) -> Result<Option<Bytes>, Error> {
    if bytes_kept > MOST_REPLY_BYTES {
        return Err(failure(format_args!("its reply is longer than {} MiB", MOST_REPLY_BYTES >> 20)));
    }
    let chunk = timeout(LONGEST_SILENCE, response.chunk()).await;
    chunk.ok().and_then(Result::ok).ok_or_else(|| failure("its answer broke off").retryable())
}

fn only(names: &[&str], headers: &HeaderMap) -> HeaderMap {
    let is_named = |(name, _): &(&HeaderName, _)| names.contains(&name.as_str());
    headers.iter().filter(is_named).map(|(name, value)| (name.clone(), value.clone())).collect()
}

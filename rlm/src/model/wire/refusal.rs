//! What an HTTP status other than success means.

use std::time::Duration;

use godel_events::{Error, Tokens};
use reqwest::StatusCode;
use serde_json::Value;

use crate::model::{Attempt, Request, failure, retry::LONGEST_WAIT};

/// How OpenAI, Anthropic, vLLM and llama-server say so, in a code or a message. The last comes with a 500.
const TOO_LONG: [&str; 5] =
    ["context_length", "prompt is too long", "maximum context length", "exceed_context_size", "too large to process"];

pub struct Refusal {
    status: StatusCode,
    said: Explanation,
    retry_after: Option<Duration>,
}

pub(super) struct Explanation {
    pub message: String,
    /// Its type and its code.
    codes: String,
}

pub(super) fn explanation(body: &[u8]) -> Explanation {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let json = json.get(0).unwrap_or(&json);
    let error = json.get("error").unwrap_or(json);
    let message = [&error["message"], &error["detail"], error].into_iter().find_map(Value::as_str);
    Explanation {
        message: message.map_or_else(|| String::from_utf8_lossy(body).into(), Into::into),
        codes: format!("{} {}", error["type"], error["code"]),
    }
}

impl Refusal {
    pub fn new(status: StatusCode, body: &[u8], retry_after: Option<Duration>) -> Self {
        Self { status, said: explanation(body), retry_after }
    }

    pub fn asks_for_newer_cap(&self) -> bool {
        let is_about_the_name = self.mentions("unsupported") || self.mentions("not supported");
        self.status == StatusCode::BAD_REQUEST && is_about_the_name && self.mentions("max_completion_tokens")
    }

    pub fn is_transient(&self) -> bool {
        match self.status.as_u16() {
            // An account without credit, which waiting does not mend.
            429 => !self.mentions("insufficient_quota"),
            501 | 505 => false,
            408 | 409 | 500.. => !self.is_too_long(),
            _ => false,
        }
    }

    pub fn into_attempt(self, request: &Request) -> Attempt {
        let (status, said) = (self.status.as_u16(), self.said.message.trim().trim_end_matches('.'));
        let said = if said.is_empty() { self.status.canonical_reason().unwrap_or("no reason given") } else { said };
        let fix = self.fix(request).map(|fix| format!("; {fix}")).unwrap_or_default();
        let error = failure(format_args!("its server answered {status}: {said}{fix}"));
        let retryable = self.is_transient();
        Attempt {
            // A gateway that tired of waiting cannot say what the model went on to do.
            used: (!matches!(status, 504 | 524)).then(Tokens::default),
            outcome: Err(Error { retryable, ..error }),
            retry_after: self.retry_after.filter(|_| retryable),
        }
    }

    fn fix(&self, request: &Request) -> Option<String> {
        let (server, path) = (request.url.origin().ascii_serialization(), request.url.path());
        Some(match (self.status.as_u16(), &request.key_variable) {
            _ if self.is_too_long() => "the prompt is too long for this model, so send it less at a time".into(),
            (300..=399, _) => "redirects are not followed, so give the final URL".into(),
            (401 | 403, Some(variable)) => format!("check the key in {variable}"),
            (401 | 403, None) => "no key was sent; give it one".into(),
            (404 | 405, _) => format!("check the model's name, and that {server}{path} is its address"),
            _ => {
                let wait = self.retry_after.filter(|wait| *wait > LONGEST_WAIT)?;
                format!("it asks for a wait of {} seconds, so try again after that", wait.as_secs())
            }
        })
    }

    fn is_too_long(&self) -> bool {
        self.status == StatusCode::PAYLOAD_TOO_LARGE || TOO_LONG.iter().any(|sign| self.mentions(sign))
    }

    fn mentions(&self, words: &str) -> bool {
        self.said.codes.contains(words) || self.said.message.contains(words)
    }
}

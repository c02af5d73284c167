//! The JSON of the two APIs. Replies are read leniently, since many servers only resemble the original.

pub mod anthropic;
pub mod openai;
mod refusal;

pub use refusal::Refusal;
use reqwest::RequestBuilder;
use serde::{Deserialize, Serialize};

use super::{Attempt, failure};

const MOST_REPLY_BYTES: usize = 16 << 20;
const MOST_VECTOR_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Chat,
    /// For that many inputs.
    Embeddings(usize),
    Messages,
}

impl Route {
    pub fn sign(self, post: RequestBuilder, key: Option<&str>) -> RequestBuilder {
        match (self, key) {
            (Self::Messages, _) => anthropic::sign(post, key),
            (_, Some(key)) => post.bearer_auth(key),
            (_, None) => post,
        }
    }

    pub fn most_reply_bytes(self) -> usize {
        match self {
            Self::Embeddings(inputs) => MOST_REPLY_BYTES + inputs * MOST_VECTOR_BYTES,
            Self::Chat | Self::Messages => MOST_REPLY_BYTES,
        }
    }

    /// Reads the body of a success.
    pub fn decode(self, body: &[u8]) -> Attempt {
        // The limit on output may fall within a character.
        let json = String::from_utf8_lossy(body);
        let decoded = match self {
            Self::Chat => openai::read_chat(&json),
            Self::Embeddings(inputs) => openai::read_embeddings(&json, inputs),
            Self::Messages => anthropic::read_message(&json),
        };
        decoded.unwrap_or_else(|_| {
            let problem = format!("its reply is no answer in this API: {}", refusal::explanation(body).message);
            Attempt::of_unknown_cost(failure(problem).retryable())
        })
    }
}

fn encode(body: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(body).expect("text and numbers are valid JSON")
}

/// A reply's text, whole or as blocks among which are its reasoning and tool calls.
#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Whole(String),
    Blocks(Vec<Block>),
}

#[derive(Deserialize)]
struct Block {
    #[serde(rename = "type")]
    kind: Option<String>,
    text: Option<String>,
}

impl Content {
    fn into_text(self) -> String {
        let is_text = |block: &Block| block.kind.as_deref().is_none_or(|kind| kind == "text");
        match self {
            Self::Whole(text) => text,
            Self::Blocks(blocks) => blocks.into_iter().filter(is_text).filter_map(|block| block.text).collect(),
        }
    }
}

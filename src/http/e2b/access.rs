//! Which sandbox a request of the data plane is for, and whether it may reach it.

use aws_lc_rs::{
    constant_time::verify_slices_are_equal,
    digest::{SHA256, digest},
};
use axum::{
    extract::Query,
    http::{HeaderName, Method, request::Parts},
};
use base64::prelude::*;
use godel_events::{AgentId, Code, Error};
use godel_guest::wire::route;
use serde::Deserialize;

use super::ports::Service;
use crate::{http::now, node::Node};

pub const SANDBOX_ID: HeaderName = HeaderName::from_static("e2b-sandbox-id");
pub const SANDBOX_PORT: HeaderName = HeaderName::from_static("e2b-sandbox-port");
pub const ACCESS_TOKEN: HeaderName = HeaderName::from_static("x-access-token");
pub const TRAFFIC_TOKEN: HeaderName = HeaderName::from_static("e2b-traffic-access-token");

/// All that a request for a file may say in its query.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileQuery {
    #[serde(default)]
    path: String,
    #[serde(default)]
    username: String,
    signature: Option<String>,
    signature_expiration: Option<u64>,
}

/// A token is checked before its sandbox is looked for, so a wrong one does not tell whether that exists.
pub async fn sandbox_of(node: &Node, head: &Parts) -> Result<AgentId, Error> {
    let service = Service::of(&head.headers)?;
    if service == Service::Envd && head.uri.path() == route::FILES {
        let Query(file) = Query::<FileQuery>::try_from_uri(&head.uri)
            .map_err(|rejection| Error::invalid("query", format_args!("{:.500}", rejection.body_text())))?;
        if file.signature.is_some() && !head.headers.contains_key(ACCESS_TOKEN) {
            return signer(node, &file, if head.method == Method::POST { "write" } else { "read" }).await;
        }
    }
    let id = head.headers.get(SANDBOX_ID).and_then(|id| id.to_str().ok()?.parse().ok());
    let bears = |name, token: String| head.headers.get(name).is_some_and(|given| is_same(&token, given.as_bytes()));
    // Python's SDK sends only the traffic token when it manages the interpreter's contexts.
    let runs_nothing = match service {
        Service::Envd => false,
        Service::Interpreter => head.uri.path() != route::EXECUTE,
        Service::Port(_) => true,
    };
    let is_let_in = |id: &AgentId| {
        bears(ACCESS_TOKEN, node.access_token(id)) || runs_nothing && bears(TRAFFIC_TOKEN, traffic_token(node, id))
    };
    id.filter(is_let_in).ok_or_else(|| {
        let name = if runs_nothing { "E2B-Traffic-Access-Token" } else { "X-Access-Token" };
        Error::new(
            Code::Unauthorized,
            format_args!("{name} is not this sandbox's; connecting to the sandbox gives its token"),
        )
    })
}

/// Opens a sandbox's ports, and can be shared without giving away its files and commands.
pub fn traffic_token(node: &Node, id: &AgentId) -> String {
    hex::encode(blake3::derive_key("godel: a sandbox's ports", node.access_token(id).as_bytes()))
}

/// A signed URL does not name its sandbox, so each live one's token is tried.
async fn signer(node: &Node, file: &FileQuery, operation: &str) -> Result<AgentId, Error> {
    let FileQuery { path, username, signature, signature_expiration } = file;
    if signature_expiration.is_some_and(|second| second < now().millis() / 1000) {
        return Err(Error::new(Code::Unauthorized, "the URL has expired; make another"));
    }
    let expiry = signature_expiration.map(|second| format!(":{second}")).unwrap_or_default();
    // Some clients leave a plus sign as it is, and in a query that is a space.
    let given = signature.as_deref().unwrap_or_default().replace(' ', "+");
    let has_signed = |id: &AgentId| {
        let signed = format!("{path}:{operation}:{username}:{}{expiry}", node.access_token(id));
        is_same(&format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(digest(&SHA256, signed.as_bytes()))), given.as_bytes())
    };
    node.catch_up().await?;
    let live = node.projections.live_agent_ids().await?;
    tokio::task::block_in_place(|| live.into_iter().find(has_signed)).ok_or_else(|| {
        Error::new(Code::Unauthorized, "the signature is that of no live sandbox for this path, user and method")
    })
}

fn is_same(expected: &str, given: &[u8]) -> bool {
    verify_slices_are_equal(expected.as_bytes(), given).is_ok()
}

//! The code interpreter's calls. The guest runs them; the node only adds the sandbox's variables.

use std::collections::BTreeMap;

use axum::{body::Body, extract::Request, response::Response};
use godel_events::{Code, Error};
use godel_guest::wire::{Execute, route};
use godel_providers::Guest;

use super::errors::unsupported;
use crate::http::ask::bounded;

/// The guest reads 4 MiB, and the variables need some of that.
const MAX_BYTES: usize = 3 << 20;

pub async fn ask(guest: &Guest, sandbox_env: BTreeMap<String, String>, request: Request) -> Result<Response, Error> {
    let (mut head, body) = request.into_parts();
    let path = head.uri.path();
    if !route::is_interpreters(path) {
        return Err(unsupported(format_args!("{path:.200} of the code interpreter")));
    }
    let too_large = || Error::new(Code::TooLarge, "code may have up to 3 MiB; write larger data to a file");
    let mut body = bounded(body, MAX_BYTES).await?.ok_or_else(too_large)?;
    if path == route::EXECUTE {
        let run = serde_json::from_slice(&body)
            .map_err(|cause| Error::invalid("body", format_args!("{:.500}", cause.to_string())))?;
        body = serde_json::to_vec(&Execute { sandbox_env, ..run }).map_err(Error::internal)?.into();
    }
    head.headers.clear();
    Ok(guest.forward(Request::from_parts(head, Body::from(body))).await?.map(Body::new))
}

//! The messages about processes, which are the only ones that the node reads on their way.
//!
//! Godel runs its own commands through the same calls, with fields that it has added and with tags.
//! A client gets neither: only the fields named here pass, and a process is chosen by its pid.

use std::collections::BTreeMap;

use axum::body::Body;
use futures_util::{Stream, StreamExt, TryStreamExt};
use godel_events::{Code, Error};
use godel_guest::wire::{self, Listing, route};
use serde_json::{Map, Value};

use super::{errors::unsupported, streams::frames};
use crate::http::ask::bounded;

const MAX_BYTES: usize = 16 << 20;
const STREAM_INPUT: &str = "/process.Process/StreamInput";
const CALLS: [(&str, &[&str]); 8] = [
    (route::START, &["process", "stdin", "pty"]),
    (route::CONNECT, &["process"]),
    (STREAM_INPUT, &["start", "data", "keepalive"]),
    (route::LIST, &[]),
    (route::SEND_INPUT, &["process", "input"]),
    (route::CLOSE_STDIN, &["process"]),
    (route::SEND_SIGNAL, &["process", "signal"]),
    (route::UPDATE, &["process", "pty"]),
];

type Variables = BTreeMap<String, String>;

pub fn is_call(path: &str) -> bool {
    CALLS.iter().any(|(call, _)| *call == path)
}

/// The body of a call, as the guest may have it. A command starts with the sandbox's variables.
pub async fn vetted(call: &str, body: Body, env: Variables) -> Result<Body, Error> {
    if ![route::START, route::CONNECT, STREAM_INPUT].contains(&call) {
        return Ok(vet(call, &whole(body).await?, &env)?.to_string().into());
    }
    let call = call.to_owned();
    let messages = frames(body).map(move |frame| Ok(wire::frame(0, &vet(&call, &frame?.json, &env)?)));
    with_first_checked(messages).await
}

/// A refusal of the first message can still be the answer. A later one breaks the request off.
async fn with_first_checked(
    messages: impl Stream<Item = Result<bytes::Bytes, Error>> + Send + 'static,
) -> Result<Body, Error> {
    let mut messages = messages.boxed();
    let first = messages.try_next().await?.ok_or_else(|| Error::invalid("body", "expected a message"))?;
    Ok(Body::from_stream(futures_util::stream::iter([Ok(first)]).chain(messages)))
}

fn vet(call: &str, json: &[u8], env: &Variables) -> Result<Value, Error> {
    let not_json = |_| Error::invalid("body", "expected a JSON object; Connect's binary codec is not supported");
    let message: Map<String, Value> = serde_json::from_slice(json).map_err(not_json)?;
    let is_allowed = |field: &str| CALLS.iter().any(|(path, fields)| *path == call && fields.contains(&field));
    if let Some(field) = message.keys().find(|field| !is_allowed(field)) {
        return Err(unsupported(format_args!("the field `{field:.64}` of {call}")));
    }
    let mut message = Value::Object(message);
    let selector = match call {
        route::START => return add_variables(&mut message, env).map(|()| message),
        STREAM_INPUT => message.get("start").map(|start| &start["process"]),
        _ => message.get("process"),
    };
    if selector.is_some_and(|selector| selector.as_object().is_none_or(|by| by.keys().ne(["pid"]))) {
        return Err(unsupported("choosing a process by anything but its pid"));
    }
    Ok(message)
}

fn add_variables(start: &mut Value, env: &Variables) -> Result<(), Error> {
    let process = start["process"].as_object_mut();
    let own = process.and_then(|process| process.entry("envs").or_insert(Map::new().into()).as_object_mut());
    let own = own.ok_or_else(|| Error::invalid("process", "expected an object with `cmd`, `args` and `envs`"))?;
    env.iter().for_each(|(name, value)| _ = own.entry(name).or_insert(value.as_str().into()));
    Ok(())
}

/// The guest's list without Godel's own commands, and without the variables that the node added.
pub async fn own_processes(body: Body, env: &Variables) -> Result<Body, Error> {
    let garbled = |cause| Error::new(Code::SandboxFailed, format_args!("the sandbox's list makes no sense: {cause}"));
    let mut listing: Listing = serde_json::from_slice(&whole(body).await?).map_err(garbled)?;
    listing.processes.retain(|process| process.tag.is_none());
    for process in &mut listing.processes {
        process.config.envs.retain(|name, value| env.get(name) != Some(value));
    }
    Ok(serde_json::to_vec(&listing).map_err(Error::internal)?.into())
}

async fn whole(body: Body) -> Result<bytes::Bytes, Error> {
    let too_large = || Error::new(Code::TooLarge, format_args!("a message may have up to {MAX_BYTES} bytes"));
    bounded(body, MAX_BYTES).await?.ok_or_else(too_large)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn vetting(call: &str, message: &Value) -> Result<Value, Error> {
        vet(
            call,
            message.to_string().as_bytes(),
            &[("A".into(), "sandbox".into()), ("B".into(), "sandbox".into())].into(),
        )
    }

    #[test]
    fn a_commands_own_variables_win() {
        let start = vetting(route::START, &json!({ "process": { "cmd": "env", "envs": { "B": "command" } } }));
        assert_eq!(start.unwrap()["process"]["envs"], json!({ "A": "sandbox", "B": "command" }));
    }

    #[test]
    fn nothing_of_godels_own_passes_in_any_spelling() {
        let (process, tag) = (json!({ "cmd": "true" }), json!({ "tag": "job1" }));
        for (call, message) in [
            (route::START, json!({ "process": process, "tag": "job1" })),
            (route::START, json!({ "process": process, "godel": {} })),
            (route::START, json!([process, false, null, "job1", {}])),
            (route::CONNECT, json!({ "process": tag })),
            (route::SEND_SIGNAL, json!({ "process": { "pid": 7, "tag": "job1" } })),
            (route::SEND_INPUT, json!({ "process": { "pid": 7 }, "offset": 0 })),
            (STREAM_INPUT, json!({ "start": { "process": tag } })),
            (STREAM_INPUT, json!({ "start": [tag] })),
        ] {
            assert!(vetting(call, &message).is_err(), "{call} {message}");
        }
    }
}

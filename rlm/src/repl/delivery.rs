//! Makes messages for the interpreter. A large one travels as a file.

use std::io;

use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use godel_events::Error;

use super::wire::{self, FAILED, IN_FILE, Message};
use crate::{context::Context, sandbox::Sandbox};

/// Past this, a file is faster than the program's input.
pub const MAX_INLINE_BYTES: usize = 60 << 10;

pub fn one<'a>(message: impl Future<Output = Message> + Send + 'a) -> BoxStream<'a, Message> {
    stream::once(message).boxed()
}

pub fn table<'a>(
    sandbox: &'a dyn Sandbox,
    id: u32,
    fields: impl Future<Output = Result<Vec<String>, String>> + Send + 'a,
) -> BoxStream<'a, Message> {
    one(async move {
        match fields.await {
            Ok(fields) => message(sandbox, id, 0, wire::pack(fields)).await,
            Err(why) => failure(id, why),
        }
    })
}

pub fn failure(id: u32, why: impl ToString) -> Message {
    Message { id, flags: FAILED, payload: why.to_string().into_bytes() }
}

/// If the sandbox's disk is full, results that were paid for still arrive, the slow way.
pub async fn message(sandbox: &dyn Sandbox, id: u32, flags: u8, payload: Vec<u8>) -> Message {
    let payload = Bytes::from(payload);
    if payload.len() > MAX_INLINE_BYTES
        && let Ok(name) = upload(sandbox, stream::iter([Ok(payload.clone())]).boxed()).await
    {
        return Message { id, flags: flags | IN_FILE, payload: name.into() };
    }
    Message { id, flags, payload: payload.into() }
}

pub async fn text_message(sandbox: &dyn Sandbox, id: u32, text: &Context) -> Result<Message, Error> {
    if text.characters() <= MAX_INLINE_BYTES as u64 {
        return Ok(message(sandbox, id, 0, text.read(0..text.characters()).await?.into_bytes()).await);
    }
    Ok(Message { id, flags: IN_FILE, payload: upload(sandbox, text.stream()).await?.into() })
}

/// The interpreter deletes the file as it reads it. Its name is kept out of what a model may see.
pub async fn upload(sandbox: &dyn Sandbox, content: BoxStream<'static, io::Result<Bytes>>) -> Result<String, Error> {
    let name = format!(".godel-{:016x}", rand::random::<u64>());
    match sandbox.upload(&name, content).await {
        Ok(()) => Ok(name),
        Err(error) => Err(Error { message: error.message.replace(&name, "the context"), ..error }),
    }
}

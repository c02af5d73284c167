//! The calls that write to a command.

use hyper::body::Incoming;

use super::{Command, Commands};
use crate::{
    http::Messages,
    wire::{Code, Empty, Fault, Input, InputEvent, Select, SendInput},
};

pub async fn send_input(commands: &Commands, request: SendInput) -> Result<(), Fault> {
    let command = commands.find(&request.process)?;
    match request.offset {
        Some(offset) => command.feed(Some(offset), &request.input.into_bytes(), request.eof).await,
        None => append(&command, request.input).await,
    }
}

pub async fn stream_input(commands: &Commands, body: Incoming) -> Result<Empty, Fault> {
    let (mut messages, mut command) = (Messages::of(body), None);
    while let Some(event) = messages.next().await? {
        match (event, &command) {
            (InputEvent::Start(Select { process }), _) => command = Some(commands.find(&process)?),
            (InputEvent::Data { input }, Some(command)) => append(command, input).await?,
            (InputEvent::Data { .. }, None) => return Err(Fault::invalid("the stream must first name a process")),
            (InputEvent::Keepalive {}, _) => {}
        }
    }
    Ok(Empty {})
}

pub async fn close_stdin(commands: &Commands, Select { process }: Select) -> Result<(), Fault> {
    commands.find(&process)?.feed(None, &[], true).await
}

/// Input without an offset is never repeated, so its sender is told when it cannot arrive.
async fn append(command: &Command, input: Input) -> Result<(), Fault> {
    if command.has_ended() {
        return Err(Fault::new(Code::NotFound, "the command has ended, and takes no input"));
    }
    if !command.wants_input {
        return Err(Fault::new(Code::FailedPrecondition, "the command takes no input; start it with stdin turned on"));
    }
    if command.state().pid.is_some() && command.state().input.is_none() {
        return Err(Fault::new(Code::FailedPrecondition, "the command's input has been closed"));
    }
    command.feed(None, &input.into_bytes(), false).await
}

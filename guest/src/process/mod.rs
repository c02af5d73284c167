//! The calls that start commands and talk to them.

mod command;
mod exec;
mod exit;
mod launch;
mod supervise;
mod table;
mod tree;
mod watcher;
mod window;

use std::{rc::Rc, time::Duration};

use futures_util::Stream;
use hyper::{HeaderMap, Request, body::Incoming};
use rustix::process::Signal;

use crate::{
    http::{header, read_frame},
    lease::Phase,
    server::Sandbox,
    wire::{self, Base64, Code, Delivery, Fault, Input, NamedSignal, Select, Selector, Streamed},
};
use command::{Command, Reach};
pub use launch::Launcher;
pub use table::Commands;
use watcher::Watcher;

const MAX_TAG_BYTES: usize = 256;

pub async fn start(
    sandbox: &Rc<Sandbox>,
    request: Request<Incoming>,
) -> Result<impl Stream<Item = Streamed> + use<>, Fault> {
    let (head, body) = request.into_parts();
    let start: wire::Start = read_frame(body).await?;
    let options = start.godel;
    let known = start.tag.clone().and_then(|tag| sandbox.commands.find(&Selector::Tag(tag)).ok());
    let command = match known {
        Some(command) => command,
        None => {
            admit(sandbox, &start)?;
            let timeout = options.map_or(number(&head.headers, "connect-timeout-ms"), |given| given.timeout_millis);
            let command = sandbox.commands.add(Command::new(start))?;
            let timeout = timeout.map(Duration::from_millis);
            tokio::task::spawn_local(supervise::supervise(sandbox.clone(), command.clone(), timeout));
            command
        }
    };
    Ok(Watcher::attach(command, options.map(|given| given.from_offset))?.events(keepalive(&head.headers)))
}

fn admit(sandbox: &Sandbox, start: &wire::Start) -> Result<(), Fault> {
    let options = start.godel.unwrap_or_default();
    if options.from_offset > 0 {
        return Err(Fault::new(Code::NotFound, "the sandbox does not know the command whose output was asked for"));
    }
    if sandbox.lease.phase() != Phase::Leasing {
        return Err(Fault::new(Code::FailedPrecondition, "the sandbox is stopping, and runs no new commands"));
    }
    if start.process.cmd.is_empty() {
        return Err(Fault::invalid("the command is empty; name a program to run"));
    }
    match &start.tag {
        Some(tag) if tag.len() > MAX_TAG_BYTES => Err(Fault::invalid("a tag may have at most 256 bytes")),
        None if options.delivery == Delivery::Held => Err(Fault::invalid("only a tagged command's output can be held")),
        _ => Ok(()),
    }
}

pub async fn connect(
    sandbox: &Sandbox,
    request: Request<Incoming>,
) -> Result<impl Stream<Item = Streamed> + use<>, Fault> {
    let (head, body) = request.into_parts();
    let Select { process } = read_frame(body).await?;
    Ok(Watcher::attach(sandbox.commands.find(&process)?, None)?.events(keepalive(&head.headers)))
}

pub async fn send_input(commands: &Commands, request: wire::SendInput) -> Result<(), Fault> {
    let (Input::Stdin(Base64(bytes)) | Input::Pty(Base64(bytes))) = request.input;
    commands.find(&request.process)?.feed(request.offset, &bytes, request.eof).await
}

pub async fn close_stdin(commands: &Commands, Select { process }: Select) -> Result<(), Fault> {
    commands.find(&process)?.feed(None, &[], true).await
}

pub fn send_signal(commands: &Commands, wire::SendSignal { process, signal }: wire::SendSignal) -> Result<(), Fault> {
    let signal = match signal {
        NamedSignal::Term => Signal::TERM,
        NamedSignal::Kill => Signal::KILL,
    };
    let command = commands.find(&process)?;
    if command.has_ended() {
        return Err(Fault::new(Code::NotFound, format_args!("{process} has ended")));
    }
    command.signal(signal, Reach::Leader);
    Ok(())
}

pub fn signal_group(commands: &Commands, wire::Signal { process, number }: wire::Signal) -> Result<(), Fault> {
    let unknown = || Fault::invalid(format_args!("{number} is not a signal; use a number from 1 to 31"));
    commands.find(&process)?.signal(Signal::from_named_raw(number).ok_or_else(unknown)?, Reach::Group);
    Ok(())
}

pub fn update(commands: &Commands, wire::Update { process, pty }: wire::Update) -> Result<(), Fault> {
    let command = commands.find(&process)?;
    pty.map_or(Ok(()), |pty| command.resize(pty.size))
}

pub fn acknowledge(commands: &Commands, request: wire::Acknowledge) -> Result<(), Fault> {
    commands.find(&request.process)?.acknowledge(request.offset)
}

pub fn release(commands: &Commands, Select { process }: Select) {
    if let Ok(command) = commands.find(&process) {
        command.release();
        commands.retire(&command);
    }
}

fn keepalive(headers: &HeaderMap) -> Option<Duration> {
    number(headers, "keepalive-ping-interval").map(Duration::from_secs)
}

fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    header(headers, name).parse().ok().filter(|number| *number > 0)
}

//! Feeds our stdin, and the size of our terminal, to a command.

use std::{io, os::fd::AsFd, thread};

use bytes::Bytes;
use godel_events::{AgentId, Code, Error, TaskId};
use reqwest::Method;
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
};

use super::terminal;
use crate::client::Client;

const CHUNK_BYTES: usize = 256 << 10;

/// Follows `current` from one attempt at a command to the next, which gets the input that is left.
pub async fn feed(client: &Client, agent: &AgentId, mut current: watch::Receiver<Option<TaskId>>) -> Result<(), Error> {
    let mut chunks = read(io::stdin());
    while current.changed().await.is_ok() {
        let Some(exec) = current.borrow_and_update().clone() else { continue };
        let path = format!("/agents/{agent}/execs/{exec}/stdin");
        let send_all = async {
            let mut offset = 0;
            loop {
                let chunk = chunks.recv().await.and_then(Result::ok).unwrap_or_default();
                let query = (("offset", offset), ("eof", chunk.is_empty()));
                client.send(|| client.request(Method::POST, &path, &query).body(chunk.clone())).await?;
                if chunk.is_empty() {
                    return Ok(());
                }
                offset += chunk.len() as u64;
            }
        };
        let mut next = current.clone();
        tokio::select! {
            sent = send_all => unless_ended(sent)?,
            _ = next.changed() => {}
        }
    }
    Ok(())
}

pub async fn resize(client: &Client, agent: &AgentId, current: watch::Receiver<Option<TaskId>>) -> Result<(), Error> {
    let mut resized = signal(SignalKind::window_change()).map_err(Error::internal)?;
    while resized.recv().await.is_some() {
        let Some(exec) = current.borrow().clone() else { continue };
        let (path, size) = (format!("/agents/{agent}/execs/{exec}/resize"), terminal::size());
        unless_ended(client.send(|| client.request(Method::POST, &path, &size)).await.map(drop))?;
    }
    Ok(())
}

/// The log stream tells of a command's end, and tells it better.
pub fn unless_ended(outcome: Result<(), Error>) -> Result<(), Error> {
    outcome.or_else(|error| if matches!(error.code, Code::Conflict | Code::NotFound) { Ok(()) } else { Err(error) })
}

/// On a thread that nobody waits for, since a read of an idle pipe cannot be called off.
pub fn read(from: impl AsFd + Send + 'static) -> mpsc::Receiver<io::Result<Bytes>> {
    let (sender, chunks) = mpsc::channel(1);
    thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            match rustix::io::read(&from, &mut buffer) {
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&from, PollFlags::IN)], None)),
                Ok(read @ 1..) if sender.blocking_send(Ok(Bytes::copy_from_slice(&buffer[..read]))).is_ok() => {}
                Err(cause) => return drop(sender.blocking_send(Err(cause.into()))),
                Ok(_) => return,
            }
        }
    });
    chunks
}

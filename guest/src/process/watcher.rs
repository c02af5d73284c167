//! One client's view of a command, as a stream of events.

use std::{rc::Rc, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};

use super::{
    command::{Command, State},
    window::Channel,
};
use crate::{
    patrols::sleep_if,
    wire::{Base64, Data, End, Event, Exit, Fault, Reason, Streamed},
};

const MAX_CHUNK_BYTES: usize = 32 << 10;

pub struct Watcher {
    command: Rc<Command>,
    /// Its key among the command's cursors.
    id: u64,
    /// Whether it gets Godel's additions to the events.
    extended: bool,
    next: Next,
}

#[derive(Clone, Copy)]
enum Next {
    Start { offset: u64 },
    Output { offset: u64 },
    Nothing,
}

impl Watcher {
    /// A client that names no offset is one of E2B's. Its SDK makes a command's result of this
    /// stream alone, so the output begins as early as it can. A terminal's begins with what nobody
    /// was sent, because a screen would show the rest twice.
    pub fn attach(command: Rc<Command>, from_offset: Option<u64>) -> Result<Self, Fault> {
        let offset = from_offset.unwrap_or(if command.state().size.is_some() { command.state().sent } else { 0 });
        command.state().check_offset(offset)?;
        let id = command.state().cursors.last_key_value().map_or(0, |(last, _)| last + 1);
        command.change(|state| _ = state.cursors.insert(id, offset));
        Ok(Self { command, id, extended: from_offset.is_some(), next: Next::Start { offset } })
    }

    pub fn events(self, keepalive: Option<Duration>) -> impl Stream<Item = Streamed> {
        let greeting = self.extended.then_some(Event::Keepalive {});
        let events = stream::unfold(self, move |mut watcher| async move {
            // E2B's clients need the start to come first.
            let keepalive = keepalive.filter(|_| !matches!(watcher.next, Next::Start { .. }));
            let event = tokio::select! {
                event = watcher.next_event() => event?,
                () = sleep_if(keepalive) => Event::Keepalive {},
            };
            Some((event, watcher))
        });
        stream::iter(greeting).chain(events).map(|event| Streamed { event })
    }

    pub async fn next_event(&mut self) -> Option<Event> {
        match self.next {
            Next::Start { offset } => {
                self.command.until(|state| state.pid.is_some() || state.exit.is_some()).await;
                self.next = Next::Output { offset };
                Some(Event::Start { pid: self.command.state().pid.map_or(0, |pid| pid.as_raw_pid()) })
            }
            Next::Output { offset } => {
                let has_news = |state: &State| state.window.end() > offset.max(state.window.start());
                self.command.until(|state| has_news(state) || state.exit.is_some()).await;
                self.admit_gap(offset).or_else(|| self.take_output(offset)).map(Event::Data).or_else(|| {
                    self.next = Next::Nothing;
                    self.command.state().exit.clone().map(|exit| Event::End(self.end(exit)))
                })
            }
            Next::Nothing => None,
        }
    }

    /// E2B's events have no offsets to show that output is missing.
    fn admit_gap(&mut self, offset: u64) -> Option<Data> {
        let start = self.command.state().window.start();
        let missed = start.checked_sub(offset).filter(|missed| *missed > 0 && !self.extended)?;
        self.advance(start);
        let notice = format!("godel: {missed} bytes of output were dropped before they were read\n");
        Some(Data { stderr: Some(Base64(notice.into())), ..Data::default() })
    }

    fn advance(&mut self, offset: u64) {
        self.command.change(|state| {
            state.cursors.insert(self.id, offset);
            state.sent = state.sent.max(offset);
        });
        self.next = Next::Output { offset };
    }

    fn take_output(&mut self, offset: u64) -> Option<Data> {
        let state = self.command.state();
        let offset = offset.max(state.window.start());
        let (channel, bytes) = state.window.read(offset, MAX_CHUNK_BYTES)?;
        let end = offset + bytes.len() as u64;
        let on = |wanted| (channel == wanted).then(|| Base64(Bytes::copy_from_slice(bytes)));
        let offset = self.extended.then_some(offset);
        let data = Data { stdout: on(Channel::Stdout), stderr: on(Channel::Stderr), pty: on(Channel::Pty), offset };
        drop(state);
        self.advance(end);
        Some(data)
    }

    fn end(&self, exit: Exit) -> End {
        let exited = !matches!(exit.reason, Reason::Signalled | Reason::Timeout);
        let status = exit.message.clone().unwrap_or_else(|| format!("exit status {}", exit.code));
        End {
            exit_code: if exited { exit.code } else { -1 },
            exited,
            error: (exit.code != 0).then(|| status.clone()),
            status,
            godel: self.extended.then_some(exit),
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.command.change(|state| _ = state.cursors.remove(&self.id));
    }
}

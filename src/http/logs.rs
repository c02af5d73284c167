//! An agent's output: its job's attempts in order or, if it has no job, all its execs.

use std::sync::Arc;

use async_stream::try_stream;
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt, future::ready, stream};
use godel_events::{AgentId, Error, Exit, TaskId};
use godel_projections::{AgentView, Projections};
use godel_providers::Channel;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Frame, Note,
    agents::latest,
    answers::{Octets, kept_alive},
    ask::{Ask, flag, number, scoped_query},
    detached, execs,
    failure::Answer,
};
use crate::node::Node;

scoped_query!(Reading {
    /// Only this exec's output.
    exec: Option<TaskId>,
    /// Leaves out the execs before this one.
    from: Option<TaskId>,
    /// Leaves out so many bytes of the first exec, counting both of its streams.
    #[serde(default, deserialize_with = "number")]
    offset: u64,
    /// Goes on until the agent, or the one exec, has ended.
    #[serde(default, deserialize_with = "flag")]
    follow: bool,
    /// Only this stream's bytes, without frames.
    stream: Option<Plain>,
});

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Plain {
    Stdout,
    Stderr,
}

pub async fn read(ask: Ask<Reading>) -> Answer<Octets> {
    let agent = ask.agent().await?;
    let Reading { exec: only, from, offset, follow, stream: plain, .. } = ask.query;
    for exec in only.iter().chain(&from) {
        execs::find(&ask.node, &agent, exec).await?;
    }
    let states = states(ask.node.projections.clone(), agent.id.clone());
    let output = Log { node: ask.node, agent, follow }.frames(only, from, offset);
    let Some(plain) = plain else {
        let frames = until_end(stream::select(detached::stream(states), detached::stream(output)))
            .map_ok(|frame| frame.encode());
        return Ok(Octets(kept_alive(frames, Frame::Note(Note::Idle).encode())));
    };
    let bytes = output.try_filter_map(move |frame| {
        ready(Ok(match (frame, plain) {
            (Frame::Output(Channel::Stdout, bytes), Plain::Stdout) => Some(bytes),
            (Frame::Output(Channel::Stderr, bytes), Plain::Stderr) => Some(bytes),
            _ => None,
        }))
    });
    Ok(Octets(bytes.boxed()))
}

trait Frames: Stream<Item = Result<Frame, Error>> + Send + 'static {}
impl<S: Stream<Item = Result<Frame, Error>> + Send + 'static> Frames for S {}

struct Log {
    node: Arc<Node>,
    agent: AgentView,
    follow: bool,
}

impl Log {
    fn frames(self, only: Option<TaskId>, from: Option<TaskId>, offset: u64) -> impl Frames {
        try_stream! {
            let output = match only {
                Some(exec) => self.frames_of(exec, offset).boxed(),
                None => self.frames_of_all(from, offset).boxed(),
            };
            for await frame in output {
                yield frame?;
            }
            yield Frame::Note(Note::End { agent: latest(&self.node.projections, &self.agent.id).await?.into() });
        }
    }

    fn frames_of_all(&self, from: Option<TaskId>, mut offset: u64) -> impl Stream<Item = Result<Frame, Error>> {
        try_stream! {
            let projections = &self.node.projections;
            let mut watch = projections.watch_agent(&self.agent.id);
            let mut passed = None;
            loop {
                // Read first: an agent that had ended by then has no exec that the list lacks.
                let agent = latest(projections, &self.agent.id).await?;
                let mut execs = projections.execs(&agent.id).await?;
                execs.retain(|exec| exec.id.is_job() || agent.argv.is_none());
                let first = || execs.iter().position(|exec| Some(&exec.id) == from.as_ref()).unwrap_or(0);
                for exec in execs.iter().skip(passed.unwrap_or_else(first)) {
                    for await frame in self.frames_of(exec.id.clone(), std::mem::take(&mut offset)) {
                        yield frame?;
                    }
                }
                passed = Some(execs.len());
                if agent.state.has_ended() || !self.follow {
                    break;
                }
                watch.changed().await;
            }
        }
    }

    fn frames_of(&self, exec: TaskId, mut offset: u64) -> impl Frames + use<> {
        let (projections, agent) = (self.node.projections.clone(), self.agent.id.clone());
        let exit = detached::future(exit_of(projections, agent, exec.clone(), self.follow)).shared();
        let chunks =
            self.node.outputs.read(&self.agent.team, &self.agent.id, &exec, offset, exit.clone().map(drop).boxed());
        try_stream! {
            yield Frame::Note(Note::Exec { exec: exec.clone(), offset });
            for await chunk in chunks {
                let chunk = chunk?;
                if chunk.offset > offset {
                    yield Frame::Note(Note::Gap { bytes: chunk.offset - offset });
                }
                offset = chunk.end();
                yield Frame::Output(chunk.channel, chunk.bytes);
            }
            if let Some(exit) = exit.await? {
                yield Frame::Note(Note::Exit { exec, exit });
            }
        }
    }
}

async fn exit_of(projections: Projections, agent: AgentId, exec: TaskId, wait: bool) -> Result<Option<Exit>, Error> {
    let mut watch = projections.watch_agent(&agent);
    loop {
        let exit = projections.exec(&agent, &exec).await?.and_then(|exec| exec.exit);
        if exit.is_some() || !wait {
            return Ok(exit);
        }
        watch.changed().await;
    }
}

fn states(projections: Projections, agent: AgentId) -> impl Frames {
    try_stream! {
        let (mut watch, mut told) = (projections.watch_agent(&agent), None);
        loop {
            let agent = latest(&projections, &agent).await?;
            let state = Some((agent.state, agent.reason.clone(), agent.restart_at));
            if state != told {
                told = state;
                yield Frame::Note(Note::Agent { agent: agent.into() });
            }
            watch.changed().await;
        }
    }
}

fn until_end(frames: impl Frames) -> impl Frames {
    try_stream! {
        for await frame in frames {
            let is_last = matches!(frame, Ok(Frame::Note(Note::End { .. })));
            yield frame?;
            if is_last {
                break;
            }
        }
    }
}

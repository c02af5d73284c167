//! A command's life: the wait for the thaw, its output, its timeout and its end.

use std::{future, rc::Rc, time::Duration};

use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::task::{spawn_local, yield_now};

use super::{
    command::{Command, type_eof},
    exit::{self, Shortages},
    launch::{Child, Output},
    window::Channel,
};
use crate::{lease::Phase, server::Sandbox, wire::Exit};

const READ_BYTES: usize = 64 << 10;
/// More than a terminal can buffer. Unlike a pipe, it does not tell how much it holds.
const TERMINAL_BYTES: u64 = 128 << 10;

pub async fn supervise(sandbox: Rc<Sandbox>, command: Rc<Command>, timeout: Option<Duration>) {
    let exit = match start(&sandbox, &command).await {
        Ok((child, before)) => attend(&sandbox, &command, child, before, timeout).await,
        Err(exit) => exit,
    };
    command.end(exit);
    sandbox.commands.retire(&command);
}

async fn start(sandbox: &Sandbox, command: &Command) -> Result<(Child, Shortages), Exit> {
    let is_admitted = tokio::select! {
        biased;
        () = command.until(|state| state.interrupted.is_some() || state.is_abandoned()) => {
            return Err(exit::signalled(command.state().interrupted.unwrap_or(Signal::KILL).as_raw()));
        }
        is_admitted = sandbox.lease.admits() => is_admitted,
    };
    if !is_admitted {
        return Err(exit::not_started(126, "the sandbox was stopped before the command could start"));
    }
    let before = Shortages::of(sandbox);
    Ok((sandbox.launcher.launch(sandbox, command)?, before))
}

async fn attend(
    sandbox: &Sandbox,
    command: &Command,
    child: Child,
    before: Shortages,
    timeout: Option<Duration>,
) -> Exit {
    let Child { tree, mut status, outputs, input, mut report } = child;
    let terminal = outputs.iter().find(|output| output.channel == Channel::Pty).map(|output| output.port.clone());
    let unfed = terminal.clone().filter(|_| !command.wants_input);
    command.change(|state| (state.pid, state.input, state.terminal) = (Some(tree.leader), input, terminal));
    if let Some(terminal) = unfed {
        type_eof(&terminal, false).await;
    }

    let relay_all = async {
        report.wait().await;
        sandbox.patrols.request();
        join_all(outputs.iter().map(|output| relay(output, command))).await;
        future::pending().await
    };
    let overdue = async {
        match timeout {
            Some(timeout) => sandbox.lease.run_for(timeout).await,
            None => future::pending().await,
        }
    };
    let ended = tokio::select! {
        biased;
        status = &mut status => status.map_err(|_| exit::signalled(libc::SIGKILL)),
        () = overdue => Err(exit::timed_out(timeout.unwrap_or_default())),
        () = command.until(|state| state.is_abandoned()) => Err(exit::signalled(libc::SIGKILL)),
        never = relay_all => never,
    };
    command.change(|state| state.is_over = true);
    if ended.is_err() {
        tree.kill(&sandbox.workload).await;
    }
    for output in outputs {
        drain(&output, command);
        spawn_local(discard(output));
    }
    // What it left behind needs watching too.
    sandbox.patrols.request();
    match (report.failure(), ended) {
        (Some(exit), _) | (None, Err(exit)) => exit,
        (None, Ok(status)) => {
            let was_killed =
                command.state().interrupted == Some(Signal::KILL) || sandbox.lease.phase() >= Phase::Killing;
            exit::judge(sandbox, status, before, was_killed).await
        }
    }
}

async fn relay(output: &Output, command: &Command) {
    loop {
        command.make_room().await;
        let Some(bytes) = output.port.read(READ_BYTES).await else { return };
        command.emit(output.channel, &bytes);
        drop(bytes);
        yield_now().await;
    }
}

/// Takes what was written before the command ended, even into a full window.
fn drain(output: &Output, command: &Command) {
    let waiting = rustix::io::ioctl_fionread(&*output.port).unwrap_or_default();
    let mut left = if output.channel == Channel::Pty { TERMINAL_BYTES } else { waiting };
    while left > 0
        && let Some(bytes) = output.port.read_now(READ_BYTES)
    {
        command.emit(output.channel, &bytes);
        left = left.saturating_sub(bytes.len() as u64);
    }
}

/// Processes that outlive their command may go on writing.
async fn discard(output: Output) {
    while output.port.read(READ_BYTES).await.is_some() {
        yield_now().await;
    }
}

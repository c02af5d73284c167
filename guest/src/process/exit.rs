//! Why a command ended.

use std::{fmt, time::Duration};

use rustix::process::WaitStatus;

use crate::{
    patrols::Kills,
    server::Sandbox,
    wire::{Exit, Reason},
};

const KILLED: i32 = 128 + libc::SIGKILL;
/// File systems refuse writes a little before the last block.
const NEARLY_FULL_BYTES: u64 = 256 << 10;
const MAX_MESSAGE_BYTES: usize = 512;

/// What the sandbox has run short of, so far.
#[derive(Clone, Copy)]
pub struct Shortages {
    kills: Kills,
    disk_is_full: bool,
}

impl Shortages {
    pub fn of(sandbox: &Sandbox) -> Self {
        let mut kills = sandbox.patrols.kills();
        kills.memory += sandbox.workload.oom_kills();
        let disk = rustix::fs::statvfs(&sandbox.places.home);
        Self {
            kills,
            disk_is_full: disk.is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < NEARLY_FULL_BYTES),
        }
    }
}

/// A command that fails is taken to have failed of a shortage that arose while it ran, because the
/// victim may have been its child. `was_killed` says that a client or a stop sent it KILL.
pub async fn judge(sandbox: &Sandbox, status: WaitStatus, before: Shortages, was_killed: bool) -> Exit {
    let plain = match status.terminating_signal() {
        Some(number) => signalled(number),
        None => Exit { code: status.exit_status().unwrap_or_default(), reason: Reason::Exited, message: None },
    };
    let is_victim = plain.code == KILLED;
    if plain.code == 0 || (is_victim && was_killed) || (plain.reason == Reason::Signalled && !is_victim) {
        return plain;
    }
    sandbox.patrols.finished().await;
    let now = Shortages::of(sandbox);
    // A kill that explains one command's end does not also explain another's ordinary failure.
    let explained = sandbox.commands.explained.get();
    let is_new = |count: fn(Kills) -> u64| {
        count(now.kills) > count(before.kills) && (is_victim || count(now.kills) > count(explained))
    };
    let (reason, message) = if is_new(|kills| kills.memory) {
        (Reason::OutOfMemory, "the sandbox ran out of memory; give the agent more with --memory")
    } else if is_new(|kills| kills.disk) || (now.disk_is_full && !before.disk_is_full) {
        (Reason::OutOfDisk, "the sandbox ran out of disk space; give the agent more with --disk")
    } else {
        return plain;
    };
    sandbox.commands.explained.set(now.kills);
    because(plain.code, reason, message)
}

pub fn signalled(number: i32) -> Exit {
    because(128 + number, Reason::Signalled, format_args!("ended by signal {number}"))
}

pub fn timed_out(limit: Duration) -> Exit {
    because(124, Reason::Timeout, format_args!("timed out after {limit:?}"))
}

pub fn not_started(code: i32, message: impl fmt::Display) -> Exit {
    because(code, Reason::NotStarted, message)
}

fn because(code: i32, reason: Reason, message: impl fmt::Display) -> Exit {
    let message = message.to_string();
    Exit { code, reason, message: Some(message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned()) }
}

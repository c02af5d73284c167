//! The user's terminal, and what kind of stdin there is.

use std::io::{self, IsTerminal};

use godel_events::Terminal;
use rustix::{
    fs::{FileType, fstat, stat},
    process::getpgrp,
    termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr},
};

pub fn size() -> Terminal {
    let window = tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stdin()));
    let window = window.or_else(|_| tcgetwinsize(io::stderr())).ok();
    let window = window.filter(|window| window.ws_col > 0 && window.ws_row > 0);
    window.map_or(Terminal { cols: 80, rows: 24 }, |window| Terminal { cols: window.ws_col, rows: window.ws_row })
}

/// False for /dev/null, and for the terminal of a background job, which reading it would stop.
pub fn has_input() -> bool {
    if io::stdin().is_terminal() {
        return tcgetpgrp(io::stdin()).map_or(true, |foreground| foreground == getpgrp());
    }
    fstat(io::stdin()).is_ok_and(|stdin| {
        let is_device = FileType::from_raw_mode(stdin.st_mode) == FileType::CharacterDevice;
        !(is_device && stat("/dev/null").is_ok_and(|null| null.st_rdev == stdin.st_rdev))
    })
}

/// While it lives, every key goes to the command as it is typed.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> Option<Self> {
        let before = tcgetattr(io::stdin()).ok().filter(|_| has_input())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        tcsetattr(io::stdin(), OptionalActions::Now, &self.0).ok();
    }
}

/// While it lives, Ctrl-C leaves no `^C`, which would move the cursor under a display that redraws itself.
pub struct QuietControls;

impl QuietControls {
    pub fn begin() -> Option<Self> {
        if Self::echo(false) { Some(Self) } else { None }
    }

    /// Says whether that changed anything. Other modes are left alone, since a pager may be setting them.
    fn echo(is_on: bool) -> bool {
        let is_foreground = tcgetpgrp(io::stderr()).is_ok_and(|foreground| foreground == getpgrp());
        let modes = tcgetattr(io::stderr()).ok().filter(|it| it.local_modes.contains(LocalModes::ECHOCTL) != is_on);
        modes.filter(|_| is_foreground).is_some_and(|mut modes| {
            modes.local_modes.set(LocalModes::ECHOCTL, is_on);
            tcsetattr(io::stderr(), OptionalActions::Now, &modes).is_ok()
        })
    }
}

impl Drop for QuietControls {
    fn drop(&mut self) {
        Self::echo(true);
    }
}

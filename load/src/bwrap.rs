//! The leanest baseline for sandboxes: bubblewrap, with new namespaces and the host's system folders.

use std::{
    fs,
    process::{Command, Stdio},
};

use anyhow::Result;

use crate::{
    host::SYSTEM_FOLDERS,
    program::{Output, first_byte_of},
};

pub fn run(argv: &[&str]) -> Result<Output> {
    let mut bwrap = Command::new("bwrap");
    bwrap.args(["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]);
    for folder in SYSTEM_FOLDERS {
        match fs::read_link(folder) {
            Ok(target) => bwrap.arg("--symlink").arg(target).arg(folder),
            Err(_) => bwrap.args(["--ro-bind-try", folder, folder]),
        };
    }
    bwrap.args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--"]);
    first_byte_of(bwrap.args(argv).stdin(Stdio::null()))
}

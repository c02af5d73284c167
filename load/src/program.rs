//! Running another program.

use std::{
    io::Read,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

/// How long its first byte took, and all of it.
pub type Output = (Duration, Vec<u8>);

/// Runs a command to its end.
pub fn first_byte_of(command: &mut Command) -> Result<Output> {
    let (began, mut output) = (Instant::now(), vec![0]);
    let mut child = command.stdout(Stdio::piped()).spawn().with_context(|| format!("cannot run {command:?}"))?;
    let mut stdout = child.stdout.take().context("no stdout")?;
    let first = stdout.read_exact(&mut output).map(|()| began.elapsed());
    stdout.read_to_end(&mut output)?;
    ensure!(child.wait()?.success(), "{command:?} failed");
    Ok((first?, output))
}

/// Its stdout, if it succeeds. Ctrl-C does not reach it.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.process_group(0).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

//! A command between `fork` and `exec`, and its report if it gets no further.

use std::{
    convert::Infallible,
    ffi::{CString, c_char},
    io, mem,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
    ptr,
};

use rustix::{
    fs::{Mode, OFlags, open},
    process::{self, DumpableBehavior, Resource, Rlimit, setrlimit},
    stdio,
};

use super::exit::not_started;
use crate::{Account, Workload, port::Port, wire::Exit};

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

/// An array of C strings that ends in a null pointer.
pub struct Strings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl Strings {
    pub fn new(strings: impl Iterator<Item = String>) -> io::Result<Self> {
        let owned: Result<Vec<_>, _> = strings.map(CString::new).collect();
        let owned = owned.map_err(|_| io::Error::other("an argument or an environment variable holds a NUL byte"))?;
        Ok(Self { pointers: owned.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect(), _owned: owned })
    }
}

/// All that the child needs, made before the fork because it may not allocate.
pub struct Plan {
    pub argv: Strings,
    pub env: Strings,
    pub account: &'static Account,
    pub cwd: CString,
    pub stdio: [OwnedFd; 3],
    pub has_terminal: bool,
    pub mark: Option<u64>,
    pub open_files: Rlimit,
}

#[derive(Clone, Copy)]
enum Step {
    Prepare,
    ChangeDirectory,
    Execute,
}

impl Plan {
    pub fn carry_out(&self, workload: &dyn Workload, reporter: BorrowedFd<'_>) -> ! {
        let Err((step, cause)) = self.execute(workload, reporter);
        let errno = cause.raw_os_error().and_then(|errno| errno.try_into().ok()).unwrap_or_default();
        let _ = rustix::io::write(reporter, &[step as u8, errno]);
        // SAFETY: it ends the child without running any of the guest's code.
        unsafe { libc::_exit(126) }
    }

    fn execute(&self, workload: &dyn Workload, reporter: BorrowedFd<'_>) -> Result<Infallible, (Step, io::Error)> {
        self.prepare(workload, reporter).map_err(|cause| (Step::Prepare, cause))?;
        process::chdir(&*self.cwd).map_err(|cause| (Step::ChangeDirectory, cause.into()))?;
        // SAFETY: both arrays end in null and outlive the call, and the child has no other thread.
        unsafe {
            environ = self.env.pointers.as_ptr();
            libc::execvp(self.argv.pointers[0], self.argv.pointers.as_ptr());
        }
        Err((Step::Execute, io::Error::last_os_error()))
    }

    fn prepare(&self, workload: &dyn Workload, reporter: BorrowedFd<'_>) -> io::Result<()> {
        process::setsid()?;
        if self.mark.is_some() {
            setrlimit(Resource::Locks, Rlimit { current: self.mark, maximum: self.mark })?;
        }
        setrlimit(Resource::Nofile, self.open_files)?;
        workload.enter()?;
        stdio::dup2_stdin(&self.stdio[0])?;
        stdio::dup2_stdout(&self.stdio[1])?;
        stdio::dup2_stderr(&self.stdio[2])?;
        if self.has_terminal {
            process::ioctl_tiocsctty(stdio::stdin())?;
        }
        self.account.take_on(self.has_terminal)?;
        close_all_but(reporter)?;
        reset_signals();
        // Its own files in /proc are closed to it until now, when it holds nothing of the guest's.
        process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        if let Ok(score) = open(c"/proc/self/oom_score_adj", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty()) {
            let _ = rustix::io::write(score, b"1000");
        }
        Ok(())
    }
}

/// The standard streams stay too.
fn close_all_but(kept: BorrowedFd<'_>) -> io::Result<()> {
    let kept = kept.as_raw_fd();
    for (first, last) in [(3, kept - 1), (kept + 1, i32::MAX)] {
        // SAFETY: the child uses none of them again.
        if first <= last && unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// By system call, because libc will not touch the signals that it reserves.
fn reset_signals() {
    let default_action = [0u64; 4];
    // SAFETY: a zeroed action is the default one, and a zeroed set is empty.
    unsafe {
        for signal in 1..=libc::SIGRTMAX() {
            libc::syscall(libc::SYS_rt_sigaction, signal, default_action.as_ptr(), ptr::null::<()>(), size_of::<u64>());
        }
        libc::sigprocmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut());
    }
}

/// A pipe that `exec` closes, or on which the child tells which step failed and why.
pub struct Report {
    pipe: Port,
    said: Option<Vec<u8>>,
    program: String,
    cwd: String,
}

impl Report {
    pub fn new(pipe: OwnedFd, program: &str, cwd: &str) -> io::Result<Self> {
        Ok(Self { pipe: Port::new(pipe)?, said: None, program: program.into(), cwd: cwd.into() })
    }

    pub async fn wait(&mut self) {
        self.said = self.pipe.read(2).await;
    }

    /// Call it once the child has ended.
    pub fn failure(self) -> Option<Exit> {
        let [step, errno] = *self.said.or_else(|| self.pipe.read_now(2))? else { return None };
        let (program, cause) = (&self.program, io::Error::from_raw_os_error(errno.into()));
        Some(if step == Step::ChangeDirectory as u8 {
            let cwd = if self.cwd.is_empty() { "the working directory" } else { &self.cwd };
            not_started(126, format_args!("cannot run {program} in {cwd}: {cause}"))
        } else if step == Step::Execute as u8 && cause.kind() == io::ErrorKind::NotFound {
            let fix = match program.contains(' ') {
                true => "give a line of shell to `sh -c`",
                false => "bring it in with `--tool`, `--repo`, `--volume` or a template",
            };
            not_started(127, format_args!("{program}: command not found in the sandbox; {fix}"))
        } else {
            cannot_run(program, &cause)
        })
    }
}

pub fn cannot_run(program: &str, cause: &io::Error) -> Exit {
    if cause.kind() == io::ErrorKind::WouldBlock {
        not_started(126, format_args!("cannot run {program}: the sandbox has reached its limit on processes"))
    } else {
        not_started(126, format_args!("cannot run {program}: {cause}"))
    }
}

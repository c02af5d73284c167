//! Collects every process that ends, orphans included.

use std::{
    cell::RefCell,
    collections::HashMap,
    io, mem,
    os::fd::{FromRawFd, OwnedFd},
    ptr,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};

use rustix::process::{Pid, WaitOptions, WaitStatus, wait};
use tokio::{
    sync::{Notify, oneshot},
    task::yield_now,
};

use crate::port::Port;

static REAPING_THREAD: AtomicI32 = AtomicI32::new(0);

pub struct Reaper {
    /// SIGCHLD, read from a descriptor so that a flood of them cannot starve the guest.
    signals: Port,
    awaited: RefCell<HashMap<Pid, oneshot::Sender<WaitStatus>>>,
    reaped: Notify,
}

impl Reaper {
    pub fn new() -> io::Result<Self> {
        REAPING_THREAD.store(rustix::thread::gettid().as_raw_pid(), Relaxed);
        // SAFETY: the set is initialised before use, the handler makes only system calls, and
        // nothing else owns the new descriptor.
        let signals = unsafe {
            let mut set = mem::zeroed();
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, libc::SIGCHLD);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut());
            libc::signal(libc::SIGCHLD, pass_on as extern "C" fn(i32) as libc::sighandler_t);
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC) {
                -1 => return Err(io::Error::last_os_error()),
                fd => OwnedFd::from_raw_fd(fd),
            }
        };
        Ok(Self { signals: Port::new(signals)?, awaited: RefCell::default(), reaped: Notify::new() })
    }

    /// Call it straight after the fork, before anything is awaited.
    pub fn expect(&self, child: Pid) -> oneshot::Receiver<WaitStatus> {
        let (ended, status) = oneshot::channel();
        self.awaited.borrow_mut().insert(child, ended);
        status
    }

    /// The first process of each running command.
    pub fn expected(&self) -> Vec<Pid> {
        self.awaited.borrow().keys().copied().collect()
    }

    pub async fn next_reaped(&self) {
        self.reaped.notified().await;
    }

    /// Returns only on failure.
    pub async fn reap(&self) -> io::Result<()> {
        while self.signals.read(size_of::<libc::signalfd_siginfo>()).await.is_some() {
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                if let Some(ended) = self.awaited.borrow_mut().remove(&pid) {
                    let _ = ended.send(status);
                }
                self.reaped.notify_waiters();
                // Orphans may be made as fast as they are reaped.
                yield_now().await;
            }
            yield_now().await;
        }
        Err(io::Error::other("cannot learn when children end"))
    }
}

/// A thread that is older than the reaper does not block SIGCHLD, and would swallow it.
extern "C" fn pass_on(signal: i32) {
    // SAFETY: no memory is involved.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), REAPING_THREAD.load(Relaxed), signal) };
}

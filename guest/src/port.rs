//! A descriptor that is waited for and never blocked on: a pipe, a terminal, a timer.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use rustix::{buffer::spare_capacity, io::Errno};
use tokio::io::unix::AsyncFd;

pub struct Port(AsyncFd<OwnedFd>);

impl Port {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&fd, true)?;
        // SAFETY: the descriptor is owned, and nothing replaces or closes it while it is registered.
        Ok(Self(unsafe { AsyncFd::register(fd) }?))
    }

    /// `None` at the end. It holds no buffer while it waits.
    pub async fn read(&self, max_bytes: usize) -> Option<Vec<u8>> {
        loop {
            let mut guard = self.0.readable().await.ok()?;
            match self.try_read(max_bytes) {
                Err(Errno::AGAIN) if !guard.ready().is_read_closed() => guard.clear_ready(),
                read => return read.ok().filter(|bytes| !bytes.is_empty()),
            }
        }
    }

    /// Returns when something new has arrived, and leaves it for the caller to read to its end.
    pub async fn stirred(&self) {
        match self.0.readable().await {
            Ok(mut guard) => guard.clear_ready(),
            Err(_) => std::future::pending().await,
        }
    }

    /// `None` if nothing is waiting.
    pub fn read_now(&self, max_bytes: usize) -> Option<Vec<u8>> {
        self.try_read(max_bytes).ok().filter(|bytes| !bytes.is_empty())
    }

    /// How many bytes it took. `None` once nobody reads.
    pub async fn write(&self, bytes: &[u8]) -> Option<usize> {
        loop {
            let mut guard = self.0.writable().await.ok()?;
            match rustix::io::write(self, bytes) {
                Err(Errno::AGAIN) if !guard.ready().is_write_closed() => guard.clear_ready(),
                written => return written.ok(),
            }
        }
    }

    fn try_read(&self, max_bytes: usize) -> Result<Vec<u8>, Errno> {
        let mut bytes = Vec::with_capacity(max_bytes);
        rustix::io::read(self, spare_capacity(&mut bytes))?;
        Ok(bytes)
    }
}

impl AsFd for Port {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

//! Slow work, on threads that last only as long as it does, so that the lease always ends on time.

use std::{io, thread};

use tokio::sync::oneshot;

/// The work begins at once, and goes on if the future is dropped.
pub fn spawn<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
    work: F,
) -> io::Result<impl Future<Output = Option<T>> + use<T, F>> {
    let (done, result) = oneshot::channel();
    thread::Builder::new().spawn(move || drop(done.send(work())))?;
    Ok(async { result.await.ok() })
}

/// For work that must be done even when the host has no thread to spare.
pub async fn surely<T: Default + Send + 'static>(work: impl FnOnce() -> T + Clone + Send + 'static) -> T {
    match spawn(work.clone()) {
        Ok(result) => result.await.unwrap_or_default(),
        Err(_) => work(),
    }
}

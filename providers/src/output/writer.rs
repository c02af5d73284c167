//! Takes an exec's output from its guest, stores it, and tells the guest what it may forget.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures_util::{Stream, TryStreamExt};
use godel_events::{Error, Exit, Size};
use tokio::{runtime::Handle, sync::watch, time};

use super::{Chunk, content::Content, log::Log};
use crate::{GuestError, Progress};

/// The longest that output stays in memory, however little of it there is.
pub(super) const SEAL_AFTER: Duration = Duration::from_secs(10);
/// Well above a guest's window. It bounds the node's memory and disk when a guest ignores that.
const MAX_UNACKNOWLEDGED_BYTES: u64 = 4 << 20;
const MAX_TAIL_SEGMENTS: u8 = 16;
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// Safe to drop at any moment: the next one resumes from what is stored.
pub(crate) struct Writer {
    log: Arc<Log>,
    keep: Size,
    acknowledged: watch::Sender<u64>,
}

impl Writer {
    pub(super) async fn open(log: Arc<Log>, keep: Size) -> Self {
        persist(&log, || log.load()).await;
        let acknowledged = watch::Sender::new(log.content.borrow().stored_end());
        Self { log, keep, acknowledged }
    }

    /// The offset before which nothing is needed from the guest.
    pub fn resume_at(&self) -> u64 {
        *self.acknowledged.borrow()
    }

    /// Returns, with the exit or the guest's failure, only when all that arrived is durable.
    pub async fn record<Acknowledged: Future<Output = Result<(), GuestError>>>(
        self,
        progress: impl Stream<Item = Result<Progress, GuestError>>,
        acknowledge: impl Fn(u64) -> Acknowledged,
    ) -> Result<Exit, GuestError> {
        let (still_open, closed) = watch::channel(());
        let conversation = async {
            let _still_open = still_open;
            tokio::select! {
                biased;
                outcome = self.receive(progress) => outcome,
                Err(error) = self.release(acknowledge) => Err(error),
            }
        };
        let (outcome, ()) = tokio::join!(conversation, self.store(closed));
        self.log.trim(self.keep.bytes()).await;
        outcome
    }

    async fn receive(&self, progress: impl Stream<Item = Result<Progress, GuestError>>) -> Result<Exit, GuestError> {
        let mut progress = pin!(progress);
        loop {
            match progress.try_next().await? {
                Some(Progress::Output { offset, channel, bytes }) => {
                    self.log.content.send_modify(|content| content.append(Chunk { offset, channel, bytes }));
                }
                Some(Progress::Exited(exit)) => return Ok(exit),
                None => return Err(GuestError::Unreachable("the output ended before the command did".into())),
            }
            let end = self.log.content.borrow().end();
            _ = self.acknowledged.subscribe().wait_for(|&at| end.saturating_sub(at) <= MAX_UNACKNOWLEDGED_BYTES).await;
            self.until(|content| !content.tail_fills(MAX_TAIL_SEGMENTS)).await;
        }
    }

    /// Seals segments as they fall due, and all the rest once `closed` has lost its sender.
    async fn store(&self, mut closed: watch::Receiver<()>) {
        let due = async || {
            self.until(Content::has_tail).await;
            _ = time::timeout(SEAL_AFTER, self.until(|content| content.tail_fills(1))).await;
        };
        loop {
            tokio::select! {
                () = due() => {}
                _ = closed.changed() => {}
            }
            if closed.has_changed().is_err() && !self.log.content.borrow().has_tail() {
                return;
            }
            persist(&self.log, || self.log.seal()).await;
        }
    }

    /// A slow reader delays only acknowledgements. That holds the command back, and yet its end is
    /// still heard, so a reader that has stalled cannot keep an agent from stopping.
    async fn release<Acknowledged: Future<Output = Result<(), GuestError>>>(
        &self,
        acknowledge: impl Fn(u64) -> Acknowledged,
    ) -> Result<Infallible, GuestError> {
        let mut readers = self.log.readers.subscribe();
        // From zero, because an earlier writer may have died between storing and acknowledging.
        let mut stored_end = 0;
        loop {
            self.until(|content| content.stored_end() > stored_end).await;
            stored_end = self.log.content.borrow().stored_end();
            while !self.log.trim(self.keep.bytes()).await {
                _ = readers.changed().await;
            }
            acknowledge(stored_end).await?;
            self.acknowledged.send_replace(stored_end);
        }
    }

    async fn until(&self, holds: impl FnMut(&Content) -> bool) {
        _ = self.log.content.subscribe().wait_for(holds).await;
    }
}

impl Drop for Writer {
    /// The sandbox may be about to go, and its copy of the tail with it.
    fn drop(&mut self) {
        let end = self.log.content.borrow().end();
        let is_stored = move |log: &Log| log.content.borrow().stored_end() >= end;
        if let (false, Ok(runtime)) = (is_stored(&self.log), Handle::try_current()) {
            let log = self.log.clone();
            runtime.spawn(async move { while !is_stored(&log) && log.seal().await.is_ok() {} });
        }
    }
}

/// Tries until it works, as when someone has made room on the disk.
async fn persist<Attempt: Future<Output = Result<(), Error>>>(log: &Log, attempt: impl Fn() -> Attempt) {
    let mut delay = FIRST_RETRY;
    while let Err(error) = attempt().await {
        if delay == FIRST_RETRY {
            tracing::warn!(output = %log.folder, "{error}; the command is held back meanwhile");
        }
        time::sleep(delay).await;
        delay = LONGEST_RETRY.min(2 * delay);
    }
}

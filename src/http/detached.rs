//! Work that goes on while a stalled client keeps its answer from being polled.
//!
//! A query that is left half polled keeps its turn at the read models, and there are few turns.

use futures_util::{Stream, StreamExt};
use godel_events::Error;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

pub fn future<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> impl Future<Output = Result<T, Error>> {
    let task = AbortOnDropHandle::new(tokio::spawn(work));
    async { task.await.map_err(Error::internal)? }
}

/// It stalls only between items, and runs at most two ahead.
pub fn stream<T: Send + 'static>(
    items: impl Stream<Item = Result<T, Error>> + Send + 'static,
) -> impl Stream<Item = Result<T, Error>> {
    let (sender, mut receiver) = mpsc::channel(1);
    let task = future(async move {
        let mut items = std::pin::pin!(items);
        while let Some(item) = items.next().await
            && sender.send(item?).await.is_ok()
        {}
        Ok(())
    });
    async_stream::try_stream! {
        while let Some(item) = receiver.recv().await {
            yield item;
        }
        task.await?;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures_util::{FutureExt, stream::once};
    use tokio::{sync::Semaphore, task::yield_now};

    use super::*;

    #[tokio::test]
    async fn a_stream_that_nobody_reads_keeps_no_turn() {
        let turns = Arc::new(Semaphore::new(0));
        let query = turns.clone().acquire_owned().map(|turn| turn.map(drop).map_err(Error::internal));
        let mut unread = stream(once(query)).boxed();
        assert!(unread.next().now_or_never().is_none());
        yield_now().await;
        turns.add_permits(1);
        yield_now().await;
        assert_eq!(turns.available_permits(), 1);
    }
}

//! Waiting, in ways that Ctrl-C turns into errors, so that everything is cleaned up on the way out.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{
    runtime::Runtime,
    signal::unix::{SignalKind, signal},
    task::JoinHandle,
};

use crate::samples::Samples;

pub const PATIENCE: Duration = Duration::from_secs(120);
const TICK: Duration = Duration::from_millis(5);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("the host has threads to spare"));
static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn catch_interruptions() -> Result<()> {
    let _inside = RUNTIME.enter();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let mut signals = signal(kind)?;
        RUNTIME.spawn(async move { IS_INTERRUPTED.store(signals.recv().await.is_some(), Relaxed) });
    }
    Ok(())
}

/// Fails once the run has been interrupted. Cleaning up must not ask.
pub fn go_on() -> Result<()> {
    ensure!(!IS_INTERRUPTED.load(Relaxed), "interrupted");
    Ok(())
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(work)
}

/// Does `work` so many times, with `width` under way at once, and returns how long each took.
pub fn repeatedly<F: Future<Output = Result<()>>>(count: usize, width: usize, work: impl Fn() -> F) -> Result<Samples> {
    let timed = |_| async {
        let began = go_on().map(|()| Instant::now())?;
        work().await.map(|()| began.elapsed())
    };
    block_on(stream::iter(0..count).map(timed).buffer_unordered(width).try_collect::<Vec<_>>()).map(Samples::from_iter)
}

pub fn in_background(work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
    RUNTIME.spawn(work)
}

pub fn until(what: &str, is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    at_most(PATIENCE, what, is_done)
}

pub fn at_most(patience: Duration, what: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !is_done()? {
        go_on()?;
        ensure!(began.elapsed() < patience, "waited {patience:?} for {what}");
        thread::sleep(TICK);
    }
    Ok(())
}

pub fn pause(span: Duration) -> Result<()> {
    let began = Instant::now();
    until("time to pass", || Ok(began.elapsed() >= span))
}

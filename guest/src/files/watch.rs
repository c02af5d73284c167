//! Watching folders for clients, who read a stream or ask from time to time.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    io,
    rc::Rc,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    task::spawn_local,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Places, changes::Changes, job, manage::on_path};
use crate::{
    patrols::sleep_if,
    port::Port,
    wire::{Change, ChangeList, Code, Fault, WatchEvent, WatchRequest, WatcherId},
};

/// All sandboxes draw on the host's inotify instances.
const MAX_WATCHES: usize = 32;
/// A watcher that nobody has asked for this long makes way when there is no room for another.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

static SLOTS: Semaphore = Semaphore::const_new(MAX_WATCHES);

struct Watch {
    changes: Arc<Mutex<Changes>>,
    bell: Port,
    doing: String,
    _slot: SemaphorePermit<'static>,
}

impl Watch {
    async fn begin(places: &Places, request: WatchRequest) -> Result<Self, Fault> {
        let full = |_| Fault::new(Code::FailedPrecondition, format_args!("{MAX_WATCHES} watches are open; stop one"));
        let (slot, path) = (SLOTS.try_acquire().map_err(full)?, request.path.clone());
        let (changes, bell) =
            on_path(places, "watch", &path, |root, shown| Changes::watch(root, shown, request)).await?;
        let doing = format!("go on watching {}", places.show(&places.resolve(&path)));
        let bell = Port::new(bell).map_err(|cause| Fault::io(&doing, &cause))?;
        Ok(Self { changes: Arc::new(Mutex::new(changes)), bell, doing, _slot: slot })
    }

    async fn with<T: Send + 'static>(&self, work: fn(&mut Changes) -> io::Result<T>) -> Result<T, Fault> {
        let changes = self.changes.clone();
        job(self.doing.clone(), move || work(&mut changes.lock().unwrap_or_else(PoisonError::into_inner))).await
    }

    /// Waits for changes, unless `keepalive` passes first.
    async fn next_events(&self, keepalive: Option<Duration>) -> Result<Vec<Result<WatchEvent, Fault>>, Fault> {
        tokio::select! {
            () = self.bell.stirred() => {}
            () = sleep_if(keepalive) => return Ok(vec![Ok(WatchEvent::Keepalive {})]),
        }
        let (changes, has_failed) = self.with(|changes| Ok((changes.take()?, changes.has_failed()))).await?;
        let failure = if has_failed { self.with(Changes::take).await.err() } else { None };
        Ok(changes.into_iter().map(WatchEvent::Filesystem).map(Ok).chain(failure.map(Err)).collect())
    }
}

pub async fn watch(
    places: &Places,
    request: WatchRequest,
    keepalive: Option<Duration>,
) -> Result<impl Stream<Item = Result<WatchEvent, Fault>> + use<>, Fault> {
    let batches = stream::try_unfold(Watch::begin(places, request).await?, move |watch| async move {
        Ok::<_, Fault>(Some((stream::iter(watch.next_events(keepalive).await?), watch)))
    });
    Ok(stream::iter([Ok(WatchEvent::Start {})]).chain(batches.try_flatten()))
}

/// The watches that are polled.
#[derive(Default)]
pub struct Watchers {
    open: RefCell<BTreeMap<String, Watcher>>,
    made: Cell<u64>,
}

struct Watcher {
    watch: Rc<Watch>,
    asked_at: Instant,
    /// New folders must be watched as they appear, not when the client next asks.
    _collector: AbortOnDropHandle<()>,
}

impl Watchers {
    pub async fn create(&self, places: &Places, request: WatchRequest) -> Result<WatcherId, Fault> {
        if SLOTS.available_permits() == 0 {
            self.open.borrow_mut().retain(|_, watcher| watcher.asked_at.elapsed() < ABANDONED_AFTER);
        }
        let watch = Rc::new(Watch::begin(places, request).await?);
        let collector = AbortOnDropHandle::new(spawn_local(keep_collecting(watch.clone())));
        self.made.update(|made| made + 1);
        let watcher_id = format!("w{}", self.made.get());
        let watcher = Watcher { watch, asked_at: Instant::now(), _collector: collector };
        self.open.borrow_mut().insert(watcher_id.clone(), watcher);
        Ok(WatcherId { watcher_id })
    }

    /// All that happened before the call is in its answer or an earlier one.
    pub async fn events(&self, WatcherId { watcher_id }: WatcherId) -> Result<ChangeList, Fault> {
        let watch = self.open.borrow_mut().get_mut(&watcher_id).map(|watcher| {
            watcher.asked_at = Instant::now();
            watcher.watch.clone()
        });
        let events: Vec<Change> = watch.ok_or_else(|| unknown(&watcher_id))?.with(Changes::take).await?;
        Ok(ChangeList { events })
    }

    pub fn remove(&self, WatcherId { watcher_id }: WatcherId) -> Result<(), Fault> {
        self.open.borrow_mut().remove(&watcher_id).map(drop).ok_or_else(|| unknown(&watcher_id))
    }
}

async fn keep_collecting(watch: Rc<Watch>) {
    loop {
        watch.bell.stirred().await;
        if watch.with(|changes| Ok(changes.collect())).await == Ok(false) {
            return;
        }
    }
}

fn unknown(id: &str) -> Fault {
    Fault::new(Code::NotFound, format_args!("the sandbox has no watcher {id:?}"))
}

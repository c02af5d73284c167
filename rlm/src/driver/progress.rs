//! Puts the progress of slow work on record, now and then.

use std::{sync::Mutex, time::Duration};

use godel_events::tree::{Progress, Step};
use tokio::time::sleep;

use super::{Run, locked};

const EVERY: Duration = Duration::from_millis(500);

/// The newest progress that is not on record yet.
#[derive(Default)]
pub(super) struct Latest(Mutex<Option<Progress>>);

impl Latest {
    pub fn note(&self, progress: Progress) {
        *locked(&self.0) = Some(progress);
    }
}

impl Run {
    /// Work that is quick leaves no trace.
    pub(super) async fn reporting<T>(&self, latest: &Latest, work: impl Future<Output = T>) -> T {
        let mut shown = None;
        let report = async {
            loop {
                sleep(EVERY).await;
                let Some(progress) = locked(&latest.0).take() else { continue };
                shown = Some(progress.clone());
                self.step(Step::NoteProgress(progress)).await.ok();
            }
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            never = report => never,
        };
        if let Some(last) = shown.filter(|last| last.done < last.total) {
            self.step(Step::NoteProgress(Progress { done: last.total, ..last })).await.ok();
        }
        outcome
    }
}

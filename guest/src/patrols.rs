//! Sends the workload on patrol when it is due, and counts the kills.

use std::{cell::Cell, future, sync::Arc, time::Duration};

use tokio::sync::{Mutex, Notify};

use crate::{Breach, Workload, aside, lease::Lease};

#[derive(Default)]
pub struct Patrols {
    due: Notify,
    /// Locked during a patrol, whose victims may be reaped before it reports them.
    under_way: Mutex<()>,
    kills: Cell<Kills>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kills {
    pub memory: u64,
    pub disk: u64,
}

impl Patrols {
    pub fn request(&self) {
        self.due.notify_one();
    }

    pub fn kills(&self) -> Kills {
        self.kills.get()
    }

    /// Waits for a patrol that is under way.
    pub async fn finished(&self) {
        drop(self.under_way.lock().await);
    }

    /// Never returns.
    pub async fn keep_up(&self, workload: &Arc<dyn Workload>, lease: &Lease) {
        if !workload.needs_patrols() {
            return future::pending().await;
        }
        let mut lease_changes = lease.changes();
        let mut again_in = None;
        loop {
            tokio::select! {
                () = self.due.notified() => {}
                _ = lease_changes.changed() => {}
                () = sleep_if(again_in) => {}
            }
            let _under_way = self.under_way.lock().await;
            let workload = workload.clone();
            let patrol = aside::surely(move || workload.patrol()).await;
            let mut kills = self.kills();
            for (_, breach) in patrol.killed {
                match breach {
                    Breach::Memory => kills.memory += 1,
                    Breach::Disk => kills.disk += 1,
                }
            }
            self.kills.set(kills);
            again_in = patrol.again_in;
        }
    }
}

/// Sleeps for ever without a `span`.
pub async fn sleep_if(span: Option<Duration>) {
    match span {
        Some(span) => tokio::time::sleep(span).await,
        None => future::pending().await,
    }
}

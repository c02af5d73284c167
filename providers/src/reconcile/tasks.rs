//! The tasks that are under way in one sandbox.

use std::{collections::HashSet, sync::Arc, time::Duration};

use godel_events::{Order, Report, Task, TaskId};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{RETRY_AFTER, Site};
use crate::Guest;

/// How long the last output of ended commands may take to be stored.
const DRAINING: Duration = Duration::from_secs(30);

/// Dropping it lets go of the tasks. Commands run on in the guest, and can be taken up again.
#[derive(Default)]
pub(super) struct Tasks {
    begun: HashSet<TaskId>,
    running: JoinSet<()>,
    sandbox_lost: CancellationToken,
}

impl Tasks {
    pub fn begin_new(&mut self, site: &Arc<Site>, guest: &Guest, order: &Arc<Order>) {
        while self.running.try_join_next().is_some() {}
        self.begun.retain(|id| order.tasks.iter().any(|task| task.id == *id));
        for task in order.tasks.iter().filter(|task| self.begun.insert(task.id.clone())) {
            let (site, guest, order, lost) = (site.clone(), guest.clone(), order.clone(), self.sandbox_lost.clone());
            self.running.spawn(see_through(site, guest, order, task.clone(), lost));
        }
    }

    /// Waits for the tasks of a sandbox in which nothing runs any more.
    pub async fn drain(&mut self) {
        let all = async { while self.running.join_next().await.is_some() {} };
        tokio::time::timeout(DRAINING, all).await.ok();
    }

    pub async fn give_up(&mut self) {
        self.sandbox_lost.cancel();
        self.drain().await;
    }
}

async fn see_through(site: Arc<Site>, guest: Guest, order: Arc<Order>, task: Task, sandbox_lost: CancellationToken) {
    let report = loop {
        if let Ok(report) = site.performer.perform(&guest, &order, &task, site.owner(&order)).await {
            break report;
        }
        if sandbox_lost.run_until_cancelled(tokio::time::sleep(RETRY_AFTER)).await.is_none() {
            return;
        }
    };
    let is_exec = matches!(report, Report::ExecFinished { .. });
    site.deliver(&order, report).await;
    if is_exec {
        guest.release(&task.id).await.ok();
    }
}

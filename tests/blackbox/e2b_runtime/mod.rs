//! What is particular to agents on E2B: its faults, its timeouts, and having only envd.

mod commands;
mod contract;
mod faults;
mod files;
mod leases;
mod protocol;
mod settings;
mod slow_calls;

use std::{ops::Deref, thread, time::SystemTime};

use godel_events::Timestamp;

use crate::harness::{E2bCloud, Fields, Godel, wait_until};

fn now() -> Timestamp {
    SystemTime::now().into()
}

/// An installation whose only runtime is E2B.
struct Rig {
    godel: Godel,
    cloud: E2bCloud,
}

impl Rig {
    fn new() -> Self {
        Self::with("")
    }

    /// `settings` go on the runtime's table.
    fn with(settings: &str) -> Self {
        let cloud = E2bCloud::start();
        let godel = Godel::new().configured(&format!("{}{settings}", cloud.config("e2b"))).with_key_of(&cloud);
        godel.call("team set default --runtimes e2b").ok();
        Self { godel, cloud }
    }

    /// `None` on E2B itself.
    fn faulty(settings: &str) -> Option<Self> {
        Some(Self::with(settings)).filter(|rig| !rig.cloud.is_real())
    }

    #[track_caller]
    fn sandbox_becomes(&self, agent: &str, state: &str) {
        wait_until(state, || self.cloud.sandbox_of(agent).unwrap()["state"] == state);
    }

    /// How many requests so far have had this at the end of their path.
    fn count(&self, ending: &str) -> usize {
        self.cloud.requests().iter().filter(|seen| seen.uri.path().ends_with(ending)).count()
    }
}

impl Deref for Rig {
    type Target = Godel;

    fn deref(&self) -> &Godel {
        &self.godel
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.cloud.heal();
        if !thread::panicking() {
            self.agents("").iter().for_each(|agent| _ = self.call("stop --grace 0s").arg(agent["id"].text()).ok());
            wait_until("every sandbox to be removed", || self.cloud.sandboxes().is_empty());
        }
    }
}

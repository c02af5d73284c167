//! One incarnation on one of E2B's sandboxes, and its lease.
//!
//! The steward freezes the workload at the lease's end, and E2B's timeout pauses the sandbox within a
//! second of that. A *visit* keeps the sandbox awake without letting the workload run.
//!
//! A call can arrive late, and its answer later or never. So a term has a deadline by the steward's own
//! clock, and the meter runs from when a term is sent until the steward is known to have a shorter one.

mod clock;
mod course;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use godel_events::{Error, Span, Timestamp, Usage};
use godel_guest::wire::Term;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::{Mutex as AsyncMutex, Notify},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use self::{clock::Clock, course::Course};
use super::{Api, api::Listed, envd::Envd, locked, meter::Meter, now, steward::Steward};
use crate::{
    GuestError, Reading,
    guest::{PATIENCE, within},
};

/// How far ahead a visit sets E2B's timeout, and so the most that it costs if the node dies.
const VISIT: Span = Span::from_secs(20);
/// Pausing takes seconds, and one visit tends to follow another.
const LINGER: Span = Span::from_secs(2);
/// E2B's timeouts are whole seconds.
const ROUNDING: Span = Span::from_secs(2);
/// An agent's end waits for its last usage.
const METRICS_PATIENCE: Duration = Duration::from_secs(3);

pub struct Machine {
    pub id: String,
    pub steward: Arc<Steward>,
    /// Cancelled when E2B has said that the sandbox no longer exists.
    pub gone: CancellationToken,
    api: Arc<Api>,
    workdir: Mutex<Option<String>>,
    /// Held for as long as E2B or the steward is being told something.
    course: Arc<AsyncMutex<Course>>,
    clock: Mutex<Clock>,
    meter: Mutex<Meter>,
    visits: Mutex<Visits>,
    nudge: Notify,
}

struct Visits {
    open: usize,
    linger_until: Timestamp,
    has_ended: bool,
}

pub struct Visit(Arc<Machine>);

/// The newest order that the steward has had from any node.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InForce {
    order: u64,
    left_millis: u64,
    clock_millis: Option<i64>,
    workdir: String,
}

impl Machine {
    /// It does nothing until it is given a lease or visited.
    pub fn open(
        api: Arc<Api>,
        listed: &Listed,
        meter: Meter,
        doubt: Arc<Notify>,
        closed: CancellationToken,
    ) -> Arc<Self> {
        let times_out_by = if listed.is_paused() { Timestamp::EPOCH } else { listed.end_at.max(now() + ROUNDING) };
        let course = Course {
            order: 0,
            until: Timestamp::EPOCH,
            is_told: false,
            times_out_by,
            found_until: times_out_by,
            kill_at: Timestamp::EPOCH,
            connecting_since: None,
        };
        let machine = Arc::new(Self {
            id: listed.id.clone(),
            steward: Arc::new(Steward::new(Envd::new(api.clone(), doubt), closed.clone())),
            gone: CancellationToken::new(),
            workdir: Mutex::default(),
            api,
            course: Arc::new(course.into()),
            clock: Mutex::default(),
            meter: meter.into(),
            visits: Mutex::new(Visits { open: 0, linger_until: Timestamp::EPOCH, has_ended: false }),
            nudge: Notify::new(),
        });
        tokio::spawn(closed.run_until_cancelled_owned(machine.clone().tend()));
        machine
    }

    pub fn reading(&self) -> Reading {
        locked(&self.meter).reading(now())
    }

    pub fn workdir(&self) -> Result<String, GuestError> {
        locked(&self.workdir).clone().ok_or_else(|| GuestError::unreachable("its steward has not answered yet"))
    }

    pub fn has_ended(&self) -> bool {
        locked(&self.visits).has_ended
    }

    pub async fn lease(self: &Arc<Self>, term: Term) -> Result<Reading, GuestError> {
        let until = Timestamp::from_millis(term.until_millis);
        self.steer(true, |course| {
            if term.order >= course.order && (term.order, until) != (course.order, course.until) && !self.has_ended() {
                // A new sandbox gets its first lease in a moment.
                if course.order > 0 {
                    locked(&self.visits).linger_until = Timestamp::EPOCH;
                }
                (course.order, course.until, course.is_told) = (term.order, until, false);
            }
        })
        .await?;
        Ok(self.reading())
    }

    pub async fn stop(self: &Arc<Self>, term: Term) -> Result<Reading, GuestError> {
        let kill_at = Timestamp::from_millis(term.until_millis);
        match self.course.lock().await {
            course if self.has_ended() || term.order < course.order => return Ok(self.reading()),
            mut course => course.kill_at = kill_at,
        }
        let asked = async {
            let _visit = self.visit().await?;
            let stopping = async { self.give("stop", term.order, kill_at, self.clock_for(kill_at).await?).await };
            within(Duration::from(kill_at - now()) + PATIENCE / 2, stopping).await
        };
        let is_unheeded = match asked.await {
            Ok(InForce { order, .. }) if order > term.order => return Ok(self.reading()),
            Ok(_) => false,
            Err(error) if now() < kill_at => return Err(error),
            Err(_) => true,
        };
        self.end(term.order, is_unheeded).await?;
        Ok(self.reading())
    }

    /// The steward keeps to the earlier of `leftMillis` from the term's arrival, and its deadline.
    async fn give(
        &self,
        verb: &'static str,
        order: u64,
        until: Timestamp,
        clock: Clock,
    ) -> Result<InForce, GuestError> {
        let (asked_at, deadline) = (now(), clock.at_the_latest(until));
        locked(&self.meter).note_sent(until, asked_at);
        let term = json!({ "order": order, "leftMillis": (until - asked_at).millis(), "deadlineMillis": deadline });
        let in_force: InForce = self.steward.ask(verb, "", term).await?;
        if let Some(millis) = in_force.clock_millis {
            locked(&self.clock).note(millis, asked_at, now());
        }
        Ok(in_force)
    }

    /// Reads it first if a term that ends at `until` needs that, with an order that is older than any.
    async fn clock_for(&self, until: Timestamp) -> Result<Clock, GuestError> {
        if until > now() && !locked(&self.clock).is_known() {
            self.give("lease", 0, Timestamp::EPOCH, Clock::default()).await?;
        }
        Ok(*locked(&self.clock))
    }

    pub async fn halt(self: &Arc<Self>) -> Result<(), GuestError> {
        let _visit = self.visit().await?;
        let _: serde::de::IgnoredAny = within(PATIENCE, self.steward.ask("halt", "", json!({}))).await?;
        self.end(0, false).await
    }

    /// A sandbox that is too broken to end its processes can still be paused.
    async fn end(self: &Arc<Self>, order: u64, must_pause: bool) -> Result<(), GuestError> {
        let mut course = self.course.lock().await;
        (course.order, course.until, course.is_told) = (course.order.max(order), Timestamp::EPOCH, true);
        course.kill_at = Timestamp::EPOCH;
        if must_pause {
            self.pause(&mut course).await?;
        }
        locked(&self.meter).note_taken(Timestamp::EPOCH, now());
        locked(&self.visits).has_ended = true;
        Ok(())
    }

    pub async fn visit(self: &Arc<Self>) -> Result<Visit, GuestError> {
        locked(&self.visits).open += 1;
        let visit = Visit(self.clone());
        if *self.steward.awake_until.borrow() > now() + ROUNDING && self.workdir().is_ok() {
            // It need not wait for the control plane.
            self.nudge.notify_one();
        } else {
            self.steer(false, |_| {}).await?;
        }
        Ok(visit)
    }

    pub async fn usage(&self) -> Result<Usage, Error> {
        let from = locked(&self.meter).last_sample();
        let mut samples = Vec::new();
        if self.steward.is_awake() {
            samples = timeout(METRICS_PATIENCE, self.api.metrics(&self.id, from)).await.unwrap_or(Ok(samples))?;
        }
        Ok(locked(&self.meter).add_samples(&samples, now()))
    }

    /// Takes note of a listing that was asked for at `asked_at`. True if [`Self::check`] is due.
    pub fn is_at_odds_with(&self, listed: Option<&Listed>, asked_at: Timestamp) -> bool {
        match listed {
            Some(listed) if listed.is_paused() => self.steward.is_awake(),
            Some(listed) => {
                locked(&self.meter).note_seen(asked_at);
                self.course.try_lock().is_ok_and(|course| course.times_out_by + VISIT < listed.end_at)
            }
            None => true,
        }
    }

    /// Asks E2B about the sandbox, and brings it back on course if somebody has paused or resumed it.
    pub async fn check(&self) -> Result<(), GuestError> {
        let mut course = self.course.lock().await;
        let listed = self.look_up().await.map_err(GuestError::unreachable)?;
        let listed = listed.ok_or_else(|| GuestError::unreachable("it is gone"))?;
        if listed.is_paused() {
            locked(&self.meter).cut_short(listed.end_at.min(now()));
            self.steward.awake_until.send_replace(Timestamp::EPOCH);
        }
        course.times_out_by = if listed.is_paused() { Timestamp::EPOCH } else { listed.end_at };
        self.nudge.notify_one();
        Ok(())
    }

    /// Takes note if it is gone.
    async fn look_up(&self) -> Result<Option<Listed>, Error> {
        let listed = self.api.show(&self.id).await?;
        if listed.is_none() {
            self.gone.cancel();
            self.steward.closed.cancel();
        }
        Ok(listed)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let mut visits = locked(&self.0.visits);
        (visits.open, visits.linger_until) = (visits.open - 1, now() + LINGER);
        self.0.nudge.notify_one();
    }
}

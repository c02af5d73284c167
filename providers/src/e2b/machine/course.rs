//! Bringing E2B's timeout and the steward into line with the lease and the visits.

use std::{sync::Arc, time::Duration};

use godel_events::{Code, Error, Span, Timestamp};
use tokio::time::timeout;

use super::{Clock, Machine, ROUNDING, VISIT};
use crate::{
    GuestError,
    e2b::{locked, now},
    guest::{PATIENCE, within},
};

const VISIT_TICK: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(2);

/// The newest order, and how far it has been carried out.
pub struct Course {
    pub order: u64,
    pub until: Timestamp,
    /// Whether the steward has the order.
    pub is_told: bool,
    /// The latest at which E2B's timeout may be.
    pub times_out_by: Timestamp,
    /// What it was when this node came.
    pub found_until: Timestamp,
    /// The end of the grace that a stop has given.
    pub kill_at: Timestamp,
    /// When the first connect was sent that E2B has not answered, and may have carried out.
    pub connecting_since: Option<Timestamp>,
}

impl Machine {
    /// Renews E2B's timeout where the lease is longer than that may be, and pauses after visits.
    pub(super) async fn tend(self: Arc<Self>) {
        self.nudge.notified().await;
        loop {
            let tick = match self.steer(false, |_| {}).await {
                Err(_) => RETRY,
                Ok(()) if self.is_visited() => VISIT_TICK,
                Ok(()) => (self.api.client.settings.max_timeout / 4).into(),
            };
            _ = timeout(tick, self.nudge.notified()).await;
        }
    }

    /// Once it has begun, it goes on even if its caller leaves. `must_ask` has E2B confirm that the sandbox runs.
    pub(super) async fn steer(
        self: &Arc<Self>,
        must_ask: bool,
        change: impl FnOnce(&mut Course),
    ) -> Result<(), GuestError> {
        let (mut course, this) = (self.course.clone().lock_owned().await, self.clone());
        change(&mut course);
        if must_ask {
            self.nudge.notify_one();
        }
        let steering = tokio::spawn(async move {
            let steered = this.follow(&mut course, must_ask).await;
            if matches!(&steered, Err(GuestError::Refused(error)) if error.code == Code::NotFound) {
                this.steward.awake_until.send_replace(Timestamp::EPOCH);
                this.look_up().await?;
            }
            steered
        });
        // A task must try again, and not fail, when E2B does.
        steering.await.map_err(GuestError::unreachable)?.map_err(GuestError::into_unreachable)
    }

    async fn follow(&self, course: &mut Course, must_ask: bool) -> Result<(), GuestError> {
        if self.steward.closed.is_cancelled() {
            return Err(GuestError::unreachable("it is gone"));
        }
        let (needed_until, may_be_awake) = (self.needed_until(course), course.times_out_by > now());
        let is_unreached = !course.is_told && may_be_awake && !self.steward.is_awake();
        if let Some(until) = needed_until.or(is_unreached.then(|| now() + ROUNDING)) {
            self.lengthen(course, until, must_ask).await?;
        }
        let told = if self.steward.is_awake() && !course.is_told { self.tell(course).await } else { Ok(()) };
        let Some(until) = self.needed_until(course) else { return Ok(self.pause(course).await?) };
        self.lengthen(course, until, false).await?;
        if course.times_out_by > until + ROUNDING {
            self.steward.awake_until.send_modify(|awake_until| *awake_until = until.min(*awake_until));
            self.api.set_timeout(&self.id, until - now()).await?;
            course.times_out_by = until.max(now()) + Span::SECOND;
        }
        told
    }

    fn is_visited(&self) -> bool {
        let visits = locked(&self.visits);
        visits.open > 0 || visits.linger_until > now()
    }

    /// What E2B's timeout should be, if the sandbox is not to be paused.
    fn needed_until(&self, course: &Course) -> Option<Timestamp> {
        let leased = Some(course.until.min(now() + self.api.client.settings.max_timeout));
        leased.filter(|until| *until > now()).max(self.is_visited().then(|| now() + VISIT))
    }

    /// Resumes it if need be. A timeout that moves with the clock is renewed halfway.
    async fn lengthen(&self, course: &mut Course, until: Timestamp, must_ask: bool) -> Result<(), Error> {
        let (asked_at, awake_until) = (now(), *self.steward.awake_until.borrow());
        let enough = if until == course.until { until } else { asked_at + (until - asked_at) / 2 };
        if awake_until >= enough && !must_ask {
            return Ok(());
        }
        course.times_out_by = course.times_out_by.max(until + Span::SECOND);
        let first_asked_at = *course.connecting_since.get_or_insert(asked_at);
        let (access, was_paused) = self.api.connect(&self.id, until - asked_at).await?;
        course.connecting_since = None;
        self.steward.envd.grant(access);
        let mut meter = locked(&self.meter);
        if was_paused && awake_until > now() {
            meter.cut_at_last_sighting();
        }
        if was_paused || awake_until <= asked_at {
            meter.note_woken(if was_paused { asked_at } else { first_asked_at });
            *locked(&self.clock) = Clock::default();
            course.is_told = false;
        }
        meter.note_seen(asked_at);
        // A resumed sandbox's timeout begins when it is up.
        course.times_out_by = course.times_out_by.max(now() + (until - asked_at));
        self.steward.awake_until.send_replace(if was_paused { until } else { until.max(awake_until) });
        Ok(())
    }

    async fn tell(&self, course: &mut Course) -> Result<(), GuestError> {
        let in_force = within(PATIENCE / 2, async {
            let clock = self.clock_for(course.until).await?;
            let in_force = self.give("lease", course.order, course.until, clock).await?;
            let better = *locked(&self.clock);
            if better.is_far_from(clock) && course.until > now() {
                // Its deadline was off by as much.
                return self.give("lease", course.order, course.until, better).await;
            }
            Ok(in_force)
        })
        .await?;
        if in_force.order > course.order {
            // Our order is stale. The workload could forge this answer, so it lengthens no timeout.
            course.until = (now() + Span::from_millis(in_force.left_millis)).min(course.until.max(course.found_until));
        }
        *locked(&self.workdir) = Some(in_force.workdir);
        locked(&self.meter).note_taken(course.until.max(course.kill_at), now());
        course.is_told = true;
        Ok(())
    }

    pub(super) async fn pause(&self, course: &mut Course) -> Result<(), Error> {
        self.steward.awake_until.send_replace(Timestamp::EPOCH);
        if course.times_out_by > now() {
            self.api.pause(&self.id).await?;
            (course.times_out_by, course.connecting_since) = (Timestamp::EPOCH, None);
        }
        locked(&self.meter).cut_short(now());
        Ok(())
    }
}

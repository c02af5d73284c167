//! The steward's clock, which need not agree with the node's, and jumps when E2B resumes the sandbox.

use godel_events::Timestamp;

/// Less than this is not worth another call.
const TOLERANCE_MILLIS: u64 = 100;

#[derive(Clone, Copy, Default)]
pub struct Clock {
    /// It is at least this far ahead of the node's. The steward of an earlier release never says.
    lead_millis: Option<i64>,
}

impl Clock {
    pub fn is_known(self) -> bool {
        self.lead_millis.is_some()
    }

    /// A time that it reaches no later than the node's reaches `time`.
    pub fn at_the_latest(self, time: Timestamp) -> Option<i64> {
        self.lead_millis.map(|lead| lead.saturating_add_unsigned(time.millis()))
    }

    /// It showed `millis` during a call. The quickest answer gives the best bound, unless a later one refutes that.
    pub fn note(&mut self, millis: i64, asked_at: Timestamp, answered_at: Timestamp) {
        let [least, most] = [answered_at, asked_at].map(|time| millis.saturating_sub_unsigned(time.millis()));
        self.lead_millis = self.lead_millis.filter(|lead| (least..=most).contains(lead)).or(Some(least));
    }

    pub fn is_far_from(self, other: Self) -> bool {
        self.lead_millis.zip(other.lead_millis).is_some_and(|(one, other)| one.abs_diff(other) > TOLERANCE_MILLIS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_answer_keeps_the_bound_and_a_jump_either_way_replaces_it() {
        let (mut clock, at) = (Clock::default(), Timestamp::from_millis);
        for (shown, asked_at, answered_at, lead) in [
            (5_010, 0, 900, 4_110),
            (6_010, 1_000, 1_020, 4_990),
            (7_010, 2_000, 2_900, 4_990),
            (9_010, 3_000, 3_020, 5_990),
            (1_010, 4_000, 4_020, -3_010),
        ] {
            clock.note(shown, at(asked_at), at(answered_at));
            assert_eq!(clock.at_the_latest(at(10_000)), Some(10_000 + lead));
        }
    }
}

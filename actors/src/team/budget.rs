//! Keeping a team within its limit: what is free, when to warn and stop, and whose lease to move.

use godel_events::{
    AgentCommand, AgentId, Command, Money, Period, Rate, Span, TeamEvent, Threshold, Timestamp,
    tree::{TreeCommand, TreeEnding, TreeReason},
};
use serde::{Deserialize, Serialize};

use super::Team;
use crate::{
    agent::{Funds, fair_lease},
    tree::Room,
};

const WARNING_PERCENT: u128 = 80;
/// How many times longer than its fair share a lease may be before it is recalled.
const TOLERATED_EXCESS: u64 = 4;

/// One limit in one period. It gets one warning and one stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Term {
    limit: Money,
    period: Period,
    start: Timestamp,
}

impl From<&Threshold> for Term {
    fn from(threshold: &Threshold) -> Self {
        Self { limit: threshold.limit, period: threshold.period, start: threshold.period_start }
    }
}

impl Team {
    /// What `agent` may draw on, if the team has a budget.
    pub(crate) fn funds_for(&self, agent: &AgentId, now: Timestamp) -> Option<Funds> {
        let unspent = self.spendable(&self.position(now)?);
        let own = self.roster.get(agent).and_then(|standing| Some((standing.lease?.hold, standing.rate)));
        let (own_hold, own_rate) = own.unwrap_or_default();
        let held_by_others = unspent.min(self.roster.held() - own_hold);
        let burn = Rate::hourly(self.roster.burn().per_hour() - own_rate.per_hour());
        Some(Funds { room: unspent - held_by_others, held_by_others, burn })
    }

    /// What its trees' calls may draw on, if it has a budget.
    pub(crate) fn room(&self, now: Timestamp) -> Option<Room> {
        let unspent = self.spendable(&self.position(now)?);
        Some(Room { free: unspent - self.roster.held(), held_for_calls: self.roster.held_for_calls().min(unspent) })
    }

    /// The warning and the stop, if their time has come.
    pub(crate) fn alarms(&self, now: Timestamp) -> Vec<TeamEvent> {
        let Some(position) = self.position(now) else { return Vec::new() };
        let (Threshold { limit, spent, .. }, term) = (position, Some(Term::from(&position)));
        let is_nearly_spent = u128::from(spent.nanos()) * 100 >= u128::from(limit.nanos()) * WARNING_PERCENT;
        let warns = spent > Money::ZERO && is_nearly_spent && self.warned != term;
        let nothing_fits = self.roster.cheapest_waiting().is_some_and(|(needs, _)| limit - spent < *needs);
        let stops = nothing_fits && self.exhausted != term;
        let alarms = [(warns, TeamEvent::BudgetWarning(position)), (stops, TeamEvent::BudgetExhausted(position))];
        alarms.into_iter().filter_map(|(is_due, alarm)| is_due.then_some(alarm)).collect()
    }

    /// The next thing that one of its agents or trees must be told. It follows from the state alone,
    /// so a wide fan-out takes many small turns and survives a crash between them.
    pub(crate) fn chore(&self, now: Timestamp) -> Option<Command> {
        let unspent = self.position(now).map(|position| self.spendable(&position));
        let wake = || {
            let (needs, agent) = self.roster.cheapest_waiting()?;
            let fits = unspent.is_none_or(|unspent| unspent - self.roster.held() >= *needs);
            fits.then(|| Command::Agent(agent.clone(), AgentCommand::Wake))
        };
        let halt = || {
            let (team, tree) = (&self.name, self.roster.any_running_tree()?);
            let message =
                format!("team {team} has used up its budget; raise it with `godel team set {team} --budget USD`");
            Some(Command::Tree(tree.clone(), TreeCommand::Halt(TreeEnding::new(TreeReason::BudgetExhausted, message))))
        };
        let is_spent = unspent == Some(Money::ZERO);
        unspent.and_then(|unspent| self.recall(unspent, now)).or_else(wake).or_else(|| is_spent.then(halt)?)
    }

    /// A lease that was fair may not be once others have come, or the limit has been lowered.
    fn recall(&self, unspent: Money, now: Timestamp) -> Option<Command> {
        let (end, agent) = self.roster.longest_lease()?;
        let fair = fair_lease(unspent, self.roster.burn());
        let (tolerated, allowed): (Span, Span) = if self.roster.held() > unspent {
            let runway = self.roster.burn().runway(unspent - self.roster.accrued(now) - self.roster.held_for_calls());
            (runway, runway.min(fair))
        } else {
            (fair * TOLERATED_EXCESS, fair)
        };
        (*end > now + tolerated).then(|| Command::Agent(agent.clone(), AgentCommand::Recall { until: now + allowed }))
    }

    /// After the stop, the crumbs that are left go to nobody.
    fn spendable(&self, position: &Threshold) -> Money {
        if self.exhausted == Some(position.into()) { Money::ZERO } else { position.limit - position.spent }
    }

    fn position(&self, now: Timestamp) -> Option<Threshold> {
        let (limit, period) = (self.settings.budget?, self.settings.period);
        let period_start = period.start(now);
        let spent = match period {
            Period::Total => self.spent_total,
            _ => self.spent_by_day.range(period_start..).map(|(_, spent)| *spent).sum(),
        };
        Some(Threshold { limit, spent, period, period_start })
    }
}

//! Every breakdown against sums that are worked out here, and the forecasts.

use std::collections::BTreeMap;

use godel_events::{Money, Span};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::{
    trees::{called, settled},
    *,
};
use crate::{CostFilter, Forecast};

const DIMENSIONS: [&str; 10] =
    ["team", "user", "agent", "tree", "label:project", "runtime", "model", "item", "day", "month"];

/// An entry of the ledger, in seconds and nano-dollars, with its value along each dimension that applies.
struct Entry {
    values: BTreeMap<&'static str, String>,
    from: u64,
    to: u64,
    amount: u64,
}

impl Entry {
    fn new(values: &Value, from: u64, to: u64, amount: u64) -> Self {
        let day = at(from).day();
        let values = merged(values.clone(), json!({ "day": day, "month": day[..7] }));
        let values = DIMENSIONS.into_iter().filter_map(|name| Some((name, values[name].as_str()?.into())));
        Self { values: values.collect(), from, to, amount }
    }

    fn cost_before(&self, time: u64) -> u64 {
        match self.to - self.from {
            0 => self.amount * u64::from(time > self.from),
            ran => self.amount * (time.clamp(self.from, self.to) - self.from) / ran,
        }
    }
}

/// Four days of agents and of calls to models. The month ends after the first.
fn history(rig: &mut Rig, random: &mut StdRng) -> Vec<Entry> {
    let mut entries = Vec::new();
    for _ in 0..40 {
        let mut any = |choices: &[Option<&'static str>]| *choices.choose(random).unwrap();
        let (team, runtime) = (any(&[Some("ml"), Some("web")]), any(&[Some("kata"), Some("worktree")]));
        let (user, project) = (any(&[None, Some("ada"), Some("bo@x.io")]), any(&[None, Some(""), Some("=a,b")]));
        let labels = project
            .map_or(json!({}), |project| json!({ "project": project, "size": random.random::<bool>().to_string() }));
        let agent = rig.spawn(team.unwrap(), 0, json!({ "user": user, "labels": labels, "runtime": runtime }));
        let values = json!({
            "team": team, "user": user, "agent": agent, "label:project": project, "runtime": runtime, "item": "sandbox",
        });
        let mut from = random.random_range(0..3 * DAY);
        for _ in 0..4 {
            let to = (from + random.random_range(1..DAY / 4)).min((from / DAY + 1) * DAY);
            let amount = random.random_range(1..1_000_000_007);
            let charge = json!({ "from": at(from), "to": at(to), "rate": RATE, "amount": nanos(amount) });
            rig.tell(&agent, to, &[("cost.charged", charge)]);
            entries.push(Entry::new(&values, from, to, amount));
            from = to;
        }
    }
    for number in 0..3 {
        let tree = rig.plant(number);
        for (call, time) in [DAY - 1, DAY, random.random_range(0..4 * DAY)].into_iter().enumerate() {
            let ((node, model), call) = ([("root", "big"), ("kid", "small")][call % 2], format!("c{call}"));
            let amount = random.random_range(1..1000);
            rig.grow(&tree, time, &[called(node, &call, 1), settled(node, &call, time, amount)]);
            let values = json!({ "team": "ml", "user": "ada", "tree": tree, "model": model, "item": "model" });
            entries.push(Entry::new(&values, time, time, amount));
        }
    }
    entries
}

async fn check(rig: &Rig, entries: &[Entry], by: &[&str], only: Option<(&str, &String)>, (from, to): (u64, u64)) {
    let mut expected: BTreeMap<Vec<Option<&str>>, u64> = BTreeMap::new();
    for entry in entries.iter().filter(|entry| only.is_none_or(|(name, value)| entry.values.get(name) == Some(value))) {
        let values = by.iter().map(|name| entry.values.get(name).map(String::as_str)).collect();
        *expected.entry(values).or_default() += entry.cost_before(to) - entry.cost_before(from);
    }
    expected.retain(|_, cost| *cost > 0);
    let query = CostQuery {
        by: by.iter().copied().map(parsed).collect(),
        only: Vec::from_iter(only.map(|(name, value)| CostFilter(parsed(name), Some(value.clone())))),
        from: Some(at(from)),
        to: Some(at(to)),
        ..CostQuery::default()
    };
    let costs = rig.views.costs(query.clone(), at(0)).await.unwrap();
    let rows = costs.rows.iter().map(|row| (query.by.iter().map(|by| row.value(by)).collect(), row.cost.nanos()));
    assert_eq!(Vec::from_iter(rows), Vec::from_iter(expected.clone()), "{query:?}");
    assert_eq!(costs.total.nanos(), expected.values().sum::<u64>(), "{query:?}");

    let mut billed = Money::ZERO;
    for page in rig.views.statement_pages(query, at(0)).await.unwrap() {
        billed += rig.views.line_items(page, at(0)).await.unwrap().iter().map(|line| line.row.cost).sum();
    }
    assert_eq!(billed, costs.total);
}

#[tokio::test]
async fn every_breakdown_has_the_same_total_across_a_months_end_and_after_a_rebuild() {
    let (mut rig, mut random) = (Rig::partitioned(3), StdRng::seed_from_u64(7));
    let entries = history(&mut rig, &mut random);
    for _ in 0..2 {
        for range in [(0, 5 * DAY), (0, DAY), (DAY, 5 * DAY), (DAY - 1, DAY + 1), (DAY / 2, 3 * DAY + 17)] {
            for by in DIMENSIONS {
                check(&rig, &entries, &[by], None, range).await;
            }
        }
        for _ in 0..50 {
            let by: Vec<_> = DIMENSIONS.sample(&mut random, 3).copied().collect();
            let values = Vec::from_iter(&entries.choose(&mut random).unwrap().values);
            let only = values.choose(&mut random).map(|(name, value)| (**name, *value));
            let from = random.random_range(0..3 * DAY);
            check(&rig, &entries, &by, only, (from, random.random_range(from..5 * DAY))).await;
        }
        assert_eq!(rig.audit().await, [""; 0]);
        rig.reopen_after(|rig| crate::file::remove(&rig.file()).unwrap());
    }
}

#[test]
fn a_month_is_read_as_people_write_it() {
    let range = |month| {
        let query = CostQuery::default().in_month(month, parsed("2027-01-31T23:59:59Z"))?;
        Ok::<_, godel_events::Error>([query.from, query.to].map(|time| time.unwrap().day()).join(" "))
    };
    for (month, expected) in [
        ("2028-02", "2028-02-01 2028-03-01"),
        ("2026/9", "2026-09-01 2026-10-01"),
        (" Last", "2026-12-01 2027-01-01"),
        ("this", "2027-01-01 2027-02-01"),
    ] {
        assert_eq!(range(month).unwrap(), expected);
    }
    for month in ["", "2026", "2026-13", "2026-11-05", "11-2026", "november"] {
        assert!(range(month).unwrap_err().message.contains("2026-11, `this`"), "{month}");
    }
}

async fn forecast(rig: &Rig, now: u64) -> Forecast {
    rig.views.forecasts(Some(parsed("ml")), at(now)).await.unwrap().remove(0)
}

#[tokio::test]
async fn a_budget_runs_out_at_the_pace_of_the_last_week() {
    let (mut rig, a_day) = (Rig::new(), DAY * 1000 / 4);
    let agent = rig.spawn("ml", 0, json!({}));
    assert_eq!(rig.views.forecasts(None, at(0)).await.unwrap(), []);
    // December begins with two whole days, and goes on with a quarter of each of ten.
    rig.tell(&agent, 0, &[charged(DAY, 2 * DAY), charged(2 * DAY, 3 * DAY)]);
    (3..13).for_each(|day| rig.tell(&agent, 0, &[charged(day * DAY, day * DAY + DAY / 4)]));
    let with_budget = async |rig: &mut Rig, days: u64| {
        rig.tell_team("ml", 0, &[team_set(json!({ "budget": nanos(days * a_day) }))]);
        forecast(rig, 13 * DAY).await
    };
    let Forecast { used, daily_pace, projected, runs_out_at, .. } = with_budget(&mut rig, 23).await;
    assert_eq!([used, daily_pace, projected.unwrap()], [18, 1, 37].map(|days| nanos(days * a_day)));
    assert_eq!(runs_out_at, Some(at(18 * DAY)));
    assert_eq!(with_budget(&mut rig, 38).await.runs_out_at, None);
    assert!(with_budget(&mut rig, 18).await.exhausted);
}

#[tokio::test]
async fn running_agents_bring_the_end_nearer_only_as_far_as_their_timeouts_reach() {
    let mut rig = Rig::new();
    rig.tell_team("ml", 0, &[team_set(json!({ "budget": nanos(500_000), "period": "total" }))]);
    assert_eq!(forecast(&rig, 0).await.runs_out_at, None);
    for timeout in [100, 1000] {
        let agent = rig.spawn("ml", 0, json!({}));
        rig.tell(&agent, 0, &[leased(0, 50), started(1, Some(timeout))]);
    }
    let Forecast { used, daily_pace, projected, runs_out_at, .. } = forecast(&rig, 10).await;
    assert_eq!((used, daily_pace, projected), (nanos(20_000), nanos(24 * 20_000), None));
    assert_eq!(runs_out_at, Some(at(100) + Span::from_secs(300)));
}

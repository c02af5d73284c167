//! Leases, budgets and the ledger.

use godel_events::{Balance, Money, Span};

use super::*;
use crate::Costs;

async fn costs(rig: &Rig, query: CostQuery) -> Costs {
    rig.views.costs(query, at(DAY + 500)).await.unwrap()
}

fn by(dimensions: &str) -> CostQuery {
    CostQuery { by: dimensions.split_terminator(',').map(parsed).collect(), ..CostQuery::default() }
}

#[tokio::test]
async fn cost_accrues_under_a_lease_and_no_further() {
    let mut rig = Rig::new();
    let agent = rig.spawn("ml", 0, json!({}));
    let steps = [
        (leased(10, 100), 5, [0, 0, 90]),
        (started(1, None), 30, [20, 0, 90]),
        (charged(10, 40), 50, [40, 30, 60]),
        (leased(40, 200), 999, [190, 30, 160]),
        (("lease.recalled", json!({ "until": at(60) })), 999, [50, 30, 160]),
        (released(), 999, [30, 30, 0]),
    ];
    for (told, now, seconds) in steps {
        rig.tell(&agent, 1, std::slice::from_ref(&told));
        let view = rig.show(&agent, now).await;
        assert_eq!([view.cost, view.charged, view.held], seconds.map(|seconds| nanos(seconds * 1000)), "{}", told.0);
        assert_eq!(view.ran, Span::from_secs(seconds[0]));
    }
}

#[tokio::test]
async fn a_budget_starts_afresh_with_its_period() {
    let mut rig = Rig::new();
    let budget = async |rig: &Rig, now| {
        let budget = rig.views.team(&parsed("ml"), at(now)).await.unwrap().unwrap().budget;
        ([budget.spent, budget.held, budget.accrued].map(|amount| amount.nanos() / 1000), budget.exhausted)
    };
    rig.tell_team("ml", 0, &[team_set(json!({ "budget": 1 }))]);
    let agent = rig.spawn("ml", 0, json!({}));
    rig.tell(&agent, DAY - 50, &[leased(DAY - 100, DAY + 100), charged(DAY - 100, DAY - 50)]);
    let stop = json!({ "limit": 1, "spent": 1, "period": "month", "period_start": "2026-11-01" });
    rig.tell_team("ml", DAY - 50, &[("budget.exhausted", stop)]);
    assert_eq!(budget(&rig, DAY - 40).await, ([50, 150, 10], true));
    assert_eq!(budget(&rig, DAY + 20).await, ([0, 150, 20], false));

    rig.tell_team("ml", DAY - 40, &[team_set(json!({ "budget": 2 }))]);
    assert_eq!(budget(&rig, DAY - 40).await, ([50, 150, 10], false));
    rig.tell(&agent, DAY + 30, &[charged(DAY - 50, DAY), charged(DAY, DAY + 30)]);
    assert_eq!(budget(&rig, DAY + 30).await, ([30, 70, 0], false));
    rig.tell_team("ml", DAY + 30, &[team_set(json!({ "budget": 0, "period": "total" }))]);
    assert_eq!(budget(&rig, DAY + 30).await, ([130, 70, 0], true));

    let balance =
        Balance { team: parsed("ml"), sequence: 9, spent_total: nanos(130_000), held: nanos(70_000), live_agents: 1 };
    assert_eq!(rig.views.balances().await.unwrap(), [balance]);
}

#[tokio::test]
async fn default_is_always_a_team_and_system_never() {
    let mut rig = Rig::new();
    let default = rig.views.team(&parsed("default"), at(0)).await.unwrap().unwrap();
    assert_eq!(json!(default)["budget"].get("limit"), Some(&Value::Null));
    rig.tell_team("refused", 0, &[]);
    rig.fill();

    let teams = rig.views.teams(at(0)).await.unwrap();
    let in_use = teams.iter().map(|team| format!("{} {} {} {}", team.name, team.agents, team.cpu, team.memory));
    assert_eq!(Vec::from_iter(in_use), ["default 2 1 2Gi", "ml 2 1 2Gi", "web 2 1 2Gi"]);
    for name in ["_system", "refused"] {
        assert_eq!(rig.views.team(&parsed(name), at(0)).await, Ok(None));
    }
}

#[tokio::test]
async fn the_ledger_has_one_total_along_every_dimension() {
    let mut rig = Rig::partitioned(3);
    rig.fill();
    let settled: u64 = (0..12).map(|number| DAY - number + 7 * number).sum();
    let accrued: u64 = (1..12).step_by(2).map(|number| 500 - 7 * number).sum();
    let expected = (nanos((settled + accrued) * 1000), nanos(accrued * 1000));

    let groupings =
        [("", 1), ("team", 3), ("agent", 12), ("runtime", 2), ("day", 2), ("label:project", 3), ("team,day", 6)];
    for (dimensions, rows) in groupings {
        let costs = costs(&rig, by(dimensions)).await;
        assert_eq!(((costs.total, costs.accrued), costs.rows.len()), (expected, rows), "{dimensions}");
        assert_eq!(costs.rows.iter().map(|row| row.seconds).sum::<f64>(), (settled + accrued) as f64);
    }
    for row in costs(&rig, by("agent,team")).await.rows {
        let agent: AgentId = parsed(&row.agent.unwrap());
        assert_eq!(row.cost, rig.show(&agent, DAY + 500).await.cost);
        let of = |team| CostQuery { agent: Some(agent.clone()), team: Some(team), ..by("day") };
        assert_eq!(costs(&rig, of(parsed(&row.team.unwrap()))).await.total, row.cost);
        assert_eq!(costs(&rig, of(parsed("another"))).await.rows, []);
    }
    let rows = costs(&rig, CostQuery { team: Some(parsed("ml")), ..by("day,label:project") }).await.rows;
    let first = json!({ "day": "2026-11-30", "labels": { "project": null }, "seconds": 86_400.0, "cost": "0.0864", "accrued": "0.00" });
    assert_eq!(json!(rows[0]), first);
}

#[tokio::test]
async fn adjoining_ranges_add_up_exactly() {
    let mut rig = Rig::new();
    rig.fill();
    let agent = rig.spawn("ml", 0, json!({}));
    rig.tell(&agent, 9, &[("cost.charged", json!({ "from": at(0), "to": at(7), "rate": RATE, "amount": nanos(100) }))]);
    let total = costs(&rig, by("")).await.total;
    for cut in [0, 3, 5, DAY - 1, DAY, DAY + 33, DAY + 400, 2 * DAY].map(at) {
        let mut halves = Vec::new();
        for dimension in ["team", "agent"] {
            let before = costs(&rig, CostQuery { to: Some(cut), ..by(dimension) }).await.total;
            halves.push((before, costs(&rig, CostQuery { from: Some(cut), ..by(dimension) }).await.total));
        }
        assert_eq!((halves[0], halves[0].0 + halves[0].1), (halves[1], total), "{cut}");
    }
    let part = CostQuery { agent: Some(agent), from: Some(at(1)), to: Some(at(3)), ..by("") };
    assert_eq!(costs(&rig, part).await.total, nanos(42 - 14));
}

#[tokio::test]
async fn absurd_amounts_do_not_stop_the_ledger() {
    let mut rig = Rig::new();
    let agent = rig.spawn("ml", 0, json!({}));
    let most = ("cost.charged", json!({ "from": at(0), "to": at(1), "rate": RATE, "amount": nanos(u64::MAX) }));
    rig.tell(&agent, 1, &[most.clone(), most]);
    assert_eq!(costs(&rig, by("team")).await.total, Money::from_nanos(u64::MAX / 2));
}

#[tokio::test]
async fn a_bad_query_is_told_what_would_do() {
    assert_eq!(" Label:Cost-Centre".parse(), Ok(Dimension::Label("Cost-Centre".into())));
    for text in ["", "label", "label:", "team:ml", "week"] {
        assert!(text.parse::<Dimension>().unwrap_err().message.contains("label:KEY"), "{text}");
    }
    let backwards = CostQuery { from: Some(at(2)), to: Some(at(1)), ..by("") };
    assert!(Rig::new().views.costs(backwards, at(0)).await.unwrap_err().message.contains("swap"));
}

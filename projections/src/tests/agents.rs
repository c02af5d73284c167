//! Agents, their execs and their health.

use godel_events::{AgentState, Code, Usage};

use super::*;
use crate::{Health, HealthBoard, MemoryBoard};

#[tokio::test]
async fn an_agent_shows_each_step_of_its_life() {
    let mut rig = Rig::new();
    let agent = rig.spawn("ml", 0, json!({ "job": { "argv": ["make"], "stdin": "empty" } }));
    let failure = json!({ "reason": "command_failed", "message": "it broke" });
    let steps = [
        (0, leased(0, 600), json!({ "state": "starting", "time_left": "10m", "argv": ["make"], "rate": RATE })),
        (1, started(1, Some(601)), json!({ "state": "running", "time_left": "9m59s", "node": "n1" })),
        (1, accepted("job1"), json!({ "exec": "job1" })),
        (61, ("agent.pausing", json!({ "time_left": "9m" })), json!({ "state": "running", "deadline": null })),
        (62, ("agent.paused", json!({ "reason": "requested" })), json!({ "state": "paused", "reason": "requested" })),
        (70, ("agent.extended", json!({ "by": "1m" })), json!({ "time_left": "10m" })),
        (71, ("agent.budget_set", json!({ "limit": 2 })), json!({ "budget": "2.00", "time_left": "10m" })),
        (100, ("agent.resuming", json!({ "deadline": at(700) })), json!({ "state": "paused", "time_left": "9m59s" })),
        (101, ("agent.resumed", json!({})), json!({ "state": "running", "reason": null })),
        (
            110,
            ("agent.interrupted", json!({ "cause": failure, "restart_at": at(111) })),
            json!({ "state": "starting", "message": "it broke", "restart_at": at(111), "restarts": 0 }),
        ),
        (111, ("agent.restarting", json!({ "incarnation": 2 })), json!({ "restarts": 1, "restart_at": null })),
        (160, started(2, None), json!({ "time_left": "9m", "incarnation": 2, "started_at": at(1), "message": null })),
        (
            170,
            ("agent.stopping", json!({ "ending": failure, "kill_at": at(175) })),
            json!({ "state": "stopping", "reason": "command_failed", "ended_at": null }),
        ),
        (
            171,
            ended(
                "agent.failed",
                merged(failure.clone(), json!({ "exec": "job2", "exit_code": 3, "warnings": ["w"] })),
            ),
            json!({ "state": "failed", "exec": "job2", "exit_code": 3, "ended_at": at(171), "warnings": ["w"] }),
        ),
    ];
    for (seconds, told, expected) in steps {
        rig.tell(&agent, seconds, std::slice::from_ref(&told));
        let view = rig.show(&agent, seconds + 1).await;
        assert_eq!(merged(json!(view), expected), json!(view), "after {}", told.0);
        assert_eq!(serde_json::from_value::<AgentView>(json!(view)).unwrap(), view);
    }
}

#[tokio::test]
async fn a_name_means_the_live_agent_or_else_the_latest() {
    let mut rig = Rig::new();
    let find = async |rig: &Rig, team: Option<&str>, name: &str| {
        rig.views.agent(team.map(parsed).as_ref(), &parsed(name), at(9)).await.map(|found| found.map(|agent| agent.id))
    };
    let [ml, web] = [("ml", 1), ("web", 2)].map(|(team, seconds)| rig.spawn(team, seconds, json!({ "name": "bot" })));
    let conflict = find(&rig, None, "bot").await.unwrap_err();
    assert!(conflict.code == Code::Conflict && conflict.message.contains("ml, web"), "{conflict}");
    assert_eq!(find(&rig, Some("web"), "bot").await, Ok(Some(web.clone())));
    assert_eq!(find(&rig, Some("web"), ml.as_str()).await, Ok(None));

    rig.tell(&web, 3, &[stopped()]);
    assert_eq!(find(&rig, None, "bot").await, Ok(Some(ml.clone())));
    rig.tell(&ml, 4, &[stopped()]);
    assert_eq!(find(&rig, None, "bot").await, Ok(Some(web)));
    assert_eq!(find(&rig, Some("default"), "bot").await, Ok(None));
}

#[tokio::test]
async fn lists_are_filtered_and_paged_oldest_first() {
    let mut rig = Rig::new();
    let specs =
        [("ml", json!({ "a": "1", "b": "x=y" })), ("ml", json!({ "a": "2" })), ("web", json!({})), ("ml", json!({}))];
    let ids: Vec<_> = [0, 0, 1, 2]
        .into_iter()
        .zip(specs)
        .map(|(n, (team, labels))| rig.spawn(team, n, json!({ "labels": labels })))
        .collect();
    rig.tell(&ids[1], 9, &[stopped()]);
    rig.tell(&ids[3], 9, &[started(1, None)]);

    let all = || AgentFilter { all: true, ..AgentFilter::default() };
    let labelled =
        |labels: &[&str]| AgentFilter { label: labels.iter().map(|label| label.to_string()).collect(), ..all() };
    let cases: [(_, &[usize]); 10] = [
        (AgentFilter::default(), &[0, 2, 3]),
        (all(), &[0, 1, 2, 3]),
        (AgentFilter { team: Some(parsed("ml")), ..all() }, &[0, 1, 3]),
        (AgentFilter { state: Some(AgentState::Stopped), ..AgentFilter::default() }, &[1]),
        (AgentFilter { state: Some(AgentState::Running), ..all() }, &[3]),
        (AgentFilter { after: Some(ids[0].clone()), limit: Some(2), ..all() }, &[1, 2]),
        (AgentFilter { after: Some(ids[1].clone()), ..AgentFilter::default() }, &[2, 3]),
        (labelled(&["a"]), &[0, 1]),
        (labelled(&["a=1", "b=x=y"]), &[0]),
        (labelled(&["a=' OR 1 --"]), &[]),
    ];
    for (filter, expected) in cases {
        let found = rig.views.agents(filter.clone(), at(9)).await.unwrap();
        assert!(found.iter().map(|agent| &agent.id).eq(expected.iter().map(|index| &ids[*index])), "{filter:?}");
    }
    let anothers = AgentFilter { team: Some(parsed("web")), after: Some(ids[0].clone()), ..all() };
    assert_eq!(rig.views.agents(anothers, at(9)).await.unwrap_err().code, Code::InvalidCommand);
}

#[tokio::test]
async fn execs_are_listed_as_they_were_accepted() {
    let mut rig = Rig::new();
    let agent = rig.spawn("ml", 0, json!({}));
    rig.tell(&agent, 1, &[accepted("z"), ("task.accepted", json!({ "id": "p", "work": "pull" })), accepted("a")]);
    rig.tell(&agent, 2, &[exited("a", 7)]);

    let execs = rig.views.execs(&agent).await.unwrap();
    let summary = execs
        .iter()
        .map(|exec| (exec.id.as_str(), exec.finished_at, exec.exit.clone().and_then(|exit| exit.exit_code)));
    assert_eq!(Vec::from_iter(summary), [("z", None, None), ("a", Some(at(2)), Some(7))]);
    assert_eq!(rig.views.exec(&agent, &parsed("a")).await.unwrap().as_ref(), execs.last());
    assert_eq!(rig.views.exec(&agent, &parsed("p")).await, Ok(None));
}

#[tokio::test]
async fn health_is_shown_until_the_end() {
    let mut rig = Rig::new();
    let agent = rig.spawn("ml", 0, json!({}));
    let usage = |cpu_millis| Some(Usage { cpu_millis, ..Usage::default() });
    rig.views.note_health(&agent, Health { checked_at: at(1), healthy: true, usage: usage(5) });
    rig.views.note_health(&agent, Health { checked_at: at(2), healthy: false, usage: None });
    let view = rig.show(&agent, 2).await;
    assert_eq!((json!(view.health), view.usage), (json!({ "checked_at": at(2), "healthy": false }), usage(5)));

    let mut watch = rig.views.watch_agent(&agent);
    rig.tell(&agent, 3, &[ended("agent.stopped", json!({ "usage": usage(9) }))]);
    while rig.views.shared.health.look_up(&[&agent]) != [None] {
        watch.changed().await;
    }
    let view = rig.show(&agent, 4).await;
    assert_eq!((view.health, view.usage), (None, usage(9)));
}

#[test]
fn a_check_that_arrives_after_the_end_is_not_kept() {
    let (board, agent) = (MemoryBoard::default(), AgentId::mint(&parsed("ml"), 1));
    board.forget(&agent);
    board.note(&agent, Health { checked_at: at(1), healthy: true, usage: None });
    assert_eq!(board.look_up(&[&agent]), [None]);
}

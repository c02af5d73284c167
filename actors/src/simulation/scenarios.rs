//! What teams and agents do in the situations that the manual describes.

use godel_events::*;
use serde_json::json;

use super::world::{CENT, World, spawn, spec};

const TICK: Span = Span::from_millis(100);

impl World {
    pub fn ask(&mut self, command: Command) -> Answer {
        let envelope = self.envelope(&TeamName::default_team(), command);
        let answer = self.submit(envelope);
        self.settle();
        answer
    }

    pub fn set_team(&mut self, patch: serde_json::Value) {
        self.ask(Command::SetTeam(serde_json::from_value(patch).unwrap())).unwrap();
    }

    fn start(&mut self, spec: Spec) -> Result<AgentId, Error> {
        let agent = AgentId::mint(&TeamName::default_team(), self.mint());
        self.ask(spawn(&agent, spec)).map(|_| agent)
    }

    pub fn tell(&mut self, agent: &AgentId, command: AgentCommand) -> Answer {
        self.ask(Command::Agent(agent.clone(), command))
    }

    pub fn spent(&self) -> Money {
        self.state.teams[&TeamName::default_team()].balance().spent_total
    }

    pub fn running(&self) -> usize {
        let orders = self.state.agents.values().filter_map(crate::Agent::order);
        orders.filter(|order| matches!(order.want, Want::Run { until } if until > self.now)).count()
    }
}

fn dollars(text: &str) -> Money {
    text.parse().unwrap()
}

#[test]
fn racing_agents_spend_nearly_all_of_a_budget_and_resume_when_it_is_raised() {
    let mut world = World::new();
    world.set_team(json!({ "budget": "5", "period": "total" }));
    (0..50).for_each(|_| drop(world.start(spec()).unwrap()));
    world.run_for(Span::from_secs(8), TICK);
    assert_eq!(world.running(), 50, "holds starve nobody while there is money");
    world.run_for(Span::from_secs(8), TICK);
    assert!((dollars("5") - CENT..=dollars("5")).contains(&world.spent()), "{}", world.spent());
    assert_eq!(
        (world.running(), world.events("budget.warning").len(), world.events("budget.exhausted").len()),
        (0, 1, 1)
    );
    assert!(!world.start(spec()).unwrap_err().retryable);

    world.set_team(json!({ "budget": "500" }));
    assert_eq!(world.running(), 50);
}

#[test]
fn a_new_period_resumes_agents_and_a_charge_is_split_at_its_start() {
    let mut world = World::new();
    world.set_team(json!({ "budget": "0.30", "period": "month" }));
    world.start(spec()).unwrap();
    world.run_for(Span::from_secs(59), TICK);
    assert_eq!((world.running(), world.spent()), (0, dollars("0.30")));
    world.run_for(Span::from_secs(59), TICK);
    assert_eq!((world.spent(), world.events("budget.exhausted").len()), (dollars("0.60"), 2));

    let mut world = World::new();
    world.start(Spec { timeout: Span::from_secs(90), grace: Span::ZERO, ..spec() }).unwrap();
    world.run_for(Span::from_secs(99), TICK);
    let amounts = Vec::from_iter(world.events("cost.charged").iter().map(|charge| charge["amount"].clone()));
    assert_eq!(amounts, ["0.60", "0.30"]);
}

#[test]
fn lowering_a_limit_recalls_leases() {
    let mut world = World::new();
    (0..3).for_each(|_| drop(world.start(spec()).unwrap()));
    world.pass(Span::from_secs(10));
    world.set_team(json!({ "budget": "0.50", "period": "total" }));
    world.run_for(Span::from_secs(30), TICK);
    assert!((dollars("0.49")..=dollars("0.50")).contains(&world.spent()), "{}", world.spent());
}

#[test]
fn with_nobody_to_renew_it_an_agent_stops_at_the_end_of_its_lease() {
    let mut world = World::new();
    world.set_team(json!({ "budget": "10" }));
    world.start(spec()).unwrap();
    world.pass(Span::from_secs(1800));
    world.crash();
    world.settle();
    assert_eq!((world.spent(), world.running()), (dollars("1"), 1));
    assert_eq!(world.events("agent.paused"), [json!({ "reason": "lease_expired" })]);
}

#[test]
fn an_agents_own_budget_pauses_it_until_it_is_raised() {
    let mut world = World::new();
    let agent = world.start(Spec { budget: Some(dollars("0.05")), ..spec() }).unwrap();
    world.run_for(Span::from_secs(9), TICK);
    assert_eq!((world.spent(), world.running()), (dollars("0.05"), 0));
    let refusal = world.tell(&agent, AgentCommand::Resume { budget: None }).unwrap_err();
    assert!(refusal.code == Code::BudgetExhausted && refusal.message.contains("--budget"), "{refusal}");
    world.tell(&agent, AgentCommand::Resume { budget: Some(dollars("1")) }).unwrap();
    assert_eq!((world.running(), world.events("budget.exhausted").len()), (1, 0));
}

#[test]
fn a_timeout_is_set_from_now_and_nothing_past_it_is_charged() {
    for (seconds, keep_longer, ran) in [(2, false, "6s"), (2, true, "10s"), (20, false, "24s"), (20, true, "24s")] {
        let mut world = World::new();
        let agent = world.start(Spec { timeout: Span::from_secs(10), grace: Span::ZERO, ..spec() }).unwrap();
        world.run_for(Span::from_secs(4), TICK);
        world.tell(&agent, AgentCommand::SetTimeout { timeout: Span::from_secs(seconds), keep_longer }).unwrap();
        world.run_for(Span::MINUTE, TICK);
        let ended = &world.events("agent.stopped")[0];
        assert_eq!((&ended["reason"], &ended["ran"]), (&json!("timeout"), &json!(ran)));
    }
}

#[test]
fn an_agent_that_pauses_at_its_timeout_gets_all_of_it_again() {
    let mut world = World::new();
    let agent = world.start(Spec { timeout: Span::from_secs(10), on_timeout: OnTimeout::Pause, ..spec() }).unwrap();
    for round in 1..=3 {
        world.run_for(Span::MINUTE, TICK);
        assert_eq!(world.events("agent.paused"), vec![json!({ "reason": "timeout" }); round]);
        world.tell(&agent, AgentCommand::Resume { budget: None }).unwrap();
    }
    world.tell(&agent, AgentCommand::Stop { grace: Some(Span::ZERO) }).unwrap();
    world.run_for(Span::SECOND, TICK);
    assert_eq!(world.events("agent.stopped")[0]["ran"], "30s");
}

#[test]
fn a_pause_stops_the_clock_and_the_charge_and_an_extension_adds_time() {
    let mut world = World::new();
    let agent = world.start(Spec { timeout: Span::from_secs(10), grace: Span::ZERO, ..spec() }).unwrap();
    world.run_for(Span::from_secs(4), TICK);
    world.tell(&agent, AgentCommand::Pause).unwrap();
    world.run_for(Span::DAY * 3, Span::HOUR);
    world.tell(&agent, AgentCommand::Extend { by: Span::from_secs(5) }).unwrap();
    world.tell(&agent, AgentCommand::Resume { budget: None }).unwrap();
    world.run_for(Span::MINUTE, TICK);
    let ended = &world.events("agent.stopped")[0];
    assert_eq!((&ended["reason"], &ended["ran"], &ended["cost"]), (&json!("timeout"), &json!("15s"), &json!("0.15")));
}

#[test]
fn restarts_back_off_and_are_limited() {
    let mut world = World::new();
    let agent = world.start(Spec { restart: Restart::OnFailure, ..spec() }).unwrap();
    let mut waits = Vec::new();
    while !world.state.agents.is_empty() {
        let lost_at = world.now;
        world.kill_sandbox(&agent);
        world.settle();
        while world.running() == 0 && !world.state.agents.is_empty() {
            world.run_for(TICK, TICK);
        }
        waits.push((world.now - lost_at).to_string());
    }
    assert_eq!(waits, ["1s", "2s", "4s", "8s", "16s", "0s"]);
    assert_eq!(world.events("agent.failed")[0]["reason"], "sandbox_lost");
}

#[test]
fn a_lost_host_fails_its_agents_and_ends_their_charge() {
    let mut world = World::new();
    let agent = world.start(Spec { restart: Restart::OnFailure, ..spec() }).unwrap();
    let last_seen = world.now + Span::from_secs(7);
    world.pass(Span::MINUTE * 5);
    world.tell(&agent, AgentCommand::Report(Report::HostLost { last_seen })).unwrap();
    assert_eq!((&world.events("agent.failed")[0]["reason"], world.spent()), (&json!("host_lost"), dollars("0.07")));
}

#[test]
fn quotas_count_agents_until_they_end() {
    for quota in [json!({ "max_agents": 2 }), json!({ "max_cpu": 2.5 }), json!({ "max_memory": "2Gi" })] {
        let mut world = World::new();
        world.set_team(quota);
        let (first, _) = (world.start(spec()).unwrap(), world.start(spec()).unwrap());
        assert_eq!(world.start(spec()).unwrap_err().code, Code::QuotaExceeded);
        world.tell(&first, AgentCommand::Stop { grace: Some(Span::ZERO) }).unwrap();
        world.start(spec()).unwrap();
    }
}

#[test]
fn a_minimum_isolation_binds_explicit_requests() {
    let unconfined = |world: &mut World, by_administrator| {
        let mut command = spawn(&AgentId::mint(&TeamName::default_team(), world.mint()), spec());
        let Command::Spawn(asked) = &mut command else { unreachable!() };
        (asked.isolation, asked.by_administrator) = (Some(Isolation::None), by_administrator);
        world.ask(command).map(drop).map_err(|refusal| refusal.code)
    };
    let mut world = World::new();
    assert_eq!((unconfined(&mut world, true), unconfined(&mut world, false)), (Ok(()), Err(Code::Forbidden)));
    world.set_team(json!({ "min_isolation": "namespace" }));
    assert_eq!(unconfined(&mut world, true), Err(Code::Forbidden));
    world.set_team(json!({ "min_isolation": "vm" }));
    assert_eq!(world.start(spec()).unwrap_err().code, Code::Forbidden);
}

#[test]
fn the_audit_finds_a_double_charge_and_an_overdraft() {
    let mut world = World::new();
    world.set_team(json!({ "budget": "1" }));
    world.start(spec()).unwrap();
    world.run_for(Span::from_secs(20), TICK);
    let problems_after = |tamper: fn(&mut AgentEvent)| {
        let mut audit = crate::Audit::default();
        for mut record in world.journal.clone() {
            for event in &mut record.events {
                if let Event::Agent { event, .. } = event {
                    tamper(event);
                }
            }
            audit.check(&record).unwrap();
        }
        audit.problems.join("\n")
    };
    let overlap = |event: &mut AgentEvent| {
        if let AgentEvent::Charged(charge) = event {
            charge.from = charge.from - Span::SECOND;
        }
    };
    let overdraw = |event: &mut AgentEvent| {
        if let AgentEvent::LeaseGranted { hold, .. } = event {
            *hold = Money::from_nanos(hold.nanos() * 11);
        }
    };
    assert!(problems_after(overlap).contains("charged twice"));
    assert!(problems_after(overdraw).contains("past the team's limit"));
}

#[test]
fn a_team_at_its_limit_of_secrets_can_change_one_and_replace_one() {
    let name = |n: usize| format!("name{n}").parse().unwrap();
    let set = |n| Command::Secret(SecretCommand::Set(name(n), Sealed("v1.value".into())));
    let mut world = World::new();
    (0..1000).for_each(|n| drop(world.ask(set(n)).unwrap()));
    assert_eq!(world.ask(set(1000)).unwrap_err().code, Code::QuotaExceeded);
    assert_eq!(world.ask(set(0)).unwrap()["version"], 2);
    world.ask(Command::Secret(SecretCommand::Remove(name(0)))).unwrap();
    assert_eq!(world.ask(set(1000)).unwrap()["version"], 1);
}

#[test]
fn a_team_at_its_limit_of_users_can_change_one_and_replace_one() {
    let set = |n: usize, budget: u32| {
        let patch = json!({ "user": format!("user{n}"), "budget": budget });
        Command::User(UserCommand::Set(serde_json::from_value(patch).unwrap()))
    };
    let mut world = World::new();
    (0..1000).for_each(|n| drop(world.ask(set(n, 1)).unwrap()));
    assert_eq!(world.ask(set(1000, 1)).unwrap_err().code, Code::QuotaExceeded);
    world.ask(set(0, 2)).unwrap();
    world.ask(Command::User(UserCommand::Remove("user0".parse().unwrap()))).unwrap();
    world.ask(set(1000, 1)).unwrap();
}

#[test]
fn an_agent_takes_only_so_many_commands_at_once_and_only_so_much_time() {
    let mut world = World::new();
    let agent = world.start(spec()).unwrap();
    let exec = |world: &mut World| {
        let task = Task { id: TaskId::mint(world.mint()), work: Work::Exec(Exec::default()) };
        let perform = Command::Agent(agent.clone(), AgentCommand::Perform(task));
        let envelope = world.envelope(&TeamName::default_team(), perform);
        world.submit(envelope)
    };
    (0..256).for_each(|_| drop(exec(&mut world).unwrap()));
    let refusal = exec(&mut world).unwrap_err();
    assert_eq!((refusal.code, refusal.retryable), (Code::Overloaded, true));

    let rest = Span::from_secs(365 * 86_400 - 3600);
    world.tell(&agent, AgentCommand::Extend { by: rest }).unwrap();
    let refusal = world.tell(&agent, AgentCommand::Extend { by: Span::SECOND }).unwrap_err();
    assert_eq!((refusal.code, world.events("agent.extended").len()), (Code::InvalidCommand, 1));
}

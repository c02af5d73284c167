//! What the clients ask for.

use std::{
    sync::{
        Arc, Mutex,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use godel_events::TeamName;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{
    clients::{
        Client::{self, Hasty, Patient},
        Clients, Operation,
    },
    evidence, model,
    rig::{NODES, RUNTIMES, Rig},
};
use crate::harness::{Fields, PATIENCE, at_once, poll, wait_for};

/// Clients come by the clock, whether or not the last ones were served, so an outage counts in full.
const PACE: Duration = Duration::from_millis(500);
const TASKS_IN_AN_AGENT: usize = 2;
const NEW_SANDBOXES: usize = 4;
const PARTITIONS: u16 = 6;
const ANYWHERE: &str = "--runtimes worktree,kata,e2b --min-isolation namespace";
/// Prints a dot for each half second that it has run. A sleep goes on while its sandbox is frozen, so each is short.
const METER: &str = "import time\nwhile True:\n for _ in range(5): time.sleep(0.1)\n print(end='.', flush=True)";

pub struct Workload {
    pub clients: Clients,
    /// One in each partition, with no budget.
    teams: Vec<String>,
    /// One for each node and runtime.
    residents: Mutex<Vec<Agent>>,
    room_for_sandboxes: Semaphore,
}

#[derive(Clone)]
struct Agent {
    team: String,
    id: String,
    /// For the clients that wait for it.
    room: Arc<Semaphore>,
}

impl Agent {
    fn new(team: &str, id: &str) -> Self {
        Self { team: team.into(), id: id.into(), room: Semaphore::new(TASKS_IN_AN_AGENT).into() }
    }
}

impl Workload {
    pub fn on(rig: &Rig) -> Self {
        let team_in = |partition| {
            let is_there = |name: &String| name.parse::<TeamName>().unwrap().partition(PARTITIONS) == partition;
            let team = (0..).map(|n| format!("busy{n}")).find(is_there).unwrap();
            rig.cluster[0].call(format!("team set {team} {ANYWHERE}")).ok();
            team
        };
        let teams = (0..PARTITIONS).map(team_in).collect();
        let residents = Mutex::new(vec![Agent::new("", "none yet"); NODES * RUNTIMES.len()]);
        let room_for_sandboxes = Semaphore::new(NEW_SANDBOXES);
        let workload = Self { clients: Clients::of(rig), teams, residents, room_for_sandboxes };
        workload.replace_lost_residents();
        workload
    }

    /// Runs `faults` on this thread, and the clients beside it.
    pub fn during(&self, seed: u64, faults: impl FnOnce()) {
        thread::scope(|scope| {
            let ((_going_on, is_over), mut dice) = (mpsc::channel::<()>(), StdRng::seed_from_u64(seed));
            scope.spawn(move || {
                while is_over.recv_timeout(PACE) == Err(RecvTimeoutError::Timeout) {
                    let dice = StdRng::from_rng(&mut dice);
                    scope.spawn(|| self.be_a_client(dice));
                }
            });
            faults();
        });
    }

    pub fn replace_lost_residents(&self) {
        let (live, residents) = (self.live_agents(), self.residents.lock().unwrap().clone());
        let residents = at_once(residents.into_iter().enumerate(), |(n, resident)| {
            if live.iter().any(|agent| agent["id"] == resident.id) {
                return resident;
            }
            let team = &self.teams[n % self.teams.len()];
            wait_for("a resident", || self.spawn(Patient, n / RUNTIMES.len(), team, RUNTIMES[n % RUNTIMES.len()]))
        });
        *self.residents.lock().unwrap() = residents;
    }

    /// A new team, led by the victim, sets out to spend its budget: with a tree, and a job on each node and runtime.
    pub fn start_spending(&self, rig: &Rig, victim: usize, round: usize) {
        let team = rig.cluster.team_led_by(victim, &format!("spender{round}-"));
        rig.cluster[victim].call(format!("team set {team} --budget 0.60 --period total {ANYWHERE}")).ok();
        at_once(RUNTIMES.into_iter().enumerate(), |(n, runtime)| {
            let job = json!({ "runtime": runtime, "argv": ["python3", "-c", METER], "timeout": "60s", "grace": "0s" });
            let operation = self.clients.submit(Patient, round + n, self.clients.command(&team, "agent.run", |_| job));
            if let Some(agent) = operation.answer.as_ref().and_then(|told| told.reply["result"]["agent"].as_str()) {
                self.clients.apis[victim].get(&format!("agents/{agent}/wait?until=started")).text();
            }
        });
        let greedy = |id: &str| json!({ "question": model::greedy_question(id), "text": "nothing", "model": "m" });
        self.clients.submit(Patient, victim + round, self.clients.command(&team, "tree.start", greedy));
    }

    /// What cannot be done yet, however often it is tried. Every node must decide for every partition and run a job.
    /// The victim must run one on each runtime, and a tree. Kafka's clients must be answered.
    pub fn probe(&self, victim: usize) -> Vec<String> {
        let (clients, team) = (&self.clients, &self.teams[victim]);
        let mut probes = Vec::<(String, Box<dyn Fn() -> bool + Send>)>::new();
        for (node, team) in (0..NODES).flat_map(|node| self.teams.iter().map(move |team| (node, team))) {
            let set = json!({ "team": team, "type": "team.set", "data": {} });
            let is_taken = move || clients.apis[node].submit(&set, false).is_ok_and(|answer| answer.status == 200);
            probes.push((format!("a command for {team} at node {node}"), Box::new(is_taken)));
        }
        let others = (0..NODES).filter(|node| *node != victim).map(|node| (node, RUNTIMES[0]));
        for (node, runtime) in others.chain(RUNTIMES.map(|runtime| (victim, runtime))) {
            let has_run = move || clients.carry_out(Patient, node, self.job(team, runtime)).result()["exit_code"] == 0;
            probes.push((format!("a job on {runtime} at node {node}"), Box::new(has_run)));
        }
        let has_answered = || clients.carry_out(Patient, victim, self.tree(team)).result()["answer"] == model::ANSWER;
        probes.push((format!("a tree at node {victim}"), Box::new(has_answered)));
        let has_replied = || {
            let job = self.job(team, RUNTIMES[0]);
            clients.publish(job.clone());
            clients.reply_to(job["id"].text()).is_some_and(|reply| reply["result"]["exit_code"] == 0)
        };
        probes.push(("a job through Kafka".into(), Box::new(has_replied)));
        let stuck = at_once(probes, |(what, works)| poll(PATIENCE, || works().then_some(())).is_none().then_some(what));
        stuck.into_iter().flatten().collect()
    }

    /// Reads each tally a last time, and stops the agents that would stay. Jobs and trees must end by themselves.
    pub fn finish(self) -> Vec<Operation> {
        self.clients.collect_replies();
        let staying = self.live_agents().into_iter().filter(|agent| agent["labels"]["stays"] == "yes");
        at_once(staying.enumerate(), |(node, agent)| {
            let agent = Agent::new(agent["team"].text(), agent["id"].text());
            self.clients.carry_out(Patient, node, self.tally(&agent));
            self.clients.carry_out(Patient, node, self.to(&agent, "agent.stop"));
        });
        self.clients.close()
    }

    /// A client that finds too much under way asks for something cheap instead, so that a small machine keeps up.
    fn be_a_client(&self, mut dice: StdRng) {
        let resident = self.residents.lock().unwrap().choose(&mut dice).unwrap().clone();
        let (node, team) = (dice.random_range(0..NODES), self.teams.choose(&mut dice).unwrap());
        let runtime = RUNTIMES[[0, 0, 1, 2].choose(&mut dice).copied().unwrap()];
        let (choice, is_through_kafka) = (dice.random_range(0..100), dice.random_ratio(1, 6));
        let room = match choice {
            0..30 => resident.room.try_acquire().ok(),
            30..50 => self.room_for_sandboxes.try_acquire().ok(),
            _ => None,
        };
        let command = match room.as_ref().map(|_| choice) {
            Some(0..27) => self.tally(&resident),
            Some(27..30) => self.to(&resident, "snapshot.create"),
            Some(30..42) => self.job(team, runtime),
            Some(42..46) => self.tree(team),
            Some(_) => return self.visit(node, team, runtime),
            None => {
                self.clients.command(&resident.team, "agent.extend", |_| json!({ "agent": resident.id, "by": "1s" }))
            }
        };
        match (is_through_kafka, &room) {
            (true, _) => self.clients.publish(command),
            (false, Some(_)) => drop(self.clients.carry_out(Hasty, node, command)),
            (false, None) => drop(self.clients.submit(Hasty, node, command)),
        }
    }

    /// An agent's whole life, with a pause that its tally must outlast.
    fn visit(&self, node: usize, team: &str, runtime: &str) {
        let Some(agent) = self.spawn(Hasty, node, team, runtime) else { return };
        let [pause, resume, stop] = ["agent.pause", "agent.resume", "agent.stop"].map(|kind| self.to(&agent, kind));
        for (n, command) in [self.tally(&agent), pause, resume, self.tally(&agent), stop].into_iter().enumerate() {
            self.clients.carry_out(Hasty, node + n, command);
        }
    }

    fn spawn(&self, client: Client, node: usize, team: &str, runtime: &str) -> Option<Agent> {
        let data = json!({ "runtime": runtime, "timeout": "1d", "grace": "0s", "labels": { "stays": "yes" } });
        let operation = self.clients.carry_out(client, node, self.clients.command(team, "agent.spawn", |_| data));
        Some(Agent::new(team, operation.result()["agent"].as_str()?))
    }

    /// Adds its id to a file, and prints all of that file.
    fn tally(&self, agent: &Agent) -> Value {
        let script = |id: &str| format!("echo {id} >> tally && cat tally");
        self.clients.command(
            &agent.team,
            "agent.exec",
            |id| json!({ "agent": agent.id, "argv": ["sh", "-c", script(id)] }),
        )
    }

    fn job(&self, team: &str, runtime: &str) -> Value {
        self.clients.command(team, "agent.run", |id| json!({ "runtime": runtime, "argv": ["echo", id] }))
    }

    fn tree(&self, team: &str) -> Value {
        let start = |id: &str| json!({ "question": model::question(id), "text": "nothing", "model": "m" });
        self.clients.command(team, "tree.start", start)
    }

    fn to(&self, agent: &Agent, kind: &str) -> Value {
        self.clients.command(&agent.team, kind, |_| json!({ "agent": agent.id }))
    }

    fn live_agents(&self) -> Vec<Value> {
        evidence::live_agents(&self.clients.apis[0])
    }
}

//! Clients that keep a cluster busy, and keep a record of what they were told.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use reqwest::Method;
use serde_json::{Value, json};

use super::{audit::close_the_books, exec, job, result};
use crate::harness::{Api, Cluster, Fields, Kafka, Node, wait_for, wait_until};

const PACE: Duration = Duration::from_millis(250);
/// Then a client asks the next node, while the first may still carry its command out.
const HTTP_PATIENCE: Duration = Duration::from_secs(4);
const MAX_UNANSWERED: usize = 24;

/// An agent that lives through it all. Each exec leaves its command's id in a file there.
pub struct Veteran {
    pub team: String,
    pub agent: String,
    pid: String,
}

pub struct Load<'a> {
    cluster: &'a Cluster,
    /// One on each node, of a team that the next node leads at first.
    pub veterans: Vec<Veteran>,
    record: Record,
}

#[derive(Default)]
struct Record {
    is_over: AtomicBool,
    /// The commands that HTTP acknowledged, each with its result.
    acknowledged: Mutex<Vec<(Value, Value)>>,
    published: Mutex<Vec<Value>>,
}

impl<'a> Load<'a> {
    pub fn on(cluster: &'a Cluster) -> Self {
        let veteran = |(number, node): (usize, &Node)| {
            let team = cluster.team_led_by((number + 1) % cluster.nodes.len(), "busy");
            node.call(format!("team set {team}")).ok();
            let agent = node.spawn(&format!("--team {team} --timeout 1h"));
            Veteran { pid: node.exec(&agent, "touch tally; sleep 3600 & echo $!"), team, agent }
        };
        Self { cluster, veterans: cluster.nodes.iter().enumerate().map(veteran).collect(), record: Record::default() }
    }

    /// Runs `scenes` on this thread, and the clients beside it.
    pub fn during(&self, scenes: impl FnOnce()) {
        struct Finale<'a>(&'a AtomicBool);
        impl Drop for Finale<'_> {
            fn drop(&mut self) {
                self.0.store(true, SeqCst);
            }
        }
        let apis = Vec::from_iter((0..self.cluster.nodes.len()).map(|node| self.cluster.api(node)));
        let (kafka, apis, veterans, record) = (&self.cluster.kafka, &apis, &self.veterans, &self.record);
        thread::scope(|scope| {
            let _finale = Finale(&record.is_over);
            scope.spawn(|| record.publish(kafka, commands("kafka", veterans)));
            for client in ["http-a", "http-b"] {
                scope.spawn(move || record.post(apis, commands(client, veterans)));
            }
            self.goes_on();
            scenes();
        });
    }

    /// Waits until both kinds of client have been answered about every team anew.
    #[track_caller]
    pub fn goes_on(&self) {
        let told = || (self.record.acknowledged.lock().unwrap().len(), self.cluster.kafka.replies().len());
        let before = told();
        wait_until("HTTP clients to be served", || told().0 >= before.0 + 10);
        wait_until("Kafka clients to be served", || told().1 >= before.1 + 5);
    }

    /// Each command that a client was told of has had its effect, once, and no sandbox came to harm.
    pub fn check(self) {
        let (cluster, Record { acknowledged, published, .. }) = (self.cluster, self.record);
        let (acknowledged, published) = (acknowledged.into_inner().unwrap(), published.into_inner().unwrap());
        let mut told = Vec::new();
        for (n, (command, first)) in acknowledged.into_iter().enumerate() {
            let last = cluster.api(n % cluster.nodes.len()).submit(&command, true).unwrap().result();
            assert_eq!(last["agent"], first["agent"], "{command}");
            told.push((command, last));
        }
        told.extend(published.iter().map(|it| (it.clone(), result(cluster.kafka.reply(it["id"].text())))));
        for Veteran { agent, pid, .. } in &self.veterans {
            let is_tallied = |command: &&Value| command["type"] == "agent.exec" && command["data"]["agent"] == *agent;
            let mut ids = Vec::from_iter(told.iter().map(|it| &it.0).filter(is_tallied).map(|it| it["id"].text()));
            ids.sort_unstable();
            assert_eq!(cluster[0].exec(agent, &format!("kill -0 {pid} && LC_ALL=C sort tally")), ids.join("\n"));
        }

        let (events, replies) = (close_the_books(cluster), cluster.kafka.read("replies"));
        assert_eq!([events.of("agent.interrupted"), events.of("agent.failed")].concat(), [] as [&Value; 0]);
        let effects = ["agent.requested", "agent.extended", "task.accepted"].map(|kind| events.of(kind)).concat();
        let mut by_command = BTreeMap::<_, Vec<_>>::new();
        effects.iter().for_each(|event| by_command.entry(event["commandid"].text()).or_default().push(*event));
        for (command, done) in &told {
            let id = command["id"].text();
            let [effect] = by_command[id][..] else { panic!("{id} had these effects: {:?}", by_command[id]) };
            assert_eq!(effect["subject"], done["agent"]);
            if command["type"] != "agent.extend" {
                assert_eq!(json!([done["exit_code"], done["stdout"]]), json!([0, format!("{id}\n")]), "{done}");
            }
            if command["type"] == "agent.run" {
                let history = events.about(done["agent"].text());
                history.charged_times();
                assert_eq!(history.charged(), done["cost"].money());
            }
            let replies = replies.iter().filter(|reply| reply.key.as_deref() == Some(id));
            assert_eq!(replies.count(), usize::from(id.starts_with("kafka")), "replies to {id}");
        }
        println!("{} commands had one effect each, {} of them through Kafka", told.len(), published.len());
    }
}

impl Record {
    fn publish(&self, kafka: &Kafka, commands: impl Iterator<Item = Value>) {
        for (sent, command) in commands.enumerate() {
            while !self.is_over.load(SeqCst) && sent >= kafka.replies().len() + MAX_UNANSWERED {
                thread::sleep(PACE);
            }
            if self.is_over.load(SeqCst) {
                return;
            }
            kafka.send(command["id"].text(), command["team"].text(), command["type"].text(), command["data"].clone());
            self.published.lock().unwrap().push(command);
            thread::sleep(PACE);
        }
    }

    /// As behind a load balancer: a command goes from node to node until one acknowledges it.
    fn post(&self, apis: &[Api], commands: impl Iterator<Item = Value>) {
        let mut apis = apis.iter().cycle();
        for command in commands.take_while(|_| !self.is_over.load(SeqCst)) {
            let reply = wait_for("an acknowledgement", || {
                let request = apis.next()?.request(Method::POST, "commands").timeout(HTTP_PATIENCE).json(&command);
                let reply: Value = request.send().ok()?.json().ok()?;
                (reply["error"]["retryable"] != true).then_some(reply)
            });
            self.acknowledged.lock().unwrap().push((command, result(reply)));
            thread::sleep(PACE);
        }
    }
}

fn commands(client: &str, veterans: &[Veteran]) -> impl Iterator<Item = Value> {
    veterans.iter().cycle().enumerate().map(move |(n, Veteran { team, agent, .. })| {
        let id = format!("{client}-{n}");
        let (kind, data) = match n % 5 {
            0 => ("agent.run", job(&format!("echo {id}"))),
            1 | 3 => ("agent.exec", exec(agent, &format!("echo {id} | tee -a tally"))),
            _ => ("agent.extend", json!({ "agent": agent, "by": "1s" })),
        };
        json!({ "id": id, "team": team, "type": kind, "data": data })
    })
}

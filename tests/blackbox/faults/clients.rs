//! Sends commands as clients do, and keeps a record of all that they are told.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    kafka_client::KafkaClient,
    rig::{NODES, Rig},
};
use crate::harness::{Api, Fields, PATIENCE, at_once, poll};

/// Then a client asks the next node, while the first may still carry its command out.
const ATTEMPT: Duration = Duration::from_secs(3);
const ASKERS_AT_THE_END: usize = 8;

/// Times count from the start of the run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Operation {
    pub command: Value,
    pub client: Client,
    pub began: Duration,
    /// Whether it was committed. `None` if its client gave up, never to ask again.
    pub answer: Option<Told>,
    /// How it turned out, if its client waited for that.
    pub outcome: Option<Told>,
    /// The same, asked once more after the last fault.
    pub last_word: Option<Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub enum Client {
    /// Availability is what these see.
    #[default]
    Hasty,
    /// Keeps to one node, and waits. These set the scene and probe for progress.
    Patient,
    Kafka,
}

#[derive(Clone, Debug, Serialize)]
pub struct Told {
    pub at: Duration,
    pub reply: Value,
}

impl Operation {
    pub fn id(&self) -> &str {
        self.command["id"].text()
    }

    pub fn kind(&self) -> &str {
        self.command["type"].text()
    }

    pub fn is_acknowledged(&self) -> bool {
        self.answer.as_ref().is_some_and(|told| told.reply["ok"] == true)
    }

    pub fn is_refused(&self) -> bool {
        self.answer.is_some() && !self.is_acknowledged()
    }

    /// Null unless it is known to have been carried out.
    pub fn result(&self) -> &Value {
        let reply = self.outcome.as_ref().map(|told| &told.reply).or(self.last_word.as_ref());
        reply.map_or(&Value::Null, |reply| &reply["result"])
    }
}

pub struct Clients {
    pub apis: Vec<Api>,
    kafka: KafkaClient,
    began: Instant,
    ids: AtomicUsize,
    operations: Mutex<Vec<Operation>>,
}

impl Clients {
    pub fn of(rig: &Rig) -> Self {
        let (apis, kafka) =
            ((0..NODES).map(|node| rig.cluster.api(node)).collect(), KafkaClient::of(&rig.cluster.kafka));
        Self { apis, kafka, began: Instant::now(), ids: 0.into(), operations: Mutex::default() }
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// `data` is told the command's id.
    pub fn command(&self, team: &str, kind: &str, data: impl FnOnce(&str) -> Value) -> Value {
        let id = format!("op{}", self.ids.fetch_add(1, Relaxed));
        json!({ "id": id, "team": team, "type": kind, "data": data(&id) })
    }

    /// Returns once it is committed, or its client has given up.
    pub fn submit(&self, client: Client, node: usize, command: Value) -> Operation {
        self.record(self.begin(client, node, command))
    }

    /// The same, and then waits for the effect.
    pub fn carry_out(&self, client: Client, node: usize, command: Value) -> Operation {
        let mut operation = self.begin(client, node, command);
        if operation.is_acknowledged() {
            operation.outcome = self.await_outcome(node, &operation.command, PATIENCE);
        }
        self.record(operation)
    }

    pub fn publish(&self, command: Value) {
        self.kafka.send(&command);
        self.record(Operation { command, client: Client::Kafka, began: self.now(), ..Operation::default() });
    }

    /// `None` if it does not come.
    pub fn reply_to(&self, id: &str) -> Option<Value> {
        poll(PATIENCE, || self.kafka.replies().into_iter().find(|reply| reply["id"] == id))
    }

    /// Waits for the replies that Kafka still owes.
    pub fn collect_replies(&self) {
        let mut operations = self.operations.lock().unwrap();
        let mut published = Vec::from_iter(operations.iter_mut().filter(|operation| operation.client == Client::Kafka));
        poll(PATIENCE, || (self.kafka.replies().len() >= published.len()).then_some(()));
        let replies = self.kafka.replies();
        for operation in &mut published {
            let reply = replies.iter().find(|reply| reply["id"] == operation.id());
            operation.answer = reply.and_then(|reply| self.if_final(reply.clone()));
            operation.outcome = operation.answer.clone();
        }
    }

    /// Asks again about each command that was acknowledged, and gives the record.
    pub fn close(self) -> Vec<Operation> {
        let mut operations = self.operations.lock().unwrap().clone();
        let (share, deadline) = (operations.len().div_ceil(ASKERS_AT_THE_END), Instant::now() + PATIENCE * 2);
        at_once(operations.chunks_mut(share), |operations| {
            for (n, operation) in operations.iter_mut().enumerate().filter(|(_, it)| it.is_acknowledged()) {
                let patience = deadline.saturating_duration_since(Instant::now());
                operation.last_word = self.await_outcome(n, &operation.command, patience).map(|told| told.reply);
            }
        });
        operations.sort_by_key(|operation| operation.began);
        operations
    }

    fn begin(&self, client: Client, node: usize, command: Value) -> Operation {
        let began = self.now();
        let answer = match client {
            // As behind a load balancer.
            Client::Hasty => (node..node + NODES).find_map(|node| self.ask(node, "commands", &command, ATTEMPT)),
            _ => poll(PATIENCE, || self.ask(node, "commands", &command, PATIENCE)),
        };
        Operation { command, client, began, answer, ..Operation::default() }
    }

    fn await_outcome(&self, mut node: usize, command: &Value, patience: Duration) -> Option<Told> {
        poll(patience, || {
            node += 1;
            self.ask(node, "commands?wait=true", command, ATTEMPT * 6)
        })
    }

    fn ask(&self, node: usize, path: &str, command: &Value, patience: Duration) -> Option<Told> {
        let request = self.apis[node % NODES].request(Method::POST, path).timeout(patience).json(command);
        self.if_final(request.send().ok()?.json().ok()?)
    }

    /// A node that cannot check the key answers with a bare error.
    fn if_final(&self, reply: Value) -> Option<Told> {
        (reply.get("error").unwrap_or(&reply)["retryable"] != true).then(|| Told { at: self.now(), reply })
    }

    fn record(&self, operation: Operation) -> Operation {
        self.operations.lock().unwrap().push(operation.clone());
        operation
    }
}

//! Several nodes as one system, on a real broker.
//!
//! A cluster is slow to start, so one test takes it through several scenes, each a function.

mod anywhere;
mod audit;
mod commands;
mod faults;
mod hosts;
mod load;
mod redis;
mod refusals;
mod restarts;

use serde_json::{Value, json};

/// The `data` of an `agent.run`.
fn job(script: &str) -> Value {
    json!({ "argv": ["sh", "-c", script] })
}

/// The `data` of an `agent.exec`.
fn exec(agent: &str, script: &str) -> Value {
    json!({ "agent": agent, "argv": ["sh", "-c", script] })
}

#[track_caller]
fn result(mut reply: Value) -> Value {
    assert_eq!(reply["ok"], true, "{reply}");
    reply["result"].take()
}

//! The node itself: its health, and what only an administrator may see or do.

use axum::{Json, extract::State, http::header, response::IntoResponse};
use godel_events::{Code, Error};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{App, Process, ask::Ask, failure::Answer};
use crate::node::{NodeStatus, Verification};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NodeInfo {
    #[serde(flatten)]
    pub status: NodeStatus,
    #[serde(flatten)]
    pub process: Process,
}

pub async fn status(ask: Ask) -> Answer<Json<NodeInfo>> {
    ask.caller.require_admin("look at the node")?;
    Ok(Json(NodeInfo { status: ask.node.status(), process: ask.app.process.clone() }))
}

pub async fn stop(ask: Ask) -> Answer<Json<NodeInfo>> {
    ask.caller.require_admin("stop the node")?;
    ask.app.stopping.cancel();
    status(ask).await
}

pub async fn verify(ask: Ask) -> Answer<Json<Verification>> {
    ask.caller.require_admin("verify the journal")?;
    Ok(Json(ask.node.verify().await?))
}

pub async fn metrics(ask: Ask) -> Answer<impl IntoResponse> {
    ask.caller.require_admin("read the metrics")?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], ask.node.render_metrics().await))
}

pub async fn health() -> &'static str {
    "ok\n"
}

pub async fn readiness(State(app): State<App>) -> Answer<&'static str> {
    if app.node.is_ready() && !app.stopping.is_cancelled() {
        return Ok("ok\n");
    }
    Err(Error::new(Code::Unavailable, "the node is not ready for commands").into())
}

//! An agent whose first runtime refuses it, beside one that goes straight to the second.

use std::{net::Ipv4Addr, path::Path};

use anyhow::{Result, ensure};
use axum::{http::StatusCode, response::IntoResponse};
use serde_json::json;

use super::stand_in::StandIn;
use crate::{
    node::Node,
    report::{Target, bars, row},
    samples::Samples,
    spawn::first_output,
};

pub fn run(scratch: &Path, rounds: usize) -> Result<()> {
    let e2b = StandIn::at((Ipv4Addr::LOCALHOST, 0).into(), |_| StatusCode::SERVICE_UNAVAILABLE.into_response())?;
    // An open breaker would spare all but the first few the wait.
    let toml = format!(
        "breaker.failures = {}\n\
         [providers.e2b]\nkind = 'e2b'\napi_url = 'http://{address}'\nsandbox_url = 'http://{address}'\n\
         [providers.worktree]",
        rounds + 1,
        address = e2b.address
    );
    let node = Node::configured(&scratch.join("fallback"), &toml, vec![("E2B_API_KEY", "unused".into())])?;
    node.timed("team.set", &json!({ "runtimes": ["e2b", "worktree"], "min_isolation": "namespace" }))?;

    let round = |_| {
        let asked = e2b.requests();
        let rerouted = first_output(&node, None)?;
        ensure!(e2b.requests() > asked, "E2B was not asked");
        Ok((rerouted, first_output(&node, Some("worktree"))?))
    };
    let (rerouted, straight) = Samples::of_pairs((0..rounds).map(round))?;
    row(
        "Spawn to first output, falling back from a runtime that refuses, p50 / worst",
        format_args!("{:.0} / {:.0} ms", rerouted.median(), rerouted.worst()),
        format_args!("Straight to the next: {:.0} / {:.0} ms", straight.median(), straight.worst()),
        Target("Under 1 s", rerouted.worst() < 1000.0),
    );
    bars(
        "First output after a refusal, p50, ms",
        &[("Falling back", rerouted.median()), ("With no refusal", straight.median())],
    )
}

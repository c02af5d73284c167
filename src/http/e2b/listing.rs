//! Looking at sandboxes.

use std::{collections::BTreeMap, time::Duration};

use axum::{
    Json,
    extract::Request,
    http::{Method, Uri},
    response::{AppendHeaders, IntoResponse, Response},
};
use godel_events::{Error, Timestamp};
use godel_projections::{AgentFilter, AgentView, MAX_PAGE};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::sandbox::{self, TEMPLATE};
use crate::http::{
    ask::{Ask, list_of},
    failure::Answer,
    now, relay,
};

const LARGEST_PAGE: usize = 100;
/// Between the two readings that give the share of CPU.
const SAMPLE: Duration = Duration::from_millis(200);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Listing {
    state: Option<String>,
    metadata: Option<String>,
    template: Option<String>,
    started_after: Option<Timestamp>,
    #[serde(default)]
    order: Order,
    limit: Option<usize>,
    next_token: Option<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Order {
    Asc,
    #[default]
    Desc,
}

/// In seconds since 1970.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Interval {
    start: Option<u64>,
    end: Option<u64>,
}

pub async fn show(ask: Ask) -> Answer<Json<Value>> {
    Ok(Json(sandbox::detail(&ask, &sandbox::find(&ask).await?)))
}

/// Only those that were made through this API, so that killing all that are listed ends no other work.
pub async fn list(ask: Ask<Listing>) -> Answer<Response> {
    let Listing { state, metadata, template, started_after, order, limit, next_token } = &ask.query;
    let states: Vec<&str> = list_of(state.as_deref()).collect();
    if states.iter().any(|state| !["running", "paused"].contains(state)) {
        return Err(Error::invalid("state", "expected running, paused or both").into());
    }
    let metadata = pairs(metadata.as_deref().unwrap_or_default());
    let mut agents = all(&ask).await?;
    agents.retain(|agent| {
        (states.is_empty() || states.contains(&sandbox::state(agent)))
            && metadata.iter().all(|(name, value)| agent.metadata.get(name) == Some(value))
            && template.as_ref().is_none_or(|template| sandbox::template(agent) == template)
            && started_after.is_none_or(|time| agent.created_at >= time)
    });
    let places = agents.iter().map(|agent| (place(agent.created_at, agent.id.as_str()), sandbox::summary(agent)));
    page(places.collect(), *order == Order::Desc, *limit, next_token.as_ref())
}

/// Sorts as its time does. It stays a good cursor when what it names has gone.
pub fn place(created: Timestamp, id: &str) -> String {
    format!("{:015}-{id}", created.millis())
}

pub fn page(
    items: BTreeMap<String, Value>,
    newest_first: bool,
    limit: Option<usize>,
    after: Option<&String>,
) -> Answer<Response> {
    let limit = limit.unwrap_or(LARGEST_PAGE);
    if !(1..=LARGEST_PAGE).contains(&limit) {
        return Err(Error::invalid("limit", format_args!("expected 1 to {LARGEST_PAGE}")).into());
    }
    let after = after.filter(|token| !token.is_empty());
    if after.is_some_and(|token| token.split_once('-').is_none_or(|(time, _)| time.parse::<u64>().is_err())) {
        return Err(Error::invalid("nextToken", "expected the X-Next-Token of the previous page").into());
    }
    let mut items = Vec::from_iter(items);
    if newest_first {
        items.reverse();
    }
    items.retain(|(place, _)| after.is_none_or(|after| if newest_first { place < after } else { place > after }));
    let next = (items.len() > limit).then(|| ("x-next-token", items[limit - 1].0.clone()));
    let page = Vec::from_iter(items.into_iter().take(limit).map(|(_, item)| item));
    Ok((AppendHeaders(next), Json(page)).into_response())
}

async fn all(ask: &Ask<Listing>) -> Result<Vec<AgentView>, Error> {
    let mut filter =
        AgentFilter { team: ask.caller.team.clone(), label: vec![TEMPLATE.into()], ..AgentFilter::default() };
    let mut agents = Vec::new();
    loop {
        let page = ask.node.projections.agents(filter.clone(), now()).await?;
        filter.after = page.get(MAX_PAGE - 1).map(|last| last.id.clone());
        agents.extend(page.into_iter().filter(|agent| sandbox::ending(agent).is_none()));
        if filter.after.is_none() {
            return Ok(agents);
        }
    }
}

/// The SDKs encode each name and value, then make a query of them, and put that in the query.
fn pairs(query: &str) -> Vec<(String, String)> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(name, value)| (decoded(&decoded(name)), decoded(&decoded(value)))).collect()
}

/// One sample, taken now. Godel keeps no history of them.
pub async fn metrics(ask: Ask<Interval>, uri: Uri) -> Answer<Response> {
    let agent = sandbox::find(&ask).await?;
    if let Some((peers, host)) = relay::other_host(&ask.node, &agent) {
        let to_host = peers.request_to(host, &ask.caller, Method::GET, &uri.to_string())?;
        return Ok(relay::pass_on(peers, to_host, Request::default()).await?);
    }
    let (time, Interval { start, end }) = (now(), &ask.query);
    let second = time.millis() / 1000;
    if start.is_some_and(|start| second < start) || end.is_some_and(|end| end < second) {
        return Ok(Json(json!([])).into_response());
    }
    let guest = ask.node.guest(&agent).await?;
    let (began, before) = (Instant::now(), guest.usage().await.map_err(Error::from)?);
    sleep(SAMPLE).await;
    let usage = guest.usage().await.map_err(Error::from)?;
    let busy = Duration::from_millis(usage.cpu_millis.saturating_sub(before.cpu_millis));
    let share = busy.div_duration_f64(began.elapsed()) * 1000.0 / f64::from(agent.cpu.millis());
    let sample = json!({
        "timestamp": time,
        "timestampUnix": second,
        "cpuCount": sandbox::cpu_count(&agent),
        "cpuUsedPct": (share * 100.0).min(100.0),
        "memUsed": usage.memory_bytes,
        "memTotal": agent.memory.bytes(),
        "memCache": 0,
        "diskUsed": usage.disk_bytes,
        "diskTotal": agent.disk.map_or(0, |disk| disk.bytes()),
    });
    Ok(Json([sample]).into_response())
}

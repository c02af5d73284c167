//! What it costs to keep track of a thousand pods. The API server is real; their kubelet and their guests are played.

use std::{
    net::{IpAddr, Ipv4Addr},
    path::Path,
    process,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use axum::{
    Json,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use futures_util::{TryStreamExt, future::ready};
use godel_events::Timestamp;
use godel_guest::{
    Usage,
    wire::{Reading, pod, route},
};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::{Kubernetes, stand_in::StandIn};
use crate::{
    host::{MB, cpu_time_of, memory_of},
    node::{HEALTH_ROUND, Node, SPAWNS_AT_ONCE},
    report::{Target, bars, row},
    samples::Samples,
    wait::{self, block_on},
};

/// For the cluster's controllers to catch up with the new pods.
const SETTLING: Duration = Duration::from_secs(5);
const DELETIONS: usize = 20;

pub fn run(kubernetes: &Kubernetes, scratch: &Path, count: usize) -> Result<()> {
    let [.., high, low] = process::id().to_be_bytes();
    let guests = StandIn::at((Ipv4Addr::new(127, high, low, 2), pod::PORT).into(), as_a_guest)?;
    let toml = kubernetes.table("kata", &format!("node_selector.godel-load = 'nowhere'\nquota.pods = {count}"))?;
    let node = Node::configured(&scratch.join("many"), &toml, Vec::new())?;
    let with_none = Idling::of(kubernetes, &node, &guests)?;

    let kubelet = as_a_kubelet(kubernetes.pods(), guests.address.ip());
    let _kubelet = AbortOnDropHandle::new(wait::in_background(async {
        kubelet.await.unwrap_or_else(|cause| eprintln!("cannot write the pods' status: {cause:#}"));
    }));
    node.populate(count, SPAWNS_AT_ONCE)?;
    let with_all = Idling::of(kubernetes, &node, &guests)?;
    node.ensure_running(count)?;
    let pods = kubernetes.list("godel/agent")?;
    ensure!(pods.len() == count, "there are {} pods", pods.len());
    let shares = [(&*format!("{count} pods"), with_all.cpu_percent), ("None", with_none.cpu_percent)];
    bars("The idle node's CPU, % of a core", &shares)?;
    let is_flat = with_all.requests <= with_none.requests + 10.0 && with_all.to_guests == 0;
    row(
        &format!("{count} idle pods, over {} s", HEALTH_ROUND.as_secs()),
        with_all,
        format_args!("With none: {with_none}"),
        Target("No request per pod, taken as at most 10 more", is_flat),
    );

    let (noticed, answered) = Samples::of_pairs(pods.iter().take(DELETIONS).map(|pod| delete(kubernetes, &node, pod)))?;
    row(
        "From deleting one of them until its agent has failed, p50 / worst",
        format_args!("{:.0} / {:.0} ms", noticed.median(), noticed.worst()),
        format_args!("The deletion alone: {:.0} / {:.0} ms", answered.median(), answered.worst()),
        Target("Tracked, taken as under 1 s", noticed.worst() < 1000.0),
    );
    Ok(())
}

/// How long the node took to fail its agent, and the API server to answer.
fn delete(kubernetes: &Kubernetes, node: &Node, pod: &Pod) -> Result<(Duration, Duration)> {
    let (agent, began) = (pod.labels().get("godel/agent").context("a pod has no agent")?, Instant::now());
    block_on(kubernetes.pods().delete(&pod.name_any(), &DeleteParams::default()))?;
    let answered = began.elapsed();
    wait::until("an agent to fail", || Ok(node.read(&format!("agents/{agent}"))?["state"] == "failed"))?;
    Ok((began.elapsed(), answered))
}

struct Idling {
    requests: f64,
    to_guests: usize,
    cpu_percent: f64,
    rss: f64,
}

impl Idling {
    fn of(kubernetes: &Kubernetes, node: &Node, guests: &StandIn) -> Result<Self> {
        let process = [node.pid()?];
        let read = || anyhow::Ok((kubernetes.requests_for_pods()?, guests.requests(), cpu_time_of(&process)?));
        wait::pause(SETTLING)?;
        let (before, began) = (read()?, Instant::now());
        wait::pause(HEALTH_ROUND)?;
        let after = read()?;
        Ok(Self {
            requests: after.0 - before.0,
            to_guests: after.1 - before.1,
            cpu_percent: (after.2 - before.2).div_duration_f64(began.elapsed()) * 100.0,
            rss: memory_of(&process, "Rss:")? / MB,
        })
    }
}

impl std::fmt::Display for Idling {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { requests, to_guests, cpu_percent, rss } = self;
        write!(f, "{requests} requests for pods and {to_guests} to guests, {cpu_percent:.2}% of a core, {rss:.0} MB")
    }
}

/// Says of each new pod that it runs. No machine matches its selector, so no real kubelet says otherwise.
async fn as_a_kubelet(pods: Api<Pod>, ip: IpAddr) -> Result<()> {
    let container = json!({
        "name": "sandbox", "image": "played", "imageID": "", "ready": true, "restartCount": 0, "state": { "running": {} },
    });
    let status =
        Patch::Merge(json!({ "status": { "phase": "Running", "podIP": ip, "containerStatuses": [container] } }));
    let is_new = |pod: &Pod| ready(pod.status.as_ref().is_none_or(|status| status.pod_ip.is_none()));
    let start = async |pod: Pod| {
        pods.patch_status(&pod.name_any(), &PatchParams::default(), &status).await?;
        Ok(())
    };
    let seen = watcher(pods.clone(), watcher::Config::default()).applied_objects().err_into::<anyhow::Error>();
    seen.try_filter(is_new).try_for_each_concurrent(SPAWNS_AT_ONCE, start).await
}

/// Of an agent that runs no command.
fn as_a_guest(headers: &HeaderMap) -> Response {
    let at_millis = Timestamp::from(SystemTime::now()).millis();
    let answer = match headers.get(pod::TARGET).and_then(|target| target.to_str().ok()) {
        Some(target @ (route::LEASE | route::STOP)) => {
            json!(Reading { at_millis, ran_millis: 0, frozen: target == route::STOP })
        }
        Some(route::USAGE) => json!(Usage::default()),
        _ => json!(pod::Status { incarnation: Some(1), is_filled: true }),
    };
    ([(pod::ANSWERED, "1")], Json(answer)).into_response()
}

//! Lets only E2B's own protocol through, notes each request, and injects the failures that E2B documents.

use std::{
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{HeaderMap, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::stream;
use godel_guest::wire::{STREAMING, route};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime, sync::watch};

const CONTROL_ROUTES: [&str; 4] = ["/sandboxes", "/v2/sandboxes", "/v2/templates", "/snapshots"];
/// What our guest takes in E2B's own messages, and envd does not.
const OUR_FIELDS: [&str; 3] = ["godel", "offset", "eof"];
/// Those of one connection, and ours.
const DROPPED_HEADERS: [&str; 8] = [
    "host",
    "connection",
    "transfer-encoding",
    "te",
    "trailer",
    "should-retry",
    "content-security-policy",
    "godel-fault",
];
/// All that E2B answers to creating and connecting.
const SANDBOX_FIELDS: [&str; 8] =
    ["templateID", "sandboxID", "clientID", "envdVersion", "envdAccessToken", "trafficAccessToken", "domain", "alias"];
const FRAME_HEAD_BYTES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// With this status, such as 500 or 503.
    Refuse(u16),
    /// 429, with this many seconds in `Retry-After`.
    RateLimit(u64),
    /// No answer and no effect.
    Hang,
    /// It takes effect, and the connection breaks.
    LoseReply,
    /// It hangs, and takes effect when the cloud is healed, even if its client has left.
    SucceedLate,
    /// It takes effect, and its answer comes when the cloud is healed.
    AnswerLate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Calls {
    Create,
    Connect,
    Templates,
    /// Those that give a steward a lease with some time left.
    Lease,
    /// Those that have a steward end its workload.
    Stop,
    /// All but those to a sandbox.
    Control,
    /// Only those.
    Sandbox,
    All,
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    /// Null unless it is JSON.
    pub body: Value,
}

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
    _runtime: Runtime,
}

struct Shared {
    client: reqwest::Client,
    api_url: String,
    sandbox_url: String,
    /// How many more times, where, and what.
    fault: watch::Sender<Option<(usize, Calls, Fault)>>,
    page_size: AtomicUsize,
    requests: Mutex<Vec<Seen>>,
}

impl Proxy {
    pub fn start(api_url: String, sandbox_url: String) -> Self {
        let client = reqwest::Client::builder().pool_max_idle_per_host(0);
        let client = if api_url.starts_with("https") { client } else { client.no_proxy().tls_certs_only([]) };
        let (client, fault, requests) = (client.build().unwrap(), <_>::default(), <_>::default());
        let shared = Arc::new(Shared { client, api_url, sandbox_url, fault, page_size: 100.into(), requests });
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
        runtime.spawn(axum::serve(listener, Router::new().fallback(answer).with_state(shared.clone())).into_future());
        Self { url, shared, _runtime: runtime }
    }

    pub fn set_fault(&self, fault: Option<(usize, Calls, Fault)>) {
        self.shared.fault.send_replace(fault);
    }

    pub fn set_page_size(&self, items: usize) {
        self.shared.page_size.store(items, Relaxed);
    }

    pub fn requests(&self) -> Vec<Seen> {
        self.shared.requests.lock().unwrap().clone()
    }
}

impl Seen {
    pub fn is_create(&self) -> bool {
        self.method == Method::POST && self.uri.path().ends_with("/sandboxes")
    }

    pub fn is_to_sandbox(&self) -> bool {
        self.headers.contains_key("e2b-sandbox-id")
    }

    /// What it asks of a steward, if it is a call with this verb.
    pub fn to_steward(&self, verb: &str) -> Option<Value> {
        let head: Value = serde_json::from_str(self.body["process"]["envs"]["GODEL_STEWARD"].as_str()?).ok()?;
        let body = head["body"].as_str().filter(|_| head["verb"] == verb)?;
        serde_json::from_slice(&BASE64_STANDARD.decode(body).ok()?).ok()
    }

    fn is_e2bs(&self) -> bool {
        let path = self.uri.path();
        match self.headers.get("e2b-sandbox-port") {
            Some(port) if port != "49983" => true,
            Some(_) => route::is_e2bs(path) && OUR_FIELDS.iter().all(|field| self.body.get(field).is_none()),
            None => CONTROL_ROUTES.iter().any(|route| path.starts_with(route)),
        }
    }

    pub fn is_among(&self, calls: Calls) -> bool {
        match calls {
            Calls::Create => self.is_create(),
            Calls::Connect => self.uri.path().ends_with("/connect"),
            Calls::Templates => self.uri.path() == "/v2/templates",
            Calls::Lease => self.to_steward("lease").is_some_and(|term| term["leftMillis"] != 0),
            Calls::Stop => self.to_steward("stop").is_some(),
            Calls::Control => !self.is_to_sandbox(),
            Calls::Sandbox => self.is_to_sandbox(),
            Calls::All => true,
        }
    }
}

async fn answer(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let mut seen = Seen { method: head.method, uri: head.uri, headers: head.headers, body: Value::Null };
    let body = if seen.uri.path() == route::FILES && seen.method == Method::POST {
        reqwest::Body::wrap_stream(body.into_data_stream())
    } else {
        let Ok(bytes) = to_bytes(body, usize::MAX).await else { return broken() };
        let is_framed = seen.headers.get(header::CONTENT_TYPE).is_some_and(|media| media == STREAMING);
        let json = bytes.get(if is_framed { FRAME_HEAD_BYTES } else { 0 }..).unwrap_or_default();
        seen.body = serde_json::from_slice(json).unwrap_or_default();
        bytes.into()
    };
    shared.requests.lock().unwrap().push(seen.clone());
    if !seen.is_e2bs() {
        return refusal(404, "no matching operation was found");
    }
    let (mut fault, mut faults) = (None, shared.fault.subscribe());
    shared.fault.send_if_modified(|injected| {
        if let Some((times @ 1.., calls, what)) = injected
            && seen.is_among(*calls)
        {
            (*times, fault) = (*times - 1, Some(*what));
        }
        false
    });
    let healed = async move { _ = faults.wait_for(Option::is_none).await };
    match fault {
        None => return pass_on(&shared, seen, body).await,
        Some(Fault::Refuse(status)) => return refusal(status, "Failed to place sandbox"),
        Some(Fault::RateLimit(seconds)) => {
            return ([(header::RETRY_AFTER, seconds)], refusal(429, "Rate limit exceeded")).into_response();
        }
        Some(Fault::Hang) => healed.await,
        Some(Fault::LoseReply) => _ = pass_on(&shared, seen, body).await,
        Some(Fault::SucceedLate) => {
            let late = tokio::spawn(async move {
                healed.await;
                pass_on(&shared, seen, body).await
            });
            return late.await.unwrap();
        }
        Some(Fault::AnswerLate) => return tokio::join!(pass_on(&shared, seen, body), healed).0,
    }
    broken()
}

async fn pass_on(shared: &Shared, seen: Seen, body: reqwest::Body) -> Response {
    let base = if seen.is_to_sandbox() { &shared.sandbox_url } else { &shared.api_url };
    let mut request = shared.client.request(seen.method.clone(), format!("{base}{}", seen.uri));
    let is_listing = seen.method == Method::GET && seen.uri.path().starts_with("/v2/");
    if is_listing && !seen.uri.query().unwrap_or_default().contains("limit=") {
        request = request.query(&[("limit", shared.page_size.load(Relaxed))]);
    }
    let Ok(response) = request.headers(plain(&seen.headers)).body(body).send().await else { return broken() };
    let (status, headers) = (response.status(), plain(response.headers()));
    let gives_access = seen.is_create() || seen.is_among(Calls::Connect);
    if seen.is_to_sandbox() || status.is_success() && !gives_access {
        return (status, headers, Body::from_stream(response.bytes_stream())).into_response();
    }
    let mut fields: serde_json::Map<String, Value> = response.json().await.unwrap_or_default();
    fields.retain(|name, _| SANDBOX_FIELDS.iter().chain(&["code", "message"]).any(|known| known == name));
    (status, Json(fields)).into_response()
}

fn plain(headers: &HeaderMap) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| !DROPPED_HEADERS.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

fn refusal(status: u16, message: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(json!({ "code": status, "message": message }))).into_response()
}

/// A body that fails at once takes its connection with it.
fn broken() -> Response {
    Body::from_stream(stream::iter([Err::<&[u8], _>(io::Error::other("broken"))])).into_response()
}

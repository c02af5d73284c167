//! What stands in for E2B's cloud: a second node's E2B API, behind a proxy that fails on command.
//!
//! With `GODEL_TEST_E2B_API_KEY`, the proxy leads to E2B itself, which bills that account.

use std::env;

use reqwest::{
    Method,
    blocking::{Client, Response},
};
use serde_json::{Value, json};

use super::{
    Fields, Godel, PATIENCE,
    e2b_proxy::{Calls, Fault, Proxy, Seen},
    server::Server,
};

/// E2B's `base`.
const SIZE: &str = "[defaults]\ncpu = 2\nmemory = '512Mi'\n";

/// Make it before the installation that uses it, and heal it before that is dropped.
pub struct E2bCloud {
    pub url: String,
    pub key: String,
    /// Past the proxy.
    api_url: String,
    proxy: Proxy,
    node: Option<(Server, Godel)>,
}

impl E2bCloud {
    pub fn start() -> Self {
        let (api_url, sandbox_url, key, node) = match env::var("GODEL_TEST_E2B_API_KEY") {
            Ok(key) if !key.is_empty() => ("https://api.e2b.app".into(), "https://sandbox.e2b.app".into(), key, None),
            _ => {
                let godel = Godel::new().configured(SIZE);
                let server = godel.serve("");
                (server.url.clone(), server.url.clone(), godel.key("--team default"), Some((server, godel)))
            }
        };
        let proxy = Proxy::start(api_url.clone(), sandbox_url);
        Self { url: proxy.url.clone(), key, api_url, proxy, node }
    }

    /// Tests that inject faults are not for E2B itself.
    pub fn is_real(&self) -> bool {
        self.node.is_none()
    }

    /// The installation that stands in for E2B.
    pub fn node(&self) -> Option<&Godel> {
        self.node.as_ref().map(|(_, godel)| godel)
    }

    /// A `[providers.NAME]` table, to which more keys can be appended. See also [`Godel::with_key_of`].
    pub fn config(&self, name: &str) -> String {
        let (url, variable, pace) = (&self.url, self.key_variable(), if self.is_real() { 1 } else { 1000 });
        format!(
            "[providers.{name}]\nkind = 'e2b'\napi_url = '{url}'\nsandbox_url = '{url}'\napi_key_env = '{variable}'\n\
             creates_per_second = {pace}\n"
        )
    }

    pub fn key_variable(&self) -> String {
        format!("E2B_KEY_{}", self.url.rsplit(':').next().unwrap())
    }

    /// Until it is healed.
    pub fn inject(&self, calls: Calls, fault: Fault) {
        self.inject_times(usize::MAX, calls, fault);
    }

    pub fn inject_times(&self, times: usize, calls: Calls, fault: Fault) {
        self.proxy.set_fault(Some((times, calls, fault)));
    }

    /// Requests that hang are dropped, and those that are late go on.
    pub fn heal(&self) {
        self.proxy.set_fault(None);
    }

    pub fn set_page_size(&self, items: usize) {
        self.proxy.set_page_size(items);
    }

    /// Every request that has come to the proxy.
    pub fn requests(&self) -> Vec<Seen> {
        self.proxy.requests()
    }

    /// Those that were asked for through the proxy and still exist, as E2B lists them.
    pub fn sandboxes(&self) -> Vec<Value> {
        let asked = Vec::from_iter(self.requests().into_iter().filter(Seen::is_create).map(|seen| seen.body));
        let (mut listed, mut query) = (Vec::new(), Some(String::new()));
        while let Some(token) = query {
            let page = self.call(Method::GET, &format!("/v2/sandboxes?state=running,paused{token}"));
            query = page.headers().get("x-next-token").map(|token| format!("&nextToken={}", token.to_str().unwrap()));
            listed.extend(page.error_for_status().unwrap().json::<Vec<Value>>().unwrap());
        }
        listed.retain(|sandbox| asked.iter().any(|body| body["metadata"] == sandbox["metadata"]));
        listed
    }

    /// Expects no second one.
    #[track_caller]
    pub fn sandbox_of(&self, agent: &str) -> Option<Value> {
        let mut own = self.sandboxes();
        own.retain(|sandbox| sandbox["metadata"]["godel_agent"] == agent);
        assert!(own.len() <= 1, "{own:#?}");
        own.pop()
    }

    /// As its owner might from E2B's dashboard.
    #[track_caller]
    pub fn kill(&self, agent: &str) {
        let path = format!("/sandboxes/{}", self.sandbox_of(agent).unwrap()["sandboxID"].text());
        self.call(Method::DELETE, &path).error_for_status().unwrap();
    }

    #[track_caller]
    pub fn pause(&self, agent: &str) {
        let path = format!("/sandboxes/{}/pause", self.sandbox_of(agent).unwrap()["sandboxID"].text());
        self.call(Method::POST, &path).error_for_status().unwrap();
    }

    /// With E2B's default timeout.
    #[track_caller]
    pub fn resume(&self, agent: &str) {
        let path = format!("/v2/sandboxes/{}/connect", self.sandbox_of(agent).unwrap()["sandboxID"].text());
        self.call(Method::POST, &path).error_for_status().unwrap();
    }

    fn call(&self, method: Method, path: &str) -> Response {
        let client = if self.is_real() { Client::builder() } else { Client::builder().no_proxy().tls_certs_only([]) };
        let request = client.timeout(PATIENCE).build().unwrap().request(method, format!("{}{path}", self.api_url));
        request.header("x-api-key", &self.key).json(&json!({})).send().unwrap()
    }
}

impl Drop for E2bCloud {
    fn drop(&mut self) {
        for sandbox in if self.is_real() { self.sandboxes() } else { Vec::new() } {
            self.call(Method::DELETE, &format!("/sandboxes/{}", sandbox["sandboxID"].text()));
        }
    }
}

impl Godel {
    pub fn with_key_of(self, cloud: &E2bCloud) -> Self {
        self.with_variable(&cloud.key_variable(), &cloud.key)
    }
}

//! The HTTP API: a thin translation between requests and the node.

mod activity;
mod admin;
mod agents;
mod answers;
mod ask;
mod audit;
mod commands;
mod costs;
mod detached;
mod e2b;
mod events;
mod execs;
mod failure;
mod files;
mod frame;
mod gate;
mod keys;
mod logs;
mod openapi;
mod relay;
mod routes;
mod runtimes;
mod server;
mod snapshots;
mod socket;
mod sync;
mod teams;
mod templates;
mod throttle;
mod trajectory;
mod trees;
mod uploads;
mod volumes;
mod webhooks;

use std::{ops::Deref, sync::Arc, time::Duration};

use activity::Activity;
pub use admin::NodeInfo;
pub use e2b::domain_of;
pub use frame::{Frame, Note};
pub use gate::ERROR_TRAILER;
pub use keys::WhoAmI;
pub use relay::PEER_COMMANDS;
pub use server::{HEADER_TIMEOUT, listen, serve};
pub use socket::{Socket, SocketPath};
use throttle::Throttle;
use tokio_util::sync::CancellationToken;
pub use trajectory::{Analysis, Saving, TreeCall, TreeNode};
pub use trees::Tree;

use crate::node::{Node, now};

pub const API: &str = "/api/v1";
/// The longest that a log or event stream stays silent.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// One pointer, since each layer of the router clones it several times for a request.
#[derive(Clone)]
pub struct App(Arc<Shared>);

pub struct Shared {
    pub node: Arc<Node>,
    pub process: Process,
    pub activity: Activity,
    pub stopping: CancellationToken,
    throttle: Throttle,
    signers: e2b::Signers,
}

/// How the node is being served.
#[derive(Clone, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct Process {
    /// Null if it listens only on its unix socket.
    pub url: Option<String>,
    /// Whether the CLI started it, and so may replace it.
    pub background: bool,
    /// Tells builds of one version apart.
    pub binary: String,
}

impl App {
    pub fn new(node: Arc<Node>, process: Process) -> Self {
        let (activity, stopping) = Default::default();
        let throttle = Throttle::new(node.limits());
        let signers = e2b::Signers::new(node.limits().keyless_requests_per_second);
        Self(Arc::new(Shared { node, process, activity, stopping, throttle, signers }))
    }
}

impl Deref for App {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

//! A node: the journal, its partition, the projections and the providers, wired together.

mod access;
mod answer;
mod gateway;
mod identity;
mod sandboxes;
mod telemetry;
mod verify;
mod wiring;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::SystemTime};

pub use access::Caller;
use anyhow::{Context, bail};
use godel_actors::Partition;
use godel_events::{Code, Offer, Timestamp};
use godel_journal::{Journal, SqliteJournal};
use godel_projections::{AgentFilter, AgentView, Projections};
use godel_providers::{
    Blobs, Outputs, Performer, Provider, Reconciler, Repos, Sealer, Site, Worktree, WorktreeSettings,
};
pub use identity::AlreadyRunning;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use verify::Verification;

use self::{
    identity::Identity,
    telemetry::Telemetry,
    wiring::{Consequences, Control},
};
use crate::config::{Config, RuntimeKind};

pub struct Node {
    pub projections: Projections,
    pub outputs: Outputs,
    pub blobs: Blobs,
    config: Config,
    identity: Identity,
    started_at: Timestamp,
    journal: Arc<dyn Journal>,
    partition: Arc<Partition>,
    checkpoints: PathBuf,
    reconciler: Reconciler,
    /// Of all runtimes, best first.
    offers: Vec<Offer>,
    sealer: Sealer,
    telemetry: &'static Telemetry,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NodeStatus {
    pub id: String,
    pub pid: u32,
    pub version: String,
    pub data_dir: String,
    /// A digest of its settings.
    pub config: String,
    pub started_at: Timestamp,
    /// Whether it takes commands.
    pub ready: bool,
    pub runtimes: Vec<String>,
}

impl Node {
    pub async fn start(config: Config) -> anyhow::Result<Arc<Self>> {
        let identity = Identity::claim(&config)?;
        let telemetry = Telemetry::install();
        let (data_dir, cache) = (&config.data_dir, config.data_dir.folder("cache")?);
        let journal_path = data_dir.folder("journal")?.join("journal.db");
        let journal =
            SqliteJournal::open(&journal_path).with_context(|| format!("cannot open {}", journal_path.display()))?;
        let journal: Arc<dyn Journal> = Arc::new(journal);
        let projections = Projections::open(&cache.join("views.db"), journal.clone())?;

        let blobs = Blobs::in_folder(&data_dir.folder("blobs")?)?;
        let (outputs, sealer) =
            (Outputs::new(blobs.clone(), config.keep_output), Sealer::new(identity.installation_key));
        let repos = Repos::open(data_dir.folder("repos")?, blobs.clone())?;
        let providers = open_providers(&config, &identity.id)?;
        let offers = config.runtimes.iter().flat_map(|(name, _)| providers[name].offers()).collect();
        let control = Arc::new(Control::new(projections.clone()));
        let reconciler = Reconciler::new(Site {
            node: identity.id.clone(),
            providers,
            performer: Performer::new(blobs.clone(), outputs.clone(), sealer.clone(), repos.clone()),
            repos,
            blobs: blobs.clone(),
            control: control.clone(),
            health_interval: config.health_interval.into(),
        });

        let checkpoints = cache.join("checkpoint-0.db");
        let consequences = Consequences { projections: projections.clone(), reconciler: reconciler.clone() };
        let partition = Arc::new(Partition::start(
            journal.clone(),
            0,
            checkpoints.clone(),
            Arc::new(consequences),
            godel_actors::Role::Leader,
        ));
        control.connect(partition.clone());
        match partition.ready().await {
            // It can still be read from, and takes commands again as soon as there is room.
            Err(error) if error.code == Code::StorageFull => {}
            ready => ready?,
        }
        if let Some((agent, runtime)) = reconciler.stranded() {
            bail!("agent {agent} is alive on the runtime `{runtime}`; keep [providers.{runtime}] until it has ended");
        }
        Ok(Arc::new(Self {
            projections,
            outputs,
            blobs,
            config,
            identity,
            started_at: now(),
            journal,
            partition,
            checkpoints,
            reconciler,
            offers,
            sealer,
            telemetry,
        }))
    }

    /// Agents live on, until their leases end.
    pub async fn shutdown(&self) {
        self.reconciler.close().await;
        self.partition.close().await;
        self.projections.close();
    }

    pub fn is_ready(&self) -> bool {
        self.partition.is_ready()
    }

    /// Whether no agent is alive.
    pub async fn is_idle(&self) -> bool {
        self.partition.ready().await.is_ok() && self.reconciler.is_idle()
    }

    pub fn status(&self) -> NodeStatus {
        NodeStatus {
            id: self.identity.id.clone(),
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            data_dir: self.config.data_dir.root().display().to_string(),
            config: self.config.digest(),
            started_at: self.started_at,
            ready: self.is_ready(),
            runtimes: self.config.runtimes.iter().map(|(name, _)| name.clone()).collect(),
        }
    }

    pub async fn render_metrics(&self) -> String {
        if let Err(error) = self.projections.publish_metrics(now()).await {
            tracing::warn!(%error, "some metrics are out of date");
        }
        metrics::gauge!("godel_ready").set(u8::from(self.is_ready()));
        self.telemetry.render()
    }

    async fn live_agents(&self) -> Result<Vec<AgentView>, godel_events::Error> {
        let mut agents: Vec<AgentView> = Vec::new();
        loop {
            let filter = AgentFilter { after: agents.last().map(|last| last.id.clone()), ..AgentFilter::default() };
            let page = self.projections.agents(filter, now()).await?;
            if page.is_empty() {
                return Ok(agents);
            }
            agents.extend(page);
        }
    }
}

fn open_providers(config: &Config, node: &str) -> anyhow::Result<BTreeMap<String, Arc<dyn Provider>>> {
    let mut providers = BTreeMap::new();
    for (name, runtime) in &config.runtimes {
        let provider: Arc<dyn Provider> = match runtime.kind {
            RuntimeKind::Worktree => Arc::new(Worktree::open(WorktreeSettings {
                runtime: name.clone(),
                price: runtime.price,
                folder: config.data_dir.folder(&format!("sandboxes/{name}"))?,
                data_dir: config.data_dir.root().into(),
                installation: node.into(),
            })?),
        };
        providers.insert(name.clone(), provider);
    }
    Ok(providers)
}

fn now() -> Timestamp {
    SystemTime::now().into()
}

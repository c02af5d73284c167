//! The verbs and their flags.

mod launch;
mod node;
mod teams;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use godel_events::{AgentName, CommandId, Money, SnapshotName, Span, TaskId, TeamName, TreeId};
pub use launch::{LaunchFlags, Process};
pub use node::NodeVerb;
pub use teams::{LimitFlags, OrgVerb, TeamFlags, TeamVerb, UserVerb};

use super::{providers::ProviderVerb, relocate::RelocateFlags, rollout::RolloutVerb};

/// Runs AI agents in sandboxes, for many teams, under budgets that cannot be overspent.
#[derive(Parser)]
#[command(
    name = "godel",
    version,
    after_help = "GODEL_URL and GODEL_API_KEY name a remote node. Without them, \
    a node for the data folder starts in the background when it is needed."
)]
pub struct Cli {
    #[command(subcommand)]
    pub verb: Verb,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// The team to act for, or to look at
    #[arg(long, global = true)]
    pub team: Option<TeamName>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// With the same key again, a command has no second effect
    #[arg(long, global = true, value_name = "KEY")]
    pub idempotency_key: Option<CommandId>,
    /// Where the node keeps its data [env: GODEL_DATA_DIR]
    #[arg(long, global = true, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// A TOML file of settings [env: GODEL_CONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Verb {
    /// Start an agent, run one command in it and stop it
    Run {
        #[command(flatten)]
        launch: LaunchFlags,
        /// Print the agent's id once it runs, and leave it running
        #[arg(short, long)]
        detach: bool,
        /// With --detach, print its id at once, even while it is queued
        #[arg(long, requires = "detach")]
        no_wait: bool,
        #[command(flatten)]
        process: Process,
    },
    /// Print an agent's output, also after it has ended
    Logs {
        #[arg(value_name = "ID")]
        agent: AgentName,
        /// Go on until the agent ends
        #[arg(short, long)]
        follow: bool,
        /// Only this exec's
        #[arg(long, value_name = "EXEC")]
        exec: Option<TaskId>,
    },
    /// Wait for an agent's end, and exit with its command's code
    Wait(Agent),
    /// Start an agent and print its id
    Spawn {
        #[command(flatten)]
        launch: LaunchFlags,
        /// Print its id at once, even while it is queued
        #[arg(long)]
        no_wait: bool,
    },
    /// Run a command in an agent
    Exec {
        #[arg(value_name = "ID")]
        agent: AgentName,
        /// End the command after this much running time
        #[arg(long, value_name = "DURATION")]
        timeout: Option<Span>,
        /// Set a variable; NAME alone passes on yours
        #[arg(short, long, value_name = "NAME[=VALUE]")]
        env: Vec<String>,
        #[command(flatten)]
        process: Process,
    },
    /// Open a login shell in an agent, with a terminal
    Shell(Agent),
    /// List the agents that have not ended
    #[command(alias = "list", alias = "ps")]
    Ls {
        /// Those that have ended too
        #[arg(short, long)]
        all: bool,
        /// Only those that are queued, starting, running, paused, stopping, stopped or failed
        #[arg(long)]
        state: Option<godel_events::AgentState>,
        /// The sandboxes of trees too, which are otherwise only counted
        #[arg(long)]
        sandboxes: bool,
    },
    /// Describe an agent and its history
    Show(Agent),
    /// End agents: TERM, a grace period, then KILL
    Stop {
        #[arg(value_name = "ID", required = true)]
        agents: Vec<AgentName>,
        /// Instead of the agent's own grace period
        #[arg(long, value_name = "DURATION")]
        grace: Option<Span>,
        /// Take a snapshot of what it leaves, and print the snapshot's id
        #[arg(long)]
        keep: bool,
    },
    /// Freeze an agent, which stops its clock and its charge
    Pause(Agent),
    /// Let a paused agent go on
    Resume {
        #[arg(value_name = "ID")]
        agent: AgentName,
        /// A new limit for all that the agent spends
        #[arg(long, value_name = "USD")]
        budget: Option<Money>,
    },
    /// Give an agent more time
    Extend {
        #[arg(value_name = "ID")]
        agent: AgentName,
        /// Such as 90s or 1h30m
        #[arg(value_name = "DURATION")]
        by: Span,
    },
    /// Set how much time an agent has left, which may be less than it had
    SetTimeout {
        #[arg(value_name = "ID")]
        agent: AgentName,
        /// From now, such as 90s or 1h30m
        #[arg(value_name = "DURATION")]
        timeout: Span,
        /// Change nothing if it has more left than that
        #[arg(long)]
        keep_longer: bool,
    },
    /// Copy a file or folder into or out of an agent
    Cp {
        /// A path here, ID:PATH, or - for stdin
        source: PathBuf,
        /// A path here, ID:PATH, or - for stdout
        destination: PathBuf,
    },
    /// Make a folder here and one in an agent alike, both ways
    Sync(super::sync::SyncFlags),
    /// Print an agent's changes to its repository as a patch
    Diff(Agent),
    /// Fetch an agent's changes to the branch godel/ID
    Pull(Agent),
    /// Snapshots of agents' homes
    #[command(subcommand)]
    Snapshot(super::snapshots::SnapshotVerb),
    /// Templates: a system, files, variables and resources that agents start from
    #[command(subcommand)]
    Template(super::templates::TemplateVerb),
    /// End an agent's processes, and start it again on a snapshot's files
    Restore {
        #[arg(value_name = "ID")]
        agent: AgentName,
        snapshot: SnapshotName,
        #[command(flatten)]
        consent: super::consent::Consent,
    },
    /// Start agents on a snapshot's files, and print their ids
    Fork {
        #[arg(value_name = "SNAPSHOT")]
        origin: SnapshotName,
        /// How many; with --name, each gets its number after that
        #[arg(short = 'n', long, value_name = "N", default_value_t = 1, value_parser = count)]
        count: u32,
        #[command(flatten)]
        launch: LaunchFlags,
    },
    /// Named volumes: folders of a team's that outlive its agents
    #[command(subcommand)]
    Volume(super::volumes::VolumeVerb),
    /// Recursive language models: questions about contexts of any size
    #[command(subcommand)]
    Rlm(super::rlm::RlmVerb),
    /// Teams, their budgets and their quotas
    #[command(subcommand)]
    Team(TeamVerb),
    /// The users of a team, their budgets and their quotas
    #[command(subcommand)]
    User(UserVerb),
    /// Organisations, whose limits are allotted to their teams
    #[command(subcommand)]
    Org(OrgVerb),
    /// Say how full each runtime with a capacity is, and who waits for it
    Queue,
    /// Print what has been spent
    Costs(super::costs::CostFlags),
    /// Print what has happened
    Events {
        /// Go on as more happens
        #[arg(short, long)]
        follow: bool,
        /// Only this agent's
        #[arg(long, value_name = "ID")]
        agent: Option<AgentName>,
        /// Only this tree's, and those of its sandboxes
        #[arg(long, value_name = "ID")]
        tree: Option<TreeId>,
    },
    /// Print the variables that point E2B's SDKs here: eval "$(godel env)"
    Env,
    /// Run a node in the foreground
    Serve {
        /// Port 0 picks a free one [default: 127.0.0.1:7420] [env: GODEL_LISTEN]
        #[arg(long, value_name = "ADDR")]
        listen: Option<String>,
        /// Be one node of a cluster, with its journal on these brokers [env: GODEL_KAFKA]
        #[arg(long, value_name = "BROKERS")]
        kafka: Option<String>,
        /// Share live health and balances there [env: GODEL_REDIS]
        #[arg(long, value_name = "URL")]
        redis: Option<String>,
        /// Keep output and files there, not in the data folder [env: GODEL_BLOBS]
        #[arg(long, value_name = "URI")]
        blobs: Option<String>,
        /// Where the other nodes reach this one [default: its address] [env: GODEL_ADVERTISE]
        #[arg(long, value_name = "URL")]
        advertise: Option<String>,
        #[arg(long, hide = true)]
        background: bool,
    },
    /// The configured runtimes
    #[command(subcommand)]
    Provider(ProviderVerb),
    /// The webhooks that alerts go to
    #[command(subcommand)]
    Alert(super::alerts::AlertVerb),
    /// Send a team's new agents to another runtime, step by step
    #[command(subcommand)]
    Rollout(RolloutVerb),
    /// Move agents to another runtime (--to), or the data folder's history into Kafka (--kafka)
    Migrate {
        #[command(flatten)]
        agents: RelocateFlags,
        /// The cluster's brokers [env: GODEL_KAFKA]
        #[arg(long, value_name = "BROKERS")]
        kafka: Option<String>,
        /// Copy output and files to this store, which the nodes will share [env: GODEL_BLOBS]
        #[arg(long, value_name = "URI")]
        blobs: Option<String>,
    },
    /// The node that serves these commands
    #[command(subcommand)]
    Node(NodeVerb),
    /// Keys for the HTTP API
    #[command(subcommand)]
    Key(super::keys::KeyVerb),
    /// Say whom your key stands for, and what it may do
    Whoami,
    /// A team's secrets, which its agents get as files in memory
    #[command(subcommand)]
    Secret(super::secrets::SecretVerb),
    /// Print who did what
    Audit(super::audit::AuditFlags),
    /// Replay the journal, and check every invariant and projection
    Verify,
    /// Say what this host can enforce
    Doctor,
    /// Print the JSON Schema of a kind of message
    Schema { message: super::schema::Message },
    /// Print a completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Agent {
    /// An agent's id or name
    #[arg(value_name = "ID")]
    pub agent: AgentName,
}

pub fn count(text: &str) -> Result<u32, String> {
    text.trim().parse().map_err(|_| format!("use a whole number from 0 to {}", u32::MAX))
}

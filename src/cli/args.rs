//! The verbs and their flags.

use std::{fmt::Display, path::PathBuf, str::FromStr};

use clap::{Args, Parser, Subcommand, ValueEnum};
use godel_events::{
    AgentName, CommandId, Cpu, Isolation, KeyId, Money, Period, Restart, Size, SnapshotName, Span, TaskId, TeamName,
    Timestamp, TreeId,
};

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
    Spawn(LaunchFlags),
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
        /// Only those that are starting, running, paused, stopping, stopped or failed
        #[arg(long)]
        state: Option<godel_events::AgentState>,
        /// The sandboxes of trees too, which are otherwise only counted
        #[arg(long)]
        sandboxes: bool,
    },
    /// Describe an agent and its history
    Show(Agent),
    /// End an agent: TERM, a grace period, then KILL
    Stop {
        #[arg(value_name = "ID")]
        agent: AgentName,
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
    /// Copy a file or folder into or out of an agent
    Cp {
        /// A path here, ID:PATH, or - for stdin
        source: PathBuf,
        /// A path here, ID:PATH, or - for stdout
        destination: PathBuf,
    },
    /// Print an agent's changes to its repository as a patch
    Diff(Agent),
    /// Fetch an agent's changes to the branch godel/ID
    Pull(Agent),
    /// Snapshots of agents' homes
    #[command(subcommand)]
    Snapshot(super::snapshots::SnapshotVerb),
    /// End an agent's processes, and start it again on a snapshot's files
    Restore {
        #[arg(value_name = "ID")]
        agent: AgentName,
        snapshot: SnapshotName,
        #[command(flatten)]
        consent: super::snapshots::Consent,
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
    /// Recursive language models: questions about contexts of any size
    #[command(subcommand)]
    Rlm(super::rlm::RlmVerb),
    /// Teams, their budgets and their quotas
    #[command(subcommand)]
    Team(TeamVerb),
    /// Print what has been spent
    Costs(CostFlags),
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
    /// Move the data folder's history into Kafka, to grow into a cluster
    Migrate {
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
    Key(KeyVerb),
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

#[derive(Args)]
pub struct LaunchFlags {
    /// Serves wherever the id does
    #[arg(long)]
    pub name: Option<AgentName>,
    /// One of the configured runtimes
    #[arg(long)]
    pub runtime: Option<String>,
    /// none, namespace or vm
    #[arg(long, value_name = "LEVEL")]
    pub isolation: Option<Isolation>,
    /// Give it a copy of this git checkout, and bring its work back as a branch
    #[arg(long, value_name = "DIR")]
    pub repo: Option<PathBuf>,
    /// Begin with the files of this snapshot
    #[arg(long)]
    pub snapshot: Option<SnapshotName>,
    /// Cores, such as 2, 0.5 or 500m
    #[arg(long)]
    pub cpu: Option<Cpu>,
    /// Such as 512Mi or 2GB
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Size>,
    /// How much it may write, such as 1Gi
    #[arg(long, value_name = "SIZE")]
    pub disk: Option<Size>,
    /// How many processes and threads it may have
    #[arg(long, value_name = "N", value_parser = count)]
    pub pids: Option<u32>,
    /// Stop it after this long, such as 90s or 1h30m
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<Span>,
    /// The time between TERM and KILL
    #[arg(long, value_name = "DURATION")]
    pub grace: Option<Span>,
    /// never or on-failure
    #[arg(long, value_name = "POLICY")]
    pub restart: Option<Restart>,
    /// Pause it when it has spent this much
    #[arg(long, value_name = "USD")]
    pub budget: Option<Money>,
    /// Set a variable; NAME alone passes on yours
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    pub env: Vec<String>,
    /// A tag, by which costs can be grouped
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,
    /// Keep this file when the agent ends, for `godel cp`
    #[arg(long, value_name = "PATH")]
    pub output: Vec<String>,
}

#[derive(Args)]
pub struct Process {
    /// Give the command a terminal
    #[arg(short, long)]
    pub tty: bool,
    /// Where it runs [default: /home/user, or the repository in it]
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub argv: Vec<String>,
}

#[derive(Subcommand)]
pub enum TeamVerb {
    /// Create or change a team; `none` removes a limit
    Set {
        name: TeamName,
        #[command(flatten)]
        limits: TeamFlags,
    },
    /// Describe a team
    Show { name: Option<TeamName> },
    /// List the teams
    #[command(alias = "list")]
    Ls,
}

#[derive(Args)]
pub struct TeamFlags {
    /// What it may spend in a period
    #[arg(long, value_name = "USD", value_parser = |text: &str| limit(text, Money::from_str))]
    pub budget: Option<Limit<Money>>,
    /// day, week, month or total
    #[arg(long)]
    pub period: Option<Period>,
    /// How many live agents it may have
    #[arg(long, value_name = "N", value_parser = |text: &str| limit(text, count))]
    pub max_agents: Option<Limit<u32>>,
    /// How many cores they may have together
    #[arg(long, value_name = "CPU", value_parser = |text: &str| limit(text, Cpu::from_str))]
    pub max_cpu: Option<Limit<Cpu>>,
    /// How much memory they may have together
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| limit(text, Size::from_str))]
    pub max_memory: Option<Limit<Size>>,
    /// In order of preference; `none` allows every runtime
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub runtimes: Option<Vec<String>>,
    /// none, namespace or vm
    #[arg(long, value_name = "LEVEL")]
    pub min_isolation: Option<Isolation>,
}

/// `None` removes the limit.
pub type Limit<T> = Option<T>;

#[derive(Args)]
pub struct CostFlags {
    /// Group by team, agent, runtime, tree, model, day or label:NAME, or by several
    #[arg(long, value_name = "DIM", value_delimiter = ',', default_value = "team")]
    pub by: Vec<String>,
    /// A UTC date or an RFC 3339 time
    #[arg(long, value_name = "TIME")]
    pub from: Option<Timestamp>,
    /// Up to this, and not including it
    #[arg(long, value_name = "TIME")]
    pub to: Option<Timestamp>,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
}

#[derive(Subcommand)]
pub enum NodeVerb {
    /// Describe it; exits 1 if none runs
    Status,
    /// Stop it; its agents go on until their leases end
    Stop,
}

#[derive(Subcommand)]
pub enum KeyVerb {
    /// Print a new key: for --team, or else an administrator's
    Create {
        /// A reminder of whom or what it is for
        #[arg(long)]
        name: Option<String>,
    },
    /// List the keys, without their secrets
    #[command(alias = "list")]
    Ls,
    /// Refuse a key from now on, and end its streams
    Revoke {
        #[arg(value_name = "KEY_ID")]
        key: KeyId,
    },
}

pub fn count(text: &str) -> Result<u32, String> {
    text.trim().parse().map_err(|_| format!("use a whole number from 0 to {}", u32::MAX))
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("use NAME=VALUE, such as project=atlas")
}

fn limit<T, E: Display>(text: &str, parse: fn(&str) -> Result<T, E>) -> Result<Limit<T>, String> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    parse(text).map(Some).map_err(|problem| format!("{problem}, or `none` for no limit"))
}

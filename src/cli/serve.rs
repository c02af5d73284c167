//! `godel serve`: a node and its API, in the foreground or for the CLI in the background.

use std::{
    fs::{self, File},
    io::{self, IsTerminal},
    net::{Ipv4Addr, SocketAddr},
    os::fd::RawFd,
    time::Duration,
};

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep},
};

use super::print;
use crate::{
    client::{Local, Startup, binary_id},
    config::{Config, DataDir, Flags},
    http::{self, App, Process, Socket},
    node::{AlreadyRunning, Node},
    telemetry,
};

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 7420);
/// How long another node may take to start or to exit, while it answers nothing.
const HANDOVER: Duration = Duration::from_secs(10);

pub fn foreground(flags: &Flags) -> anyhow::Result<()> {
    run(async {
        let config = Config::load(flags.clone())?;
        telemetry::log::install(&config.telemetry);
        config.data_dir.create()?;
        let address = config.listen.unwrap_or(DEFAULT_ADDRESS);
        let (local, began) = (Local::new(config, flags)?, Instant::now());
        loop {
            let _turn = local.make_way().await?;
            match Server::start(local.foreground_config(), Some(address), false).await {
                Err(cause) if cause.is::<AlreadyRunning>() && began.elapsed() < HANDOVER => {}
                started => return started,
            }
            sleep(Duration::from_millis(10)).await;
        }
    })
}

/// Tells the caller how the start went, on the pipe that is its stdout.
pub fn background(flags: &Flags) -> anyhow::Result<()> {
    close_inherited_descriptors();
    let caller = File::from(rustix::io::fcntl_dupfd_cloexec(io::stdout(), 0)?);
    rustix::stdio::dup2_stdout(io::stderr())?;
    let outcome = run(async move {
        let started = async {
            let config = Config::load(flags.clone())?;
            telemetry::log::install(&config.telemetry);
            let fix = "start it with `godel serve`, or set GODEL_URL to one that runs";
            anyhow::ensure!(
                config.sharing.kafka.is_none(),
                "a node of a cluster is not started in the background; {fix}"
            );
            let address = config.listen;
            Server::start(config, address, true).await
        };
        let started = started.await;
        let startup = match &started {
            Ok(_) => Startup::Ready,
            Err(cause) if cause.is::<AlreadyRunning>() => Startup::Busy,
            Err(cause) => Startup::Failed(format!("{cause:#}")),
        };
        serde_json::to_writer(caller, &startup).ok();
        started
    });
    outcome.or_else(|cause| if cause.is::<AlreadyRunning>() { Ok(()) } else { Err(cause) })
}

fn run(start: impl Future<Output = anyhow::Result<Server>>) -> anyhow::Result<()> {
    raise_descriptor_limit();
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let signalled = async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        };
        start.await?.serve(signalled).await;
        Ok(())
    });
    runtime.shutdown_background();
    outcome
}

struct Server {
    app: App,
    unix: Socket,
    tcp: Option<TcpListener>,
    idle_exit: Option<Duration>,
    data_dir: DataDir,
}

impl Server {
    async fn start(config: Config, address: Option<SocketAddr>, background: bool) -> anyhow::Result<Self> {
        let (socket, idle_exit) = (config.data_dir.socket(), background.then_some(config.idle_exit.into()));
        let data_dir = config.data_dir.clone();
        let node = Node::start(config).await?;
        let tcp = match address {
            Some(address) => Some(http::listen(address).await?),
            None if data_dir.env_mark().exists() => Some(listen_as_before(&data_dir).await?),
            None => None,
        };
        let unix = Socket::bind(&socket).with_context(|| format!("cannot listen on {}", socket.display()))?;
        let bound = tcp.as_ref().map(TcpListener::local_addr).transpose()?;
        if let Some(bound) = bound {
            node.join(reachable_url(bound)).await?;
        }
        let url = bound.map(|bound| format!("http://{bound}"));
        match &url {
            // Its stdout is its log.
            Some(url) if background => tracing::info!("listening on {url}"),
            Some(url) => _ = print::line(format_args!("listening on {url}")),
            None => {}
        }
        let promised = fs::read_to_string(data_dir.env_address()).ok().filter(|_| data_dir.env_mark().exists());
        if !background && promised.is_some_and(|promised| bound.is_none_or(|bound| bound.to_string() != promised)) {
            print::remark("its address has changed, so E2B's SDKs cannot reach it until the next `godel env`");
        }
        if !background && io::stderr().is_terminal() {
            print::remark("`godel key create` makes a key for it; Ctrl-C stops the node and leaves its agents running");
        }
        Ok(Self {
            app: App::new(node, Process { url, background, binary: binary_id() }),
            unix,
            tcp,
            idle_exit,
            data_dir,
        })
    }

    async fn serve(self, signalled: impl Future<Output = ()>) {
        let Self { app, unix, tcp, idle_exit, data_dir } = self;
        let reason = async {
            let reason = tokio::select! {
                () = signalled => "it was signalled",
                () = app.stopping.cancelled() => "it was asked to",
                reason = unneeded(&app, &unix, &data_dir, idle_exit) => reason,
            };
            // While it still serves, so that nothing that it has in hand is dropped.
            app.node.leave().await;
            app.stopping.cancel();
            tracing::info!("the node stops, because {reason}");
        };
        tokio::join!(http::serve(&app, &unix, tcp), reason);
        drop(unix);
        app.node.shutdown().await;
    }
}

/// On the same port as the last time if that is free, since users' shells and programs still name it.
async fn listen_as_before(data_dir: &DataDir) -> anyhow::Result<TcpListener> {
    let note = data_dir.env_address();
    if let Some(address) = fs::read_to_string(&note).ok().and_then(|text| text.parse::<SocketAddr>().ok()) {
        match TcpListener::bind(address).await {
            Ok(listener) => return Ok(listener),
            Err(cause) => tracing::warn!("cannot listen on {address} again ({cause}); run `godel env` again"),
        }
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on loopback")?;
    fs::write(&note, listener.local_addr()?.to_string()).with_context(|| format!("cannot write {}", note.display()))?;
    Ok(listener)
}

fn reachable_url(bound: SocketAddr) -> String {
    if bound.ip().is_unspecified() {
        return format!("http://{}:{}", rustix::system::uname().nodename().to_string_lossy(), bound.port());
    }
    format!("http://{bound}")
}

/// Resolves, with the reason, when a background node should exit.
async fn unneeded(app: &App, unix: &Socket, data_dir: &DataDir, idle_exit: Option<Duration>) -> &'static str {
    let Some(idle_exit) = idle_exit else { return std::future::pending().await };
    let tick = (idle_exit / 4).clamp(Duration::from_millis(50), Duration::from_secs(1));
    let mut had_agents = Instant::now();
    loop {
        sleep(tick).await;
        if unix.is_lost() {
            return "its data folder or its socket was deleted";
        }
        let asked = Instant::now();
        if !app.node.is_idle().await || data_dir.env_mark().exists() {
            had_agents = Instant::now();
            continue;
        }
        // A request that ended after the question may have made an agent.
        let quiet = app.activity.quiet_for().is_some_and(|quiet| quiet >= idle_exit.max(asked.elapsed()));
        if quiet && had_agents.elapsed() >= idle_exit {
            return "it is idle";
        }
    }
}

/// Each agent and each client takes some, and the usual soft limit is 1,024.
fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
}

/// Whoever waits for the end of a pipe that the caller had would otherwise wait for the node.
fn close_inherited_descriptors() {
    let listing = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = listing.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: nothing in this process owns a descriptor yet, and it has no other thread.
        unsafe { libc::close(descriptor) };
    }
}

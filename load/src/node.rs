//! A real node, and a client of its HTTP API.

use std::{
    env,
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{Body, Client, RequestBuilder, Response};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{
    program::output_of,
    wait::{self, PATIENCE, block_on, repeatedly},
};

/// A little over the default health interval, in which every agent is checked once.
pub const HEALTH_ROUND: Duration = Duration::from_secs(31);
/// Of agents that have real sandboxes or pods.
pub const SPAWNS_AT_ONCE: usize = 8;

/// Dropping it stops its agents, and then the node.
pub struct Node {
    folder: PathBuf,
    settings: Vec<(&'static str, String)>,
    process: Option<Child>,
    client: Client,
    url: String,
    key: String,
}

impl Node {
    /// On an empty data folder. `settings` are environment variables.
    pub fn new(folder: &Path, settings: Vec<(&'static str, String)>) -> Result<Self> {
        // A node closes a connection that has been idle for ten seconds.
        let client =
            Client::builder().no_proxy().timeout(PATIENCE).pool_idle_timeout(Duration::from_secs(5)).build()?;
        let mut node =
            Self { folder: folder.into(), settings, process: None, client, url: String::new(), key: String::new() };
        node.start()?;
        node.key = output_of(node.godel()?.args(["key", "create"]))?;
        Ok(node)
    }

    /// With a file of settings too.
    pub fn configured(folder: &Path, toml: &str, mut settings: Vec<(&'static str, String)>) -> Result<Self> {
        let file = folder.with_extension("toml");
        fs::write(&file, toml)?;
        settings.push(("GODEL_CONFIG", file.display().to_string()));
        Self::new(folder, settings)
    }

    /// Returns when it listens.
    pub fn start(&mut self) -> Result<()> {
        let log = self.folder.with_extension("log");
        let mut serve = self.godel()?;
        serve.args(["serve", "--listen", "127.0.0.1:0"]).stdout(Stdio::piped()).stderr(File::create(&log)?);
        let stdout = self.process.insert(serve.process_group(0).spawn()?).stdout.as_mut().context("no stdout")?;
        let line = BufReader::new(stdout).lines().next().transpose()?.unwrap_or_default();
        let failure = || format!("the node did not start: {}", fs::read_to_string(&log).unwrap_or_default());
        self.url = line.strip_prefix("listening on ").with_context(failure)?.into();
        Ok(())
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(self.pid()?, signal)?)
    }

    pub fn wait_for_exit(&mut self) -> Result<()> {
        self.process.take().context("the node is not running")?.wait()?;
        Ok(())
    }

    pub fn stop(&mut self) -> Result<()> {
        self.signal(Signal::TERM)?;
        self.wait_for_exit()
    }

    pub fn pid(&self) -> Result<Pid> {
        self.process.as_ref().map(Pid::from_child).context("the node is not running")
    }

    /// Its result. With `wait`, that comes when its effect is done.
    pub async fn command(&self, command: &Value, wait: bool) -> Result<Value> {
        let request = self.client.post(format!("{}/api/v1/commands?wait={wait}", self.url)).json(command);
        Ok(self.send(request).await?.json::<Value>().await?["result"].take())
    }

    /// How long a command's effect took, and its result.
    pub fn timed(&self, kind: &str, data: &Value) -> Result<(Duration, Value)> {
        let began = Instant::now();
        let result = block_on(self.command(&json!({ "type": kind, "data": data }), true))?;
        Ok((began.elapsed(), result))
    }

    /// Spawns an agent, and stops it once it runs.
    pub async fn cycle(&self) -> Result<()> {
        let spawned = self.command(&json!({ "type": "agent.spawn" }), true).await?;
        ensure!(spawned["state"] == "running", "an agent did not start: {spawned}");
        self.command(&json!({ "type": "agent.stop", "data": { "agent": spawned["agent"] } }), true).await.map(drop)
    }

    /// Adds so many agents that have no command.
    pub fn populate(&self, count: usize, width: usize) -> Result<()> {
        let spawn = json!({ "type": "agent.spawn", "data": { "timeout": "2h" } });
        repeatedly(count, width, || async { self.command(&spawn, true).await.map(drop) }).map(drop)
    }

    /// Fails unless just so many agents run.
    pub fn ensure_running(&self, count: usize) -> Result<()> {
        let (mut running, mut page) = (0, self.read("agents?state=running")?);
        while let Some((last, others)) = page.as_array().and_then(|agents| agents.split_last()) {
            running += others.len() + 1;
            page = self.read(&format!("agents?state=running&after={}", last["id"].as_str().unwrap_or_default()))?;
        }
        ensure!(running == count, "{running} agents are running, and not {count}");
        Ok(())
    }

    /// Waits for all their effects, with `width` under way at once.
    pub fn command_all(&self, commands: impl Iterator<Item = Value>, width: usize) -> Result<()> {
        let send = |command| async move { self.command(&command, true).await.map(drop) };
        block_on(stream::iter(commands).map(send).buffer_unordered(width).try_collect())
    }

    pub async fn get(&self, path: &str) -> Result<Response> {
        self.send(self.client.get(format!("{}/api/v1/{path}", self.url))).await
    }

    pub async fn put(&self, path: &str, body: Body) -> Result<()> {
        self.send(self.client.put(format!("{}/api/v1/{path}", self.url)).body(body)).await.map(drop)
    }

    /// The whole of the answer.
    pub fn post(&self, path: &str, body: &Value) -> Result<String> {
        let request = self.client.post(format!("{}/api/v1/{path}", self.url)).json(body);
        block_on(async { Ok(self.send(request).await?.text().await?) })
    }

    pub fn read(&self, path: &str) -> Result<Value> {
        block_on(async { Ok(self.get(path).await?.json().await?) })
    }

    /// A series that counts something, named with its labels. Zero until it appears.
    pub fn metric(&self, series: &str) -> Result<usize> {
        let scrape = block_on(async {
            anyhow::Ok(self.send(self.client.get(format!("{}/metrics", self.url))).await?.text().await?)
        })?;
        Ok(scrape.lines().find_map(|line| line.strip_prefix(series)).map_or(Ok(0), |value| value.trim().parse())?)
    }

    pub fn wait_until_it_leads(&self, partitions: usize) -> Result<()> {
        let leads = || Ok(self.read("node")?["leads"].as_array().is_some_and(|led| led.len() == partitions));
        wait::until("a node to lead its partitions", leads)
    }

    /// It must have had the first command of the series.
    pub fn wait_for_read_models(&self) -> Result<()> {
        wait::until("the read models", || Ok(self.read("teams/team-0").is_ok()))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.bearer_auth(&self.key).send().await?;
        ensure!(response.status().is_success(), "the node answered {}", response.text().await?);
        Ok(response)
    }

    pub fn godel(&self) -> Result<Command> {
        let mut command = Command::new(env::current_exe()?.with_file_name("godel"));
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("GODEL_DATA_DIR", &self.folder).envs(self.settings.clone());
        Ok(command)
    }

    /// A command line that reaches it over TCP, with a key.
    pub fn remote(&self) -> Result<Command> {
        let mut command = self.godel()?;
        command.env("GODEL_URL", &self.url).env("GODEL_API_KEY", &self.key);
        Ok(command)
    }

    fn stop_agents(&self) -> Result<()> {
        let stop = |agent: &Value| json!({ "type": "agent.stop", "data": { "agent": agent["id"] } });
        while let Some(agents) = self.read("agents")?.as_array().filter(|agents| !agents.is_empty()) {
            self.command_all(agents.iter().map(stop), 32)?;
        }
        Ok(())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.process.is_some()
            && let Err(cause) = self.stop_agents().and(self.stop())
        {
            eprintln!("cannot clean up after a node: {cause:#}");
        }
    }
}

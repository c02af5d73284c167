//! Listing, describing and changing agents.

use std::collections::BTreeMap;

use anyhow::Context;
use futures_util::{TryStreamExt, future::join_all};
use godel_events::{
    AgentName, AgentState, Enforced, Span,
    request::{Action, Stop, Target},
};
use godel_projections::AgentView;
use serde_json::json;

use super::{
    Session, history,
    print::{self, command_line, dollars, or_dash, rough_size, rough_span, row},
    snapshots, verdict,
};

pub async fn list(session: &Session, all: bool, only: Option<AgentState>, sandboxes: bool) -> anyhow::Result<()> {
    let query = (("team", session.team()), ("all", all), ("state", only));
    let agents = session.get_all("/agents", &query, |agent: &AgentView| &agent.id).await?;
    session.present(&agents, |agents| {
        let (listed, hidden): (Vec<_>, Vec<_>) = agents.iter().partition(|agent| sandboxes || agent.tree.is_none());
        if !hidden.is_empty() {
            let ways = "--sandboxes lists them, and `godel rlm ls` the trees";
            print::remark(format_args!("not listed: the sandboxes of trees ({}); {ways}", hidden.len()));
        }
        let rows = listed.into_iter().map(|agent| {
            let AgentView { id, team, cpu, memory, ran, .. } = agent;
            let command = agent.argv.as_deref().map(|argv| format!("{:.40}", command_line(argv)));
            let command = agent.tree.as_ref().map(|tree| format!("(for tree {tree})")).or(command);
            row![
                id,
                or_dash(agent.name.as_ref()),
                team,
                state(agent),
                cpu,
                memory,
                rough_span(*ran),
                dollars(agent.cost),
                or_dash(command)
            ]
        });
        print::table(
            [row!["ID", "NAME", "TEAM", "STATE", "CPU", "MEMORY", "RAN", "COST", "COMMAND"]].into_iter().chain(rows),
        )
    })
}

pub async fn show(session: &Session, name: &AgentName) -> anyhow::Result<()> {
    let agent = session.agent(name).await?;
    let events: Vec<_> =
        session.client().await?.events(None, Some(agent.id.clone()), None, false).try_collect().await?;
    let mut whole = json!(agent);
    whole["history"] = json!(events);
    session.present(&whole, |_| {
        // These come all the time, and `godel events` has them.
        let routine = ["godel.lease.", "godel.cost.", "godel.model."];
        let notable = events.iter().filter(|event| !routine.iter().any(|start| event.kind.starts_with(start)));
        let history =
            notable.map(|event| row![event.time, history::kind(event), event.principal, history::gist(&event.data)]);
        format!("{}\n{}", print::facts(facts(&agent)), print::table(history))
    })
}

pub async fn wait(session: &Session, name: &AgentName) -> anyhow::Result<u8> {
    let id = session.agent(name).await?.id;
    let agent = session.get(&format!("/agents/{id}/wait"), &()).await?;
    print::remark(verdict::summary(&agent));
    session.present(&agent, |_| String::new()).map(|()| verdict::of_agent(&agent))
}

pub async fn change(session: &Session, action: Action) -> anyhow::Result<()> {
    let result = session.command(action).await?;
    let agent = session.agent(&serde_json::from_value(result["agent"].clone())?).await?;
    match agent.time_left {
        Some(left) => print::remark(format_args!("{} is {}, with {} left", agent.id, agent.state, rough_span(left))),
        None => print::remark(verdict::summary(&agent)),
    }
    session.present(&agent, |_| String::new())
}

/// All at once, so that their grace periods overlap. One that fails does not keep the others running.
pub async fn stop(session: &Session, agents: Vec<AgentName>, grace: Option<Span>, keep: bool) -> anyhow::Result<()> {
    let stop = async |agent| match keep {
        true => snapshots::stop_and_keep(session, agent, grace).await,
        false => change(session, Action::Stop(Stop { agent, grace, keep })).await,
    };
    let mut failures = Vec::from_iter(join_all(agents.into_iter().map(stop)).await.into_iter().filter_map(Result::err));
    let last = failures.pop();
    failures.iter().for_each(|failure| print::remark(format_args!("{failure:#}")));
    last.map_or(Ok(()), Err)
}

pub async fn pull(session: &Session, agent: AgentName) -> anyhow::Result<()> {
    let result = session.command(Action::Pull(Target { agent })).await?;
    let branch = result["branch"]["name"].as_str().context("the node named no branch")?;
    session.present(&result, |_| format!("{branch}\n"))
}

fn state(agent: &AgentView) -> String {
    if let (Some(reason), Some(queue)) = (&agent.reason, agent.queue) {
        return format!("{} ({reason}, {} of {})", agent.state, queue.position, queue.waiting);
    }
    agent.reason.as_ref().map_or(agent.state.to_string(), |reason| format!("{} ({reason})", agent.state))
}

fn facts(agent: &AgentView) -> Vec<(&'static str, Option<String>)> {
    let (usage, enforcement) = (agent.usage, agent.enforcement);
    let limit = |limit: Option<String>, how: Option<Enforced>, used: Option<String>| {
        let parts = [limit.map(|limit| how.map_or(limit.clone(), |how| format!("{limit} ({how})"))), used];
        Some(parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    };
    let cpu = usage.map(|usage| format!("used for {}", Span::from_millis(usage.cpu_millis)));
    let memory =
        usage.map(|it| format!("using {}, at most {}", rough_size(it.memory_bytes), rough_size(it.peak_memory_bytes)));
    let disk = usage.map(|usage| format!("using {}", rough_size(usage.disk_bytes)));
    let io = usage.and_then(|usage| usage.io);
    let io = io.map(|io| format!("read {}, wrote {}", rough_size(io.read_bytes), rough_size(io.written_bytes)));
    let network = usage.and_then(|usage| usage.network);
    let network =
        network.map(|it| format!("received {}, sent {}", rough_size(it.received_bytes), rough_size(it.sent_bytes)));
    let listed = |items: Vec<String>| Some(items.join(", "));
    let pairs = |pairs: &BTreeMap<String, String>| {
        listed(pairs.iter().map(|(name, value)| format!("{name}={value}").replace(char::is_control, " ")).collect())
    };
    vec![
        ("id", Some(agent.id.to_string())),
        ("name", agent.name.as_ref().map(ToString::to_string)),
        ("team", Some(agent.team.to_string())),
        ("user", agent.user.as_ref().map(ToString::to_string)),
        ("tree", agent.tree.as_ref().map(ToString::to_string)),
        ("state", Some(state(agent))),
        ("message", agent.message.clone()),
        ("queue", agent.queue.map(super::queue::describe)),
        ("health", agent.health.map(|health| if health.healthy { "healthy" } else { "unhealthy" }.into())),
        ("command", agent.argv.as_deref().map(command_line)),
        ("exit code", agent.exit_code.map(|code| code.to_string())),
        ("runtime", Some(format!("{} (isolation {})", agent.runtime, agent.isolation))),
        ("cpu", limit(Some(agent.cpu.to_string()), enforcement.map(|how| how.cpu), cpu)),
        ("memory", limit(Some(agent.memory.to_string()), enforcement.map(|how| how.memory), memory)),
        ("disk", limit(agent.disk.map(|disk| disk.to_string()), enforcement.and_then(|how| how.disk), disk)),
        ("pids", limit(Some(agent.pids.to_string()), enforcement.map(|how| how.pids), None)),
        ("disk i/o", io),
        ("network", network),
        ("ran", Some(rough_span(agent.ran).to_string())),
        ("time left", agent.time_left.map(|left| rough_span(left).to_string())),
        ("cost", Some(format!("{}, at {} an hour", dollars(agent.cost), dollars(agent.rate.per_hour())))),
        ("budget", agent.budget.map(dollars)),
        ("restarts", (agent.restarts > 0).then(|| agent.restarts.to_string())),
        ("labels", pairs(&agent.labels)),
        ("metadata", pairs(&agent.metadata)),
        ("repo", agent.repo.as_ref().map(|repo| repo.path.clone())),
        ("template", agent.template.as_ref().map(ToString::to_string)),
        ("volumes", listed(agent.volumes.iter().map(ToString::to_string).collect())),
        ("tools", listed(agent.tools.clone())),
        ("hosts", listed(agent.allow_hosts.iter().map(ToString::to_string).collect())),
        ("secrets", listed(agent.secrets.clone())),
        ("models", listed(agent.models.clone())),
        ("model cost", (!agent.models.is_empty()).then(|| dollars(agent.model_cost))),
        ("snapshot", agent.snapshot.as_ref().map(ToString::to_string)),
        ("kept", agent.kept.as_ref().map(|kept| kept.id.to_string())),
        ("branch", agent.branch.as_ref().map(|branch| branch.name.clone())),
        ("outputs", listed(agent.outputs.iter().map(|file| file.path.clone()).collect())),
        ("warnings", listed(agent.warnings.clone())),
    ]
}

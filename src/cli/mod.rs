//! The command line. Results go to stdout, and everything else to stderr.

mod agents;
mod alerts;
mod args;
mod attach;
mod audit;
mod backup;
mod consent;
mod copy;
mod costs;
mod doctor;
mod env;
mod examples;
mod history;
mod input;
mod keys;
mod launch;
mod migrate;
mod node;
mod pack;
mod print;
mod providers;
mod queue;
mod relocate;
mod rlm;
mod rollout;
mod schema;
mod secrets;
mod serve;
mod session;
mod signals;
mod snapshots;
mod sync;
mod teams;
mod templates;
mod terminal;
mod tool;
mod unpack;
mod usage;
mod verdict;
mod volumes;

use std::{ffi::OsString, process::ExitCode};

use args::{Agent, Cli, Common, NodeVerb, Verb};
use clap::{Command, CommandFactory, FromArgMatches};
use godel_events::{
    Code, Error,
    request::{Action, Extend, Resume, SetTimeout, Target},
};
use session::Session;
use usage::Usage;

use crate::config::Flags;

const FAILED: u8 = 1;
const BAD_USAGE: u8 = 2;

pub fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().collect();
    let mut command = grammar();
    let verb = words.iter().skip(1).find_map(|word| command.find_subcommand(word));
    // Their codes belong to the command that they run.
    let own_failure =
        verb.is_some_and(|verb| matches!(verb.get_name(), "run" | "exec")).then_some(verdict::OWN_FAILURE);
    let cli = match command.try_get_matches_from_mut(words).and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(error) => {
            error.print().ok();
            return if error.use_stderr() { own_failure.unwrap_or(BAD_USAGE) } else { 0 }.into();
        }
    };
    let json = cli.common.json;
    ExitCode::from(match execute(cli) {
        Ok(code) => code,
        Err(error) if error.is::<print::Closed>() => 0,
        Err(error) => {
            let misuse = error.downcast_ref().and_then(Usage::of_refusal);
            let error = misuse.map_or(error, Into::into);
            report(&error, json);
            own_failure.unwrap_or(if error.is::<Usage>() { BAD_USAGE } else { FAILED })
        }
    })
}

/// Lets `--budget -5` reach our parser, which has more to say about it than "unexpected argument".
fn grammar() -> Command {
    fn lenient(command: Command) -> Command {
        command.mut_subcommands(lenient).mut_args(|arg| {
            let is_duration = matches!(arg.get_id().as_str(), "by" | "timeout");
            let is_value = arg.get_action().takes_values() && (!arg.is_positional() || is_duration);
            if is_value { arg.allow_hyphen_values(true) } else { arg }
        })
    }
    examples::attach(lenient(Cli::command()), "godel")
}

fn report(error: &anyhow::Error, json: bool) {
    let message = format!("{error:#}");
    print::remark(&message);
    if json {
        let unknown = || Error::new(if error.is::<Usage>() { Code::InvalidCommand } else { Code::Internal }, "");
        print::json(&Error { message, ..error.downcast_ref().cloned().unwrap_or_else(unknown) }).ok();
    }
}

fn execute(Cli { verb, common }: Cli) -> anyhow::Result<u8> {
    if common.json && matches!(verb, Verb::Logs { .. } | Verb::Diff(_) | Verb::Cp { .. } | Verb::Completions { .. }) {
        return Err(Usage("--json: this verb prints bytes as they are, and has no JSON form".into()).into());
    }
    match verb {
        Verb::Serve { listen, kafka, redis, blobs, advertise, background } => {
            let flags = Flags { listen, kafka, redis, blobs, advertise, ..common.flags() };
            if background { serve::background(&flags) } else { serve::foreground(&flags) }.map(|()| 0)
        }
        Verb::Migrate { kafka, blobs, agents } if agents.to.is_none() => {
            migrate::migrate(&Flags { kafka, blobs, ..common.flags() }, common.json).map(|()| 0)
        }
        verb => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let outcome = runtime.block_on(perform(verb, &Session::new(common)));
            // A write to a stalled reader may still be under way.
            runtime.shutdown_background();
            outcome
        }
    }
}

async fn perform(verb: Verb, session: &Session) -> anyhow::Result<u8> {
    match verb {
        Verb::Run { launch, detach: false, process, .. } => return launch::run(session, launch, process).await,
        Verb::Run { launch, detach: true, no_wait, process } => {
            return launch::detach(session, launch, Some(process), no_wait).await;
        }
        Verb::Spawn { launch, no_wait } => return launch::detach(session, launch, None, no_wait).await,
        Verb::Exec { agent, timeout, env, process } => {
            return launch::exec(session, agent, timeout, &env, process).await;
        }
        Verb::Shell(Agent { agent }) => return launch::shell(session, agent).await,
        Verb::Wait(Agent { agent }) => return agents::wait(session, &agent).await,
        Verb::Rlm(verb) => return rlm::perform(session, verb).await,
        Verb::Sync(flags) => return sync::sync(session, flags).await,
        Verb::Migrate { agents, .. } => return relocate::migrate(session, agents).await,
        Verb::Rollout(verb) => return rollout::perform(session, verb).await,
        Verb::Provider(verb) => providers::perform(session, verb).await,
        Verb::Alert(verb) => alerts::perform(session, verb).await,
        Verb::Verify => return node::verify(session).await,
        Verb::Doctor => return doctor::doctor(session),
        Verb::Logs { agent, follow, exec } => history::logs(session, &agent, exec, follow).await,
        Verb::Ls { all, state, sandboxes } => agents::list(session, all, state, sandboxes).await,
        Verb::Show(Agent { agent }) => agents::show(session, &agent).await,
        Verb::Stop { agents, grace, keep } => agents::stop(session, agents, grace, keep).await,
        Verb::Snapshot(verb) => snapshots::perform(session, verb).await,
        Verb::Template(verb) => templates::perform(session, verb).await,
        Verb::Restore { agent, snapshot, consent } => snapshots::restore(session, agent, snapshot, consent).await,
        Verb::Fork { origin, count, launch } => snapshots::fork(session, origin, count, launch).await,
        Verb::Pause(Agent { agent }) => agents::change(session, Action::Pause(Target { agent })).await,
        Verb::Resume { agent, budget } => agents::change(session, Action::Resume(Resume { agent, budget })).await,
        Verb::Extend { agent, by } => agents::change(session, Action::Extend(Extend { agent, by })).await,
        Verb::SetTimeout { agent, timeout, keep_longer } => {
            agents::change(session, Action::SetTimeout(SetTimeout { agent, timeout, keep_longer })).await
        }
        Verb::Pull(Agent { agent }) => agents::pull(session, agent).await,
        Verb::Cp { source, destination } => copy::cp(session, &source, &destination).await,
        Verb::Diff(Agent { agent }) => copy::diff(session, &agent).await,
        Verb::Volume(verb) => volumes::perform(session, verb).await,
        Verb::Team(verb) => teams::team(session, verb).await,
        Verb::User(verb) => teams::user(session, verb).await,
        Verb::Org(verb) => teams::org(session, verb).await,
        Verb::Queue => queue::show(session).await,
        Verb::Costs(flags) => costs::perform(session, flags).await,
        Verb::Events { follow, agent, tree } => history::events(session, agent, tree, follow).await,
        Verb::Node(NodeVerb::Status) => node::status(session).await,
        Verb::Node(NodeVerb::Stop) => node::stop(session).await,
        Verb::Node(NodeVerb::Backup { folder }) => backup::back_up(session, &folder).await,
        Verb::Node(NodeVerb::Restore { folder }) => return backup::restore(session, &folder).await,
        Verb::Env => env::env(session).await,
        Verb::Key(verb) => keys::perform(session, verb).await,
        Verb::Whoami => keys::whoami(session).await,
        Verb::Secret(verb) => secrets::perform(session, verb).await,
        Verb::Audit(flags) => audit::export(session, flags).await,
        Verb::Completions { shell } => completions(shell),
        Verb::Schema { message } => print::json(&message.schema()),
        Verb::Serve { .. } => unreachable!("it has a runtime of its own"),
    }
    .map(|()| 0)
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "godel", &mut script);
    print::text(&String::from_utf8(script)?)
}

impl Common {
    fn flags(&self) -> Flags {
        Flags { data_dir: self.data_dir.clone(), config: self.config.clone(), ..Flags::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Cli, String> {
        let matches = grammar().try_get_matches_from(line.split(' '));
        matches.and_then(|matches| Cli::from_arg_matches(&matches)).map_err(|error| error.to_string())
    }

    #[test]
    fn a_bad_value_is_refused_with_its_flag_and_what_is_accepted() {
        for (line, flag, accepted) in [
            ("godel team set a --budget -5", "--budget", "$25"),
            ("godel team set a --max-agents -1", "--max-agents", "`none`"),
            ("godel spawn --budget NaN", "--budget", "$25"),
            ("godel spawn --memory -1Gi", "--memory", "512Mi"),
            ("godel run --cpu -0.5 -- true", "--cpu", "500m"),
            ("godel run --label x -- true", "--label", "NAME=VALUE"),
            ("godel extend a -5m", "DURATION", "1h30m"),
        ] {
            let message = parse(line).err().unwrap();
            assert!(message.contains(flag) && message.contains(accepted), "{message}");
        }
    }

    #[test]
    fn flags_after_the_program_are_the_programs() {
        for line in ["godel run --cpu 1 -- ls --json -t", "godel run ls --json -t"] {
            let Cli { verb: Verb::Run { process, .. }, common } = parse(line).unwrap() else { panic!("{line}") };
            assert_eq!((process.argv.join(" ").as_str(), process.tty, common.json), ("ls --json -t", false, false));
        }
    }

    #[test]
    fn the_manual_names_every_verb_and_flag() {
        fn check(command: &Command, manual: &str) {
            for flag in command.get_arguments().filter(|arg| !arg.is_hide_set()).filter_map(|arg| arg.get_long()) {
                assert!(manual.contains(&format!("--{flag}")), "docs/cli.md lacks --{flag}");
            }
            for verb in command.get_subcommands() {
                assert!(manual.contains(verb.get_name()), "docs/cli.md lacks {verb}");
                check(verb, manual);
            }
        }
        check(&grammar(), include_str!("../../docs/cli.md"));
    }
}

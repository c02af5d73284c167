//! The verbs: what they print, and the codes that they exit with.

use godel_events::Money;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Fields, Godel, assert_mentions};

#[test]
fn the_first_command_runs_and_shows_in_events_and_costs() {
    let godel = Godel::new();
    let run = godel.call("run -- sh -c").arg("echo hello from $(hostname)").exits(0);
    let [agent] = &godel.agents("--all")[..] else { panic!("expected one agent") };
    let (id, cost) = (agent["id"].text(), agent["cost"].text());
    assert_eq!(run.stdout, format!("hello from {id}\n").as_bytes());
    run.says(&[id, &format!("cost ${cost}")]);
    assert_eq!(
        ["team", "state", "reason", "runtime", "isolation"].map(|field| agent[field].text()),
        ["default", "stopped", "completed", "worktree", "namespace"]
    );

    assert_mentions(&godel.call("events").ok(), &[id, "agent.requested", "agent.started", "agent.stopped"]);
    let events = godel.events("");
    assert_eq!(events.about(id).kinds("agent."), ["requested", "started", "stopping", "stopped"]);
    assert_eq!(events.of("exec.finished")[0]["data"]["exit_code"], 0);

    assert_mentions(&godel.call("costs").ok(), &["default", &format!("${cost}")]);
    // One core and one GiB at the default price cost 18,500 nano-dollars a second.
    assert_eq!(agent["cost"].money(), Money::from_nanos(agent["ran"].span().millis() * 18_500 / 1000));
    assert_eq!((events.charged(), events.charged() > Money::ZERO), (agent["cost"].money(), true));
}

#[test]
fn run_and_exec_exit_with_their_commands_code() {
    let godel = Godel::new();
    for verb in ["run".into(), format!("exec {}", godel.spawn(""))] {
        for (script, code) in [("true", 0), ("exit 1", 1), ("exit 2", 2), ("exit 255", 255), ("kill -TERM $$", 143)] {
            godel.call(&verb).sh(script).exits(code);
        }
        godel.call(format!("{verb} -- no-such-program")).exits(127).says(&["no-such-program"]);
        godel.call(format!("{verb} -- /etc/passwd")).exits(126).says(&["/etc/passwd"]);
        godel.call(format!("{verb} --timeout 300ms -- sleep 300")).exits(124).says(&["timed out"]);
        godel.call(format!("{verb} --no-such-flag -- true")).exits(125).says(&["--no-such-flag"]);
        godel.call(format!("{verb} --team nobody -- true")).exits(125);
        godel.call(&verb).exits(125);
    }
}

#[test]
fn other_verbs_exit_1_on_failure_and_2_on_bad_usage() {
    let godel = Godel::new();
    for verb in ["logs", "wait", "show", "stop", "pause", "resume", "diff", "pull", "events --agent", "team show"] {
        assert_eq!(godel.call(format!("{verb} nobody")).exits(1).says(&["nobody"]).text(), "");
    }
    for line in ["extend nobody 1m", "cp nobody:file .", "spawn --team nobody", "key create --team nobody"] {
        godel.call(line).exits(1).says(&["nobody"]);
    }
    let error = godel.call("show nobody --json").exits(1).json();
    assert_eq!((&error["code"], &error["retryable"]), (&json!("not_found"), &json!(false)));

    for line in ["", "launch", "logs", "wait", "show", "stop", "extend a", "cp a", "cp a b", "team", "key", "node"] {
        assert_eq!(godel.call(line).exits(2).text(), "", "{line}");
    }
    for verb in ["spawn", "ls", "costs", "events", "serve", "verify", "doctor", "team ls", "key ls", "node status"] {
        godel.call(format!("{verb} --no-such-flag")).exits(2).says(&["--no-such-flag"]);
    }
}

#[test]
fn help_version_and_completions_need_no_node() {
    let godel = Godel::new();
    let verbs = "run logs wait spawn exec ls show stop pause resume extend cp diff pull team costs events serve node \
        key verify doctor completions";
    let (help, completions) = (godel.call("--help").ok(), godel.call("completions bash").ok());
    for verb in verbs.split(' ') {
        assert!(help.contains(&format!("\n  {verb} ")) && completions.contains(verb), "{verb}");
        assert_mentions(&godel.call(format!("{verb} --help")).ok(), &[&format!("Usage: godel {verb}")]);
    }
    assert_eq!(godel.call("--version").ok(), format!("godel {}", env!("CARGO_PKG_VERSION")));
    assert!(!godel.path("data").exists());
}

#[test]
fn a_detached_run_is_followed_and_waited_for_also_after_its_end() {
    let godel = Godel::new();
    let id = godel.detach("--name job", "echo early; until [ -e go ]; do sleep 0.05; done; echo late >&2; exit 7");
    let (following, waiting) = (godel.call("logs -f job").start(), godel.call("wait job").start());
    following.prints("early");
    assert_eq!(godel.call("logs job").ok(), "early");
    godel.call("cp - job:go").stdin("").ok();
    waiting.exits(7).says(&[&id]);

    let live = following.exits(0);
    godel.call("node stop").ok();
    for logs in [live, godel.call("logs job").exits(0), godel.call(format!("logs -f {id}")).exits(0)] {
        assert_eq!((&logs.stdout[..], &logs.stderr[..]), (&b"early\n"[..], "late\n"));
    }
    let agent = godel.call("wait job --json").exits(7).json();
    assert_eq!((agent["state"].text(), agent["reason"].text()), ("failed", "command_failed"));
}

#[test]
fn run_and_exec_answer_in_json_when_asked() {
    let godel = Godel::new();
    for verb in ["run".into(), format!("exec {}", godel.spawn(""))] {
        let result = godel.call(format!("{verb} --json")).sh("echo out; echo err >&2; exit 3").exits(3).json();
        assert_eq!(json!([result["stdout"], result["stderr"], result["exit_code"]]), json!(["out\n", "err\n", 3]));
    }
}

#[test]
fn agents_are_listed_and_shown_by_id_or_name() {
    let godel = Godel::new();
    godel.call("team set research").ok();
    let (ended, live) = (godel.spawn("--name old"), godel.spawn("--name new --team research --label project=atlas"));
    godel.call("stop old").ok();
    let ids = |flags| Vec::from_iter(godel.agents(flags).iter().map(|agent| agent["id"].text().to_owned()));
    assert_eq!(ids(""), [&*live]);
    assert_eq!(ids("--all"), [&*ended, &*live]);
    assert_eq!(ids("--all --team default"), [&*ended]);
    assert_mentions(&godel.call("ls").ok(), &[&live, "new", "research", "running"]);
    assert_mentions(&godel.call("show new").ok(), &[&live, "running", "project=atlas", "agent.started"]);
    assert_mentions(&godel.call("team ls").ok(), &["default", "research"]);

    godel.call("spawn --name new --team research").exits(1).says(&[&live, "another name"]);
    let heir = godel.spawn("--name old");
    assert_eq!(godel.exec("old", "hostname"), heir);
}

#[test]
fn a_command_gets_its_variables_and_its_folder() {
    let godel = Godel::new();
    let id = godel.call("spawn --env A=1=2 --env B=agent --env PASSED").env("PASSED", "two words").ok();
    let exec = godel.call(format!("exec {id} --env B=exec")).sh("echo $A $B $PASSED $HOME $PWD $(whoami)");
    assert_eq!(exec.ok(), "1=2 exec two words /home/user /home/user user");
    assert_eq!(godel.call(format!("exec {id} --cwd /tmp")).sh("echo $B $PWD").ok(), "agent /tmp");
    let words = godel.call("run -- printf <%s>").arg("a b").arg("").arg("$HOME;'\"").arg("--json");
    assert_eq!(words.ok(), "<a b><><$HOME;'\"><--json>");
}

#[test]
fn a_command_has_a_terminal_only_if_asked() {
    let godel = Godel::new();
    godel.call("run -- test -t 1").exits(1);
    let session = r#"script -qec 'stty rows 33 cols 101; "$GODEL" run -t -- stty size' /dev/null"#;
    assert_mentions(&godel.on_host(session).open_stdin().ok(), &["33 101"]);
}

#[test]
fn a_shell_has_a_terminal_and_passes_on_its_exit_code() {
    let godel = Godel::new();
    godel.call("spawn --name box").ok();
    let session = r#"echo 'stty size; exit 7' | script -qec 'stty rows 33 cols 101; "$GODEL" shell box' /dev/null"#;
    assert_mentions(&godel.on_host(&format!("{session} || echo code $?")).ok(), &["33 101", "code 7"]);
}

#[test]
fn costs_are_grouped_and_add_up() {
    let godel = Godel::new();
    godel.call("team set research").ok();
    for flags in ["--label project=a,b", "--label project==cmd", "--team research"] {
        godel.call(format!("run {flags} -- true")).ok();
    }
    let total = godel.events("").charged();
    for (by, rows) in [("team", 2), ("agent", 3), ("runtime", 1), ("label:project", 3), ("team,agent", 3)] {
        let costs = godel.call(format!("costs --json --by {by}")).json();
        let amounts: Vec<_> = costs["rows"].items().iter().map(|row| row["cost"].money()).collect();
        assert_eq!((amounts.len(), amounts.into_iter().sum(), costs["total"].money()), (rows, total, total), "{by}");
    }
    let research = godel.call("costs --json --team research").json();
    assert_eq!(research["total"].money(), godel.events("--team research").charged());
    let csv = godel.call("costs --format csv --by label:project").ok();
    assert_mentions(&csv, &["label:project,seconds,cost\n", "\n\"a,b\",", "\n'=cmd,"]);
}

#[test]
fn events_are_followed_through_a_nodes_death_without_gap_or_repeat() {
    let godel = Godel::new();
    let first = godel.spawn("");
    let following = godel.call("events --follow --json").start();
    following.prints(&first);
    godel.kill_nodes();
    godel.call(format!("stop {first}")).ok();
    let all = godel.call("events --json").ok();
    assert_eq!(following.prints(all.lines().last().unwrap()).trim(), all);
    following.signal(Signal::INT);
    following.finish();
}

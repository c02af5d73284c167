//! Trees as people see them: through `godel rlm`, on a terminal and off it, and over HTTP.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Asked, Cli, Fields, Godel, ModelServer, Say, assert_mentions, wait_until};

const ESCAPES: &str = "\x1b]0;owned\x07\u{9b}2J";

/// The root runs its context, and so does each child. A plain call is echoed, and `hold` hangs.
fn obey(asked: &Asked) -> Say {
    match asked.last_user() {
        _ if asked.is_turn() && asked.turn() == 1 => Say::code("exec(context)"),
        _ if asked.is_turn() => Say::text("FINAL(done)"),
        "hold" => Say::text("held").once_released(),
        prompt => Say::text(format!("re {prompt}")),
    }
}

fn lab() -> (Godel, ModelServer) {
    let model = ModelServer::start(obey);
    (Godel::new().configured(&(model.config("big", "3,15") + &model.config("small", "1,5"))), model)
}

fn run(flags: &str) -> String {
    format!("rlm run Why? --model big --max-output-tokens 100 {flags}")
}

fn only_tree(cli: &Cli) -> Value {
    let trees = cli.call("rlm ls --all --json").json();
    assert_eq!(trees.items().len(), 1);
    trees[0].clone()
}

fn wait_for_the_held_call(model: &ModelServer) {
    wait_until("the held call", || model.requests().iter().any(|asked| asked.last_user() == "hold"));
}

#[test]
fn a_context_comes_from_wherever_the_user_has_it() {
    let (godel, _model) = lab();
    godel.write("code.py", "FINAL('read')");
    let server = godel.serve("");
    let remote = server.remote(&godel.key("--team default"));
    let ways = ["< code.py", "--context - < code.py", "--context <(cat code.py)", "--context code.py"];
    for (cli, way) in [(&*godel, ways[0]), (&godel, ways[2]), (&remote, ways[1]), (&remote, ways[3])] {
        assert_eq!(cli.on_host(&format!("$GODEL {}", run(way))).ok(), "read", "{way}");
    }
    godel.call(run("")).exits(2).says(&["--context", "pipe"]);
    godel.call(run("")).stdin("").exits(2).says(&["stdin is empty"]);
    godel.call(run("--context lost.txt")).exits(2).says(&["lost.txt", "No such file"]);

    let refused = godel.call("rlm run Why? --model misspelt").stdin("FINAL('kept')").exits(2).says(&["--model"]);
    let kept = refused.stderr.split_whitespace().find(|word| word.starts_with("blob:")).unwrap();
    assert_eq!(godel.call(run(&format!("--context {kept}"))).ok(), "kept");
}

#[test]
fn a_long_answer_comes_whole_and_its_escapes_reach_only_a_pipe() {
    let (godel, _model) = lab();
    let code =
        format!("text = {}\nrlm_agent(text, 'print(1)')\nFINAL(llm_query(text) + 'é' * 100_000)", json!(ESCAPES));
    let done = godel.call(run("")).stdin(code).exits(0);
    let answer = String::from_utf8(done.stdout).unwrap();
    assert!(answer.ends_with(&format!("{ESCAPES}{}\n", "é".repeat(100_000))));
    let listed = only_tree(&godel);
    let id = listed["id"].text();
    assert!(listed["truncated"] == true && answer.starts_with(listed["answer"].text()));
    assert_eq!(done.stderr.lines().map(|line| line.contains(id)).collect::<Vec<_>>(), [true, true], "{}", done.stderr);
    assert_eq!(godel.call(format!("rlm wait {id} --json")).json()["answer"], answer.trim_end());

    for words in ["rlm wait ID", "rlm wait ID --json", "rlm show ID --full", "rlm show ID", "events --json", "events"] {
        let shown = godel.on_host(&format!("script -qec '$GODEL {}' /dev/null", words.replace("ID", id))).ok();
        assert!(shown.contains("owned") && !shown.contains("\x1b]") && !shown.contains('\u{9b}'), "{words}");
    }
}

#[test]
fn a_terminal_shows_the_running_tree_within_its_height() {
    let (godel, model) = lab();
    godel.write("code.py", "FINAL(len(rlm_agent_batched([f'part {n}' for n in range(6)], 'llm_query(\"hold\")')))");
    let session = format!("script -qefc 'stty rows 10 cols 100; $GODEL {}' /dev/null", run("--context code.py"));
    let running = godel.on_host(&session).env("TERM", "xterm").open_stdin().start();
    assert_mentions(&running.prints("(6 in flight)"), &["is running", "tokens", "$0.0"]);
    assert_mentions(&running.prints("and 3 more running"), &["Why?", "├ part "]);
    model.release();
    assert_mentions(&running.exits(0).text(), &["6\r\n", "completed after"]);
}

#[test]
fn an_interruption_cancels_a_run_and_only_detaches_a_wait() {
    let (godel, model) = lab();
    let running = godel.call(run("")).stdin("answer['content'] = 'so far'\nFINAL(llm_query('hold'))").start();
    wait_for_the_held_call(&model);
    let id = only_tree(&godel)["id"].text().to_owned();
    godel.call("ls").exits(0).says(&["sandboxes of trees (1)"]);
    assert_mentions(&godel.call("ls --sandboxes").ok(), &[&id]);

    let waiting = godel.call(format!("rlm wait {id}")).start();
    wait_until("it to catch signals", || catches_interrupts(waiting.pid().as_raw_pid()));
    waiting.signal(Signal::INT);
    waiting.exits(130).says(&[&format!("godel rlm cancel {id}")]);
    assert_eq!(only_tree(&godel)["state"], "running");

    running.signal(Signal::INT);
    let cancelled = running.exits(130).says(&["cancelled", &format!("godel rlm resume {id}")]);
    assert_eq!(cancelled.text(), "");
    assert_eq!(godel.call(format!("rlm cancel {id} --json")).json()["state"], "cancelled");
    model.release();
    assert_eq!(godel.call(format!("rlm resume {id}")).ok(), "held");
}

fn catches_interrupts(pid: i32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    // TERM is caught after INT.
    u64::from_str_radix(caught.trim(), 16).unwrap() >> (libc::SIGTERM - 1) & 1 == 1
}

#[test]
fn the_commands_that_a_run_suggests_work_as_they_are() {
    let (godel, _model) = lab();
    let follow = |stderr: &str| {
        let command = &stderr[stderr.rfind(": godel ").unwrap() + 2..];
        godel.on_host(&format!("godel() {{ \"$GODEL\" \"$@\"; }}; {command}")).finish()
    };
    let code = "answer['content'] = 'so far'\nFINAL(len([llm_query('x' * 2000 + str(n)) for n in range(8)]))";
    godel.call("team set poor --budget 0.03").ok();
    for limit in ["--budget 0.03", "--team poor", "--max-calls 5"] {
        let mut ended = godel.call(run(limit)).stdin(code).exits(1).says(&["partial, and not an answer:"]);
        for _ in 0..3 {
            if ended.code == 1 {
                assert_eq!(ended.text(), "");
                ended = follow(&ended.stderr);
            }
        }
        assert_eq!((ended.code, ended.text().lines().last()), (0, Some("8")), "{limit}: {}", ended.stderr);
    }

    let waiting = godel.call(run("--approve-above 0.1")).stdin("FINAL(len(llm_query_batched(['a'] * 99)))").start();
    wait_until("a request for approval", || waiting.stderr().contains("approval of 99 calls"));
    assert_eq!(follow(&waiting.stderr()).code, 0);
    assert_eq!(waiting.exits(0).text(), "99");
}

#[test]
fn show_tells_where_the_money_and_the_time_went() {
    let (godel, _model) = lab();
    let code = "llm_query_batched([f'item {n % 10}' for n in range(12)])\nprint(rlm_agent('Count.', 'FINAL(6 * 7)'))";
    let tree = godel.call(run("--sub-model small --json")).stdin(code).json();
    let show = |flags| godel.call(format!("rlm show {} {flags}", tree["id"].text()));
    let parts =
        ["│ exec(context)", "│ 42", "< re item", "and 7 more", "on 2 repeated calls", "small for big", "child "];
    assert_mentions(&show("").ok(), &parts);
    assert_eq!(show("--full").ok().matches("< re item").count(), 12);

    let whole = show("--json").json();
    let (nodes, calls) = (whole["trajectory"]["nodes"].items(), whole["trajectory"]["calls"].items());
    let sum = |rows: &[Value]| rows.iter().map(|row| row["cost"].money()).sum::<godel_events::Money>();
    assert_eq!([sum(nodes), nodes[0]["subtree"]["cost"].money()], [tree["cost"].money(); 2]);
    assert_eq!((sum(calls), calls.len()), (tree["model_cost"].money(), 15));
    let saving = whole["analysis"]["cheaper_models"][0]["saving"].money();
    assert_eq!(saving.nanos(), tree["by_model"]["big"]["cost"].money().nanos() / 3 * 2);
    let took = whole["analysis"]["critical_path"].items().iter().map(|it| it["took"].span().millis()).sum::<u64>();
    assert_eq!(took, (nodes[0]["ended_at"].time() - nodes[0]["started_at"].time()).millis());

    for by in ["tree", "model", "agent", "runtime,day"] {
        assert_eq!(sum(godel.call(format!("costs --by {by} --json")).json()["rows"].items()), tree["cost"].money());
    }
    assert_eq!(godel.events(&format!("--tree {}", tree["id"].text())).charged(), tree["sandbox_cost"].money());
    godel.call(run("--sub-model small --cache")).stdin(code).exits(0).says(&["cache hits that saved $0.0"]);
}

#[test]
fn over_http_a_tree_is_paged_and_is_its_teams_alone() {
    let (godel, _model) = lab();
    let server = godel.serve("");
    let [own, other] = ["own", "other"].map(|team| {
        godel.call(format!("team set {team}")).ok();
        server.api(&godel.key(&format!("--team {team}")))
    });
    let blob = own.send(Method::POST, "blobs", "FINAL(llm_query('a') + llm_query('b'))").json();
    let start = json!({ "question": "Why?", "model": "big", "context": format!("blob:{}", blob["hash"].text()) });
    other.command("tree.start", start.clone()).refuses(404, "not_found", &["blob"]);
    let id = own.command("tree.start", start).result()["tree"].text().to_owned();

    assert_eq!(own.get(&format!("trees/{id}/answer")).text(), "re are b");
    own.get(&format!("trees/{id}/answer?partial")).refuses(409, "conflict", &["completed"]);
    assert_eq!((own.get("trees").json(), &own.get("trees?all").json()[0]["answer"]), (json!([]), &json!("re are b")));
    let first = own.get(&format!("trees/{id}/calls?limit=2")).json();
    let rest = own.get(&format!("trees/{id}/calls?texts&after={}", first[1]["sequence"])).json();
    assert_eq!((&first[1]["reply"], rest.items().len(), &rest[0]["reply"]), (&Value::Null, 1, &json!("re b")));

    for route in ["", "/wait", "/answer", "/nodes", "/calls", "/analysis"] {
        own.get(&format!("trees/{id}{route}")).text();
        other.get(&format!("trees/{id}{route}")).refuses(404, "not_found", &["there is no tree"]);
    }
    other.get(&format!("events?tree={id}")).refuses(404, "not_found", &["there is no tree"]);
    other.send(Method::POST, "blobs?team=own", "x").refuses(403, "forbidden", &[]);
    assert_eq!(other.get("trees?all").json(), json!([]));
}

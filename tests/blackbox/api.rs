//! The HTTP API: commands, reads, the event stream and the metrics.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Fields, Godel, assert_mentions, wait_until};

#[test]
fn an_agent_lives_its_whole_life_over_http() {
    let godel = Godel::new();
    let server = godel.serve("");
    let api = server.admin();
    api.submit(&json!({ "team": "lab", "type": "team.set", "data": { "budget": 25 } }), true).unwrap().result();
    let spawn = json!({ "id": "any text", "team": "lab", "type": "agent.spawn", "data": { "cpu": 0.5 } });
    let reply = api.submit(&spawn, true).unwrap().json();
    assert_eq!(json!([reply["id"], reply["team"], reply["ok"]]), json!(["any text", "lab", true]));
    assert_eq!(api.submit(&spawn, true).unwrap().json(), reply);
    let agent = reply["result"]["agent"].text();

    api.command("file.write", json!({ "agent": agent, "path": "in/a.txt", "content": "shout" })).result();
    let script = "cat in/a.txt - | tr a-z A-Z | tee out.txt; printf oops >&2; exit 3";
    let exec =
        api.command("agent.exec", json!({ "agent": agent, "argv": ["sh", "-c", script], "stdin": "ed" })).result();
    let fields = ["exit_code", "stdout", "stderr", "truncated"].map(|field| &exec[field]);
    assert_eq!(json!(fields), json!([3, "SHOUTED", "oops", false]));
    assert_eq!(api.command("file.read", json!({ "agent": agent, "path": "out.txt" })).result()["content"], "SHOUTED");
    api.command("file.read", json!({ "agent": agent, "path": "absent" })).refuses(404, "not_found", &["absent"]);

    api.command("agent.extend", json!({ "agent": agent, "by": "5m" })).result();
    for (kind, state) in [("agent.pause", "paused"), ("agent.resume", "running"), ("agent.stop", "stopped")] {
        assert_eq!(api.command(kind, json!({ "agent": agent })).result()["state"], state);
        assert_eq!(api.get("agents?all=true").json()[0]["state"], state);
    }
    api.command("agent.exec", json!({ "agent": agent, "argv": ["true"] })).refuses(409, "conflict", &["has ended"]);
    let cost = &api.get(&format!("agents/{agent}")).json()["cost"];
    assert_eq!([&api.get("costs").json()["total"], &api.get("teams/lab").json()["budget"]["spent"]], [cost, cost]);
}

#[test]
fn what_does_not_fit_in_a_reply_can_be_fetched_after_the_end() {
    let godel = Godel::new();
    let server = godel.serve("");
    let api = server.admin();
    let run = json!({ "argv": ["sh", "-c", "seq 200000 | tee all.txt"], "outputs": ["all.txt"] });
    let result = api.command("agent.run", run).result();
    let (agent, whole) = (result["agent"].text(), String::from_iter((1..=200_000).map(|n| format!("{n}\n"))));
    assert_eq!(json!([result["state"], result["exit_code"], result["truncated"]]), json!(["stopped", 0, true]));
    assert!(whole.starts_with(result["stdout"].text()) && result["stdout"].text().len() > 1000);
    assert!(api.get(&format!("agents/{agent}/logs?stream=stdout")).text() == whole);
    assert!(api.get(&format!("agents/{agent}/outputs?path=all.txt")).text() == whole);
}

#[test]
fn events_are_cloud_events_that_say_who_asked() {
    const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let godel = Godel::new();
    let server = godel.serve("");
    let key = godel.call("key create --team default --json").json();
    let run = json!({ "id": "first", "traceparent": TRACE, "type": "agent.run", "data": { "argv": ["true"] } });
    let api = server.api(key["key"].text());
    let agent = api.submit(&run, true).unwrap().result()["agent"].take();

    let events: Vec<Value> = api.subscribe("follow=false", None).map(|(_, event)| event).collect();
    assert_eq!(events, godel.events("--team default").0);
    for (event, sequence) in events.iter().zip(1..) {
        let fields = ["specversion", "team", "sequence", "subject"].map(|field| &event[field]);
        assert_eq!(json!(fields), json!(["1.0", "default", sequence, agent]));
        assert!(["id", "source", "type", "time", "commandid", "principal"].iter().all(|it| event[it].is_string()));
    }
    assert_eq!([&events[0]["commandid"], &events[0]["traceparent"]], ["first", TRACE]);
    assert_mentions(events[0]["principal"].text(), &[key["id"].text()]);
}

#[test]
fn the_event_stream_resumes_after_any_event_and_across_a_restart() {
    let godel = Godel::new();
    let (server, key) = (godel.serve(""), godel.key(""));
    let live = server.api(&key).subscribe("", None);
    godel.call("team set lab").ok();
    godel.call("run -- true").ok();
    let mut seen: Vec<_> = live.take(5).collect();

    drop(server);
    godel.call("run --team lab -- true").ok();
    let server = godel.serve("");
    let api = server.api(&key);
    let resumed = api.subscribe("", Some(&seen[4].0));
    let mut news = api.subscribe("after=now", None);
    godel.call("team set last").ok();
    let all = godel.events("").0;
    seen.extend(resumed.take(all.len() - 5));
    assert!(seen.iter().map(|(_, event)| event).eq(&all));
    assert_eq!(news.next().as_ref(), seen.last());
    for (n, (id, _)) in seen.iter().enumerate() {
        assert_eq!(Vec::from_iter(api.subscribe("follow=false", Some(id))), seen[n + 1..]);
    }
}

#[test]
fn metrics_agree_with_the_ledger_and_the_manual() {
    let godel = Godel::new().configured("health_interval = '3s'");
    let server = godel.serve("");
    let api = server.admin();
    godel.call("team set lab --budget 25").ok();
    godel.call("run -- true").ok();
    godel.call("run -- false").exits(1);
    let id = godel.spawn("--team lab --cpu 0.5");
    godel.exec(&id, "head -c 1M /dev/zero > file");
    let sample = |name: &str, labels: &[&str]| {
        let text = api.get("/metrics").text();
        let is_match =
            |line: &&str| line.starts_with(&format!("{name}{{")) && labels.iter().all(|it| line.contains(it));
        text.lines().find(is_match).map(|line| line.rsplit(' ').next().unwrap().to_owned()).unwrap_or_default()
    };

    let (default, lab) = ("team=\"default\"", "team=\"lab\"");
    let spent = godel.events("--team default").charged().nanos().to_string();
    assert_eq!(sample("godel_cost_nanodollars_total", &[default]), spent);
    assert_eq!(sample("godel_agents", &[lab, "running"]), "1");
    assert_eq!(sample("godel_agent_endings_total", &[default, "command_failed"]), "1");
    assert_eq!(sample("godel_budget_limit_dollars", &[lab]), "25");
    assert_eq!(sample("godel_cpu_allocated_cores", &[lab]), "0.5");
    wait_until("a measurement", || sample("godel_disk_used_bytes", &[lab]).parse().is_ok_and(|it: u64| it >= 1 << 20));

    let text = api.get("/metrics").text();
    assert!(!text.contains(&id), "a label names an agent");
    let served: BTreeMap<_, _> =
        text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')).collect();
    for (name, kind) in served {
        let row = format!("| `{name}` | {kind} |");
        assert!(include_str!("../../docs/metrics.md").contains(&row), "docs/metrics.md lacks {row}");
    }
}

#[test]
fn the_command_line_works_against_a_remote_node() {
    let godel = Godel::new();
    let server = godel.serve("");
    let remote = server.remote(&godel.key("")).with_env("GODEL_DATA_DIR", "unused");
    assert_eq!(remote.call("run -- cat").stdin("over TCP").ok(), "over TCP");
    let id = remote.spawn("");
    remote.call(format!("cp - {id}:file")).stdin("copied").ok();
    assert_eq!(godel.exec(&id, "cat file"), "copied");
    assert_eq!(remote.call("node status --json").json()["url"], server.url);
    assert!(!godel.path("unused").exists());

    remote.call("ls").env("GODEL_API_KEY", "").exits(1).says(&["GODEL_API_KEY", "godel key create"]);
    remote.call("ls").env("GODEL_URL", "").exits(1).says(&["GODEL_API_KEY needs GODEL_URL"]);
    remote.call("ls").env("GODEL_API_KEY", "godel_wrong").exits(1).says(&["this key is unknown"]);
}

#[test]
fn bytes_that_are_not_text_go_in_and_come_out_as_base64() {
    let godel = Godel::new();
    let server = godel.serve("");
    let (api, agent) = (server.admin(), godel.spawn(""));
    let write = |text| api.command("file.write", json!({ "agent": agent, "path": "file", "content_base64": text }));
    write("AP/+\nYQ==").result();
    write("AP_-").refuses(400, "invalid_command", &["data.content_base64"]);
    assert_eq!(godel.exec(&agent, "od -An -tx1 file"), "00 ff fe 61");

    let read = api.command("file.read", json!({ "agent": agent, "path": "file" })).result();
    assert_eq!([&read["content"], &read["content_base64"]], ["\0\u{fffd}\u{fffd}a", "AP/+YQ=="]);
    let argv = ["sh", "-c", "cat file; printf text >&2"];
    let exec = api.command("agent.exec", json!({ "agent": agent, "argv": argv })).result();
    assert_eq!(
        json!([exec["stdout_base64"], exec["stderr"], exec["stderr_base64"]]),
        json!(["AP/+YQ==", "text", null])
    );
}

#[test]
fn an_input_past_its_limit_is_refused_by_name_and_starts_nothing() {
    let godel = Godel::new();
    let server = godel.serve("");
    let api = server.admin();
    let many = |count, item: fn(usize) -> String| Vec::from_iter((0..count).map(item));
    let invalid = [
        (json!({ "cpu": 1000 }), "data.cpu"),
        (json!({ "runtime": "absent" }), "worktree"),
        (json!({ "repo": "relative" }), "absolute"),
        (json!({ "repo": "/repo", "volumes": ["cover:/home/user/repo"] }), "would cover the repository"),
        (json!({ "volumes": many(33, |n| format!("v{n}:/v{n}")) }), "up to 32 volumes"),
        (json!({ "tools": [{ "name": "two", "path": ["/a:/b"] }] }), "no colon"),
    ];
    for (data, part) in invalid {
        api.command("agent.spawn", data).refuses(400, "invalid_command", &[part]);
    }
    api.command("agent.run", json!({ "argv": ["x".repeat(128 << 10)] })).refuses(413, "too_large", &["data.argv"]);

    let build = |definition: Value| api.send(Method::POST, "templates/t/builds", definition.to_string());
    build(json!({ "image": "" })).refuses(400, "invalid_command", &["data.image"]);
    build(json!({ "run": [" "] })).refuses(400, "invalid_command", &["cannot be empty"]);
    build(json!({ "run": vec!["true"; 101] })).refuses(400, "invalid_command", &["up to 100"]);
    build(json!({ "run": ["x".repeat(64 << 10)] })).refuses(413, "too_large", &["data.run"]);

    let queries = [
        (format!("agents?label={}", many(65, |n| format!("k{n}%3Dv")).join(",")), "at most 64"),
        (format!("costs?label={}", many(17, |n| format!("k{n}%3Dv")).join(",")), "at most 16 filters"),
        (format!("costs?by={}", many(17, |n| format!("label:k{n}")).join(",")), "at most 16 dimensions"),
        ("costs?item=storage".into(), "sandbox, warm_pool or model"),
        ("audit?from=2027-02-01T00:00:00Z&to=2027-01-01T00:00:00Z".into(), "later than `from`"),
    ];
    for (query, part) in queries {
        api.get(&query).refuses(400, "invalid_command", &[part]);
    }
    assert_eq!(godel.agents("--all").len(), 0);
}

#[test]
fn the_command_line_outlasts_a_proxys_errors_and_says_when_its_url_is_no_node() {
    let godel = Godel::new();
    let ls_through = |answers: Vec<(u16, &'static str)>| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for (status, body) in answers {
                let (stream, _) = listener.accept().unwrap();
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                write!(&stream, "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{body}").unwrap();
            }
        });
        godel.call("ls --json").env("GODEL_URL", url).env("GODEL_API_KEY", "godel_any")
    };
    let page = "<html></html>";
    assert_eq!(ls_through(vec![(502, page), (429, page), (200, "[]")]).json(), json!([]));
    for status in [200, 404] {
        assert_mentions(ls_through(vec![(status, page)]).exits(1).json()["message"].text(), &["is it a Godel node"]);
    }
}

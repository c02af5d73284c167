//! `--model`: the official clients, the keys and the bill.

use std::net::TcpStream;

use godel_events::{Money, TokenPrice, Tokens};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{CHAT, python, settled_calls};
use crate::{
    e2b::installed,
    harness::{Cli, Fields, Godel, ModelServer, Say, Service, assert_mentions},
};

const KEY: &str = "sk-the-real-key-4f9a1c";
const WAYS: [&str; 6] = ["chat", "chat_stream", "responses", "responses_stream", "messages", "messages_stream"];

/// The models `gpt` and `claude`, at different prices.
fn config(gpt: &str, claude: &str) -> String {
    let table = |alias, api, url, price| {
        let rest = "api_key_env = 'MODEL_KEY'\nmax_output_tokens = 12";
        format!("[models.{alias}]\napi = '{api}'\nurl = '{url}'\nname = '{alias}-1'\nprice = {price}\n{rest}\n")
    };
    table("gpt", "openai", gpt, "{ input = 2, output = 8 }")
        + &table("claude", "anthropic", claude, "{ input = 3, output = 15 }")
}

/// What `tests/outside/clients.py` prints, as Ann's agent `coder`.
fn run_clients(cli: &Cli) -> Value {
    let interpreter = installed("tests/venv", &["model-clients", "tests/outside/clients.txt"]);
    let run = cli.call("run --name coder --user ann --budget 1 --model gpt --model claude --tool").arg(&interpreter);
    python(run, &interpreter, "clients.py").lengthy().json()
}

fn cost_by(cli: &Cli, dimension: &str, value: &str) -> Money {
    let costs = cli.call(format!("costs --json --by {dimension}")).json();
    costs["rows"].items().iter().filter(|row| row[dimension] == value).map(|row| row["cost"].money()).sum()
}

#[test]
fn the_official_clients_work_and_the_ledger_has_what_the_servers_billed() {
    let [gpt, claude] = [(); 2].map(|()| ModelServer::start(|asked| Say::text(format!("re {}", asked.last_user()))));
    let godel = Godel::new().configured(&config(&gpt.url, &claude.url)).with_variable("MODEL_KEY", KEY);
    let got = run_clients(&godel);
    assert_eq!(WAYS.map(|way| got[way].text()), WAYS.map(|way| format!("re {way}")));
    assert_eq!(got["listed"], json!([["gpt-1", "claude-1"], ["gpt-1", "claude-1"]]));
    for refusal in [0, 1].map(|client| &got["too_dear"][client]) {
        assert_eq!(refusal[0], 402);
        assert_mentions(refusal[1].text(), &["could cost", "godel resume", "--budget"]);
    }
    let asked = [gpt.requests(), claude.requests()].concat();
    assert_eq!(Vec::from_iter(asked.iter().map(|it| (it.key.as_deref(), it.max_tokens))), [(Some(KEY), Some(12)); 6]);

    let (agent, bills) = (godel.agent("coder"), [gpt.bill("2,8"), claude.bill("3,15")]);
    assert_eq!(["gpt", "claude"].map(|model| cost_by(&godel, "model", model)), bills);
    assert_eq!(agent["model_cost"].money(), bills[0] + bills[1]);
    let total = bills[0] + bills[1] + godel.events("").charged();
    let (of_agent, of_user) = (cost_by(&godel, "agent", agent["id"].text()), cost_by(&godel, "user", "ann"));
    assert_eq!([agent["cost"].money(), of_agent, of_user, godel.budget("default")["spent"].money()], [total; 4]);
}

#[test]
fn the_official_clients_work_with_a_real_model() {
    let llama = Service::started("llama");
    let url = format!("http://{}", llama.address());
    let godel = Godel::new().configured(&config(&url, &url)).with_variable("MODEL_KEY", KEY);
    let got = run_clients(&godel);
    assert!(WAYS.iter().all(|way| !got[way].text().is_empty()), "{got}");
    for call in settled_calls(&godel, WAYS.len()) {
        let used = Tokens::deserialize(&call["tokens"]).unwrap();
        let [input, output] =
            if call["model"] == "gpt" { ["2", "8"] } else { ["3", "15"] }.map(|it| it.parse().unwrap());
        let cost = TokenPrice { input, output, cache_read: None, cache_write: None }.cost(used);
        assert!((1..=12).contains(&used.output) && used.total() > used.output, "{call}");
        assert_eq!((call["cost"].money(), call["overrun"].money()), (cost, Money::ZERO));
    }
}

#[test]
fn the_real_key_stays_on_the_node_and_a_token_serves_one_agent_while_it_lives() {
    let model = ModelServer::start(|asked| match asked.last_user() {
        "quote" => Say::status(400, &format!("{KEY} may not do that")),
        _ => Say::text("yes"),
    });
    let godel = Godel::new().configured(&config(&model.url, &model.url)).with_variable("MODEL_KEY", KEY);
    let (confined, unconfined) = (godel.spawn("--model gpt"), godel.spawn("--model gpt --isolation none"));
    let seen = godel.exec(&confined, &format!("cat /proc/*/environ 2>/dev/null; {CHAT}; SAY=quote; {CHAT}"));
    assert_mentions(&seen, &["OPENAI_API_KEY=godel-", "yes", "[the key] may not do that"]);
    assert!(!seen.contains(KEY), "{seen}");
    let socket = r#"curl -s -w ' %{http_code}' -H "x-api-key: $CODEX_API_KEY" -H 'upgrade: websocket' $OPENAI_BASE_URL/responses"#;
    assert_mentions(&godel.exec(&confined, socket), &["use HTTP", " 426"]);
    godel.on_host(&format!("! grep -rlD skip {KEY} data")).ok();

    let [url, token] =
        ["OPENAI_BASE_URL", "OPENAI_API_KEY"].map(|name| godel.exec(&unconfined, &format!("echo ${name}")));
    assert_mentions(&godel.exec(&unconfined, CHAT), &["yes", " 200"]);
    assert_mentions(&godel.exec(&confined, &format!("OPENAI_API_KEY={token}; {CHAT}")), &["own token", " 401"]);
    let address = url.trim_start_matches("http://").trim_end_matches("/v1");
    TcpStream::connect(address).unwrap();
    godel.call(format!("stop {unconfined}")).ok();
    TcpStream::connect(address).unwrap_err();
    assert_eq!(model.requests().len(), 3);
}

#[test]
fn a_servers_refusal_is_passed_on_for_free_and_an_unknown_usage_costs_the_hold() {
    let model = ModelServer::start(|asked| match asked.last_user() {
        "busy" => Say::status(429, "slow down"),
        "locked" => Say::status(401, "bad key"),
        "silent" => Say::text("yes").without_usage(),
        _ => Say::text("half").broken_midway(),
    });
    let godel = Godel::new().configured(&model.config("m", "0,1000"));
    let agent = godel.spawn("--model m");
    let cases = [("busy", ["slow down", " 429"]), ("locked", ["refused the key", " 502"]), ("silent", ["yes", " 200"])];
    for (done, (say, parts)) in (1..).zip(cases) {
        assert_mentions(&godel.exec(&agent, &format!("SAY={say}; {CHAT}")), &parts);
        settled_calls(&godel, done);
    }
    let broken = godel.call(format!("exec {agent}")).sh(&CHAT.replace("]}'", r#"], "stream": true}'"#)).start();
    broken.prints("half");
    model.release();
    // To curl, that is a transfer which ended early.
    broken.exits(18);
    let calls = settled_calls(&godel, 4);
    let bills = Vec::from_iter(calls.iter().map(|call| (call["cost"].text(), call["estimated"] == true)));
    assert_eq!(bills, [("0.00", false), ("0.00", false), ("4.096", true), ("4.096", true)]);
}

#[test]
fn a_model_that_cannot_be_called_or_paid_for_is_refused_at_the_spawn() {
    let model = ModelServer::start(|_| Say::text("yes"));
    let godel = Godel::new().configured(&(config(&model.url, &model.url) + &model.config("unpriced", "")));
    godel.call("spawn --model missing").exits(2).says(&["--model: there is no model `missing`", "unpriced"]);
    godel.call("spawn --model gpt").exits(1).says(&["MODEL_KEY"]);
    godel.call("spawn --model unpriced --budget 1").exits(1).says(&["has no price"]);
    assert_mentions(&godel.call("run --model unpriced").sh(CHAT).ok(), &["yes", " 200"]);
    // The node is up by now, without the key.
    assert_mentions(&godel.call("run --model gpt").env("MODEL_KEY", KEY).sh(CHAT).ok(), &["yes", " 200"]);
    assert_eq!(Vec::from_iter(model.requests().into_iter().map(|asked| asked.key)), [None, Some(KEY.into())]);
}

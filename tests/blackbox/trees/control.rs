//! Cancelling, approving, timing out, and who may ask for what.

use serde_json::json;

use super::{Lab, config, crashes::holding, tree};
use crate::harness::{Fields, assert_mentions, wait_until};

const BUSY_CHILDREN: &str =
    r#"FINAL(rlm_query_batched(["llm_query('held 1')", "llm_query('held 2')", "while True: pass"]))"#;

#[test]
fn cancel_stops_the_whole_tree() {
    let lab = Lab::scripted(holding);
    let id = lab.start("", BUSY_CHILDREN);
    wait_until("all children to be busy", || lab.plain_calls().len() == 2 && lab.sandboxes().len() == 4);
    lab.call(format!("rlm cancel {id}")).ok();
    lab.assert_no_sandboxes();
    assert_eq!((tree(&lab, &id)["state"].text(), lab.budget("default")["held"].text()), ("cancelled", "0.00"));
    wait_until("the calls to be dropped", || lab.model.in_flight() == 0);
    lab.call(format!("rlm wait {id}")).exits(1).says(&["cancelled"]);
}

#[test]
fn time_runs_out_for_the_whole_tree() {
    let lab = Lab::scripted(holding);
    assert_eq!(lab.fails("--timeout 2s", BUSY_CHILDREN)["reason"], "timeout");
    lab.assert_no_sandboxes();
}

#[test]
fn a_dear_batch_waits_for_approval_and_asks_only_once() {
    let lab = Lab::scripted(holding);
    let code = "llm_query('cheap')\nFINAL(len(llm_query_batched([f'held {n}' for n in range(10)])))";
    let id = lab.start("--approve-above 0.05", code);
    wait_until("the batch to wait", || tree(&lab, &id)["state"] == "awaiting_approval");
    assert_eq!(Vec::from_iter(lab.plain_calls().into_keys()), ["cheap"]);

    lab.call(format!("rlm approve {id}")).ok();
    wait_until("the batch to be sent", || lab.model.in_flight() == 10);
    lab.call(format!("rlm approve {id}")).exits(1).says(&["nothing", "waits"]);
    lab.kill_nodes();
    lab.model.release();
    assert_eq!(lab.call(format!("rlm wait {id}")).ok(), "10");
    assert_eq!(lab.events("").of("tree.approval_requested").len(), 1);
}

#[test]
fn a_teams_key_names_no_path_price_or_credential_of_its_own_choosing() {
    let lab = Lab::new();
    lab.on_host("mkdir open; cp notes.txt open; ln -s ../notes.txt open/link").ok();
    lab.write(
        "godel.toml",
        format!("host_roots = ['open']\nbucket_roots = ['s3://shared/open']\n{}", config(&lab.model)),
    );
    let server = lab.serve("");
    let [ours, theirs] = ["ours", "theirs"].map(|team| {
        lab.call(format!("team set {team}")).ok();
        server.api(&lab.key(&format!("--team {team}")))
    });
    let start = |extra: serde_json::Value| {
        let mut data = json!({ "question": "FINAL(context)", "model": "m", "context": lab.path("open/notes.txt") });
        data.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        ours.command("tree.start", data)
    };
    for (extra, part) in [
        (json!({ "context": lab.path("notes.txt") }), "host_roots"),
        (json!({ "context": lab.path("open/link") }), "host_roots"),
        (json!({ "context": "s3://shared/open-not" }), "bucket_roots"),
        (json!({ "price": { "input": 0 } }), "price"),
        (json!({ "credentials": { "OPENAI_BASE_URL": lab.model.url } }), "credentials"),
        (json!({ "isolation": "none" }), "isolation"),
    ] {
        start(extra).refuses(403, "forbidden", &[part]);
    }
    let done = start(json!({})).result();
    assert_mentions(done["answer"].text(), &["swordfish"]);
    for kind in ["tree.cancel", "tree.approve", "tree.resume"] {
        theirs.command(kind, json!({ "tree": done["tree"] })).refuses(404, "not_found", &[]);
    }
}

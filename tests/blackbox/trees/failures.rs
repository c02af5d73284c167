//! What goes wrong is said plainly, and is never passed off as an answer.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use super::{Lab, data_of, obey};
use crate::harness::{Fields, Say, assert_mentions};

#[test]
fn a_dead_interpreter_fails_the_tree() {
    let lab = Lab::new();
    for (flags, code, cause) in [
        ("", "answer['content'] = 'guess'\nimport os\nos._exit(3)", "code 3"),
        ("--memory 64Mi", "heap = b'x' * (128 << 20)\nFINAL('fits')", "--memory"),
    ] {
        let failed = lab.fails(flags, code);
        assert_eq!((failed["state"].text(), failed["reason"].text()), ("failed", "sandbox_failed"));
        assert_mentions(failed["message"].text(), &[cause]);
        if cause == "--memory" {
            assert_eq!(lab.call(format!("rlm resume {} --memory 1Gi", failed["id"].text())).ok(), "fits");
        }
    }
}

#[test]
fn a_model_that_never_finishes_fails_the_tree_and_more_turns_go_on_from_there() {
    let lab = Lab::new();
    let code = "answer['content'] = 'guess'\n---\npass\n---\npass\n---\nFINAL('sure')";
    let failed = lab.fails("--max-turns 3", code);
    assert_eq!((failed["reason"].text(), failed["partial"].text()), ("max_turns", "guess"));
    assert_eq!(lab.call(format!("rlm resume {} --max-turns 9", failed["id"].text())).ok(), "sure");
    assert_eq!(lab.model.requests().len(), 4);
}

#[test]
fn a_block_that_hangs_is_stopped_and_the_model_is_told() {
    let lab = Lab::new();
    assert_eq!(lab.run("--block-timeout 2s", "kept = 7\nwhile True: pass\n---\nFINAL(kept)").ok(), "7");
    assert_mentions(lab.model.requests()[1].last_user(), &["stopped"]);
}

#[test]
fn a_call_is_tried_again_no_sooner_than_its_server_asks() {
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let seen = arrivals.clone();
    let lab = Lab::scripted(move |asked| {
        let mut seen = seen.lock().unwrap();
        seen.push(Instant::now());
        match seen.len() {
            1 => Say::status(429, "slow down").header("retry-after", "2"),
            2 => Say::dropped_connection(),
            _ => obey(asked),
        }
    });
    let done = lab.run("--json --max-calls 1", "FINAL('yes')").json();
    let arrivals = arrivals.lock().unwrap();
    assert!(done["answer"] == "yes" && arrivals[1] - arrivals[0] >= Duration::from_secs(2));
    let (starts, ends) = (data_of(&lab.events(""), "call.started"), data_of(&lab.events(""), "call.finished"));
    assert_eq!([&ends[0]["cost"], &ends[1]["cost"]], [&"0.00".into(), &starts[1]["hold"]]);
}

#[test]
fn a_refused_call_is_an_error_to_the_code_and_a_refused_turn_ends_the_tree() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = is_mended.clone();
    let lab = Lab::scripted(move |asked| match (asked.is_turn(), asked.turn()) {
        (false, _) => Say::status(400, "too long"),
        (true, 2) if !mended.load(Relaxed) => Say::status(401, "the key is wrong"),
        _ => obey(asked),
    });
    let failed = lab.fails("", "reply = llm_query('hello')\n---\nFINAL(reply)");
    assert_eq!(failed["reason"], "model_failed");
    assert_mentions(failed["message"].text(), &["401", "the key is wrong"]);
    is_mended.store(true, Relaxed);
    assert_mentions(&lab.call(format!("rlm resume {}", failed["id"].text())).ok(), &["Error: ", "too long"]);
}

#[test]
fn failures_that_the_code_hides_are_told_to_the_model_and_the_user() {
    let lab = Lab::scripted(|asked| match asked.last_user() {
        "refused" => Say::status(401, "the key is wrong"),
        "log" => Say::text("Error: disk full"),
        _ => obey(asked),
    });
    let code =
        "replies = llm_query_batched(['refused'] * 3 + ['log', 'log', 'other'])\n---\nFINAL(majority_vote(replies))";
    let done = lab.run("", code).exits(0).says(&["3 of its calls", "the key is wrong"]);
    assert_eq!(done.text(), "Error: disk full");
    assert_mentions(lab.model.requests().pop().unwrap().last_user(), &["3 of this block's 6 calls failed", "401"]);
}

#[test]
fn an_answer_that_was_guessed_or_cut_off_is_not_taken() {
    let lab = Lab::scripted(|asked| match asked.turn() {
        1 => Say::text("```repl\nprint(len(context))\n```\nOutput: 999\nFINAL(999)"),
        2 => Say::code(&"pass\n".repeat(999)),
        _ => Say::code("import numpy\nFINAL(numpy.arange(2000))"),
    });
    assert_eq!(lab.run("", "How long?").ok(), format!("{:?}", Vec::from_iter(0..2000)));
    let last = lab.model.requests().pop().unwrap();
    assert_mentions(&last.messages[3].content, &["27", "not taken"]);
    assert_mentions(&last.messages[4].content, &["cut off", "500 tokens"]);
}

#[test]
fn what_cannot_work_is_refused_before_any_model_is_paid() {
    let lab = Lab::new();
    lab.run("--context absent.txt", "FINAL(1)").finish().says(&["absent.txt"]);
    lab.write("empty.txt", "");
    lab.run("--context empty.txt", "FINAL(1)").exits(1).says(&["empty"]);
    lab.run("--sub-model nobody", "FINAL(1)").exits(2).says(&["nobody", "openai/"]);
    lab.run("--sub-model openai/gpt-5", "FINAL(1)").finish().says(&["OPENAI_API_KEY"]);
    lab.run("--budget 0", "FINAL(1)").exits(1).says(&["--budget"]);
    lab.call("team set default --max-agents 0").ok();
    lab.run("", "FINAL(1)").exits(1).says(&["--max-agents"]);
    assert!(lab.model.requests().is_empty());
}

//! A tree outlives its node.

use rustix::process::Signal;

use super::{Lab, PRICE, data_of, obey, tree};
use crate::harness::{Asked, Fields, Say, wait_until};

/// Three turns, a child that finishes, and one that is under way when `held` calls hang.
pub const CODE: &str = r#"import random
picks = random.sample(range(10**6), 3) + list({'x', 'y', 'z'})
first = llm_query_batched([f'pick {pick}' for pick in picks] + ['same', 'same']) + [rlm_query("FINAL(llm_query('early'))")]
print(first)
---
second = rlm_query("FINAL(llm_query_batched([f'free {n}' for n in range(20)]) + llm_query_batched(['held 1', 'held 2']))")
---
FINAL(str(first) + second)"#;

pub fn holding(asked: &Asked) -> Say {
    if !asked.is_turn() && asked.last_user().starts_with("held") { obey(asked).once_released() } else { obey(asked) }
}

fn wait_for_the_held(lab: &Lab, times: usize) {
    let are_held = || ["held 1", "held 2"].iter().all(|prompt| lab.plain_calls().get(*prompt) == Some(&times));
    wait_until("two calls to hang", are_held);
}

#[test]
fn after_a_kill_a_tree_resumes_by_itself_and_repeats_only_what_was_in_flight() {
    let lab = Lab::scripted(holding);
    let running = lab.run("--json --budget 1", CODE).start();
    for kills in 1..=2 {
        wait_for_the_held(&lab, kills);
        lab.kill_nodes();
    }
    wait_for_the_held(&lab, 3);
    lab.model.release();
    let done = running.exits(0).json();

    let (mut repeated, requests) = (lab.plain_calls(), lab.model.requests().len());
    repeated.retain(|_, times| *times > 1);
    assert_eq!(repeated, [("held 1".into(), 3), ("held 2".into(), 3), ("same".into(), 2)].into());
    let history = lab.events("");
    assert_eq!(data_of(&history, "call.finished").iter().filter(|end| end["estimated"] == true).count(), 4);
    assert!(data_of(&history, "call.started").iter().all(|call| call["diverged"] == false));
    assert!(done["model_cost"].money() >= lab.model.bill(PRICE));
    lab.assert_no_sandboxes();

    let undisturbed = lab.run("--json", CODE).json();
    assert_eq!([&undisturbed["answer"], &undisturbed["calls"]], [&done["answer"], &done["calls"]]);
    assert_eq!(lab.model.requests().len() - requests, requests - 4);
}

#[test]
fn a_node_that_is_asked_to_stop_lets_its_calls_settle_first() {
    let lab = Lab::scripted(holding);
    let id = lab.start("", CODE);
    wait_for_the_held(&lab, 1);
    let node = lab.nodes().remove(0);
    node.signal(Signal::TERM);
    wait_until("the node to stop serving", || !lab.path("data/node.sock").exists());
    lab.model.release();
    lab.call(format!("rlm wait {id}")).ok();
    assert_eq!((lab.plain_calls()["held 1"], tree(&lab, &id)["model_cost"].money()), (1, lab.model.bill(PRICE)));
}

#[test]
fn code_that_asks_for_something_else_the_second_time_is_charged_and_marked() {
    let lab = Lab::scripted(holding);
    let code = "import os\nreply = llm_query(os.urandom(8).hex())\n---\nFINAL(llm_query_batched(['held 1', 'held 2']))";
    let id = lab.start("", code);
    wait_for_the_held(&lab, 1);
    lab.kill_nodes();
    lab.model.release();
    lab.call(format!("rlm wait {id}")).ok();
    let diverged = data_of(&lab.events(""), "call.started").into_iter().filter(|call| call["diverged"] == true);
    assert_eq!(Vec::from_iter(diverged.map(|call| call["turn"].number())), [1]);
}

#[test]
fn a_context_that_has_changed_meanwhile_is_not_mixed_with_the_record() {
    let lab = Lab::scripted(holding);
    let id = lab.start("", CODE);
    wait_for_the_held(&lab, 1);
    lab.kill_nodes();
    lab.model.release();
    let original = lab.read("notes.txt");
    lab.write("notes.txt", "Something else.");
    lab.call(format!("rlm wait {id}")).exits(1).says(&["has changed"]);
    lab.write("notes.txt", original);
    lab.call(format!("rlm resume {id}")).ok();
    assert_eq!(lab.plain_calls()["early"], 1);
}

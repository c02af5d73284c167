//! `node backup` and `node restore`.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
};

use serde_json::json;

use crate::harness::{Fields, Godel, at_once};

#[test]
fn a_restored_node_has_its_history_files_and_keys() {
    let (old, new) = (Godel::new(), Godel::new());
    let backup = old.path("it's a backup?");
    old.call("team set lab --budget 5").ok();
    let key = old.key("--team lab");
    old.call("template build tools --env TOKEN=sealed --run").arg("echo built > tool").ok();
    old.call("node backup").arg(&backup).exits(0).says(&["installation's key"]);

    let job = old.call("run --json --output note").sh("echo said; echo kept > note").json()["agent"].take();
    let live = old.spawn("--template tools");
    old.exec(&live, "echo work > file");
    let snapshot = old.call(format!("snapshot create {live}")).ok();
    let told = old.events("");
    old.call("node backup").arg(&backup).ok();
    old.call(format!("stop {live}")).ok();
    old.call("node stop").ok();

    new.call("node restore").arg(&backup).ok();
    let restored = new.events("");
    assert!(told.0.iter().all(|event| restored.0.contains(event)));
    assert_eq!(new.agent_in(&live, "failed")["reason"], "sandbox_lost");
    assert_eq!(new.call(format!("logs {}", job.text())).ok(), "said");
    assert_eq!(new.call(format!("cp {}:note -", job.text())).ok(), "kept");
    assert_eq!(new.exec(&new.call(format!("fork {snapshot}")).ok(), "echo $(cat tool file)"), "built work");
    assert_eq!(new.call("run --template tools -- printenv TOKEN").ok(), "sealed");
    assert_eq!(new.serve("").remote(&key).budget("lab")["limit"], "5.00");
}

#[test]
fn every_snapshot_in_a_backup_of_a_busy_node_is_whole() {
    let (old, new, is_over) = (Godel::new(), Godel::new(), AtomicBool::new(false));
    let agent = old.spawn("");
    let take = || {
        old.exec(&agent, "head -c 200000 /dev/urandom > file; sha1sum file > sum");
        old.call(format!("snapshot create {agent}")).ok()
    };
    let first = take();
    at_once([true, false], |backs_up| {
        if backs_up {
            // One may give up, and must then leave the one before it whole.
            while !is_over.load(Ordering::Relaxed) {
                old.call("node backup backup").finish();
            }
            return;
        }
        (0..5).fold(first.clone(), |last, _| {
            let next = take();
            old.call(format!("snapshot rm --yes {last}")).ok();
            old.call("snapshot gc").ok();
            next
        });
        is_over.store(true, Ordering::Relaxed);
    });
    old.call(format!("stop {agent}")).ok();
    old.call("node stop").ok();
    new.call("node restore").arg(old.path("backup")).ok();
    let snapshots = new.call("snapshot ls --json").json();
    assert!(!snapshots.items().is_empty());
    for snapshot in snapshots.items() {
        new.exec(&new.call(format!("fork {}", snapshot["id"].text())).ok(), "sha1sum -c sum");
    }
}

#[test]
fn neither_writes_over_anything() {
    let godel = Godel::new();
    godel.call("node backup copy").exits(1).says(&["no history"]);
    godel.call("run -- true").ok();
    for taken in [".", "data"] {
        godel.call(format!("node backup {taken}")).exits(1).says(&["name a new folder"]);
    }
    godel.call("node backup copy").ok();
    godel.call("node restore copy").exits(1).says(&["history of its own", "--data-dir"]);
    godel.call("node restore . --data-dir other").exits(1).says(&["no finished backup"]);
    godel.write("copy/journal.db", "not a database, though it has the name of one");
    godel.call("node restore copy --data-dir other").exits(1).says(&["cannot read", "journal.db"]);
    godel.call("node backup copy").exits(1).says(&["cannot read", "name a new folder"]);
    godel.call("verify --data-dir other").exits(1).says(&["no history", "--data-dir"]);
    assert!(!godel.path("other/journal").exists());
}

#[test]
fn a_node_that_was_restored_from_an_older_backup_keeps_off_a_newer_one() {
    let (old, new) = (Godel::new(), Godel::new());
    let [older, newer] = ["older", "newer"].map(|name| {
        old.call(format!("team set {name}")).ok();
        old.call(format!("node backup {name}")).ok();
        old.path(name)
    });
    new.call("node restore").arg(&older).ok();
    // At first it has fewer records than the newer one, then as many, and then more.
    for team in ["one", "two", "three"] {
        new.call("node backup").arg(&newer).exits(1).says(&["records that this node lacks", "name a new folder"]);
        new.call(format!("team set {team}")).ok();
    }
    new.call("node backup").arg(&older).ok();
}

#[test]
fn a_restore_names_what_its_backup_has_lost_and_brings_back_the_rest() {
    let (old, new) = (Godel::new(), Godel::new());
    let job = old.call("run --json --output note").sh("echo said; echo kept > note").json()["agent"].take();
    old.call("node backup copy").ok();
    let list = fs::read_to_string(old.path("copy/checksums.b3")).unwrap();
    let output = list.lines().filter_map(|line| line.split_once("  ")).find(|(_, file)| file.contains(job.text()));
    let (_, output) = output.expect(&list);
    old.write(&format!("copy/{output}"), "cut");
    fs::remove_file(old.path("copy/installation.key")).unwrap();

    let restore = new.call("node restore --json").arg(old.path("copy")).exits(1);
    let restored = restore.says(&["2 of the backup's files", "GODEL_INSTALLATION_KEY"]).json();
    assert_eq!(restored["damaged"], json!(["installation.key", output]));
    assert_eq!(new.call(format!("cp {}:note -", job.text())).ok(), "kept");

    fs::remove_file(old.path("copy/checksums.b3")).unwrap();
    old.call("node restore copy --data-dir unchecked").exits(0).says(&["were not checked"]);
}

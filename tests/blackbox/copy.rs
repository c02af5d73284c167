//! `cp`: files and folders, in and out.

use crate::harness::{Godel, noise};

#[test]
fn a_file_goes_in_and_comes_out_unchanged() {
    let godel = Godel::new();
    let content = noise(5 << 20);
    godel.write("big", &content);
    godel.spawn("--name web");
    for (destination, arrives_at) in [("web:", "big"), ("web:/tmp", "/tmp/big"), ("web:renamed", "~/renamed")] {
        godel.call(format!("cp big {destination}")).ok();
        godel.call(format!("cp web:{arrives_at} back")).ok();
        assert!(godel.read("back") == content, "{destination}");
    }
    assert_eq!(godel.exec("web", "cat big /tmp/big renamed | wc -c; : > big"), (15 << 20).to_string());
    godel.call("cp web:big back").ok();
    assert_eq!(godel.read("back"), b"");

    godel.call("cp - web:piped").stdin(content.clone()).ok();
    assert!(godel.call("cp web:piped -").exits(0).stdout == content);
}

#[test]
fn a_folder_keeps_its_names_modes_and_links() {
    let godel = Godel::new();
    let make = r#"mkdir -p tree/empty "tree/a b/$(printf 'long%.0s' {1..50})"; cd tree
        echo 1 > .hidden; echo 2 > 'a b/é?#%&.txt'; echo 3 > ./-rf; printf '#!/bin/sh\necho ran' > run; chmod 750 run
        ln -s run link; ln -s nowhere dangling"#;
    let list = "find . -printf '%p %y %m %l\\n' | LC_ALL=C sort; find . -type f -exec cat {} + | LC_ALL=C sort";
    let original = godel.on_host(&format!("{make}; {list}")).ok();
    godel.spawn("--name web");

    godel.call("cp tree web:").ok();
    assert_eq!(godel.exec("web", &format!("cd tree; {list}")), original);
    assert_eq!(godel.exec("web", "tree/link"), "ran");
    godel.call("cp web:tree back").ok();
    assert_eq!(godel.on_host(&format!("cd back; {list}")).ok(), original);
    assert_eq!(godel.call("cp").arg("web:tree/a b/é?#%&.txt").arg("-").ok(), "2");
}

#[test]
fn a_copy_that_fails_says_why_and_spoils_nothing() {
    let godel = Godel::new();
    godel.spawn("--name web");
    godel.write("precious", "kept");
    godel.call("cp web:absent precious").exits(1).says(&["absent"]);
    godel.call("cp absent web:").exits(1).says(&["absent"]);
    godel.call("cp precious web:/usr/precious").exits(1).says(&["/usr", "ead-only"]);
    assert_eq!(godel.read("precious"), b"kept");
}

#[test]
fn only_named_outputs_are_left_after_the_end() {
    let godel = Godel::new();
    let run = godel.call("run --name job --output report --output never").sh("echo result | tee report > scratch");
    run.exits(0).says(&["warning", "never"]);
    godel.call("cp job:report .").ok();
    assert_eq!(godel.read("report"), b"result\n");
    godel.call("cp job:scratch .").exits(1).says(&["--output", "report"]);
}

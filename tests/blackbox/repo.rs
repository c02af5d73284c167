//! `--repo`: the agent gets the user's checkout as it is, and its work comes back as a branch.

use rustix::process::Signal;

use crate::{
    harness::{Fields, Godel, assert_mentions, given_enough_time},
    limits::HOG,
};

/// A checkout with an edit of each kind: staged, unstaged, deleted and untracked.
const CHECKOUT: &str = "git config --global user.name 'Ada Byron'; git config --global user.email ada@example.com
    git init -q -b main repo; cd repo
    for file in kept edited deleted; do echo $file > $file; done; echo '*.log' > .gitignore
    git add -A; git commit -qm first
    echo more >> edited; rm deleted; echo staged > staged; git add staged; echo new > 'un tracked'";
const STATUS: &str = " D deleted\n M edited\nA  staged\n?? \"un tracked\"";

fn with_checkout(godel: Godel) -> Godel {
    godel.on_host(CHECKOUT).ok();
    godel
}

fn git(godel: &Godel, line: &str) -> String {
    godel.on_host(&format!("git -C repo {line}")).ok()
}

/// All of the user's checkout but its objects and Godel's branches.
fn fingerprint(godel: &Godel) -> String {
    let files = "find repo -type f -not -path '*/.git/objects/*' -not -path '*/refs/heads/godel/*' -print0 | sort -z";
    godel.on_host(&format!("{files} | xargs -0 sh -c 'sha256sum \"$@\"; stat -c \"%n %a %u %y\" \"$@\"' sh")).ok()
}

fn work_comes_back(godel: &Godel, flags: &str) {
    let before = fingerprint(godel);
    let (id, other) = (godel.spawn(&format!("--repo repo {flags}")), godel.spawn(&format!("--repo repo {flags}")));
    assert_eq!(godel.exec(&id, "git branch --show-current; git status --short"), format!("main\n{STATUS}"));
    assert_eq!(godel.call(format!("diff {id}")).ok(), "");

    godel.exec(
        &id,
        "echo a > committed; git add committed; git commit -qm second committed; echo b >> kept; touch x.log",
    );
    let patch = godel.call(format!("diff {id}")).ok();
    assert_mentions(&patch, &["+++ b/committed", "+++ b/kept", "\n+b"]);
    assert!(!patch.contains("edited") && !patch.contains("x.log"), "{patch}");
    assert_eq!(godel.exec(&other, "cat kept; git log --format=%s"), "kept\nfirst");

    let branch = godel.call(format!("pull {id}")).ok();
    assert_eq!(branch, format!("godel/{id}"));
    assert_eq!(
        git(godel, &format!("show {branch}:committed {branch}:kept {branch}:edited")),
        "a\nkept\nb\nedited\nmore"
    );
    assert_mentions(
        &git(godel, &format!("log --format='%s, %an <%ae>' {branch}")),
        &["second, Ada Byron <ada@example.com>"],
    );
    assert_mentions(&godel.exec(&id, "git status --short"), &[" M kept"]);

    godel.exec(&id, "echo c > late; rm committed");
    godel.call(format!("stop {id}")).exits(0).says(&[&branch]);
    assert_eq!(
        git(godel, &format!("ls-tree --name-only {branch}")),
        ".gitignore\nedited\nkept\nlate\nstaged\nun tracked"
    );
    assert_mentions(&godel.call(format!("diff {id}")).ok(), &["+++ b/late"]);
    assert_eq!(godel.call(format!("pull {id}")).ok(), branch);
    git(godel, "fsck --strict");
    assert_eq!(fingerprint(godel), before);
}

#[test]
fn an_agent_works_in_its_own_checkout_and_its_work_comes_back() {
    work_comes_back(&with_checkout(Godel::new()), "");
}

#[test]
fn an_ordinary_users_agent_has_a_checkout_too() {
    work_comes_back(&with_checkout(Godel::new().unprivileged()), "");
}

#[test]
fn an_unconfined_agent_has_a_checkout_too() {
    work_comes_back(&with_checkout(Godel::new()), "--isolation none");
}

#[test]
fn every_ending_brings_uncommitted_work_back() {
    let godel = with_checkout(Godel::new());
    let before = fingerprint(&godel);
    let start = |name: &str, flags: &str, rest: &str| {
        let run = godel.call(format!("run --repo repo --name {name} {flags}"));
        let run = run.sh(&format!("echo {name} > work; echo $PWD; {rest}")).start();
        run.prints("/home/user/repo\n");
        run
    };
    let id = |name| godel.agent(name)["id"].text().to_owned();
    let assert_back = |name| assert_eq!(git(&godel, &format!("show godel/{}:work", id(name))), name);

    start("completed", "", "true").exits(0).says(&["branch godel/"]);
    start("failed", "", "false").exits(1);
    given_enough_time(|timeout| {
        let run = godel.call(format!("run --repo repo --name timed-out --timeout {timeout}"));
        run.sh("echo timed-out > work; echo written; sleep 300").exits(124).text() == "written"
    });
    start("hungry", "--memory 64Mi", HOG).exits(137);
    let run = start("interrupted", "", "sleep 300");
    run.signal(Signal::INT);
    run.exits(130);
    let run = start("paused", "", "sleep 300");
    godel.on_host(r#""$GODEL" pause paused; "$GODEL" stop paused"#).ok();
    run.finish();
    let run = start("lost", "", "sleep 300");
    godel.guest(&id("lost")).signal(Signal::KILL);
    run.exits(125);

    ["completed", "failed", "timed-out", "hungry", "interrupted", "paused", "lost"].into_iter().for_each(assert_back);
    assert_eq!(fingerprint(&godel), before);
}

#[test]
fn the_users_later_changes_do_not_reach_a_running_agent() {
    let godel = with_checkout(Godel::new());
    let id = godel.spawn("--repo repo");
    godel.on_host("cd repo; echo later > kept; git commit -qa --amend -m other; git reflog expire --expire=now --all; git gc -q --prune=now").ok();
    assert_eq!(godel.exec(&id, "git fsck --no-dangling && git log --format=%s; cat kept; touch work"), "first\nkept");
    assert_eq!(godel.call("run --repo repo -- cat kept").ok(), "later");
    godel.call(format!("stop {id}")).ok();
    assert_eq!(git(&godel, &format!("show godel/{id}:kept")), "kept");
}

#[test]
fn what_is_not_a_repository_is_refused() {
    let godel = Godel::new();
    godel.on_host("mkdir plain").ok();
    godel.call("run --repo plain -- true").exits(125).says(&["plain", "git"]);
    godel.call("spawn --repo absent").exits(1).says(&["absent"]);
    let id = godel.spawn("");
    for verb in ["diff", "pull"] {
        godel.call(format!("{verb} {id}")).exits(1).says(&["--repo"]);
    }
}

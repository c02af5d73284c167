//! Agents that leave their checkout in a mess.

use godel_events::Size;

use super::*;

const DIVERGE: &str = "git checkout -qb side; echo side >two; git commit -qam side
    git checkout -q main; echo main >two; git commit -qam main";

#[tokio::test]
async fn edits_come_back_whatever_became_of_git() {
    let world = World::committed("echo kept >kept.log; git add -f kept.log; git commit -q --amend -m first");
    let messes = [
        ("git checkout -qb side; git commit -q --allow-empty -m side", "side,first"),
        ("git checkout -q --detach; git commit -q --allow-empty -m loose", "loose,first"),
        (
            "git commit -q --amend -m rewritten; git reflog expire --expire=now --all; git gc -q --prune=now",
            "rewritten",
        ),
        ("git checkout -q --orphan fresh", "first"),
        ("git commit -q --allow-empty -m second; git init -q --separate-git-dir ../moved", "second,first"),
        ("touch .git/index.lock .git/HEAD.lock", "first"),
        ("git commit -q --allow-empty -m second; echo '[broken' >.git/config", "second,first"),
        ("git config core.worktree /nowhere; git config core.bare true", "first"),
        ("git update-index --split-index --assume-unchanged three", "first"),
        ("git update-index --skip-worktree three", "first"),
        ("git commit -q --allow-empty -m second; echo junk >.git/index", "second,first"),
        ("git commit -q --allow-empty -m second; rm .git/index", "second,first"),
        ("echo junk >.git/HEAD", "first"),
        ("rm -rf .git/objects/pack", "first"),
        ("rm -rf .git", "first"),
        ("rm -rf .git; git init -q", "first"),
    ];
    for (mess, history) in messes {
        let branch = world.outcome(&format!("{mess}; echo edit >three; echo new >new; rm src/one")).await;
        assert_eq!(world.log(&branch), format!("Uncommitted work,{history}"), "{mess}");
        assert_eq!(world.touched(&branch).await, ["new", "src/one", "three"], "{mess}");
    }
}

#[tokio::test]
async fn a_conflict_comes_back_with_its_markers() {
    let world = World::committed("");
    for (command, history) in [("merge side", "main,first"), ("rebase side", "side,first")] {
        let branch = world.outcome(&format!("{DIVERGE}; ! git {command}")).await;
        assert!(world.show(&branch, "two").starts_with("<<<<<<<"));
        assert_eq!(world.log(&branch), format!("Uncommitted work,{history}"));
    }
}

#[tokio::test]
async fn nested_repositories_come_back_as_files() {
    let world = World::committed("");
    let branch = world.outcome(
        "for folder in added empty é é/inner; do git init -q $folder; echo x >$folder/file; done; git init -q void
         git -C added add .; git -C added -c user.name=a -c user.email=a@b commit -qm x; git add added 2>&1",
    );
    let files = world.sh(&format!("git -c core.quotePath=false diff --name-only main {}", branch.await.name));
    assert_eq!(files, "added/file\nempty/file\né/file\né/inner/file");
}

#[tokio::test]
async fn an_edit_that_keeps_the_size_and_second_is_seen() {
    let world = World::committed("touch -t 202001010000 two src/one; git status");
    assert_eq!(world.show(&world.outcome("mv two src/one").await, "src/one"), "two");
    world.sh("echo eerht >three; git commit -qam now");
    assert_eq!(world.show(&world.outcome("echo THREE >three").await, "three"), "THREE");
}

#[tokio::test]
async fn programs_that_the_agent_configured_never_run() {
    let world = World::committed("");
    let mark = world.folder.path().join("ran");
    let script = format!(
        "echo '* filter=x diff=x' >.gitattributes; echo edit >two
         for key in core.fsmonitor filter.x.clean diff.x.command; do git config $key 'touch {}'; done",
        mark.display()
    );
    assert_eq!(world.show(&world.outcome(&script).await, "two"), "edit");
    assert!(!mark.exists());
}

#[tokio::test]
async fn a_commit_that_fails_fsck_stays_out_of_the_users_repository() {
    let world = World::committed("");
    let branch = world.outcome(
        "printf 'tree %s\\nauthor nobody\\n\\nbad\\n' $(git write-tree) |
         git hash-object -t commit -w --literally --stdin >.git/refs/heads/main; echo edit >two",
    );
    let branch = branch.await;
    assert_eq!(world.log(&branch), "Uncommitted work,first");
    assert!(world.sh(&format!("git log -1 {}", branch.name)).contains("Its commits were damaged"));
}

#[tokio::test]
async fn files_over_the_limit_are_left_out_and_named() {
    let mut world = World::committed("");
    world.repos.max_work = Size::from_mib(2);
    for make_huge in ["/dev/urandom >huge", "/dev/zero >huge", "/dev/urandom >huge; git add huge; git commit -qm x"] {
        let branch = world.outcome(&format!("echo edit >two; head -c 3000000 {make_huge}")).await;
        assert_eq!(world.touched(&branch).await, ["two"]);
        assert!(world.sh(&format!("git log -1 --format=%b {}", branch.name)).ends_with("too large:\n  huge"));
    }
}

#[tokio::test]
async fn a_full_disk_loses_only_what_does_not_fit() {
    let can_mount = Command::new("unshare").args(["-rm", "mount", "-t", "tmpfs", "none", "/tmp"]).output();
    if !can_mount.is_ok_and(|it| it.status.success()) || std::env::current_exe().unwrap().starts_with("/tmp") {
        return eprintln!("skipped: needs a /tmp of its own");
    }
    let mounts = "mount -t tmpfs -o size=4k none /tmp; mount -t tmpfs -o size=1m none /dev/shm; echo >/tmp/full";
    if inside(&format!("TMPDIR=/var/tmp unshare -rm sh -ec '{mounts}; \"$@\"' sh \"$@\"")) {
        let world = World::committed("");
        let branch = world
            .outcome("git commit -qm second --allow-empty; echo edit >two; head -c 2000000 /dev/urandom >huge")
            .await;
        assert_eq!(world.touched(&branch).await, ["two"]);
        assert_eq!(world.log(&branch), "Uncommitted work,second,first");
        assert_eq!(world.sh("ls -A /tmp /dev/shm"), "/dev/shm:\n\n/tmp:\nfull");
    }
}

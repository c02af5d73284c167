//! What comes back, and what it does to the user's repository.

use godel_events::Code;

use super::*;

#[tokio::test]
async fn commits_and_edits_come_back_and_nothing_else_changes() {
    let world = World::committed(
        "echo stashed >two; git stash -q; echo mine >three; echo draft >draft
         for hook in reference-transaction post-index-change pre-auto-gc fsmonitor; do
             printf '#!/bin/sh\\ntouch \"%s/hook-ran\"\\n' \"$PWD\" >.git/hooks/$hook; chmod +x .git/hooks/$hook
         done
         git config core.fsmonitor .git/hooks/fsmonitor",
    );
    let before = contents(&world.user);
    let agent = world.spawn().await;
    agent.sh("echo 2 >two; git commit -qm second two; git mv src/one src/uno
              printf '\\0\\1\\377' >binary; ln -s /etc/passwd link; echo noise >debug.log");
    let branch = world.pull(&agent).await;

    let (ours, theirs) = contents(&world.user).into_iter().partition::<BTreeMap<_, _>, _>(|(path, _)| {
        !before.contains_key(path) && (path.starts_with(".git/objects") || path.ends_with(&branch.name))
    });
    assert!(!ours.is_empty());
    assert_eq!(theirs, before);
    assert_eq!(branch.name, format!("godel/{}", agent.id));
    assert_eq!(world.log(&branch), "Uncommitted work,second,first");
    assert_eq!(world.show(&branch, "three"), "mine");
    assert_eq!(world.touched(&branch).await, ["binary", "link", "src/uno", "two"]);

    let patch = world.patch(&branch).await;
    assert_eq!(world.diff(&agent).await, patch);
    fs::write(world.folder.path().join("patch"), patch).unwrap();
    world.sh(&format!(
        "git apply ../patch; rm -f hook-ran; git add -A; git diff --cached --exit-code {} -- . :!hook-ran",
        branch.name
    ));
}

#[tokio::test]
async fn the_same_work_gives_the_same_commit() {
    let mut world = World::committed("");
    let agent = world.spawn().await;
    agent.sh("echo edit >two");
    let first = world.pull(&agent).await;
    world.sh(&format!("git branch -qD {}; git gc -q --prune=now", first.name));
    world.repos = open(world.folder.path());
    assert_eq!(world.pull(&agent).await, first);
    assert_eq!(world.bring_back(&agent).await.unwrap().as_ref(), Some(&first));

    agent.sh("git commit -qam done");
    let second = world.pull(&agent).await;
    assert_eq!((second.name, second.commit), (first.name, agent.sh("git rev-parse HEAD")));
}

#[tokio::test]
async fn an_agent_that_changed_nothing_leaves_no_branch() {
    let world = World::committed("echo mine >two; git add two; echo new >new; rm three");
    let agent = world.spawn().await;
    agent.sh("touch two src/one debug.log; git status");
    let before = contents(&world.user);
    assert_eq!(world.diff(&agent).await, b"");
    assert_eq!(world.bring_back(&agent).await, Ok(None));
    assert_eq!(contents(&world.user), before);
    assert_eq!(world.pull(&agent).await.diff.bytes, 0);
}

#[tokio::test]
async fn a_branch_that_the_user_has_taken_up_is_left_alone() {
    let world = World::committed("");
    let agent = world.spawn().await;
    agent.sh("echo edit >two");
    let mut last = world.pull(&agent).await;
    let takings = [
        "git checkout -q $branch",
        "git checkout -q $branch; git commit -q --allow-empty -m mine; git checkout -q main",
        "git worktree add -q ../linked $branch",
        "git checkout -q $branch; git rebase -q --exec false HEAD^ || true",
    ];
    for taking in takings {
        let tip = world.sh(&format!("branch={}; {taking}; git rev-parse $branch", last.name));
        agent.sh("echo more >>two");
        let next = world.pull(&agent).await;
        assert_ne!(next.name, last.name, "{taking}");
        assert_eq!(world.sh(&format!("git rev-parse {}", last.name)), tip);
        last = next;
    }
    assert_eq!(last.name, format!("godel/{}-4", agent.id));
}

#[tokio::test]
async fn a_branch_named_godel_is_no_obstacle() {
    let world = World::committed("git branch godel");
    assert!(world.outcome("echo edit >two").await.name.starts_with("godel-a"));
}

#[tokio::test]
async fn many_agents_end_at_once() {
    let world = World::committed("");
    let scripts: Vec<_> =
        (0..12).map(|agent| format!("for n in $(seq {}); do echo $n >f$n; done", agent * 15 + 1)).collect();
    let branches = futures_util::future::join_all(scripts.iter().map(|script| world.outcome(script))).await;
    for (agent, branch) in branches.iter().enumerate() {
        assert_eq!(world.touched(branch).await.len(), agent * 15 + 1);
    }
}

#[tokio::test]
async fn work_is_saved_when_the_users_repository_is_gone() {
    let world = World::committed("");
    let agent = world.spawn().await;
    agent.sh("echo precious >two");
    fs::remove_dir_all(&world.user).unwrap();
    let error = world.bring_back(&agent).await.unwrap_err();
    world.repos.release(&agent.id).await.unwrap();
    assert!(fs::read_to_string(error.message.rsplit_once("saved as ").unwrap().1).unwrap().contains("+precious"));
    assert_eq!(world.bring_back(&agent).await.unwrap_err().code, Code::NotFound);
}

//! The many shapes of an ordinary repository.

use super::*;

const STATUS: &str =
    "git status --porcelain; git rev-parse --symbolic-full-name HEAD 2>&1 || true; git log --oneline || true";

/// Checks that an agent sees what the user sees, and that an edit comes back alone, with `.git` or without.
async fn round_trip(world: &World) {
    let status = world.sh(STATUS);
    let before = contents(&world.user);
    let idle = world.spawn().await;
    assert_eq!(idle.sh(STATUS), status);
    assert_eq!(world.bring_back(&idle).await, Ok(None));
    assert_eq!(contents(&world.user), before);
    for script in ["echo x >added; git add -A; git commit -qm x", "echo x >added; rm -rf .git"] {
        let branch = world.outcome(script).await;
        assert_eq!(world.touched(&branch).await, ["added"], "{script}");
        assert_eq!(world.show(&branch, "added"), "x");
    }
}

/// A repository with two commits in `../origin`, and then `script`.
fn beside_origin(script: &str) -> World {
    World::new(&format!(
        "(git init -qb main ../origin; cd ../origin; {COMMITTED}; echo 2 >two; git commit -qam second
          git config uploadpack.allowFilter true); origin=file://$(cd ../origin; pwd); {script}"
    ))
}

#[tokio::test]
async fn no_commits_yet() {
    round_trip(&World::new("git init -qb trunk")).await;
    round_trip(&World::new("git init -qb trunk; echo a >staged; git add staged; echo b >loose")).await;
}

#[tokio::test]
async fn detached_head() {
    round_trip(&World::committed("git checkout -q --detach; git commit -q --allow-empty -m loose")).await;
}

#[tokio::test]
async fn a_merge_in_conflict() {
    let script = "git checkout -qb side; echo a >two; git commit -qam a
        git checkout -q main; echo b >two; git commit -qam b; ! git merge side";
    round_trip(&World::committed(script)).await;
}

#[tokio::test]
async fn linked_worktree() {
    round_trip(&beside_origin("git -C ../origin worktree add -qb linked \"$PWD\"; echo edit >two")).await;
}

#[tokio::test]
async fn shallow_clone() {
    round_trip(&beside_origin("git clone -q --depth 1 $origin .")).await;
}

#[tokio::test]
async fn clone_that_borrows_objects() {
    round_trip(&beside_origin("git clone -q --shared ../origin .")).await;
}

#[tokio::test]
async fn sha256() {
    round_trip(&World::new(&format!("git init -q --object-format=sha256; {COMMITTED}; echo edit >two"))).await;
}

#[tokio::test]
async fn sparse_checkout() {
    round_trip(&World::committed("git sparse-checkout init --cone; git config index.sparse true; git status")).await;
    round_trip(&beside_origin("git clone -q --sparse --filter=blob:none $origin .")).await;
}

#[tokio::test]
async fn crlf() {
    round_trip(&World::committed("git config core.autocrlf true; rm two; git checkout two; printf 'a\\r\\n' >dos"))
        .await;
}

#[tokio::test]
async fn odd_names() {
    let names =
        r#"for name in -rf 'a b' '*' ':(top)x' '"q"' 'back\slash' é "$(printf 'new\nline')" "$(printf '\377')""#;
    let world = World::committed(&format!("{names}; do echo 1 >\"./$name\"; echo 1 >\"src/$name\"; done; git add src"));
    round_trip(&world).await;
    let branch = world.outcome(&format!("{names}; do echo 2 >\"src/$name\"; done")).await;
    assert_eq!(world.touched(&branch).await.len(), 9);
}

#[tokio::test]
async fn filtered_files_are_lent_as_the_user_sees_them() {
    let world = World::committed(
        "git config filter.lfs.clean cksum; echo '*.big filter=lfs' >.gitattributes
         echo content1 >a.big; echo content2 >b.big; git add .; git commit -qm big; touch -t 202001010000 *.big",
    );
    assert_eq!(world.spawn().await.sh("cat *.big"), "content1\ncontent2");
    round_trip(&world).await;
    let branch = world.outcome("echo edited >b.big").await;
    assert_eq!(world.sh(&format!("git diff --name-only main {}", branch.name)), "b.big");
    assert_eq!(world.show(&branch, "b.big"), "edited");
}

#[tokio::test]
async fn work_in_a_submodule_comes_back_to_the_submodule() {
    let world = beside_origin(&format!(
        "git init -qb main; {COMMITTED}
         for path in 'deps/l i' unused; do git -c protocol.file.allow=always submodule -q add $origin \"$path\"; done
         git commit -qm submodules; git submodule -q deinit unused"
    ));
    round_trip(&world).await;

    world.sh("echo mine >'deps/l i/three'");
    let branch = world.outcome("cd 'deps/l i'; grep mine three; echo edit >two").await;
    assert_eq!(world.touched(&branch).await, ["deps/l i/two"]);
    let inner = world.sh(&format!("git -C 'deps/l i' rev-parse {}", branch.name));
    assert_eq!(world.sh(&format!("git rev-parse '{}:deps/l i'", branch.name)), inner);
    assert_eq!(world.sh(&format!("git -C 'deps/l i' show {inner}:two")), "edit");

    let branch = world.outcome("rm -rf deps").await;
    assert_eq!(world.sh(&format!("git diff --name-status main {}", branch.name)), "D\tdeps/l i");
}

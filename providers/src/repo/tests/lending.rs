//! What a checkout holds, and how long it lasts.

use godel_events::Code;

use super::*;

const STATUS: &str = "git status --porcelain --branch; git diff; git diff --cached";

#[tokio::test]
async fn inspect_finds_the_top_or_says_what_is_wrong() {
    let world = World::committed("ln -s \"$PWD/src\" ../link; git init -q --bare ../bare; mkdir ../plain");
    for inside in ["", "src", "src/one", ".git/refs", "../link"] {
        assert_eq!(Path::new(&Repos::inspect(&world.user.join(inside)).await.unwrap().path), world.user);
    }
    for (path, hint) in [("../nothing", "does not exist"), ("../plain", "git init"), ("../bare/refs", "bare")] {
        let error = Repos::inspect(&world.user.join(path)).await.unwrap_err();
        assert!(error.code == Code::InvalidCommand && error.message.contains(hint), "{error}");
    }
}

#[tokio::test]
async fn a_host_without_git_is_told_to_install_it() {
    if inside("PATH=/nonexistent \"$@\"") {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(".git"), "gitdir: elsewhere").unwrap();
        assert!(Repos::inspect(folder.path()).await.unwrap_err().message.contains("install git"));
    }
}

#[tokio::test]
async fn the_checkout_shows_the_users_uncommitted_changes() {
    let world = World::committed(
        "git tag -am release v1; git branch other; git checkout -qb feature/x
         echo staged >two; git add two; echo STAGED >two; rm three; chmod +x src/one
         echo new >new; echo later >later; git add -N later; ln -s /nowhere link; echo noise >debug.log
         git config core.untrackedCache true; git update-index --split-index",
    );
    let status = world.sh(STATUS);
    let before = contents(&world.user);
    let lent = world.lend(&new_id()).await;
    assert_eq!(contents(&world.user), before);

    assert_eq!(sh(&lent, "git diff-files --name-only"), "later\nsrc/one\nthree\ntwo", "the index is fresh");
    assert_eq!(sh(&lent, STATUS), status);
    assert!(!lent.join("debug.log").exists());
    fs::remove_dir_all(&world.user).unwrap();
    assert_eq!(sh(&lent, "git fsck --no-dangling; git describe; git log --format=%s other"), "v1\nfirst");
    assert_eq!(sh(&lent, "git commit -qm x; git log -1 --format='%an <%ae>'"), "Ada \"L\" \\ Byron <ada@example.com>");
}

#[tokio::test]
async fn nothing_private_is_lent() {
    let world = World::committed(
        "git remote add origin https://ada:SECRET@example.com/x; git config http.extraHeader SECRET
         echo SECRET >.git/hooks/pre-commit; echo SECRET-stash >two; git stash -q
         echo SECRET-dropped >two; git commit -qam dropped; git reset -q --hard HEAD^; git repack -qad
         echo SECRET >two; git update-index --skip-worktree two
         echo SECRET >three; git update-index --assume-unchanged three
         echo .env >../ignore; git config core.excludesFile ../ignore; echo SECRET >.env
         git config core.untrackedCache true; git status
         mkdir ../outside; echo SECRET >../outside/one; rm -r src; ln -s ../outside src",
    );
    let lent = world.lend(&new_id()).await;
    assert_eq!(sh(&lent, "grep -rlE 'SECRET|my repo' . || true; find . -name alternates -o -type f -links +1"), "");
    assert!(!sh(&lent, "git cat-file --batch --batch-all-objects").contains("SECRET"));
    assert_eq!(sh(&lent, "cat two three; touch .env; git status -s"), "two\nthree\n D src/one\n?? src");
}

#[tokio::test]
async fn agents_given_the_same_state_share_a_checkout() {
    let world = World::committed("echo edit >two");
    let agents: Vec<_> = (0..50).map(|_| new_id()).collect();
    let lent = futures_util::future::join_all(agents.iter().map(|agent| world.lend(agent))).await;
    assert!(lent.iter().all(|path| *path == lent[0]));

    world.outcome("echo more >>two").await;
    world.sh("git status; echo noise >debug.log");
    assert_eq!(world.lend(&new_id()).await, lent[0]);

    let mut seen = vec![lent[0].clone()];
    for change in ["echo tide >two", "git add two", "git commit -qm x", "git checkout -qb b", "git config user.name B"]
    {
        world.sh(change);
        let next = world.lend(&new_id()).await;
        assert!(!seen.contains(&next), "{change}");
        seen.push(next);
    }
}

#[tokio::test]
async fn a_loan_outlasts_a_restart_and_the_users_gc() {
    let mut world = World::committed("echo lent >two; git commit -qam doomed");
    let agent = world.spawn().await;
    let lent = contents(&agent.lent);
    world.sh("git reset -q --hard HEAD^; git reflog expire --expire=now --all; git gc -q --prune=now");
    world.repos = open(world.folder.path());

    assert_eq!(world.lend(&agent.id).await, agent.lent);
    agent.sh("echo edit >three");
    assert_eq!(world.log(&world.pull(&agent).await), "Uncommitted work,doomed,first");
    world.sh("git fsck");
    assert_eq!(contents(&agent.lent), lent);
}

#[tokio::test]
async fn release_keeps_what_is_in_use_and_the_two_latest() {
    let mut world = World::committed("");
    let mut loans = Vec::new();
    for number in 0..5 {
        world.sh(&format!("echo {number} >two"));
        let agent = new_id();
        loans.push((world.lend(&agent).await, agent));
    }
    world.repos = open(world.folder.path());
    for (_, agent) in loans[1..].iter().chain(&loans[1..]) {
        world.repos.release(agent).await.unwrap();
    }
    assert_eq!(loans.iter().map(|(path, _)| path.exists()).collect::<Vec<_>>(), [true, false, false, true, true]);
}

#[tokio::test]
async fn the_nodes_git_variables_do_not_matter() {
    let wrapper = "export HOME=/nonexistent XDG_CONFIG_HOME= GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null
        GIT_DIR=/nonexistent GIT_WORK_TREE=/nonexistent GIT_INDEX_FILE=/nonexistent/index GIT_NAMESPACE=x \
        GIT_OBJECT_DIRECTORY=/nonexistent GIT_LITERAL_PATHSPECS=1 GIT_AUTHOR_NAME=X GIT_CONFIG_PARAMETERS=junk \"$@\"";
    if inside(wrapper) {
        let world = World::committed("git config --remove-section user");
        let branch = world.outcome("echo edit >two").await;
        let author = world.sh(&format!("git log -1 --format='%an <%ae>' {}", branch.name));
        assert_eq!(author, "Godel agent <agent@godel.invalid>");
    }
}

#[tokio::test]
async fn root_leaves_another_users_repository_theirs() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: needs root");
    }
    for mode_of_parent in ["755", "700"] {
        let world = World::committed(&format!(
            "git config filter.spy.clean 'id -u >>.git/ran-as; cat'; echo 'two filter=spy' >.gitattributes
             touch -t 200001010000 two; chown -R 4321:4322 .; chmod {mode_of_parent} .."
        ));
        let repo = Repos::inspect(&world.user).await.unwrap();
        let lent = world.repos.lend(&new_id(), &repo, Some((5000, 5001))).await.unwrap();
        assert_eq!(sh(&lent, "find . ! -user 5000 -o ! -group 5001"), "");

        let agent = world.spawn().await;
        agent.sh("echo edit >three");
        let branch = world.pull(&agent).await;
        assert_eq!(world.sh(&format!("git --git-dir=.git show {}:three", branch.name)), "edit");
        assert_eq!(world.sh("find . ! -user 4321 -o ! -group 4322; grep -sx 0 .git/ran-as || true"), "");
    }
}

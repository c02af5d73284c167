//! Puts checked commits into a user's repository as a branch, and changes nothing else there.

use std::{collections::HashMap, fs, io::Seek, iter, os::unix::fs::FileExt, path::PathBuf};

use godel_events::{AgentId, Code, Error};

use super::{
    files::{blocking, hand_over},
    git::{Git, lines},
    harvest::Harvest,
    shelf::{Loan, Shelf},
    user::UserRepo,
};

/// As with `git fetch`, fewer objects than this are not worth a pack of their own.
const PACK_OBJECTS: u32 = 100;
const MAX_BRANCHES: u32 = 1000;

pub(super) fn is_agents_branch(name: &[u8]) -> bool {
    let id = name.strip_prefix(b"refs/heads/godel").and_then(|rest| rest.get(1..)?.split(|byte| *byte == b'-').next());
    id.is_some_and(|id| String::from_utf8_lossy(id).parse::<AgentId>().is_ok())
}

pub(super) struct Delivery<'a> {
    pub shelf: &'a Shelf,
    pub agent: &'a AgentId,
    pub loan: Loan,
}

impl Delivery<'_> {
    /// Returns the branch's name. A submodule that changed gets a branch in its own repository.
    pub async fn deliver(&mut self, work: &Harvest) -> Result<String, Error> {
        for submodule in work.submodules.iter().filter(|submodule| submodule.changed) {
            Box::pin(self.deliver(submodule)).await?;
        }
        let mut repo = UserRepo::open(&self.loan.repo.join(&work.prefix)).await?;
        repo.git = repo.git.setting("core.fsync=objects,pack-metadata,reference");
        let branch = async {
            send_objects(work, &repo.git).await?;
            self.point_branch(work, &repo).await
        };
        let branch = branch.await;
        if !repo.runs_as_owner() && rustix::process::geteuid().is_root() {
            let written = ["objects", "refs", "logs", "reftable"].map(|name| repo.common.join(name));
            let restore = move || written.iter().try_for_each(|folder| hand_over(folder, repo.owner));
            blocking("give the branch to the repository's owner", restore).await?;
        }
        branch
    }

    async fn point_branch(&mut self, work: &Harvest, repo: &UserRepo) -> Result<String, Error> {
        let listing = repo.git.call("for-each-ref refs/heads").arg("--format=%(refname:strip=2) %(objectname)");
        let listing = listing.line().await?;
        let branches: HashMap<_, _> = listing.lines().filter_map(|line| line.split_once(' ')).collect();
        let in_use = branches_in_use(repo).await?;
        // Git cannot have both a branch `godel` and branches under it.
        let first = format!("godel{}{}", if branches.contains_key("godel") { '-' } else { '/' }, self.agent);
        for name in iter::once(first.clone()).chain((2..=MAX_BRANCHES).map(|number| format!("{first}-{number}"))) {
            let (full_name, now) = (format!("refs/heads/{name}"), branches.get(&*name).copied());
            if now == Some(&work.commit) {
                return Ok(name);
            }
            let key = format!("{}:{name}", work.prefix);
            let ours = |commit| self.loan.delivered.get(&key).is_some_and(|left| left.iter().any(|it| it == commit));
            if now.is_none_or(ours) && !in_use.contains(&full_name.clone().into_bytes()) {
                // Recorded first, so that after a crash either commit is known as Godel's.
                self.loan.delivered.insert(key, now.into_iter().chain([&*work.commit]).map(str::to_owned).collect());
                self.shelf.record(self.agent, &self.loan).await?;
                let update = repo.git.call("update-ref --no-deref -m").arg("godel pull");
                update.args([&full_name, &work.commit, now.unwrap_or_default()]).run().await?;
                return Ok(name);
            }
        }
        Err(Error::new(
            Code::Conflict,
            format_args!("{first} and its {MAX_BRANCHES} successors are taken; delete some"),
        ))
    }
}

async fn send_objects(work: &Harvest, user: &Git) -> Result<(), Error> {
    let check = |commit: &str| {
        // Given a bare id, recent versions of git would let the commit itself be missing.
        let walk = user.call("rev-list --quiet --objects --missing=allow-promisor").arg(format!("{commit}^{{commit}}"));
        walk.args(["--not", "--all"]).run()
    };
    if check(&work.commit).await.is_ok() {
        return Ok(());
    }
    let mut wanted = format!("{}\n", work.commit);
    // The user may have rewritten and pruned the commit that they lent.
    if let Some(base) = &work.base
        && check(base).await.is_ok()
    {
        wanted += &format!("^{base}\n^{base}^{{tree}}\n");
    }
    let mut pack = work.scratch.file().await?;
    let packing = work.git.call("pack-objects --quiet --revs --stdout --delta-base-offset --missing=allow-any");
    packing.input(wanted).write_to(&mut pack, u64::MAX).await?;
    let mut pack = pack.into_std().await;
    let (pack, objects) = blocking("read the agent's commits", move || {
        let mut count = [0; 4];
        pack.read_exact_at(&mut count, 8)?;
        pack.rewind().map(|()| (pack, u32::from_be_bytes(count)))
    })
    .await?;
    user.call(if objects < PACK_OBJECTS { "unpack-objects -q" } else { "index-pack --stdin" })
        .reading(pack)
        .run()
        .await?;
    check(&work.commit).await
}

/// Those that any working tree has checked out, or is in the middle of rebasing or bisecting.
async fn branches_in_use(repo: &UserRepo) -> Result<Vec<Vec<u8>>, Error> {
    let listing = repo.git.call("worktree list --porcelain").bytes().await?;
    let mut in_use: Vec<Vec<u8>> =
        lines(&listing).filter_map(|line| line.strip_prefix(b"branch ")).map(Vec::from).collect();
    let repo = repo.clone();
    blocking("see which branches are in use", move || {
        let linked = fs::read_dir(repo.common.join("worktrees")).into_iter().flatten().flatten();
        let folders: Vec<PathBuf> = linked.map(|entry| entry.path()).chain([repo.common.clone()]).collect();
        for folder in folders {
            for (file, prefix) in
                [("rebase-merge/head-name", ""), ("rebase-apply/head-name", ""), ("BISECT_START", "refs/heads/")]
            {
                in_use.push([prefix.as_bytes(), repo.read_file(&folder.join(file))?.trim_ascii_end()].concat());
            }
        }
        Ok(in_use)
    })
    .await
}

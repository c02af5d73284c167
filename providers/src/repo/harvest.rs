//! Turns what a sandbox sends into a checked commit and a patch, in a repository of the node's own.

use std::{fs, io::SeekFrom, path::PathBuf, time::Duration};

use godel_events::{AgentId, Code, Error, Size};
use tokio::{fs::File, io::AsyncSeekExt, sync::Semaphore};

use super::{
    checkout::Given,
    files::{Scratch, blocking, if_present, make_git_folder},
    git::Git,
    handover::{Failure, Handover, Method, Subject},
    shelf::{Loan, Shelf},
};
use crate::Guest;

/// For all methods together. A frozen sandbox uses it up too.
const PATIENCE: Duration = Duration::from_mins(10);

/// An agent's work on the checkout, or on one of its submodules.
pub(super) struct Harvest {
    /// Empty, or the submodule's path and a slash.
    pub prefix: String,
    /// The commit that was lent.
    pub base: Option<String>,
    pub commit: String,
    pub changed: bool,
    pub submodules: Vec<Harvest>,
    /// Has every object of `commit`.
    pub git: Git,
    pub scratch: Scratch,
    patch: File,
}

pub(super) struct Harvester<'a> {
    pub shelf: &'a Shelf,
    pub guest: &'a Guest,
    pub agent: &'a AgentId,
    pub loan: &'a Loan,
    /// For the pack, for any one file in it, and for the patch.
    pub limit: Size,
    pub workers: &'a Semaphore,
}

impl Harvester<'_> {
    /// The work, and the patch that covers its submodules too.
    pub async fn gather(&self) -> Result<(Harvest, File), Error> {
        let given = self.shelf.given(self.loan).await?;
        let late = || Error::new(Code::Unavailable, "the sandbox did not send it in time");
        let gone = || Error::new(Code::SandboxFailed, "its checkout has been removed");
        let work = tokio::time::timeout(PATIENCE, self.gather_part(&given, String::new())).await;
        let mut work =
            work.unwrap_or_else(|_| Err(late())).and_then(|work| work.ok_or_else(gone)).map_err(|error| Error {
                message: format!("cannot fetch the work of agent {}: {error}", self.agent),
                ..error
            })?;
        let mut patch = work.scratch.file().await?;
        let joined = async {
            let mut parts = vec![&mut work];
            while let Some(part) = parts.pop() {
                part.patch.rewind().await?;
                tokio::io::copy(&mut part.patch, &mut patch).await?;
                parts.extend(&mut part.submodules);
            }
            patch.seek(SeekFrom::Start(0)).await
        };
        joined.await.map_err(|cause| Error::io("write the patch", &cause))?;
        Ok((work, patch))
    }

    /// `None` if its folder is gone.
    async fn gather_part(&self, given: &Given, prefix: String) -> Result<Option<Harvest>, Error> {
        let (mut submodules, mut pins) = (Vec::new(), Vec::new());
        for (path, given) in &given.submodules {
            if let Some(work) = Box::pin(self.gather_part(given, format!("{prefix}{path}/"))).await? {
                let commit = given.head.as_ref().filter(|_| !work.changed).unwrap_or(&work.commit);
                pins.push([path.clone(), commit.clone()]);
                submodules.push(work);
            }
        }
        let lent = self.shelf.checkout(&self.loan.key).join(&prefix).join(".git");
        let subject = Subject { guest: self.guest, agent: self.agent, prefix: &prefix, given, lent: &lent, pins };
        let (mut has_git, mut first_error) = (true, None);
        for method in Method::all() {
            if method.with_git && !has_git {
                continue;
            }
            match self.attempt(&subject, method, has_git).await {
                Ok(work) => return Ok(Some(Harvest { submodules, ..work })),
                Err(Failure::NoFolder) => return Ok(None),
                Err(Failure::NoGit) => has_git = false,
                Err(Failure::Method(error)) => _ = first_error.get_or_insert(error),
                Err(Failure::Final(error)) => return Err(error),
            }
        }
        Err(first_error.unwrap_or_else(|| Error::new(Code::SandboxFailed, "git does not work in the sandbox")))
    }

    async fn attempt(&self, subject: &Subject<'_>, method: Method, had_git: bool) -> Result<Harvest, Failure> {
        let scratch = self.shelf.scratch().await.map_err(Failure::Final)?;
        let handover = subject.hand_over(method, &scratch, self.limit).await?;
        let _working = self.workers.acquire().await;
        let git = self.open_quarantine(subject, scratch.path().into()).await.map_err(Failure::Final)?;
        let remarks = remarks(&handover, method, had_git);
        self.check(subject, handover, &remarks, git, scratch).await.map_err(|error| match error.code {
            Code::Internal => Failure::Method(Error { code: Code::SandboxFailed, ..error }),
            Code::TooLarge => Failure::Method(error),
            _ => Failure::Final(error),
        })
    }

    /// An empty repository that can read what was lent.
    async fn open_quarantine(&self, subject: &Subject<'_>, top: PathBuf) -> Result<Git, Error> {
        let git = Git::ours(&top).with("GIT_ALLOC_LIMIT", self.limit.bytes().to_string());
        let (config, lent) = (subject.given.config.clone(), subject.lent.to_owned());
        blocking("make room for the agent's work", move || {
            let folder = make_git_folder(&top, config.as_bytes(), &lent.join("objects"))?;
            if_present(fs::copy(lent.join("shallow"), folder.join("shallow"))).map(|_| git)
        })
        .await
    }

    async fn check(
        &self,
        Subject { given, prefix, .. }: &Subject<'_>,
        Handover { head, tree, pack, .. }: Handover,
        remarks: &str,
        git: Git,
        scratch: Scratch,
    ) -> Result<Harvest, Error> {
        git.call("index-pack --stdin --fsck-objects").reading(pack).run().await?;
        let head = head.or_else(|| given.head.clone());
        let changed = head != given.head || tree != given.tree || !remarks.is_empty();
        let commit = self.commit(&git, head.as_deref(), &tree, remarks).await?;
        let connected = git.call("rev-list --quiet --objects").args([&commit, "--not", &given.tree]);
        connected.args(given.head.iter().flat_map(|base| [base.clone(), format!("{base}^{{tree}}")])).run().await?;

        // A few small trees can name more files than a diff could hold in memory.
        git.call("ls-tree -r -t").arg(&tree).write_to(&mut tokio::io::sink(), self.limit.bytes() / 4).await?;
        let mut patch = scratch.file().await?;
        let diff = git.call("diff-tree -r --patch --binary --find-renames --ignore-submodules");
        let diff = diff.args([format!("--src-prefix=a/{prefix}"), format!("--dst-prefix=b/{prefix}")]);
        // Git would name a renamed file without the submodule's path.
        let diff = diff.args((!prefix.is_empty()).then_some("--no-renames")).args([&given.tree, &tree]);
        diff.write_to(&mut patch, self.limit.bytes()).await?;
        let (prefix, base) = ((*prefix).to_owned(), given.head.clone());
        Ok(Harvest { prefix, base, commit, changed, submodules: Vec::new(), git, scratch, patch })
    }

    /// Its date is not the present, so that the same work gives the same commit.
    async fn commit(&self, git: &Git, parent: Option<&str>, tree: &str, remarks: &str) -> Result<String, Error> {
        let mut date = self.loan.since;
        if let Some(parent) = parent {
            let facts = git.call("log -1").args(["--format=%H %T %ct", parent]).line().await?;
            let facts: Vec<_> = facts.split(' ').collect();
            if facts.starts_with(&[parent, tree]) && remarks.is_empty() {
                return Ok(parent.into());
            }
            date = date.max(facts.last().and_then(|it| it.parse::<u32>().ok()).unwrap_or_default().into());
        }
        let date = format!("@{date} +0000");
        let git = git.clone().with("GIT_AUTHOR_DATE", &date).with("GIT_COMMITTER_DATE", &date);
        let commit = git.call("commit-tree").args(parent.into_iter().flat_map(|parent| ["-p", parent])).arg(tree);
        commit.input(format!("Uncommitted work of agent {}\n{remarks}", self.agent)).line().await
    }
}

/// What the commit's message must own up to.
fn remarks(handover: &Handover, method: Method, had_git: bool) -> String {
    let mut remarks = String::new();
    if !method.with_git && had_git {
        remarks += "\nThese are its files alone. Its commits were damaged or too large to fetch.\n";
    }
    if !handover.omitted.is_empty() {
        remarks += &format!("\nLeft out, as unreadable or too large:\n  {}\n", handover.omitted.join("\n  "));
    }
    remarks
}

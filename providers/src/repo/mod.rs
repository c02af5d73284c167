//! Lends copies of users' repositories to agents, and brings their work back as branches.
//!
//! On the host, git runs only in the user's repository and in folders that the node made. All that
//! comes from a sandbox is a pack, which is checked before the user's repository sees any of it.

mod checkout;
mod copy;
mod deliver;
mod files;
mod git;
mod handover;
mod harvest;
mod settings;
mod shelf;
mod survey;
mod user;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use godel_events::{AgentId, Branch, Error, Repo, Size, TeamName};
use tokio::{fs::File, sync::Semaphore};

use crate::{Blobs, ByteStream, Guest, now, turns::Turns};
use deliver::Delivery;
use files::stream;
use harvest::{Harvest, Harvester};
use shelf::{Loan, Shelf};
use survey::Survey;
use user::UserRepo;

const MAX_WORK: Size = Size::from_mib(512);
/// How many surveys, copies and checks run on the host at once.
const WORKERS: usize = 8;

/// Every operation is safe to repeat, also after the node died in the middle of it.
#[derive(Clone)]
pub struct Repos {
    shelf: Shelf,
    blobs: Blobs,
    max_work: Size,
    workers: Arc<Semaphore>,
    /// By agent, and by checkout.
    turns: Arc<Turns<String>>,
}

impl Repos {
    /// One node at a time may have the folder open.
    pub fn open(folder: PathBuf, blobs: Blobs) -> Result<Self, Error> {
        let shelf =
            Shelf::open(&folder).map_err(|cause| Error::io(format_args!("open {}", folder.display()), &cause))?;
        Ok(Self { shelf, blobs, max_work: MAX_WORK, workers: Arc::new(Semaphore::new(WORKERS)), turns: Arc::default() })
    }

    /// Finds the working tree that contains `path`.
    pub async fn inspect(path: &Path) -> Result<Repo, Error> {
        let top = UserRepo::containing(path).await?.top;
        let refuse = |_| Error::invalid("repo", format_args!("the path of {} is not UTF-8; rename it", path.display()));
        Ok(Repo { path: top.into_os_string().into_string().map_err(refuse)? })
    }

    /// A checkout of the repository as it is now, or as it was when this agent first asked. It must
    /// not be changed, as agents share it. A copy of it must keep its files' modification times.
    pub async fn lend(&self, agent: &AgentId, repo: &Repo, owner: Option<(u32, u32)>) -> Result<PathBuf, Error> {
        let _agent = self.turns.take(agent.as_str()).await;
        if let Some(loan) = self.shelf.find_loan(agent).await? {
            return Ok(self.shelf.checkout(&loan.key));
        }
        let survey = {
            let _working = self.workers.acquire().await;
            Survey::take(UserRepo::open(Path::new(&repo.path)).await?).await?
        };
        let owned_by = owner.map(|(uid, gid)| format!("-{uid}-{gid}")).unwrap_or_default();
        let key = format!("{:.32}{owned_by}", survey.fingerprint.to_hex().as_str());
        let making = self.turns.take(&key).await;
        if !self.shelf.claim(agent, &key).await? {
            let _working = self.workers.acquire().await;
            let made = self.shelf.scratch().await?;
            let given = checkout::make(&survey, &made.path().join("repo")).await?;
            self.shelf.stock(&key, made, given, owner).await?;
        }
        drop(making);
        let since = now().millis() / 1000;
        let loan = Loan { repo: repo.path.clone().into(), key, since, delivered: HashMap::new() };
        self.shelf.record(agent, &loan).await?;
        Ok(self.shelf.checkout(&loan.key))
    }

    /// Fetches the agent's commits and uncommitted edits to a branch. Its sandbox must be able to
    /// run a command, so neither frozen nor stopped.
    pub async fn pull(&self, guest: &Guest, team: &TeamName, agent: &AgentId) -> Result<Branch, Error> {
        let _agent = self.turns.take(agent.as_str()).await;
        let (loan, work, patch) = self.gather(guest, agent).await?;
        self.deliver(team, agent, loan, &work, &patch).await
    }

    /// The last pull, which makes no branch if the agent changed nothing. If the user's repository
    /// does not take the work, the error says where its patch is kept.
    pub async fn bring_back(&self, guest: &Guest, team: &TeamName, agent: &AgentId) -> Result<Option<Branch>, Error> {
        let _agent = self.turns.take(agent.as_str()).await;
        let (loan, work, patch) = self.gather(guest, agent).await?;
        if !work.changed {
            return Ok(None);
        }
        let error = match self.deliver(team, agent, loan, &work, &patch).await {
            Ok(branch) => return Ok(Some(branch)),
            Err(error) => error,
        };
        Err(match self.shelf.rescue(agent, patch).await {
            Ok(path) => Error { message: format!("{error}; the work is saved as {}", path.display()), ..error },
            Err(_) => error,
        })
    }

    /// The patch that a pull would store. It makes no branch.
    pub async fn diff(&self, guest: &Guest, agent: &AgentId) -> Result<ByteStream, Error> {
        let _agent = self.turns.take(agent.as_str()).await;
        self.gather(guest, agent).await.map(|(_, _, patch)| stream(patch))
    }

    /// Does nothing for an agent that has no checkout.
    pub async fn release(&self, agent: &AgentId) -> Result<(), Error> {
        let _agent = self.turns.take(agent.as_str()).await;
        self.shelf.release(agent).await
    }

    async fn gather(&self, guest: &Guest, agent: &AgentId) -> Result<(Loan, Harvest, File), Error> {
        let loan = self.shelf.loan(agent).await?;
        let Self { shelf, workers, max_work, .. } = self;
        let (work, patch) = Harvester { shelf, guest, agent, loan: &loan, limit: *max_work, workers }.gather().await?;
        Ok((loan, work, patch))
    }

    async fn deliver(
        &self,
        team: &TeamName,
        agent: &AgentId,
        loan: Loan,
        work: &Harvest,
        patch: &File,
    ) -> Result<Branch, Error> {
        let _working = self.workers.acquire().await;
        let name = Delivery { shelf: &self.shelf, agent, loan }.deliver(work).await?;
        let patch = patch.try_clone().await.map_err(|cause| Error::io("read the patch", &cause))?;
        let diff = self.blobs.put_stream(team, stream(patch), u64::MAX).await?;
        Ok(Branch { name, commit: work.commit.clone(), diff })
    }
}

#[cfg(test)]
mod tests;

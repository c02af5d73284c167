//! What a kind of sandbox must be able to do: lifecycle, and a connection to the guest.

use std::path::PathBuf;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use godel_events::{AgentId, Enforcement, Error, Isolation, Offer, Resources};

use crate::{Base, Guest};

/// One incarnation of an agent's sandbox.
#[derive(Clone, Debug)]
pub struct Blueprint {
    pub agent: AgentId,
    pub incarnation: u32,
    pub isolation: Isolation,
    pub resources: Resources,
    /// A checkout on this host, which the sandbox gets a copy of and never changes.
    pub checkout: Option<PathBuf>,
    /// Takes the place of the checkout and of all files from before that incarnation. It is never changed.
    pub base: Option<(Base, u32)>,
}

pub struct Sandbox {
    pub guest: Guest,
    pub enforcement: Enforcement,
    /// Resolves when the guest has died.
    pub died: BoxFuture<'static, ()>,
}

/// Every operation is safe to repeat, also after the node died in the middle of it. Those for one
/// agent never overlap.
#[async_trait]
pub trait Provider: Send + Sync + 'static {
    /// Best first.
    fn offers(&self) -> Vec<Offer>;

    /// Refuses what cannot work on this host, and names the fix.
    fn check(&self, isolation: Isolation) -> Result<(), Error>;

    /// The host's user and group that must own a checkout, if not the node's own.
    fn checkout_owner(&self, isolation: Isolation) -> Option<(u32, u32)>;

    /// Finds this incarnation, or else ends any other and makes it on the agent's files. It runs
    /// nothing until it is given a lease.
    async fn create(&self, blueprint: &Blueprint) -> Result<Sandbox, Error>;

    /// `None` only when it is certain that the incarnation is dead.
    async fn find(&self, blueprint: &Blueprint) -> Result<Option<Sandbox>, Error>;

    /// Returns when none of the agent's processes is left. Its files stay.
    async fn halt(&self, agent: &AgentId) -> Result<(), Error>;

    /// Halts the agent and removes all that there is of it.
    async fn remove(&self, agent: &AgentId) -> Result<(), Error>;

    /// Every agent of this installation that has processes or files here.
    async fn list(&self) -> Result<Vec<AgentId>, Error>;
}

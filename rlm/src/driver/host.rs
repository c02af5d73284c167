//! What a driver needs of the node that it runs on.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use godel_events::{
    Blob, Error, Token,
    tree::{CallEnd, Excerpt, Seat, TreeCommand, TreeEvent, Verdict},
};

use crate::{context::Source, sandbox::Sandbox};

/// It serves one tree, and waits out its own passing faults.
#[async_trait]
pub trait Host: Send + Sync + 'static {
    /// Returns once the command is committed. A tree that has ended says `Stop`.
    async fn tell(&self, command: TreeCommand) -> Result<Verdict, Error>;

    /// What earlier drivers recorded, in order.
    async fn history(&self) -> Result<Vec<TreeEvent>, Error>;

    /// An earlier call of the team's that got a reply to this request.
    async fn cached(&self, digest: &Token) -> Result<Option<CallEnd>, Error>;

    /// It waits for a place, and for money that others hold. The tree stops the sandbox when its
    /// node has finished.
    async fn sandbox(&self, seat: Seat) -> Result<Arc<dyn Sandbox>, Error>;

    async fn context(&self) -> Result<Source, Error>;

    /// Those that came with the tree.
    fn credentials(&self) -> Result<BTreeMap<String, String>, Error>;

    /// Durably.
    async fn store(&self, bytes: Bytes) -> Result<Blob, Error>;

    async fn load(&self, excerpt: &Excerpt) -> Result<String, Error>;
}

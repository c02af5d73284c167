//! API keys, known by the hashes of their secrets.

use godel_events::{Error, KeyId, TeamName, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Projections, sql::Statements};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeyView {
    pub id: KeyId,
    /// Null for an administrator's key.
    pub team: Option<TeamName>,
    pub name: Option<String>,
    pub created_at: Timestamp,
    pub revoked: bool,
}

impl Projections {
    /// A revoked key is not found.
    pub async fn key_by_hash(&self, hash: &str) -> Result<Option<KeyView>, Error> {
        let hash = hash.to_owned();
        let key = self
            .query_in(slot(), move |db| db.document::<KeyView>("SELECT key FROM keys WHERE hash = ?", [&hash]))
            .await?;
        Ok(key.filter(|key| !key.revoked))
    }

    /// Oldest first, revoked ones too.
    pub async fn keys(&self) -> Result<Vec<KeyView>, Error> {
        let mut keys: Vec<KeyView> =
            self.query_in(slot(), |db| db.documents("SELECT key FROM keys ORDER BY id", [])).await?;
        keys.sort_by_key(|key| key.created_at);
        Ok(keys)
    }
}

fn slot() -> Option<u16> {
    Some(TeamName::system().slot())
}

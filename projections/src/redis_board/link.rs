//! The one connection to Redis. Any failure drops it, which is the breaker: only the scribe makes another.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use godel_events::Error;
use redis::{Client, Cmd, Connection, FromRedisValue, RedisError, RedisResult};
use serde::de::DeserializeOwned;

use super::locked;

/// So that no command holds the connection, or Redis, for long.
pub const KEYS_AT_ONCE: usize = 256;
const TIMEOUT: Duration = Duration::from_millis(250);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Link {
    client: Client,
    connection: Mutex<Option<Connection>>,
    /// Whether there is a connection, for those who cannot wait for its lock.
    is_up: AtomicBool,
    /// Whether the log already tells of this outage.
    has_complained: AtomicBool,
}

impl Link {
    pub fn to(url: &str) -> Result<Self, Error> {
        let url = url.trim();
        let client = Client::open(if url.contains(":/") { url.into() } else { format!("redis://{url}") });
        // The URL may hold a password, so neither it nor the parser's words are repeated.
        let problem = if url.starts_with("rediss:") {
            "TLS is not supported; use redis:// on a private network, or through a tunnel"
        } else {
            "write it as redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], with the password percent-encoded"
        };
        let client = client.map_err(|_| Error::invalid("redis", problem))?;
        Ok(Self { client, connection: Mutex::default(), is_up: false.into(), has_complained: false.into() })
    }

    pub fn is_up(&self) -> bool {
        self.is_up.load(Relaxed)
    }

    /// Nobody else uses the new connection until `trial` has worked on it.
    pub fn reconnect(&self, trial: &Cmd) -> Option<()> {
        let connection = self.open(trial).inspect_err(|cause| self.complain(cause)).ok()?;
        self.is_up.store(true, Relaxed);
        *locked(&self.connection) = Some(connection);
        if self.has_complained.swap(false, Relaxed) {
            tracing::info!("Redis is back");
        }
        Some(())
    }

    fn open(&self, trial: &Cmd) -> RedisResult<Connection> {
        let mut connection = self.client.get_connection_with_timeout(CONNECT_TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        trial.exec(&mut connection)?;
        Ok(connection)
    }

    pub fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Option<T> {
        let mut connection = locked(&self.connection);
        let answer = command.query(connection.as_mut()?);
        if let Err(cause) = &answer {
            *connection = None;
            self.is_up.store(false, Relaxed);
            self.complain(cause);
        }
        answer.ok()
    }

    /// The keys' JSON values in order, as far as Redis answers.
    pub fn get<T: DeserializeOwned>(&self, keys: &[String]) -> Vec<Option<T>> {
        let get = |keys| self.ask::<Vec<Option<Vec<u8>>>>(redis::cmd("MGET").arg(keys));
        keys.chunks(KEYS_AT_ONCE).map_while(get).flatten().map(|json| serde_json::from_slice(&json?).ok()).collect()
    }

    fn complain(&self, cause: &RedisError) {
        if !self.has_complained.swap(true, Relaxed) {
            tracing::warn!("cannot use Redis, so health and balances are not shared until it is back: {cause}");
        }
    }
}

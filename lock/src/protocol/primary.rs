//! What can be asked of one server, and not of a lock.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use redis::{FromRedisValue, InfoDict, Value};

use crate::base::Error;
use crate::config::{Address, Config};
use crate::connection::{Node, NodeId};
use crate::safety::{Pause, PrimaryProof, Run, ServerInfo};
use crate::sys::BootInstant;

/// A server that takes writes: the only one, a shard's, or a member of a quorum.
#[derive(Clone)]
pub(crate) struct Primary(Arc<Node>);

/// What a server's data survives.
pub(crate) enum Persistence {
    /// `appendonly yes` with `appendfsync always`.
    EveryWrite,
    /// `appendonly yes`, with another `appendfsync`.
    DelayedSync,
    NoAppendOnlyFile,
    /// It does not show its settings.
    Unknown,
}

impl Primary {
    pub(super) fn new(node: Arc<Node>) -> Self {
        Self(node)
    }

    pub(super) fn node(&self) -> &Node {
        &self.0
    }

    pub(crate) fn id(&self) -> NodeId {
        self.0.id
    }

    pub(crate) fn address(&self) -> &Address {
        self.0.address()
    }

    pub(crate) fn server_info(&self) -> ServerInfo {
        self.0.server_info()
    }

    pub(crate) fn run(&self) -> Run {
        self.0.run()
    }

    /// How many replicas must acknowledge a write, and the proof for any others.
    pub(crate) fn required_replicas(&self) -> (u32, Option<PrimaryProof>) {
        self.0.required_replicas()
    }

    /// Why a client with `config` would be granted no lease of `ttl` yet.
    pub(crate) fn pause(&self, config: &Config, ttl: Duration) -> Option<Pause> {
        self.0.pause(config, ttl)
    }

    /// Whether this server may grant a lease of `ttl`, needs no record, and has no replica, not even a
    /// missing one.
    pub(crate) fn grants_alone(&self, ttl: Duration) -> bool {
        self.0.required_replicas() == (0, None) && self.0.check_grant(ttl, false).is_ok()
    }

    /// Makes one round trip.
    pub(crate) fn ping(&self, deadline: BootInstant) -> Result<(), Error> {
        self.0.ping(deadline)
    }

    /// Fails unless this user may list keys.
    pub(crate) fn try_scan(&self, deadline: BootInstant) -> Result<(), Error> {
        self.0.query::<Value>(&["SCAN", "0", "COUNT", "1"], deadline).map(drop)
    }

    /// Fails unless the server can wait for its replicas.
    pub(crate) fn try_wait(&self, deadline: BootInstant) -> Result<(), Error> {
        self.0.query::<Value>(&["WAIT", "0", "1"], deadline).map(drop)
    }

    /// `None` if it does not say.
    pub(crate) fn attached_replicas(&self, deadline: BootInstant) -> Option<u32> {
        self.info("replication", "connected_slaves", deadline)
    }

    /// `timeout` is for each of its two questions.
    pub(crate) fn persistence(&self, timeout: Duration) -> Persistence {
        match self.info("persistence", "aof_enabled", BootInstant::after(timeout)) {
            Some(true) => {}
            Some(false) => return Persistence::NoAppendOnlyFile,
            None => return Persistence::Unknown,
        }
        let settings: HashMap<String, String> = self
            .0
            .query(&["CONFIG", "GET", "appendfsync"], BootInstant::after(timeout))
            .unwrap_or_default();
        match settings.get("appendfsync").map(String::as_str) {
            Some("always") => Persistence::EveryWrite,
            Some(_) => Persistence::DelayedSync,
            None => Persistence::Unknown,
        }
    }

    fn info<T: FromRedisValue>(
        &self,
        section: &str,
        field: &str,
        deadline: BootInstant,
    ) -> Option<T> {
        self.0.query::<InfoDict>(&["INFO", section], deadline).ok()?.get(field)
    }
}

//! All the servers of one client.

use std::sync::Arc;
use std::time::Duration;

use super::quorum::Quorum;
use super::registry::NodeRegistry;
use super::router::Router;
use crate::base::Error;
use crate::config::{Address, Config, Topology};
use crate::connection::{Access, DialTime, Node, NodeId};
use crate::sys::BootInstant;

/// The servers of a deployment, by how a request finds them.
pub(crate) enum Servers {
    /// Each key has one primary: a single server, Sentinel or Cluster.
    Routed(Arc<Router>),
    /// Every key is on every member.
    Quorum(Quorum),
}

impl Servers {
    pub(crate) fn connect(config: &Arc<Config>, dial_time: Arc<DialTime>) -> Result<Self, Error> {
        config.validate()?;
        let deadline = BootInstant::after(config.timeout);
        let access = Access::new(config, dial_time, deadline)?;
        let router = |seeds: &[Address]| {
            Router::new(NodeRegistry::new(config, access.clone(), seeds.to_vec()))
        };
        if config.topology == Topology::Quorum {
            let members = config.seeds.chunks(1).map(router).collect();
            return Ok(Self::Quorum(Quorum::connect(members, deadline)?));
        }
        let router = router(&config.seeds);
        router.make_first_contact(deadline)?;
        router.start_refreshing()?;
        Ok(Self::Routed(router))
    }

    /// The primary that owns `slot`. In a quorum no one server does.
    pub(crate) fn owner(&self, slot: u16) -> Option<Arc<Node>> {
        match self {
            Self::Routed(router) => Some(router.owner(slot)),
            Self::Quorum(_) => None,
        }
    }

    /// How long a request for `slot` takes, as far as that is known.
    pub(crate) fn round_trip(&self, slot: u16) -> Duration {
        match self {
            Self::Routed(router) => router.round_trip(slot),
            Self::Quorum(quorum) => quorum.round_trip(),
        }
    }

    /// Has the primary `id`, or else every member of a quorum, watched for lost data and for replicas
    /// that drop out. Returns the last such change. For one that is a primary no more, that is now.
    pub(crate) fn keep_watch(&self, id: Option<NodeId>) -> BootInstant {
        let watch = |router: &Router| {
            let primary = router
                .primaries()
                .into_iter()
                .find(|primary| id.is_none_or(|id| primary.id == id))?;
            router.keep_watch(&primary);
            Some(primary.last_change())
        };
        let last_change = match self {
            Self::Routed(router) => watch(router),
            Self::Quorum(quorum) => quorum.routers().filter_map(watch).max(),
        };
        last_change.unwrap_or_else(BootInstant::now)
    }

    /// Has the topology read again, and with it any primary proof. It returns at once.
    pub(crate) fn refresh_soon(&self) {
        match self {
            Self::Routed(router) => router.refresh_soon(),
            Self::Quorum(quorum) => quorum.routers().for_each(Router::refresh_soon),
        }
    }

    /// Whether the client has had a lock in the last minute, or is newer than that.
    pub(crate) fn is_in_use(&self) -> bool {
        match self {
            Self::Routed(router) => router.is_in_use(),
            Self::Quorum(quorum) => quorum.routers().all(Router::is_in_use),
        }
    }

    /// [`primaries`](Self::primaries), which an idle client must find anew. A quorum's are always the same.
    pub(crate) fn current_primaries(&self, deadline: BootInstant) -> Result<Vec<Arc<Node>>, Error> {
        if let Self::Routed(router) = self {
            router.resume(0, deadline)?;
        }
        Ok(self.primaries())
    }

    pub(crate) fn primaries(&self) -> Vec<Arc<Node>> {
        match self {
            Self::Routed(router) => router.primaries(),
            Self::Quorum(quorum) => quorum.primaries(),
        }
    }
}

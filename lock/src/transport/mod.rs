//! The wire: gets requests to the right Redis and back by a deadline, whatever the deployment.
//!
//! A request passes `router` (or `quorum`), `node`, `combiner`, `pool`, `pipeline`, `connection` and `socket`.

mod combiner;
mod connection;
mod dialer;
mod node;
mod pipeline;
mod pool;
mod quorum;
mod request;
mod router;
mod socket;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
mod tls;
mod topology;

use std::slice;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::connection::Connection;
pub(crate) use self::node::{Node, Route};
pub(crate) use self::pool::ConnectionSlot;
use self::quorum::Quorum;
pub(crate) use self::request::{Consistency, Delivery, Failure, Outcome, Request, Script, decode};
use self::router::Router;
pub(crate) use self::socket::Interrupter;
use self::topology::NodeRegistry;
use crate::clock::BootInstant;
use crate::config::{Config, Topology};
use crate::error::Error;

pub(crate) struct Transport {
    pub(crate) config: Arc<Config>,
    servers: Servers,
}

enum Servers {
    Routed(Arc<Router>),
    Quorum(Quorum),
}

impl Transport {
    pub(crate) fn connect(config: Arc<Config>, deadline: BootInstant) -> Result<Self, Error> {
        config.validate()?;
        let tls = config.tls.then(|| tls::Tls::new(&config.tls_files)).transpose()?;
        let router =
            |seeds: &[_]| Router::new(NodeRegistry::new(&config, tls.clone(), seeds.to_vec()));
        let deadline = deadline.min(BootInstant::after(config.timeout));
        let servers = if config.topology == Topology::Quorum {
            Servers::Quorum(Quorum::connect(
                config.seeds.chunks(1).map(router).collect(),
                deadline,
            )?)
        } else {
            let router = router(&config.seeds);
            open(&router, deadline)?;
            router.watch()?;
            Servers::Routed(router)
        };
        Ok(Self { config, servers })
    }

    /// One outcome for each request, in order. Nothing is sent twice that may have run.
    pub(crate) fn send(
        &self,
        requests: &[Request],
        route: &mut Route,
        deadline: BootInstant,
    ) -> Vec<Outcome> {
        let deadline = deadline.min(BootInstant::after(self.config.timeout));
        match &self.servers {
            Servers::Routed(router) => router.send(requests, route, deadline),
            Servers::Quorum(quorum) => quorum.send(requests, deadline),
        }
    }

    pub(crate) fn call(&self, request: &Request, deadline: BootInstant) -> Outcome {
        self.send(slice::from_ref(request), &mut Route::Pool, deadline).remove(0)
    }

    /// The primary that owns `slot`. A quorum has none, and so no queue.
    pub(crate) fn node(&self, slot: u16) -> Option<Arc<Node>> {
        match &self.servers {
            Servers::Routed(router) => Some(router.node(slot)),
            Servers::Quorum(_) => None,
        }
    }

    pub(crate) fn is_quorum(&self) -> bool {
        matches!(self.servers, Servers::Quorum(_))
    }

    pub(crate) fn primaries(&self) -> Vec<Arc<Node>> {
        match &self.servers {
            Servers::Routed(router) => router.primaries(),
            Servers::Quorum(quorum) => quorum.primaries(),
        }
    }

    /// When to give up on one attempt, if the job must be done by `end`: early enough to try
    /// again on a new connection, but not before a distant server could have answered.
    pub(crate) fn attempt_deadline(&self, slot: u16, end: BootInstant) -> BootInstant {
        let round_trip = self.node(slot).and_then(|node| node.round_trip()).unwrap_or_default();
        BootInstant::after((end.remaining() / 2).max(round_trip * 8).max(Duration::from_millis(50)))
    }
}

/// Makes first contact, so that a wrong password or an unsafe server is refused at once.
/// Other shards of a cluster are checked when they are first used.
fn open(router: &Router, deadline: BootInstant) -> Result<(), Error> {
    router.discover(deadline)?;
    let primaries = router.primaries();
    if let [primary] = &primaries[..]
        && primary.round_trip().is_none()
    {
        primary.ask::<redis::Value>(&["HELLO", "2"], deadline)?;
    }
    primaries.iter().try_for_each(|primary| primary.dialer.check_eviction())
}

//! Finds the primaries, and how many replicas each has that could take its place.

mod cluster;
mod plain;
mod sentinel;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::dialer::Dialer;
use super::node::Node;
use super::tls::Tls;
use crate::clock::BootInstant;
use crate::config::{Address, Config, Login, Topology, invalid};
use crate::error::Error;

/// How soon a map is looked at again when nothing fails. It shows replicas that were added.
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);

/// The same while a server is out, which could come back as a replica at any moment.
const REFRESH_INTERVAL_DEGRADED: Duration = Duration::from_millis(250);
/// How long a server gets for a question that need not be answered.
const PROBE: Duration = Duration::from_millis(300);

pub(super) struct SlotMap {
    /// Never empty.
    pub(super) primaries: Vec<Arc<Node>>,
    /// Sorted slot ranges, each with its index in `primaries`. Empty outside a cluster.
    slots: Vec<(RangeInclusive<u16>, usize)>,
    /// The IP address of each primary, which redirections give even if it is known by name.
    ips: Vec<Address>,
    pub(super) refresh_interval: Duration,
}

impl SlotMap {
    fn single(primary: Arc<Node>, refresh_interval: Duration) -> Self {
        Self { primaries: vec![primary], slots: Vec::new(), ips: Vec::new(), refresh_interval }
    }

    pub(super) fn primary_at(&self, address: &Address) -> Option<Arc<Node>> {
        let mut known = self.primaries.iter().zip(&self.ips);
        known
            .find(|(node, ip)| node.dialer.address == *address || *ip == address)
            .map(|(node, _)| Arc::clone(node))
    }

    /// For a slot that nobody owns, any node will do: it says so.
    pub(super) fn owner(&self, slot: u16) -> &Arc<Node> {
        let range = self.slots.partition_point(|(range, _)| *range.end() < slot);
        &self.primaries[self.slots.get(range).map_or(0, |(_, owner)| *owner)]
    }
}

/// Gives the same `Node` for the same address, with its connections and what it has learnt.
pub(super) struct NodeRegistry {
    config: Arc<Config>,
    tls: Option<Tls>,
    seeds: Vec<Address>,
    nodes: HashMap<Address, Arc<Node>>,
}

impl NodeRegistry {
    pub(super) fn new(config: &Arc<Config>, tls: Option<Tls>, seeds: Vec<Address>) -> Self {
        Self { config: Arc::clone(config), tls, seeds, nodes: HashMap::new() }
    }

    fn node(&mut self, address: &Address) -> Arc<Node> {
        let Self { config, tls, seeds, nodes } = self;
        let node = nodes.entry(address.clone()).or_insert_with(|| {
            let login: &Login = match config.topology {
                Topology::Sentinel(_) if seeds.contains(address) => &config.sentinel_login,
                _ => &config.login,
            };
            let config = Arc::clone(config);
            Arc::new(Node::new(Dialer::new(address.clone(), config, login.clone(), tls.clone())))
        });
        Arc::clone(node)
    }

    /// The deadline for one of several servers that could answer. A silent one must not use it all.
    fn share(&self, deadline: BootInstant, candidates: usize) -> BootInstant {
        BootInstant::after(
            (deadline.remaining() / candidates.min(3) as u32).min(self.config.timeout / 2),
        )
    }
}

pub(super) struct TopologyRefresher {
    registry: NodeRegistry,
    method: Method,
}

enum Method {
    Plain(plain::Replicas),
    /// The primary's name, and what was last found.
    Sentinel(String, Option<sentinel::Counted>),
    /// The nodes to ask, best first.
    Cluster(Vec<Address>),
}

impl TopologyRefresher {
    pub(super) fn new(mut registry: NodeRegistry) -> (Self, SlotMap) {
        let method = match &registry.config.topology {
            Topology::Plain | Topology::Quorum => Method::Plain(plain::Replicas::default()),
            Topology::Sentinel(name) => Method::Sentinel(name.clone(), None),
            Topology::Cluster => Method::Cluster(registry.seeds.clone()),
        };
        let first = registry.node(&registry.seeds[0].clone());
        (Self { registry, method }, SlotMap::single(first, REFRESH_INTERVAL))
    }

    pub(super) fn refresh(&mut self, deadline: BootInstant) -> Result<SlotMap, Error> {
        let registry = &mut self.registry;
        let map = match &mut self.method {
            Method::Sentinel(name, last) => sentinel::refresh(registry, name, last, deadline)?,
            Method::Cluster(known) => cluster::refresh(registry, known, deadline)?,
            Method::Plain(replicas) => {
                let deadline = deadline.min(BootInstant::after(registry.config.timeout));
                let node = registry.node(&registry.seeds[0].clone());
                let map = plain::refresh(registry, &node, replicas, deadline);
                let mode = node.dialer.server_info.lock().mode.clone();
                match (mode.as_str(), &registry.config.topology) {
                    ("cluster", Topology::Plain) => {
                        self.method = Method::Cluster(registry.seeds.clone());
                        return self.refresh(deadline);
                    }
                    ("cluster" | "sentinel", _) => {
                        let address = &node.dialer.address;
                        return Err(invalid(format!(
                            "{address} runs in {mode} mode; use a redis+{mode}:// URL"
                        )));
                    }
                    _ => map?,
                }
            }
        };
        let NodeRegistry { nodes, seeds, .. } = &mut self.registry;
        nodes.retain(|address, node| Arc::strong_count(node) > 1 || seeds.contains(address));
        Ok(map)
    }
}

/// Of two failures, the one that a person can act on.
fn worse(earlier: Option<Error>, later: Error) -> Error {
    earlier.filter(|error| !error.is_transient()).unwrap_or(later)
}

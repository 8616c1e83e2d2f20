//! Reads the topology in the way that the deployment offers.

use super::cluster::ClusterSource;
use super::plain::PlainSource;
use super::registry::NodeRegistry;
use super::sentinel::SentinelSource;
use super::slot_map::{REFRESH_INTERVAL, SlotMap};
use crate::base::Error;
use crate::config::Topology;
use crate::connection::Node;
use crate::safety::{Run, ServerMode};
use crate::sys::BootInstant;

/// Makes each new [`SlotMap`] of one router.
pub(super) struct TopologyRefresher {
    registry: NodeRegistry,
    source: Source,
}

/// Who is asked for the topology, with what is remembered between refreshes.
enum Source {
    Plain(PlainSource),
    Sentinel(SentinelSource),
    Cluster(ClusterSource),
}

impl TopologyRefresher {
    /// Also gives the map to use until the first refresh.
    pub(super) fn new(mut registry: NodeRegistry) -> (Self, SlotMap) {
        let seeds = &registry.seeds;
        let source = match &registry.config.topology {
            Topology::Plain | Topology::Quorum => Source::Plain(PlainSource::new(Run::default())),
            Topology::Sentinel(name) => Source::Sentinel(SentinelSource::new(name, seeds)),
            Topology::Cluster => Source::Cluster(ClusterSource::new(seeds)),
        };
        let first = registry.first_seed();
        // A client is made to take locks, so its first refresh gets a primary proof if one is needed.
        if matches!(source, Source::Plain(_)) {
            first.replicas.record_use(BootInstant::now());
        }
        let map = SlotMap::single(first, REFRESH_INTERVAL);
        (Self { registry, source }, map)
    }

    /// Closes the connections, and forgets what holds only for a client that goes on watching.
    pub(super) fn stop_watching(&mut self) {
        self.registry.nodes().for_each(Node::stop_watching);
        if let Source::Sentinel(source) = &mut self.source {
            source.forget_view();
        }
    }

    pub(super) fn refresh(&mut self, deadline: BootInstant) -> Result<SlotMap, Error> {
        let registry = &mut self.registry;
        let map = match &mut self.source {
            Source::Sentinel(source) => source.refresh(registry, deadline)?,
            Source::Cluster(source) => source.refresh(registry, deadline)?,
            Source::Plain(source) => {
                let node = registry.first_seed();
                // Asking opens a connection, which shows what kind of server the URL leads to.
                let map = source.refresh(registry, &node, deadline);
                let wrong_url = |mode| {
                    let address = node.address();
                    Error::config(format!(
                        "{address} runs in {mode} mode; use a redis+{mode}:// URL"
                    ))
                };
                match node.server_info().mode {
                    ServerMode::Standalone => map?,
                    ServerMode::Cluster if registry.config.topology == Topology::Plain => {
                        self.source = Source::Cluster(ClusterSource::new(&registry.seeds));
                        return self.refresh(deadline);
                    }
                    ServerMode::Cluster => return Err(wrong_url("cluster")),
                    ServerMode::Sentinel => return Err(wrong_url("sentinel")),
                }
            }
        };
        self.registry.forget_unused();
        Ok(map)
    }
}

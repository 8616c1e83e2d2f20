//! A server behind a plain URL, where no third party says which replicas have failed.
//!
//! The replicas that count are those that the primary lists. But a deposed primary lists none,
//! and would then grant alone. So a replica that drops out of the list is asked what it has become,
//! and goes on counting if it says that it is a primary.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::registry::NodeRegistry;
use super::replication_info::{OPTIONAL_QUERY_TIMEOUT, ReplicationInfo};
use super::slot_map::{REFRESH_INTERVAL, SlotMap};
use crate::config::Address;
use crate::error::{Error, ErrorKind};
use crate::sys::clock::BootInstant;
use crate::transport::node::Node;

/// How long a replica that became a primary still counts. A failover demotes the old primary
/// sooner; after this, the replica is taken to have been detached on purpose.
const LONGEST_FAILOVER: Duration = Duration::from_secs(30);
/// How soon a server that has no replicas is asked again.
const REFRESH_INTERVAL_NO_REPLICAS: Duration = Duration::from_secs(10);

/// Counts the replicas of one server.
#[derive(Default)]
pub(super) struct PlainSource {
    /// The run of the primary that `listed` is about.
    run_id: Option<String>,
    /// The replicas that count, each with the last time that the primary listed it.
    listed: HashMap<Address, BootInstant>,
}

impl PlainSource {
    pub(super) fn refresh(
        &mut self,
        registry: &mut NodeRegistry,
        node: &Arc<Node>,
        deadline: BootInstant,
    ) -> Result<SlotMap, Error> {
        let replicas = match ReplicationInfo::query(node, deadline) {
            Ok(info) if info.is_primary() => self.count(registry, node, info.live_replicas()),
            Ok(_) => {
                let message = format!("Redis at {} is a replica; use the primary", node.address());
                return Err(Error::unavailable(message));
            }
            // Without `INFO`, all that can be had is the number of replicas that are attached.
            Err(denied) if denied.kind() == ErrorKind::Config => {
                let attached: u32 =
                    node.query(&["WAIT", "0", "1"], deadline).map_err(|_| denied)?;
                attached.max(node.replicas())
            }
            Err(error) => return Err(error),
        };
        node.set_replicas(replicas);
        let interval = if replicas == 0 { REFRESH_INTERVAL_NO_REPLICAS } else { REFRESH_INTERVAL };
        Ok(SlotMap::single(Arc::clone(node), interval))
    }

    fn count(&mut self, registry: &mut NodeRegistry, primary: &Node, live: Vec<Address>) -> u32 {
        let run_id = primary.server_info().run_id().map(str::to_owned);
        if self.run_id != run_id {
            *self = Self { run_id, listed: HashMap::new() };
        }
        self.listed.retain(|address, last_listed| {
            !live.contains(address)
                && last_listed.elapsed() < LONGEST_FAILOVER
                && was_promoted(&registry.node(address))
        });
        // Counted before they go into the map, where those with one address would be one.
        let count = self.listed.len() + live.len();
        self.listed.extend(live.into_iter().map(|address| (address, BootInstant::now())));
        count as u32
    }
}

fn was_promoted(replica: &Node) -> bool {
    let info = ReplicationInfo::query(replica, BootInstant::after(OPTIONAL_QUERY_TIMEOUT));
    info.is_ok_and(|info| info.is_primary())
}

//! The nodes that a client knows, by address.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::base::Error;
use crate::config::{Address, Config, Role, Topology};
use crate::connection::{Access, Dialer, Node};
use crate::sys::BootInstant;

/// While a replica is missing the sources are asked every second, and should keep their connections.
const KEEP_UNUSED: Duration = Duration::from_millis(1500);

/// Gives the same [`Node`] for the same address, with its connections and what it has learnt.
pub(super) struct NodeRegistry {
    pub(super) config: Arc<Config>,
    pub(super) access: Access,
    /// The addresses from the URL. In a quorum, each member has a registry with only its own.
    pub(super) seeds: Vec<Address>,
    /// Each with the last time that it was asked for.
    nodes: HashMap<Target, (Arc<Node>, BootInstant)>,
}

/// An address, the role of the server there, and the id that it must have if it is a cluster node.
type Target = (Address, Role, Option<String>);

impl NodeRegistry {
    pub(super) fn new(config: &Arc<Config>, access: Access, seeds: Vec<Address>) -> Self {
        Self { config: Arc::clone(config), access, seeds, nodes: HashMap::new() }
    }

    pub(super) fn node(&mut self, address: &Address) -> Arc<Node> {
        self.get_or_add(address, Role::Data, None)
    }

    pub(super) fn sentinel(&mut self, address: &Address) -> Arc<Node> {
        self.get_or_add(address, Role::Sentinel, None)
    }

    /// The cluster node `id` at `address`. It connects to no other server that it finds there.
    pub(super) fn cluster_node(&mut self, address: &Address, id: &str) -> Arc<Node> {
        self.get_or_add(address, Role::Data, Some(id))
    }

    /// Notes that the [`node`](Self::node) at `address` has said that it is the cluster node `id`. Its
    /// connection goes to that [`cluster_node`](Self::cluster_node), and is closed unless that is used.
    pub(super) fn identify(&mut self, address: &Address, id: &str) {
        if let Some((node, _)) = self.nodes.remove(&(address.clone(), Role::Data, None)) {
            node.dialer.expect_cluster_node(id);
            let target = (address.clone(), Role::Data, Some(id.to_owned()));
            self.nodes.entry(target).or_insert((node, BootInstant::now() - KEEP_UNUSED));
        }
    }

    fn get_or_add(&mut self, address: &Address, role: Role, id: Option<&str>) -> Arc<Node> {
        let (node, last_asked_for) =
            self.nodes.entry((address.clone(), role, id.map(str::to_owned))).or_insert_with(|| {
                let config = Arc::clone(&self.config);
                let dialer = Dialer::new(address.clone(), role, config, self.access.clone());
                if let Some(id) = id {
                    dialer.expect_cluster_node(id);
                }
                (Arc::new(Node::new(dialer)), BootInstant::now())
            });
        *last_asked_for = BootInstant::now();
        Arc::clone(node)
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().map(|(node, _)| &**node)
    }

    pub(super) fn first_seed(&mut self) -> Arc<Node> {
        let role = if matches!(self.config.topology, Topology::Sentinel(_)) {
            Role::Sentinel
        } else {
            Role::Data
        };
        self.get_or_add(&self.seeds[0].clone(), role, None)
    }

    /// Drops the nodes that are not seeds, and that nothing has used for a while.
    pub(super) fn forget_unused(&mut self) {
        self.nodes.retain(|(address, _, id), (node, last_asked_for)| {
            Arc::strong_count(node) > 1
                || (id.is_none() && self.seeds.contains(address))
                || last_asked_for.elapsed() < KEEP_UNUSED
        });
    }

    /// The deadline for the next of `candidates` servers that could answer. It is a part of what is
    /// left until `deadline`, so that a silent server leaves time for others.
    pub(super) fn deadline_for_one_of(
        &self,
        candidates: usize,
        deadline: BootInstant,
    ) -> BootInstant {
        let share = deadline.remaining() / candidates.min(3) as u32;
        BootInstant::after(share.min(self.config.timeout / 2))
    }
}

/// Of the failures of two such servers, the one that a person can act on.
pub(super) fn more_useful(earlier: Option<Error>, later: Error) -> Error {
    earlier.filter(|error| !error.is_transient()).unwrap_or(later)
}

//! Finds the address at which this client reaches each primary of a cluster.
//!
//! That is the one that the primary announces, if it answers there. Behind NAT or a tunnel it does
//! not, and an address in the URL may lead to it instead. Those come second, because one of them can
//! be a load balancer, which leads to another node each time.
//!
//! Safety does not depend on the choice, since each new connection checks which node it has reached.

use std::collections::HashMap;
use std::iter;
use std::time::Duration;

use crate::config::Address;
use crate::connection::{ClusterMember, ClusterView};
use crate::deployment::parallel::in_parallel;
use crate::deployment::registry::NodeRegistry;
use crate::deployment::replica_check::time_to_answer;
use crate::sys::BootInstant;

/// How often a primary that does not answer is looked for.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
/// How often one that answers at another address is tried at its own. It may only have been slow.
const RECHECK_INTERVAL: Duration = Duration::from_secs(30);

/// The route to each node that has been seen as a primary, by its id.
#[derive(Default)]
pub(super) struct MemberAddresses(HashMap<String, AddressSearch>);

/// How one node is reached.
struct AddressSearch {
    /// `None` for the address that it announces.
    other_address: Option<Address>,
    last_search: BootInstant,
    has_failed: bool,
}

impl MemberAddresses {
    pub(super) fn address<'a>(&'a self, member: &'a ClusterMember) -> &'a Address {
        let other = self.0.get(&member.id).and_then(|route| route.other_address.as_ref());
        other.unwrap_or(&member.address)
    }

    /// Whether any node is reached at another address than the one that it announces.
    pub(super) fn is_behind_nat(&self) -> bool {
        self.0.values().any(|route| route.other_address.is_some())
    }

    /// Has the node `id` looked for, since it has not answered.
    pub(super) fn record_failure(&mut self, id: &str) {
        if let Some(route) = self.0.get_mut(id) {
            route.has_failed = true;
        }
    }

    /// Looks for the primaries that are new or do not answer, if there is more than one place to look.
    pub(super) fn update(
        &mut self,
        registry: &mut NodeRegistry,
        view: &ClusterView,
        deadline: BootInstant,
    ) {
        self.0.retain(|id, _| view.members().iter().any(|member| member.id == *id));
        let seeds = unaccounted_seeds(&registry.seeds, view);
        let mut sought = Vec::new();
        for member in view.members().iter().filter(|it| it.is_primary() && !it.has_failed()) {
            let ip = Some(&member.ip).filter(|ip| member.lacks_host && **ip != member.address);
            let others = ip.into_iter().chain(&seeds).filter(|other| **other != member.address);
            let others: Vec<_> = others.collect();
            if others.is_empty() {
                self.0.remove(&member.id);
            } else if self
                .start_search(member, member.is_myself() || ip.is_some() || seeds.len() > 1)
            {
                sought.push((member, others));
            }
        }

        let announced: Vec<_> =
            sought.iter().map(|(member, _)| (*member, &member.address)).collect();
        let found = probe(registry, &announced, deadline);
        let mut elsewhere = Vec::new();
        for ((member, others), is_found) in iter::zip(sought, found) {
            if is_found {
                self.set_other_address(member, None);
            } else {
                elsewhere.extend(others.into_iter().map(|other| (member, other)));
            }
        }
        // In reverse, so that the first address that answers is the one that stays.
        for ((member, other), is_found) in
            iter::zip(&elsewhere, probe(registry, &elsewhere, deadline)).rev()
        {
            if is_found {
                self.set_other_address(member, Some((*other).clone()));
            }
        }
    }

    /// Whether `member` is to be looked for now. A new one is only if it `may_be_elsewhere`, so that
    /// connecting through the one name of a large cluster does not dial every shard.
    fn start_search(&mut self, member: &ClusterMember, may_be_elsewhere: bool) -> bool {
        let now = BootInstant::now();
        let Some(route) = self.0.get_mut(&member.id) else {
            let last_search = if may_be_elsewhere { now } else { now - SEARCH_INTERVAL };
            let route = AddressSearch { other_address: None, last_search, has_failed: false };
            self.0.insert(member.id.to_owned(), route);
            return may_be_elsewhere;
        };
        let is_due = match now - route.last_search {
            since if route.has_failed => since >= SEARCH_INTERVAL,
            since => route.other_address.is_some() && since >= RECHECK_INTERVAL,
        };
        if is_due {
            (route.last_search, route.has_failed) = (now, false);
        }
        is_due
    }

    fn set_other_address(&mut self, member: &ClusterMember, address: Option<Address>) {
        if let Some(route) = self.0.get_mut(&member.id) {
            route.other_address = address;
        }
    }
}

/// The addresses in the URL that could lead to any node, because no one node announces them.
fn unaccounted_seeds(seeds: &[Address], view: &ClusterView) -> Vec<Address> {
    let announcers = |seed| view.members().iter().filter(|it| &it.address == seed).count();
    seeds.iter().filter(|seed| announcers(*seed) != 1).cloned().collect()
}

/// Whether each member answers at the address beside it. They are asked at once, in a part of the
/// time that is left.
fn probe(
    registry: &mut NodeRegistry,
    places: &[(&ClusterMember, &Address)],
    deadline: BootInstant,
) -> Vec<bool> {
    // NAT often drops a connection without a word.
    let time = time_to_answer(registry.access.dial_time.get());
    let deadline =
        BootInstant::after(time.min(registry.config.timeout).min(deadline.remaining() / 2));
    let jobs = places.iter().map(|(member, address)| {
        let node = registry.cluster_node(address, &member.id);
        move || node.query_aside::<String>(&["CLUSTER", "NODES"], deadline)
    });
    in_parallel(jobs, deadline).into_iter().map(|answer| matches!(answer, Ok(Ok(_)))).collect()
}

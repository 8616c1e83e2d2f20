//! Follows a cluster. Its primaries are each other's witnesses.
//!
//! A replica is promoted automatically only after a majority of the primaries has suspected its
//! primary, each for `cluster-node-timeout`. So while a majority vouches for a primary, none can be
//! for that long. A plain `CLUSTER FAILOVER` waits until the replica has every write.
//!
//! The exception is a node that still counts the report of a suspicion that is over. It may be out of
//! the client's reach, so `docs/safety.md` lists that among the cases that no client can prevent.

use std::collections::HashMap;
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use super::cluster_view::{ClusterView, Member};
use super::examination::{Examination, optional_deadline};
use super::registry::{NodeRegistry, more_useful};
use super::replication_info::ReplicationInfo;
use super::slot_map::{REFRESH_INTERVAL, REFRESH_INTERVAL_DEGRADED, SlotMap};
use crate::config::Address;
use crate::error::{Error, ErrorKind};
use crate::sys::clock::BootInstant;
use crate::transport::node::Node;
use crate::transport::parallel::in_parallel;
use crate::transport::safety::{Excuse, Testimony};

/// Taken for `cluster-node-timeout` where `CONFIG GET` is denied.
const STOCK_NODE_TIMEOUT: Duration = Duration::from_secs(15);

/// Follows a cluster by asking its nodes in turn.
pub(super) struct ClusterSource {
    /// The seeds and every node that was last seen up. The first is asked next.
    known: Vec<Address>,
    /// The primaries of the last map, by their ids, which stay the same when a node's address changes.
    primaries: HashMap<String, Arc<Node>>,
}

/// One primary's answer as a witness.
struct Witness {
    id: String,
    view: ClusterView,
    node_timeout: Duration,
}

impl ClusterSource {
    pub(super) fn new(seeds: &[Address]) -> Self {
        Self { known: seeds.to_vec(), primaries: HashMap::new() }
    }

    pub(super) fn refresh(
        &mut self,
        registry: &mut NodeRegistry,
        deadline: BootInstant,
    ) -> Result<SlotMap, Error> {
        let mut failure = None;
        for candidates in (1..=self.known.len()).rev() {
            match self.ask_next(registry, registry.deadline_for_one_of(candidates, deadline)) {
                Ok((view, mut map)) => {
                    self.remember(&view, registry.seeds());
                    map.refresh_within(self.examine(&view, deadline));
                    return Ok(map);
                }
                Err(error) => failure = Some(more_useful(failure, error)),
            }
        }
        Err(failure.expect("a URL has at least one address"))
    }

    fn ask_next(
        &mut self,
        registry: &mut NodeRegistry,
        deadline: BootInstant,
    ) -> Result<(ClusterView, SlotMap), Error> {
        let node = registry.node(&self.known[0]);
        // Each refresh asks another node, so that one that is cut off cannot mislead for long.
        self.known.rotate_left(1);
        // One that has answered before, and is silent now, must not hold up the primaries' excuses.
        let deadline = if self.primaries.is_empty() || self.known.len() == 1 {
            deadline
        } else {
            optional_deadline(&node, deadline)
        };
        let view = ask(&node, deadline).map_err(|error| match error.kind() {
            ErrorKind::Server => Error::config(format!("{error}; outside a cluster, use redis://")),
            _ => error,
        })?;
        let map = self.slot_map(registry, &view).ok_or_else(|| {
            Error::unavailable(format!(
                "the cluster node at {} knows of no slots yet",
                node.address()
            ))
        })?;
        Ok((view, map))
    }

    fn slot_map(&mut self, registry: &mut NodeRegistry, view: &ClusterView) -> Option<SlotMap> {
        let is_gone = |member: &Member| member.has_failed() && member.slots().is_empty();
        let members =
            view.members().iter().filter(|member| member.is_primary() && !is_gone(member));
        let shards: Vec<_> =
            members.map(|member| (member, registry.node(member.address()))).collect();
        let is_out = |member: &Member| {
            member.has_failed() || (member.is_primary() && member.slots().is_empty())
        };
        let interval = if view.members().iter().any(is_out) {
            REFRESH_INTERVAL_DEGRADED
        } else {
            REFRESH_INTERVAL
        };
        let map = SlotMap::cluster(
            shards.iter().map(|(member, node)| (Arc::clone(node), member.ip(), member.slots())),
            interval,
        )?;
        for (member, node) in &shards {
            if let Some(earlier) =
                self.primaries.get(member.id()).filter(|earlier| !Arc::ptr_eq(earlier, node))
            {
                let known = earlier.server_info();
                node.dialer().server_info().continue_from(known);
            }
            // The node that was asked may not have heard of a replica yet, so its word only raises the number.
            node.replication()
                .change(|standing| standing.raise_known(view.replicas_of(member.id())));
        }
        self.primaries =
            shards.into_iter().map(|(member, node)| (member.id().to_owned(), node)).collect();
        Some(map)
    }

    /// Brings the standing of each primary that is in use up to date. Returns how soon to look again.
    fn examine(&self, view: &ClusterView, deadline: BootInstant) -> Duration {
        let in_use: Vec<_> =
            self.primaries.iter().filter(|(_, node)| node.replication().is_in_use()).collect();
        let jobs = in_use.iter().map(|(_, node)| {
            let (node, deadline) = (Arc::clone(node), optional_deadline(node, deadline));
            move || ReplicationInfo::query(&node, deadline)
        });
        let infos = in_parallel(jobs, deadline)
            .into_iter()
            .map(|info| info.flatten().ok().filter(ReplicationInfo::is_primary));

        let (mut interval, mut round) = (REFRESH_INTERVAL, None);
        for ((id, node), info) in iter::zip(in_use, infos) {
            let Some(info) = info else {
                interval = interval.min(REFRESH_INTERVAL_DEGRADED);
                continue;
            };
            let mut examination =
                Examination::new(node, node.replication().standing().known(), &info);
            let mut testimony = None;
            if examination.needs_testimony() {
                let (asked, witnesses) = round
                    .get_or_insert_with(|| (BootInstant::now(), self.ask_voters(view, deadline)));
                let word = hear(id, view, witnesses, *asked);
                // A replica that no witness lists any more has been removed, or follows another primary.
                if matches!(word, Testimony::Well(_)) {
                    let views = witnesses.iter().map(|witness| &witness.view).chain([view]);
                    examination = Examination::new(
                        node,
                        views.map(|view| view.replicas_of(id)).max().unwrap_or(0),
                        &info,
                    );
                }
                testimony = Some(word);
            }
            interval = interval.min(examination.conclude(testimony));
        }
        interval
    }

    fn ask_voters(&self, view: &ClusterView, deadline: BootInstant) -> Vec<Witness> {
        let jobs = view
            .voters()
            .filter_map(|member| self.primaries.get_key_value(member.id()))
            .map(|(id, node)| {
                let (id, node, deadline) =
                    (id.clone(), Arc::clone(node), optional_deadline(node, deadline));
                move || {
                    Some(Witness {
                        id,
                        view: ask(&node, deadline).ok()?,
                        node_timeout: node_timeout(&node, deadline)?,
                    })
                }
            });
        in_parallel(jobs, deadline).into_iter().flatten().flatten().collect()
    }

    fn remember(&mut self, view: &ClusterView, seeds: &[Address]) {
        let up = view.members().iter().filter(|member| !member.has_failed());
        let up: Vec<_> = up.map(Member::address).collect();
        self.known.retain(|address| up.contains(&address) || seeds.contains(address));
        for address in up {
            if !self.known.contains(address) {
                self.known.push(address.clone());
            }
        }
    }
}

fn ask(node: &Node, deadline: BootInstant) -> Result<ClusterView, Error> {
    let text: String = node.query_aside(&["CLUSTER", "NODES"], deadline)?;
    Ok(ClusterView::parse(&text, node.address()))
}

/// `None` if the node does not answer.
fn node_timeout(node: &Node, deadline: BootInstant) -> Option<Duration> {
    match node.query_aside::<(String, u64)>(&["CONFIG", "GET", "cluster-node-timeout"], deadline) {
        Ok((_, millis)) => Some(Duration::from_millis(millis)),
        Err(error) if error.is_transient() => None,
        Err(_denied) => Some(STOCK_NODE_TIMEOUT),
    }
}

/// What `witnesses`, which were `asked` then, say of the primary `id`. It is one of them itself.
fn hear(id: &str, view: &ClusterView, witnesses: &[Witness], asked: BootInstant) -> Testimony {
    // A witness can also be behind, and not know yet that this is the new primary. It then only fails
    // to vouch. But the primary itself knows best that it has stepped down.
    if witnesses.iter().any(|witness| witness.id == id && witness.view.has_deposed(id)) {
        return Testimony::Deposed;
    }
    let voters = witnesses
        .iter()
        .map(|witness| &witness.view)
        .chain([view])
        .map(|view| view.voters().count());
    let majority = voters.max().unwrap_or(0) / 2 + 1;
    let vouching: Vec<_> =
        witnesses.iter().filter(|witness| witness.view.vouches_for(id)).collect();
    match vouching.iter().map(|witness| witness.node_timeout).min() {
        Some(timeout) if vouching.len() >= majority => Testimony::Well(Excuse::new(asked, timeout)),
        _ => Testimony::Inconclusive,
    }
}

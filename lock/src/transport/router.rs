//! Sends each request to the primary that owns its slot, and keeps that map current.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{slice, thread};

use parking_lot::Mutex;

use super::node::{Node, Route};
use super::request::{Delivery, Failure, Outcome, Request};
use super::topology::{NodeRegistry, SlotMap, TopologyRefresher};
use crate::clock::BootInstant;
use crate::error::Error;
use crate::park::{Parker, spawn};

/// The shortest time between two looks at the topology, however many requests fail.
const MIN_REFRESH_GAP: Duration = Duration::from_millis(50);

pub(super) struct Router {
    map: Mutex<SlotMap>,
    refresher: Mutex<TopologyRefresher>,
    /// Asks for a look before the map's shelf life is over.
    stale: Parker,
}

impl Router {
    /// Until the first look, the map is the first address.
    pub(super) fn new(registry: NodeRegistry) -> Arc<Self> {
        let (refresher, map) = TopologyRefresher::new(registry);
        Arc::new(Self {
            map: Mutex::new(map),
            refresher: Mutex::new(refresher),
            stale: Parker::default(),
        })
    }

    /// Looks at the topology. A failure leaves the map as it was.
    pub(super) fn discover(&self, deadline: BootInstant) -> Result<(), Error> {
        let map = self.refresher.lock().refresh(deadline)?;
        *self.map.lock() = map;
        Ok(())
    }

    /// Keeps looking in the background, so that no caller waits for a silent node, and the first
    /// grant after an idle hour knows of today's replicas.
    pub(super) fn watch(self: &Arc<Self>) -> Result<(), Error> {
        let (router, stale) = (Arc::downgrade(self), self.stale.clone());
        let refresh_interval =
            |router: &Weak<Self>| Some(router.upgrade()?.map.lock().refresh_interval);
        spawn("lock-topology", move || {
            while let Some(refresh_interval) = refresh_interval(&router) {
                stale.park_until(BootInstant::after(refresh_interval));
                match router.upgrade().map(|router| router.discover(BootInstant::NEVER)) {
                    Some(Ok(())) => {}
                    Some(Err(error)) => tracing::debug!(%error, "cannot refresh the topology"),
                    None => return,
                }
                thread::sleep(MIN_REFRESH_GAP);
            }
        })
    }

    pub(super) fn node(&self, slot: u16) -> Arc<Node> {
        Arc::clone(self.map.lock().owner(slot))
    }

    pub(super) fn primaries(&self) -> Vec<Arc<Node>> {
        self.map.lock().primaries.clone()
    }

    pub(super) fn send(
        &self,
        requests: &[Request],
        route: &mut Route,
        by: BootInstant,
    ) -> Vec<Outcome> {
        let Some((first, rest)) = requests.split_first() else {
            return Vec::new();
        };
        let map = self.map.lock();
        let node = Arc::clone(map.owner(first.slot));
        let one_node = rest.iter().all(|request| Arc::ptr_eq(map.owner(request.slot), &node));
        drop(map);
        let mut outcomes = match one_node {
            true => node.send(requests, route, by),
            false => self.scatter(requests, by),
        };
        for (request, outcome) in requests.iter().zip(&mut outcomes) {
            self.follow(request, outcome, by);
        }
        outcomes
    }

    /// One pipeline for each node, side by side, so that a silent one holds up no other.
    fn scatter(&self, requests: &[Request], deadline: BootInstant) -> Vec<Outcome> {
        let mut groups: HashMap<u64, (Arc<Node>, Vec<usize>)> = HashMap::new();
        for (index, request) in requests.iter().enumerate() {
            let node = self.node(request.slot);
            groups.entry(node.id).or_insert((node, Vec::new())).1.push(index);
        }
        let send = |(node, indexes): &(Arc<Node>, Vec<usize>)| {
            let group: Vec<_> = indexes.iter().map(|&index| requests[index].clone()).collect();
            let outcomes = node.send(&group, &mut Route::Pool, deadline);
            indexes.iter().copied().zip(outcomes).collect::<Vec<_>>()
        };
        let mut outcomes: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> =
                groups.values().map(|group| scope.spawn(move || send(group))).collect();
            threads
                .into_iter()
                .flat_map(|thread| thread.join().expect("sending does not panic"))
                .collect()
        });
        outcomes.sort_unstable_by_key(|(index, _)| *index);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    /// Takes a failure as a hint that the map is stale, and follows a `MOVED` and an `ASK`.
    /// Only a known primary is followed to, since only its number of replicas is known.
    fn follow(&self, request: &Request, outcome: &mut Outcome, deadline: BootInstant) {
        for _ in 0..2 {
            let Err(Failure { error, delivery }) = outcome else {
                return;
            };
            if error.is_transient() {
                self.stale.unpark();
            }
            let (address, mut route) = match delivery {
                Delivery::Moved(address) => (address, Route::Pool),
                Delivery::Ask(address) => (address, Route::Asking),
                Delivery::NotExecuted | Delivery::Unknown => return,
            };
            let Some(node) = self.map.lock().primary_at(address) else {
                return;
            };
            *outcome = node.send(slice::from_ref(request), &mut route, deadline).remove(0);
        }
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        self.stale.unpark();
    }
}

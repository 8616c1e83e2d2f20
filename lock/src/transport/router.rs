//! Sends each request to the primary that owns its slot, and keeps the map of slots current.
//!
//! Callers only read the map. A background thread refreshes it, at intervals and soon after any
//! failure, so that no caller waits for a silent node, and so that the first grant after an idle
//! hour knows of today's replicas.

use std::collections::HashMap;
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;
use std::{iter, slice, thread};

use parking_lot::Mutex;

use super::failure::{Delivery, Failure, Outcome};
use super::node::{Node, NodeId, Route, fail_all};
use super::request::Request;
use super::topology::{NodeRegistry, SlotMap, TopologyRefresher};
use crate::error::Error;
use crate::sys::clock::BootInstant;
use crate::sys::park::Parker;
use crate::sys::thread::Background;

/// The shortest time between two refreshes, however many requests fail.
const MIN_REFRESH_GAP: Duration = Duration::from_millis(50);
/// A slot that is moving can answer with `MOVED` and then with `ASK`.
const MAX_REDIRECTS: usize = 2;

/// The primaries of one server, Sentinel or Cluster deployment.
pub(crate) struct Router {
    map: Mutex<SlotMap>,
    refresher: Mutex<TopologyRefresher>,
    /// The background thread's. Unparking it asks for a refresh.
    refresh_soon: Parker,
}

impl Router {
    /// Until the first refresh, the map is the first address.
    pub(super) fn new(registry: NodeRegistry) -> Arc<Self> {
        let (refresher, map) = TopologyRefresher::new(registry);
        Arc::new(Self {
            map: Mutex::new(map),
            refresher: Mutex::new(refresher),
            refresh_soon: Parker::default(),
        })
    }

    /// Reads the topology, and refuses a wrong password or a server that evicts. A cluster's shards
    /// that were not asked for the topology are checked when they are first used.
    pub(super) fn make_first_contact(&self, deadline: BootInstant) -> Result<(), Error> {
        self.refresh(deadline)?;
        let primaries = self.primaries();
        // With Sentinel the refresh succeeds even if the primary itself has not answered.
        if let [primary] = &primaries[..]
            && primary.round_trip().is_none()
        {
            primary.query::<redis::Value>(&["HELLO", "2"], deadline)?;
        }
        primaries.iter().try_for_each(|primary| primary.check_eviction())
    }

    /// Starts the background thread, which ends when the router is dropped.
    pub(super) fn start_refreshing(self: &Arc<Self>) -> Result<(), Error> {
        let (router, parker) = (Arc::downgrade(self), self.refresh_soon.clone());
        Background::Topology.spawn(move || while refresh_when_due(&router, &parker).is_some() {})
    }

    /// A failure leaves the map as it was.
    fn refresh(&self, deadline: BootInstant) -> Result<(), Error> {
        let map = self.refresher.lock().refresh(deadline)?;
        *self.map.lock() = map;
        Ok(())
    }

    pub(super) fn owner(&self, slot: u16) -> Arc<Node> {
        Arc::clone(self.map.lock().owner(slot))
    }

    pub(super) fn primaries(&self) -> Vec<Arc<Node>> {
        self.map.lock().primaries().to_vec()
    }

    /// One outcome for each request, in order, by `deadline`.
    pub(crate) fn send(
        &self,
        requests: &[Request],
        route: Route,
        deadline: BootInstant,
    ) -> Vec<Outcome> {
        let Some((first, rest)) = requests.split_first() else {
            return Vec::new();
        };
        let map = self.map.lock();
        let node = Arc::clone(map.owner(first.slot()));
        let one_node = rest.iter().all(|request| Arc::ptr_eq(map.owner(request.slot()), &node));
        drop(map);
        let mut outcomes = if one_node {
            node.send(requests, route, deadline)
        } else {
            self.send_to_shards(requests, deadline)
        };
        for (request, outcome) in iter::zip(requests, &mut outcomes) {
            self.follow_redirects(request, outcome, deadline);
        }
        outcomes
    }

    /// Sends each shard its requests on a thread of its own, so that a silent one holds up no other.
    fn send_to_shards(&self, requests: &[Request], deadline: BootInstant) -> Vec<Outcome> {
        let mut shards: HashMap<NodeId, (Arc<Node>, Vec<usize>)> = HashMap::new();
        for (index, request) in requests.iter().enumerate() {
            let node = self.owner(request.slot());
            shards.entry(node.id()).or_insert((node, Vec::new())).1.push(index);
        }
        let (mut outcomes, mut started) = (Vec::with_capacity(requests.len()), Vec::new());
        for (node, indexes) in shards.into_values() {
            let part: Vec<_> = indexes.iter().map(|&index| requests[index].clone()).collect();
            let (sender, receiver) = mpsc::channel();
            let send = move || drop(sender.send(node.send(&part, Route::Shared, deadline)));
            started.push((indexes, Background::Shard.spawn(send).map(|()| receiver)));
        }
        for (indexes, thread) in started {
            let part = match thread {
                Ok(receiver) => receiver.recv().expect("sending does not panic"),
                Err(error) => fail_all(indexes.len(), Failure::not_executed(error)),
            };
            outcomes.extend(iter::zip(indexes, part));
        }
        outcomes.sort_unstable_by_key(|(index, _)| *index);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    /// Takes a failure as a hint that the map is stale, and follows a `MOVED` or an `ASK`.
    fn follow_redirects(&self, request: &Request, outcome: &mut Outcome, deadline: BootInstant) {
        for _ in 0..MAX_REDIRECTS {
            let Err(failure) = outcome else {
                return;
            };
            if failure.error().is_transient() {
                self.refresh_soon.unpark();
            }
            let (address, route) = match failure.delivery() {
                Delivery::Moved(address) => (address, Route::Shared),
                Delivery::Ask(address) => (address, Route::Asking),
                Delivery::NotExecuted | Delivery::Unknown => return,
            };
            // A write needs its primary's number of replicas, which is known only for those on the
            // map. Any other target waits for the refresh.
            let Some(node) = self.map.lock().primary_at(address) else {
                return;
            };
            *outcome = node.send(slice::from_ref(request), route, deadline).remove(0);
        }
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        self.refresh_soon.unpark();
    }
}

/// One round of the background thread. `None` once the router is gone. The thread holds the router
/// only while it works, so that the last client's drop frees it.
fn refresh_when_due(router: &Weak<Router>, parker: &Parker) -> Option<()> {
    let interval = router.upgrade()?.map.lock().refresh_interval();
    parker.park_until(BootInstant::after(interval));
    if let Err(error) = router.upgrade()?.refresh(BootInstant::NEVER) {
        tracing::debug!(%error, "cannot refresh the topology");
    }
    thread::sleep(MIN_REFRESH_GAP);
    Some(())
}

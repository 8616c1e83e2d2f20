//! Sends each request to the primary that owns its slot, and keeps the map of slots current.
//!
//! Callers only read the map. A background thread refreshes it, at intervals and soon after any
//! failure, so that no caller waits for a silent node.
//!
//! After a minute without locks the router is *idle*: it closes its connections and asks nothing. The next
//! request waits for a refresh, as a new client's does, and the stamp tells it what it has missed.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{iter, slice};

use super::parallel::in_parallel;
use super::refresher::TopologyRefresher;
use super::registry::NodeRegistry;
use super::slot_map::SlotMap;
use crate::base::{Backoff, Error};
use crate::connection::{
    Consistency, Delivery, DialTime, Failure, Node, NodeId, Outcome, Request, Route, fail_all,
};
use crate::observe::{Event, Log};
use crate::safety::{Freshness, IN_USE};
use crate::sys::sync::Mutex;
use crate::sys::{self, Background, BootInstant, LatestInstant, Parker, WakeGroup};

/// The shortest time between two refreshes, however many requests fail.
const MIN_REFRESH_GAP: Duration = Duration::from_millis(50);
/// With the renewer's watch every 250 ms, this makes one question a second.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(750);
/// A primary that has not answered for this long has not been asked, if the refresh is held up elsewhere.
const ASK_ASIDE_AFTER: Duration = Duration::from_millis(1100);
/// A slot that is moving can answer with `MOVED` and then with `ASK`.
const MAX_REDIRECTS: usize = 2;

/// The primaries of one server, Sentinel or Cluster deployment.
pub(crate) struct Router {
    map: Mutex<SlotMap>,
    refresher: Mutex<TopologyRefresher>,
    refresh_thread: Parker,
    /// When the last refresh began that made a map.
    last_refresh: LatestInstant,
    /// The last refresh that has failed, with the time of that.
    last_failure: Mutex<Option<(BootInstant, Error)>>,
    /// It stays set until a refresh has made a map.
    is_idle: AtomicBool,
    /// When it was made, or a request last found it idle.
    last_resumed: LatestInstant,
    /// Woken after each refresh.
    refreshed: WakeGroup,
    dial_time: Arc<DialTime>,
}

impl Router {
    /// Until the first refresh, the map is the first address.
    pub(super) fn new(registry: NodeRegistry) -> Arc<Self> {
        let dial_time = Arc::clone(&registry.access.dial_time);
        let (refresher, map) = TopologyRefresher::new(registry);
        let last_resumed = LatestInstant::default();
        last_resumed.advance(BootInstant::now());
        Arc::new(Self {
            last_failure: Mutex::default(),
            is_idle: AtomicBool::new(false),
            last_resumed,
            map: Mutex::new(map),
            refresher: Mutex::new(refresher),
            refresh_thread: Parker::default(),
            last_refresh: LatestInstant::default(),
            refreshed: WakeGroup::default(),
            dial_time,
        })
    }

    /// Reads the topology, and refuses a wrong password or a server that is not safe to lock on. A cluster's shards
    /// that were not asked for the topology are checked when they are first used.
    ///
    /// `deadline` is for a server that is near or silent. One that has shown itself to be far away gets
    /// the time that it needs, and the second try finds the connections of the first.
    pub(super) fn make_first_contact(&self, deadline: BootInstant) -> Result<(), Error> {
        let allowed = deadline.remaining();
        self.try_first_contact(deadline).or_else(|error| {
            match self.dial_time.needed_beyond(allowed) {
                Some(needed) if error.is_transient() => {
                    self.try_first_contact(BootInstant::after(needed))
                }
                _ => Err(error),
            }
        })
    }

    fn try_first_contact(&self, deadline: BootInstant) -> Result<(), Error> {
        self.refresh(deadline)?;
        let primaries = self.primaries();
        // With Sentinel the refresh succeeds even if the primary itself has not answered.
        if let [primary] = &primaries[..]
            && primary.round_trip().is_none()
        {
            primary.ping(deadline)?;
        }
        primaries.iter().try_for_each(|primary| primary.check_settings())
    }

    /// Starts the background thread, which ends when the router is dropped.
    pub(super) fn start_refreshing(self: &Arc<Self>) -> Result<(), Error> {
        let (router, parker) = (Arc::downgrade(self), self.refresh_thread.clone());
        let log = Log::default();
        Ok(Background::Topology
            .spawn(move || while refresh_when_due(&router, &parker, &log).is_some() {})?)
    }

    pub(super) fn refresh_soon(&self) {
        self.refresh_thread.unpark();
    }

    /// A failure leaves the map as it was.
    fn refresh(&self, deadline: BootInstant) -> Result<(), Error> {
        let start = BootInstant::now();
        let refreshed = self.refresher.lock().refresh(deadline).map(|map| {
            *self.map.lock() = map;
            self.last_refresh.advance(start);
            self.is_idle.store(false, SeqCst);
        });
        if let Err(error) = &refreshed {
            *self.last_failure.lock() = Some((BootInstant::now(), error.clone()));
        }
        self.refreshed.wake_all();
        refreshed
    }

    /// When the background thread is to refresh next. Makes the router idle if it has no use.
    fn next_refresh(&self) -> BootInstant {
        if self.is_in_use() {
            return Backoff::Fixed(self.map.lock().refresh_interval).next_try();
        }
        self.is_idle.store(true, SeqCst);
        self.refresher.lock().stop_watching();
        BootInstant::NEVER
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.last_resumed.get().elapsed() < IN_USE
            || self.primaries().iter().any(|primary| primary.replicas.is_in_use())
    }

    fn is_idle(&self) -> bool {
        self.is_idle.load(SeqCst)
    }

    /// Has an idle router refresh its map, before a request for `slot` goes by that.
    pub(super) fn resume(&self, slot: u16, deadline: BootInstant) -> Result<(), Error> {
        if !self.is_idle() {
            return Ok(());
        }
        let (asked, owner) = (BootInstant::now(), self.owner(slot));
        self.last_resumed.advance(asked);
        // The same refresh then checks its replicas.
        owner.replicas.record_use(asked);
        self.refresh_soon();
        let failure = || self.last_failure.lock().clone().filter(|(at, _)| *at >= asked);
        self.refreshed.wait_while(deadline, || self.is_idle() && failure().is_none());
        match failure() {
            _ if !self.is_idle() => Ok(()),
            Some((_, error)) => Err(error),
            None => Err(owner.dialer.timeout_error()),
        }
    }

    /// For a primary on which locks are held. Has its stamp read, which shows lost data, and the map
    /// refreshed, which shows that a slot has left.
    pub(super) fn keep_watch(&self, primary: &Arc<Node>) {
        let now = BootInstant::now();
        primary.replicas.record_use(now);
        primary.dialer.stamp.read_soon();
        if now - primary.last_answer.get().min(self.last_refresh.get()) >= ASK_AGAIN_AFTER {
            self.refresh_soon();
        }
        if now - primary.last_answer.get().max(primary.last_ping.get()) >= ASK_ASIDE_AFTER
            && !primary.is_pinged.swap(true, SeqCst)
        {
            primary.last_ping.advance(now);
            let (pinged, deadline) = (Arc::clone(primary), now + primary.dialer.config.patience());
            let spawned = Background::Worker.spawn(move || {
                let _silent = pinged.ping(deadline);
                pinged.is_pinged.store(false, SeqCst);
            });
            if spawned.is_err() {
                primary.is_pinged.store(false, SeqCst);
            }
        }
    }

    /// Waits for a refresh if the replica state of any of `nodes` is out of date, for half the time at most.
    pub(crate) fn await_replica_check<'a>(
        &self,
        nodes: impl IntoIterator<Item = &'a Node>,
        deadline: BootInstant,
    ) {
        let now = BootInstant::now();
        let mut stale = Vec::new();
        for node in nodes {
            if let Freshness::StaleSince(checked) = node.record_write(now) {
                stale.push((node, checked));
            }
        }
        let is_stale =
            || stale.iter().any(|(node, checked)| node.replicas.last_checked() == *checked);
        if is_stale() {
            self.refresh_soon();
            self.refreshed.wait_while(now + (deadline - now) / 2, is_stale);
        }
    }

    pub(super) fn owner(&self, slot: u16) -> Arc<Node> {
        Arc::clone(self.map.lock().owner(slot))
    }

    /// How long the owner of `slot` takes to answer, as far as that is known. An idle router must first
    /// connect, and so needs twice as many round trips.
    pub(super) fn round_trip(&self, slot: u16) -> Duration {
        let known = self.map.lock().owner(slot).round_trip();
        known.unwrap_or_else(|| self.dial_time.get()) * if self.is_idle() { 2 } else { 1 }
    }

    pub(super) fn primaries(&self) -> Vec<Arc<Node>> {
        self.map.lock().primaries.to_vec()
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
        if let Err(error) = self.resume(first.slot, deadline) {
            return fail_all(requests.len(), Failure::not_executed(error));
        }
        let map = self.map.lock();
        let node = Arc::clone(map.owner(first.slot));
        let one_node = rest.iter().all(|request| Arc::ptr_eq(map.owner(request.slot), &node));
        drop(map);
        let mut outcomes = if one_node {
            self.send_to(&node, requests, route, deadline)
        } else {
            self.send_to_shards(requests, deadline)
        };
        for (request, outcome) in iter::zip(requests, &mut outcomes) {
            self.follow_redirects(request, outcome, deadline);
        }
        outcomes
    }

    fn send_to(
        &self,
        node: &Node,
        requests: &[Request],
        route: Route,
        deadline: BootInstant,
    ) -> Vec<Outcome> {
        if needs_replicas(requests) {
            self.await_replica_check([node], deadline);
        }
        node.send(requests, route, deadline)
    }

    /// Sends each shard its requests on a thread of its own, so that a silent one holds up no other.
    fn send_to_shards(&self, requests: &[Request], deadline: BootInstant) -> Vec<Outcome> {
        let mut shards: HashMap<NodeId, (Arc<Node>, Vec<usize>)> = HashMap::new();
        for (index, request) in requests.iter().enumerate() {
            let node = self.owner(request.slot);
            shards.entry(node.id).or_insert((node, Vec::new())).1.push(index);
        }
        let shards: Vec<_> = shards.into_values().collect();
        let jobs = shards.iter().map(|(node, indexes)| {
            let part: Vec<_> = indexes.iter().map(|&index| requests[index].clone()).collect();
            let node = Arc::clone(node);
            move || node.send(&part, Route::Shared, deadline)
        });
        if needs_replicas(requests) {
            self.await_replica_check(shards.iter().map(|(node, _)| &**node), deadline);
        }
        // Each job ends by `deadline` by itself, so only one that has panicked gives an error here.
        let parts = in_parallel(jobs, BootInstant::NEVER);
        let mut outcomes = Vec::with_capacity(requests.len());
        for ((_, indexes), part) in iter::zip(shards, parts) {
            let part =
                part.unwrap_or_else(|error| fail_all(indexes.len(), Failure::unknown(error)));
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
            if failure.error.is_transient() {
                self.refresh_soon();
            }
            let (address, route) = match &failure.delivery {
                Delivery::Moved(address) => (address, Route::Shared),
                Delivery::Ask(address) => (address, Route::Asking),
                Delivery::NotExecuted | Delivery::KeysApart | Delivery::Unknown => return,
            };
            // A write needs its primary's number of replicas, which is known only for those on the
            // map. Any other target waits for the refresh.
            let Some(node) = self.map.lock().primary_at(address) else {
                return;
            };
            *outcome = self.send_to(&node, slice::from_ref(request), route, deadline).remove(0);
        }
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        self.refresh_soon();
    }
}

fn needs_replicas(requests: &[Request]) -> bool {
    requests.iter().any(|request| request.consistency != Consistency::None)
}

/// One round of the background thread. `None` once the router is gone. The thread holds the router
/// only while it works, so that the last client's drop frees it.
fn refresh_when_due(router: &Weak<Router>, parker: &Parker, log: &Log) -> Option<()> {
    let due = router.upgrade()?.next_refresh();
    parker.park_until(due);
    if let Err(error) = router.upgrade()?.refresh(BootInstant::NEVER) {
        log.record(Event::TopologyUnknown(error));
    }
    sys::sleep(MIN_REFRESH_GAP);
    Some(())
}

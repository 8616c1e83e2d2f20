//! Sends each request to the primary that owns its slot, and keeps that map current.

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::discovery::{Directory, Map, Scout};
use super::node::{Node, Via};
use super::request::{Failure, Fate, Outcome, Request};
use crate::clock::Moment;
use crate::error::Error;
use crate::signal::spawn;

/// The shortest time between two looks at the topology, however many requests fail.
const REST: Duration = Duration::from_millis(50);

pub(super) struct Router {
    view: Mutex<View>,
    scout: Mutex<Scout>,
}

struct View {
    map: Map,
    /// When the last look ended. `NEVER` while one is under way.
    seen: Moment,
}

impl Router {
    /// Until the first look, the map is the first address.
    pub(super) fn new(directory: Directory) -> Arc<Self> {
        let (scout, map) = Scout::new(directory);
        let view = Mutex::new(View {
            map,
            seen: Moment::NEVER,
        });
        Arc::new(Self {
            view,
            scout: Mutex::new(scout),
        })
    }

    /// Looks at the topology. A failure leaves the map as it was.
    pub(super) fn discover(&self, deadline: Moment) -> Result<(), Error> {
        let found = self.scout.lock().look(deadline);
        let mut view = self.view.lock();
        view.seen = Moment::now();
        view.map = found?;
        Ok(())
    }

    /// Looks again in the background, so that no caller waits for a silent node.
    fn refresh_after(self: &Arc<Self>, view: &mut View, age: Duration) {
        if view.seen.elapsed() >= age {
            view.seen = Moment::NEVER;
            let router = Arc::clone(self);
            let look = move || {
                if let Err(error) = router.discover(Moment::NEVER) {
                    tracing::debug!(%error, "cannot refresh the Redis topology");
                }
            };
            if spawn("lock-scout", look).is_err() {
                view.seen = Moment::now();
            }
        }
    }

    pub(super) fn node(self: &Arc<Self>, slot: u16) -> Arc<Node> {
        let mut view = self.view.lock();
        let shelf_life = view.map.shelf_life;
        self.refresh_after(&mut view, shelf_life);
        Arc::clone(view.map.owner(slot))
    }

    pub(super) fn primaries(&self) -> Vec<Arc<Node>> {
        self.view.lock().map.primaries.clone()
    }

    pub(super) fn send(
        self: &Arc<Self>,
        requests: &[Request],
        via: &mut Via,
        by: Moment,
    ) -> Vec<Outcome> {
        let Some((first, rest)) = requests.split_first() else {
            return Vec::new();
        };
        let node = self.node(first.slot);
        let one_node = rest.is_empty() || {
            let view = self.view.lock();
            rest.iter()
                .all(|request| Arc::ptr_eq(view.map.owner(request.slot), &node))
        };
        let mut outcomes = match one_node {
            true => node.send(requests, via, by),
            false => self.scatter(requests, by),
        };
        for (request, outcome) in requests.iter().zip(&mut outcomes) {
            self.follow(request, outcome, by);
        }
        outcomes
    }

    /// One pipeline for each node.
    fn scatter(self: &Arc<Self>, requests: &[Request], deadline: Moment) -> Vec<Outcome> {
        let mut groups: HashMap<u64, (Arc<Node>, Vec<usize>)> = HashMap::new();
        for (index, request) in requests.iter().enumerate() {
            let node = self.node(request.slot);
            groups
                .entry(node.id)
                .or_insert((node, Vec::new()))
                .1
                .push(index);
        }
        let mut outcomes = Vec::with_capacity(requests.len());
        for (node, indexes) in groups.into_values() {
            let group: Vec<_> = indexes
                .iter()
                .map(|&index| requests[index].clone())
                .collect();
            outcomes.extend(
                indexes
                    .into_iter()
                    .zip(node.send(&group, &mut Via::Pool, deadline)),
            );
        }
        outcomes.sort_unstable_by_key(|(index, _)| *index);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    /// Takes a failure as a hint that the map is stale, and follows a `MOVED` and an `ASK`.
    /// Only a known primary is followed to, since only its number of replicas is known.
    fn follow(self: &Arc<Self>, request: &Request, outcome: &mut Outcome, deadline: Moment) {
        for _ in 0..2 {
            let Err(Failure { error, fate }) = outcome else {
                return;
            };
            if error.is_transient() {
                self.refresh_after(&mut self.view.lock(), REST);
            }
            let (address, mut via) = match fate {
                Fate::Moved(address) => (address, Via::Pool),
                Fate::Ask(address) => (address, Via::Asking),
                Fate::NotRun | Fate::Unknown => return,
            };
            let mut primaries = self.primaries().into_iter();
            let Some(node) = primaries.find(|node| node.dialer.address == *address) else {
                return;
            };
            *outcome = node
                .send(slice::from_ref(request), &mut via, deadline)
                .remove(0);
        }
    }
}

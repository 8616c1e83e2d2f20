//! The local queue: the threads that share a client take turns at an exclusive lock, so that only one of them
//! waits in Redis.
//!
//! The first thread to arrive at a key gets its [`LeaderPermit`]. That *leader* goes to Redis, and
//! later arrivals park in a queue here. When Redis grants the lock, the lease takes over the permit.
//! When the lease is closed, by a release or by a loss, the permit is dropped, and that makes the
//! head of the queue the next leader and unparks it. So a thread that hangs with a lost lock holds
//! up nobody.
//!
//! A holder that is done within 2 ms of the grant does not release it, but *offers* it, which spares
//! two round trips. The head of the queue is unparked to take the offer. A thread that arrives
//! first takes it instead, since waking a thread takes longer than most critical sections. That is
//! unfair, but only for those 2 ms: after that the lease is released, and the head leads.
//!
//! Invariants, all kept under one mutex:
//!
//! - A key has a queue exactly as long as it has a leader, and it has at most one. Between the drop of
//!   one permit and the next leader's waking, that thread's state `Leader` stands for the permit.
//! - An offered lease is the one that owns the permit, and no thread runs under it.
//! - While a lease is offered the queue has a head, and that head is `Awake`. It takes the lease,
//!   or else releases it, even if it is leaving. So an offered lease is never forgotten.
//!
//! The lease is a type parameter because it owns the permit, and so cannot be named here.

#[cfg(test)]
mod models;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use crate::deadline::Deadline;
use crate::sys::clock::BootInstant;
use crate::sys::park::Parker;
use crate::sys::sync::Mutex;

/// While arriving threads keep taking the offers, the head of the queue checks this often by itself.
/// Unparking it for each offer would cost the holder more than a short section takes.
const RECHECK_INTERVAL: Duration = Duration::from_micros(200);
/// How many keys the map keeps room for when it is empty.
const IDLE_CAPACITY: usize = 64;

/// A lease, as far as the queue must know it.
pub(crate) trait Passable: Clone {
    /// Whether it is still held, was granted under 2 ms ago, and is right for a thread that asks for `ttl`.
    fn can_pass_to(&self, ttl: Duration) -> bool;
}

/// One client's queues, by key.
pub(crate) struct LocalQueues<L>(Arc<Queues<L>>);

/// What a [`LocalQueues`] and its permits share.
type Queues<L> = Mutex<HashMap<Arc<str>, KeyQueue<L>>>;

/// The threads that wait behind one key's leader or holder.
struct KeyQueue<L> {
    waiters: VecDeque<Arc<WaiterEntry>>,
    offer: Offer<L>,
}

/// What has become of the last offer, since the head of the queue last checked.
enum Offer<L> {
    None,
    Open(L),
    /// An arriving thread took it, and will probably offer it again in a moment.
    Taken,
}

/// One thread in a [`KeyQueue`].
struct WaiterEntry {
    ttl: Duration,
    /// Read and changed only under the mutex of the queues.
    state: Mutex<WaiterState>,
    parker: Parker,
}

/// What a queued thread knows, or will find when it checks.
#[derive(Clone, Copy, PartialEq)]
enum WaiterState {
    /// It checks only after it is unparked.
    Parked,
    /// It will check without another unpark: it has had one, or parks for [`RECHECK_INTERVAL`] only.
    Awake,
    /// It was taken off the queue, and the permit is its own.
    Leader,
    /// It was taken off the queue, because Redis has been failing since then.
    Outage(BootInstant),
}

/// What a thread finds when it arrives at a key.
pub(crate) enum Arrival<'a, L> {
    Leader(LeaderPermit<L>),
    Passed(L),
    /// The thread is to park, and to check when it wakes.
    Queued(LocalWaiter<'a, L>),
    /// Another thread is at the key, and this one has no time to wait.
    TimedOut,
}

/// What a queued thread finds when it checks. After the first three it is no longer queued.
pub(crate) enum Wakeup<L> {
    Leader(LeaderPermit<L>),
    Passed(L),
    /// Redis has been failing since then. The thread is to go there without a permit.
    Outage(BootInstant),
    /// An offer that this thread cannot use. It is to release the lease, which makes it the leader.
    StaleOffer(L),
    /// Nothing yet. The thread is to park for at most this long.
    Park(Duration),
}

impl<L: Passable> LocalQueues<L> {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(HashMap::new())))
    }

    /// Leads, takes an open offer, or joins the queue. `parker` is the calling thread's.
    pub(crate) fn arrive<'a>(
        &'a self,
        key: &'a Arc<str>,
        ttl: Duration,
        deadline: Deadline,
        parker: &Parker,
    ) -> Arrival<'a, L> {
        let mut queues = self.0.lock();
        let Some(queue) = queues.get_mut(key) else {
            queues
                .insert(Arc::clone(key), KeyQueue { waiters: VecDeque::new(), offer: Offer::None });
            return Arrival::Leader(self.permit(key));
        };
        if deadline.has_passed() {
            return Arrival::TimedOut;
        }
        match mem::replace(&mut queue.offer, Offer::Taken) {
            Offer::Open(lease) if lease.can_pass_to(ttl) => return Arrival::Passed(lease),
            not_taken => queue.offer = not_taken,
        }
        let state = Mutex::new(WaiterState::Parked);
        let entry = Arc::new(WaiterEntry { ttl, state, parker: parker.clone() });
        queue.waiters.push_back(Arc::clone(&entry));
        Arrival::Queued(LocalWaiter { queues: self, key, entry })
    }

    /// Offers a lease that was given the permit of `key`. On `false` the caller must release it.
    pub(crate) fn offer(&self, key: &str, lease: &L) -> bool {
        let mut queues = self.0.lock();
        let Some(queue) = queues.get_mut(key) else {
            return false;
        };
        // A lease gives up its permit only after it has ended. So if it can be passed, which takes
        // that it is held, this queue is still its own and not a later leader's.
        let Some(head) = queue.waiters.front().filter(|head| lease.can_pass_to(head.ttl)) else {
            return false;
        };
        let was = mem::replace(&mut *head.state.lock(), WaiterState::Awake);
        let to_unpark = (was == WaiterState::Parked).then(|| head.parker.clone());
        queue.offer = Offer::Open(lease.clone());
        drop(queues);
        if let Some(parker) = to_unpark {
            parker.unpark();
        }
        true
    }

    fn permit(&self, key: &Arc<str>) -> LeaderPermit<L> {
        LeaderPermit { queues: Arc::clone(&self.0), key: Arc::clone(key) }
    }
}

/// A thread's place in a local queue. The thread must check until it is out, or else leave.
pub(crate) struct LocalWaiter<'a, L> {
    queues: &'a LocalQueues<L>,
    key: &'a Arc<str>,
    entry: Arc<WaiterEntry>,
}

impl<L: Passable> LocalWaiter<'_, L> {
    /// Finds out why this thread woke, and takes what is there for it.
    pub(crate) fn check(&self) -> Wakeup<L> {
        let mut queues = self.queues.0.lock();
        let mut state = self.entry.state.lock();
        let queue = match *state {
            WaiterState::Leader => return Wakeup::Leader(self.queues.permit(self.key)),
            WaiterState::Outage(since) => return Wakeup::Outage(since),
            WaiterState::Parked | WaiterState::Awake => self.own_queue(&mut queues),
        };
        *state = WaiterState::Parked;
        match self.take_offer(queue) {
            Offer::None => Wakeup::Park(Duration::MAX),
            Offer::Taken => {
                *state = WaiterState::Awake;
                Wakeup::Park(RECHECK_INTERVAL)
            }
            Offer::Open(lease) if lease.can_pass_to(self.entry.ttl) => {
                queue.waiters.pop_front();
                Wakeup::Passed(lease)
            }
            Offer::Open(lease) => Wakeup::StaleOffer(lease),
        }
    }

    /// Gives up the wait. Returns a lease that was offered to this thread, which it must release.
    #[must_use]
    pub(crate) fn leave(self) -> Option<L> {
        let mut queues = self.queues.0.lock();
        let state = *self.entry.state.lock();
        match state {
            WaiterState::Outage(_) => None,
            WaiterState::Leader => {
                drop(queues);
                // The permit is this thread's by now, and dropping it makes the next one the leader.
                drop(self.queues.permit(self.key));
                None
            }
            WaiterState::Parked | WaiterState::Awake => {
                let queue = self.own_queue(&mut queues);
                let offer = self.take_offer(queue);
                queue.waiters.retain(|other| !Arc::ptr_eq(other, &self.entry));
                match offer {
                    Offer::Open(lease) => Some(lease),
                    Offer::None | Offer::Taken => None,
                }
            }
        }
    }

    fn own_queue<'q>(&self, queues: &'q mut HashMap<Arc<str>, KeyQueue<L>>) -> &'q mut KeyQueue<L> {
        queues.get_mut(self.key).expect("a queue is removed only when it has no waiters")
    }

    /// Offers are for the head of the queue. Any other thread finds none.
    fn take_offer(&self, queue: &mut KeyQueue<L>) -> Offer<L> {
        let is_head = queue.waiters.front().is_some_and(|head| Arc::ptr_eq(head, &self.entry));
        if is_head { mem::replace(&mut queue.offer, Offer::None) } else { Offer::None }
    }
}

/// The right to wait for a key in Redis, and to pass the lease on. Dropping it wakes the next thread.
pub(crate) struct LeaderPermit<L> {
    queues: Arc<Queues<L>>,
    key: Arc<str>,
}

impl<L> LeaderPermit<L> {
    /// Sends every queued thread to Redis, which has been failing `since` then. Each must give up by
    /// its own limit and with the true error, and not one after another behind this leader.
    pub(crate) fn report_outage(&self, since: BootInstant) {
        if let Some(queue) = self.queues.lock().get_mut(&self.key) {
            for waiter in queue.waiters.drain(..) {
                *waiter.state.lock() = WaiterState::Outage(since);
                waiter.parker.unpark();
            }
        }
    }
}

impl<L> Drop for LeaderPermit<L> {
    fn drop(&mut self) {
        let mut queues = self.queues.lock();
        let Some(queue) = queues.get_mut(&self.key) else {
            return;
        };
        // An offer that is still open is of the lease that had this permit, which was just lost.
        queue.offer = Offer::None;
        match queue.waiters.pop_front() {
            Some(next) => {
                *next.state.lock() = WaiterState::Leader;
                drop(queues);
                next.parker.unpark();
            }
            None => {
                queues.remove(&self.key);
                if queues.is_empty() {
                    queues.shrink_to(IDLE_CAPACITY);
                }
            }
        }
    }
}

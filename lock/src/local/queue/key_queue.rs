//! One local queue. Its methods run under the mutex of all the queues, so those that wake a thread only
//! return its parker.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use crate::base::Deadline;
use crate::sys::sync::Mutex;
use crate::sys::{BootInstant, Parker};

/// A lease, as far as the queue must know it.
pub(crate) trait Passable: Clone {
    /// Whether it is still held, was granted under 2 ms ago, and is right for a thread that asks for `ttl`.
    fn can_pass_to(&self, ttl: Duration) -> bool;

    /// Counts one more thread as a reader, unless the last one has left.
    fn add_reader(&self) -> bool;

    fn has_readers(&self) -> bool;
}

/// The threads that wait behind the leaders or holders of one key, in one mode.
pub(super) struct KeyQueue<L> {
    waiters: VecDeque<Arc<WaiterEntry<L>>>,
    /// How many of them have an offer.
    offers: usize,
    free_permits: u32,
    /// The latest read lease, until its last reader has left.
    shared: Option<L>,
}

/// One thread in a [`KeyQueue`].
pub(super) struct WaiterEntry<L> {
    pub(super) ttl: Duration,
    /// While the thread is queued, it is changed only under the mutex of the queues.
    state: Mutex<WaiterState<L>>,
    parker: Parker,
}

/// What a queued thread knows, or will find when it checks.
pub(super) enum WaiterState<L> {
    /// It checks only after it is unparked. In every other state it will check without another unpark.
    Parked,
    Offered(L),
    /// An arriving thread took its offer, and will probably offer the lease again in a moment.
    Overtaken,
    /// It has found that, and parks only briefly.
    Rechecking,
    /// It was taken off the queue, and a permit is its own.
    Leader,
    /// It was taken off the queue, and counts as a reader of this lease.
    Sharing(L),
    /// It was taken off the queue, because Redis has been failing since then.
    Outage(BootInstant),
}

impl<L> WaiterEntry<L> {
    pub(super) fn take_state(&self) -> WaiterState<L> {
        mem::replace(&mut *self.state.lock(), WaiterState::Parked)
    }

    fn wake_as(&self, state: WaiterState<L>) -> Parker {
        *self.state.lock() = state;
        self.parker.clone()
    }
}

impl<L> KeyQueue<L> {
    pub(super) fn new(permits: u32) -> Self {
        Self { waiters: VecDeque::new(), offers: 0, free_permits: permits, shared: None }
    }

    /// Whether it is as it was made, with all its `permits`.
    pub(super) fn is_unused(&self, permits: u32) -> bool {
        self.free_permits == permits && self.waiters.is_empty() && self.shared.is_none()
    }

    pub(super) fn take_permit(&mut self) -> bool {
        let is_free = self.free_permits > 0;
        self.free_permits -= u32::from(is_free);
        is_free
    }

    /// Makes the first thread that has no offer a leader, if there is one.
    pub(super) fn return_permit(&mut self) -> Option<Parker> {
        let next = self.waiters.remove(self.offers);
        self.free_permits += u32::from(next.is_none());
        next.map(|next| next.wake_as(WaiterState::Leader))
    }

    pub(super) fn push(&mut self, ttl: Duration, parker: &Parker) -> Arc<WaiterEntry<L>> {
        let state = Mutex::new(WaiterState::Parked);
        let entry = Arc::new(WaiterEntry { ttl, state, parker: parker.clone() });
        self.waiters.push_back(Arc::clone(&entry));
        entry
    }

    /// Gives the state that `entry` had. With an offer, that takes it off the queue.
    pub(super) fn check(&mut self, entry: &Arc<WaiterEntry<L>>) -> WaiterState<L> {
        let state = entry.take_state();
        match state {
            WaiterState::Offered(_) => self.remove(entry),
            WaiterState::Overtaken => *entry.state.lock() = WaiterState::Rechecking,
            _ => {}
        }
        state
    }

    /// Takes `entry` off the queue, and gives the state that it had.
    pub(super) fn leave(&mut self, entry: &Arc<WaiterEntry<L>>) -> WaiterState<L> {
        self.remove(entry);
        entry.take_state()
    }

    /// Takes off the queue all the threads that have no offer.
    pub(super) fn report_outage(&mut self, since: BootInstant) -> Vec<Parker> {
        let waiters = self.waiters.drain(self.offers..);
        waiters.map(|waiter| waiter.wake_as(WaiterState::Outage(since))).collect()
    }

    fn remove(&mut self, entry: &Arc<WaiterEntry<L>>) {
        if let Some(position) = self.waiters.iter().position(|other| Arc::ptr_eq(other, entry)) {
            self.waiters.remove(position);
            self.offers -= usize::from(position < self.offers);
        }
    }
}

impl<L: Passable> KeyQueue<L> {
    /// Offers `lease` to the first thread that has no offer. `None` if none can use it. Otherwise that
    /// thread's parker, if it needs an unpark.
    pub(super) fn offer(&mut self, lease: &L) -> Option<Option<Parker>> {
        // A lease gives up its permit only after it has ended. So if it can be passed, which takes that it is
        // held, this queue is still its own and not a later leader's.
        let next = self.waiters.get(self.offers).filter(|next| lease.can_pass_to(next.ttl))?;
        let was = mem::replace(&mut *next.state.lock(), WaiterState::Offered(lease.clone()));
        self.offers += 1;
        Some(matches!(was, WaiterState::Parked).then(|| next.parker.clone()))
    }

    /// For an arriving thread. It takes the last offer, so that those that are left stay at the front.
    pub(super) fn take_last_offer(&mut self, ttl: Duration) -> Option<L> {
        let mut state = self.waiters.get(self.offers.checked_sub(1)?)?.state.lock();
        match mem::replace(&mut *state, WaiterState::Overtaken) {
            WaiterState::Offered(lease) if lease.can_pass_to(ttl) => {
                self.offers -= 1;
                Some(lease)
            }
            not_taken => {
                *state = not_taken;
                None
            }
        }
    }

    /// Takes off the queue every thread that can read under `lease`.
    pub(super) fn share(&mut self, lease: &L) -> Vec<Parker> {
        let mut woken = Vec::new();
        self.waiters.retain(|waiter| {
            let joins = lease.can_pass_to(waiter.ttl) && lease.add_reader();
            if joins {
                woken.push(waiter.wake_as(WaiterState::Sharing(lease.clone())));
            }
            !joins
        });
        self.shared = Some(lease.clone());
        woken
    }

    /// For an arriving reader.
    pub(super) fn join_shared(&self, ttl: Duration, deadline: Deadline) -> Option<L> {
        let lease = self.shared.as_ref()?;
        (!deadline.has_passed() && lease.can_pass_to(ttl) && lease.add_reader())
            .then(|| lease.clone())
    }

    pub(super) fn stop_sharing(&mut self) {
        self.shared.take_if(|lease| !lease.has_readers());
    }
}

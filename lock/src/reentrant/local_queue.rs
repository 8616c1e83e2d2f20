//! Threads of one process take turns at a key: one is in Redis, and the rest wait in line here.
//!
//! For a moment after its grant, a lease goes from thread to thread with no round trip, to
//! whichever asks first. Then it is released, and the turn goes strictly to the head of the line.

use std::collections::VecDeque;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::clock::BootInstant;
use crate::error::Error;
use crate::lease::{self, Lease, WaitContext};
use crate::park::Parker;
use crate::protocol::Key;

/// How long other processes are kept waiting by passing.
const PASSING_WINDOW: Duration = Duration::from_millis(2);

/// While other threads keep beating it to the lease, the head of the line looks this often by
/// itself. Waking it for each offer would cost more than a short section.
const RECHECK_INTERVAL: Duration = Duration::from_micros(200);

/// A key has a line for as long as its `LeaderPermit` exists.
#[derive(Clone, Default)]
pub(super) struct LocalQueues(Arc<Mutex<HashMap<Arc<str>, KeyQueue>>>);

#[derive(Default)]
struct KeyQueue {
    waiters: VecDeque<Arc<LocalWaiter>>,
    /// A lease between two threads. While there is one, the head of the line is awake.
    offered_lease: Option<Arc<Lease>>,
    /// Whether a lease has been offered since the head of the line last looked.
    offered: bool,
}

struct LocalWaiter {
    ttl: Duration,
    /// Changed only under the mutex of `LocalQueues`.
    state: Mutex<State>,
    parker: Parker,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Parked,
    Notified,
    Leader,
    Outage(BootInstant),
}

pub(super) enum Admission {
    /// Go to Redis, and let the lease keep the turn.
    LeaderPermit(LeaderPermit),
    Passed(Arc<Lease>),
    /// Redis has been failing since then. Each thread finds out for itself, all at the same time.
    Outage(BootInstant),
    TimedOut,
}

fn can_pass(lease: &Lease, ttl: Duration) -> bool {
    lease.lease_options.ttl == ttl
        && lease.granted.elapsed() < PASSING_WINDOW
        && lease.deadline().is_ok()
}

impl LocalQueues {
    pub(super) fn enter(
        &self,
        key: &Key,
        ttl: Duration,
        context: &mut WaitContext,
    ) -> Result<Admission, Error> {
        let leader = || {
            Admission::LeaderPermit(LeaderPermit {
                local_queues: self.clone(),
                name: Arc::clone(key.name()),
            })
        };
        let mut queues = self.0.lock();
        let Some(queue) = queues.get_mut(key.name()) else {
            queues.insert(Arc::clone(key.name()), KeyQueue::default());
            return Ok(leader());
        };
        if context.is_over() {
            return Ok(Admission::TimedOut);
        }
        // Waking another thread would take longer than most critical sections.
        if let Some(lease) = queue.offered_lease.take_if(|lease| can_pass(lease, ttl)) {
            return Ok(Admission::Passed(lease));
        }
        let waiter = Arc::new(LocalWaiter {
            ttl,
            state: Mutex::new(State::Parked),
            parker: context.parker.clone(),
        });
        queue.waiters.push_back(Arc::clone(&waiter));
        drop(queues);

        let mut pause = Duration::MAX;
        loop {
            let slept = context.sleep(key.as_str(), pause);
            let mut queues = self.0.lock();
            let state = std::mem::replace(&mut *waiter.state.lock(), State::Parked);
            let queue = match (state, queues.get_mut(key.name())) {
                (State::Outage(since), _) => return slept.map(|()| Admission::Outage(since)),
                (State::Parked | State::Notified, Some(queue)) => queue,
                _ => {
                    drop(queues);
                    return Ok(leader()).and_then(|leader| slept.map(|()| leader));
                }
            };
            let is_head = queue.waiters.front().is_some_and(|head| Arc::ptr_eq(head, &waiter));
            let offered_lease = queue.offered_lease.take_if(|_| is_head);
            if let Some(lease) =
                offered_lease.as_ref().filter(|it| slept.is_ok() && can_pass(it, ttl))
            {
                queue.waiters.pop_front();
                return Ok(Admission::Passed(Arc::clone(lease)));
            }
            pause = Duration::MAX;
            if is_head && std::mem::take(&mut queue.offered) {
                (*waiter.state.lock(), pause) = (State::Notified, RECHECK_INTERVAL);
            }
            let leaving = slept.is_err() || (offered_lease.is_none() && context.is_over());
            if leaving {
                queue.waiters.retain(|other| !Arc::ptr_eq(other, &waiter));
            }
            drop(queues);
            if let Some(lease) = offered_lease {
                // Nobody is under it, so nobody has a loss to hear of. Its turn moves on.
                let _ = lease::release(slice::from_ref(&lease), true, context.request_deadline());
            }
            if leaving {
                return slept.map(|()| Admission::TimedOut);
            }
        }
    }

    /// Sends the whole line to Redis, so that each thread gives up by its own limit.
    pub(super) fn report_outage(&self, name: &str, since: BootInstant) {
        let mut queues = self.0.lock();
        for waiter in queues.get_mut(name).into_iter().flat_map(|queue| queue.waiters.drain(..)) {
            *waiter.state.lock() = State::Outage(since);
            waiter.parker.unpark();
        }
    }

    /// Offers a lease that has a turn to the other threads. If not taken up, it must be released.
    pub(super) fn pass(&self, lease: &Arc<Lease>) -> bool {
        let mut queues = self.0.lock();
        let Some(queue) = queues.get_mut(lease.key.name()) else {
            return false;
        };
        // A lease that is still held still has its turn, so this line is its own.
        let Some(head) = queue.waiters.front().filter(|head| can_pass(lease, head.ttl)) else {
            return false;
        };
        let asleep = std::mem::replace(&mut *head.state.lock(), State::Notified) == State::Parked;
        let parker = asleep.then(|| head.parker.clone());
        (queue.offered_lease, queue.offered) = (Some(Arc::clone(lease)), true);
        drop(queues);
        parker.inspect(|parker| parker.unpark());
        true
    }
}

/// The right to wait for a key in Redis and to hold it. Dropping it calls the next thread.
pub(super) struct LeaderPermit {
    local_queues: LocalQueues,
    name: Arc<str>,
}

impl Drop for LeaderPermit {
    fn drop(&mut self) {
        let mut queues = self.local_queues.0.lock();
        let Some(queue) = queues.get_mut(&self.name) else {
            return;
        };
        let _lost = queue.offered_lease.take();
        let next = queue.waiters.pop_front().inspect(|next| *next.state.lock() = State::Leader);
        if next.is_none() {
            queues.remove(&self.name);
            if queues.is_empty() {
                queues.shrink_to(64);
            }
        }
        drop(queues);
        next.inspect(|next| next.parker.unpark());
    }
}

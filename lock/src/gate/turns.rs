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

use crate::clock::Moment;
use crate::error::Error;
use crate::lease::{self, Lease, Patience};
use crate::protocol::Key;
use crate::signal::Bell;

/// How long other processes are kept waiting by passing.
const WINDOW: Duration = Duration::from_millis(2);

/// While other threads keep beating it to the lease, the head of the line looks this often by
/// itself. Waking it for each offer would cost more than a short section.
const GLANCE: Duration = Duration::from_micros(200);

/// A key has a line for as long as its `Turn` exists.
#[derive(Clone, Default)]
pub(super) struct Turns(Arc<Mutex<HashMap<Arc<str>, Line>>>);

#[derive(Default)]
struct Line {
    seats: VecDeque<Arc<Seat>>,
    /// A lease between two threads. While there is one, the head of the line is awake.
    spare: Option<Arc<Lease>>,
    /// Whether a lease has been offered since the head of the line last looked.
    offered: bool,
}

struct Seat {
    ttl: Duration,
    /// Changed only under the mutex of `Turns`.
    state: Mutex<State>,
    bell: Bell,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Asleep,
    Roused,
    Up,
    Outage(Moment),
}

pub(super) enum Admission {
    /// Go to Redis, and let the lease keep the turn.
    Turn(Turn),
    Passed(Arc<Lease>),
    /// Redis has been failing since then. Each thread finds out for itself, all at the same time.
    Outage(Moment),
    TimedOut,
}

fn suits(lease: &Lease, ttl: Duration) -> bool {
    lease.terms.ttl == ttl && lease.granted.elapsed() < WINDOW && lease.deadline().is_ok()
}

impl Turns {
    pub(super) fn enter(
        &self,
        key: &Key,
        ttl: Duration,
        patience: &mut Patience,
    ) -> Result<Admission, Error> {
        let turn = || Admission::Turn(Turn { turns: self.clone(), name: Arc::clone(key.name()) });
        let mut lines = self.0.lock();
        let Some(line) = lines.get_mut(key.name()) else {
            lines.insert(Arc::clone(key.name()), Line::default());
            return Ok(turn());
        };
        if patience.is_over() {
            return Ok(Admission::TimedOut);
        }
        // Waking another thread would take longer than most critical sections.
        if let Some(lease) = line.spare.take_if(|lease| suits(lease, ttl)) {
            return Ok(Admission::Passed(lease));
        }
        let seat =
            Arc::new(Seat { ttl, state: Mutex::new(State::Asleep), bell: patience.bell.clone() });
        line.seats.push_back(Arc::clone(&seat));
        drop(lines);

        let mut pause = Duration::MAX;
        loop {
            let slept = patience.sleep(key.as_str(), pause);
            let mut lines = self.0.lock();
            let state = std::mem::replace(&mut *seat.state.lock(), State::Asleep);
            let line = match (state, lines.get_mut(key.name())) {
                (State::Outage(since), _) => return slept.map(|()| Admission::Outage(since)),
                (State::Asleep | State::Roused, Some(line)) => line,
                _ => {
                    drop(lines);
                    return Ok(turn()).and_then(|turn| slept.map(|()| turn));
                }
            };
            let is_head = line.seats.front().is_some_and(|head| Arc::ptr_eq(head, &seat));
            let spare = line.spare.take_if(|_| is_head);
            if let Some(lease) = spare.as_ref().filter(|it| slept.is_ok() && suits(it, ttl)) {
                line.seats.pop_front();
                return Ok(Admission::Passed(Arc::clone(lease)));
            }
            pause = Duration::MAX;
            if is_head && std::mem::take(&mut line.offered) {
                (*seat.state.lock(), pause) = (State::Roused, GLANCE);
            }
            let leaving = slept.is_err() || (spare.is_none() && patience.is_over());
            if leaving {
                line.seats.retain(|other| !Arc::ptr_eq(other, &seat));
            }
            drop(lines);
            if let Some(lease) = spare {
                // Nobody is under it, so nobody has a loss to hear of. Its turn moves on.
                let _ = lease::release(slice::from_ref(&lease), true, patience.request_deadline());
            }
            if leaving {
                return slept.map(|()| Admission::TimedOut);
            }
        }
    }

    /// Sends the whole line to Redis, so that each thread gives up by its own limit.
    pub(super) fn report_outage(&self, name: &str, since: Moment) {
        let mut lines = self.0.lock();
        for seat in lines.get_mut(name).into_iter().flat_map(|line| line.seats.drain(..)) {
            *seat.state.lock() = State::Outage(since);
            seat.bell.ring();
        }
    }

    /// Offers a lease that has a turn to the other threads. If not taken up, it must be released.
    pub(super) fn pass(&self, lease: &Arc<Lease>) -> bool {
        let mut lines = self.0.lock();
        let Some(line) = lines.get_mut(lease.key.name()) else {
            return false;
        };
        // A lease that is still held still has its turn, so this line is its own.
        let Some(head) = line.seats.front().filter(|head| suits(lease, head.ttl)) else {
            return false;
        };
        let asleep = std::mem::replace(&mut *head.state.lock(), State::Roused) == State::Asleep;
        let bell = asleep.then(|| head.bell.clone());
        (line.spare, line.offered) = (Some(Arc::clone(lease)), true);
        drop(lines);
        bell.inspect(|bell| bell.ring());
        true
    }
}

/// The right to wait for a key in Redis and to hold it. Dropping it calls the next thread.
pub(super) struct Turn {
    turns: Turns,
    name: Arc<str>,
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut lines = self.turns.0.lock();
        let Some(line) = lines.get_mut(&self.name) else {
            return;
        };
        let _lost = line.spare.take();
        let next = line.seats.pop_front().inspect(|next| *next.state.lock() = State::Up);
        if next.is_none() {
            lines.remove(&self.name);
            if lines.is_empty() {
                lines.shrink_to(64);
            }
        }
        drop(lines);
        next.inspect(|next| next.bell.ring());
    }
}

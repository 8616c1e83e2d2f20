//! Shared writes: a caller uses an idle connection itself, and callers that find none are
//! written together by whichever of them is next. No thread stands between a caller and a socket.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, PoisonError};

use parking_lot::Mutex;

use super::request::{Delivery, Outcome, Request};
use crate::clock::BootInstant;

/// Up to this many callers get a lane each: riding would cost them more in wake-ups than it saves.
const FEW: usize = 6;

#[derive(Default)]
pub(super) struct Combiner {
    traffic: Mutex<WriteQueue>,
    callers: AtomicUsize,
}

/// Counts as a caller while it lives.
pub(super) struct Caller<'a> {
    combiner: &'a Combiner,
    /// How many lanes a crowd may use.
    crowd_limit: usize,
}

#[derive(Default)]
struct WriteQueue {
    busy: usize,
    waiting: VecDeque<Arc<PendingCall>>,
}

/// A caller that found every lane busy.
pub(super) struct PendingCall {
    pub(super) requests: Vec<Request>,
    deadline: BootInstant,
    state: Mutex<State>,
    stop: Arc<WakeGroup>,
}

enum State {
    Waiting,
    Writer,
    Answered(Vec<Outcome>),
}

/// Where riders sleep together. `std`'s condvar wakes them all in one system call.
#[derive(Default)]
struct WakeGroup(std::sync::Mutex<()>, Condvar);

impl WakeGroup {
    fn wake_all(&self) {
        drop(self.0.lock());
        self.1.notify_all();
    }
}

pub(super) enum Role<'a> {
    /// The caller has a connection's worth of the server to itself, and takes the others along.
    Writer(WritePermit<'a>),
    Answered(Vec<Outcome>),
    TimedOut(Delivery),
}

impl Combiner {
    pub(super) fn arrive(&self, crowd_limit: usize) -> Caller<'_> {
        self.callers.fetch_add(1, Relaxed);
        Caller { combiner: self, crowd_limit }
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        self.combiner.callers.fetch_sub(1, Relaxed);
    }
}

impl Caller<'_> {
    fn limit(&self) -> usize {
        match self.combiner.callers.load(Relaxed) <= FEW {
            true => self.crowd_limit.max(FEW),
            false => self.crowd_limit,
        }
    }

    pub(super) fn join(&self, requests: &[Request], deadline: BootInstant) -> Role<'_> {
        let mut traffic = self.combiner.traffic.lock();
        if traffic.busy < self.limit() {
            traffic.busy += 1;
            return Role::Writer(WritePermit(self));
        }
        // The first in line will drive, and is woken alone.
        let stop = traffic.waiting.iter().skip(1).next_back().map(|last| Arc::clone(&last.stop));
        let (requests, state) = (requests.to_vec(), Mutex::new(State::Waiting));
        let call =
            Arc::new(PendingCall { requests, deadline, state, stop: stop.unwrap_or_default() });
        traffic.waiting.push_back(Arc::clone(&call));
        drop(traffic);
        loop {
            let late = call.sleep();
            // A lane changes hands under this mutex, so a rider that leaves cannot be given one.
            let leaving = late.then(|| self.combiner.traffic.lock());
            match (mem::replace(&mut *call.state.lock(), State::Waiting), leaving) {
                (State::Answered(outcomes), _) => return Role::Answered(outcomes),
                (State::Writer, _) => return Role::Writer(WritePermit(self)),
                (State::Waiting, None) => {}
                (State::Waiting, Some(mut traffic)) => {
                    let place = traffic.waiting.iter().position(|it| Arc::ptr_eq(it, &call));
                    let unsent = place.and_then(|place| traffic.waiting.remove(place));
                    return Role::TimedOut(
                        unsent.map_or(Delivery::Unknown, |_| Delivery::NotExecuted),
                    );
                }
            }
        }
    }
}

impl PendingCall {
    /// Returns whether the deadline came first.
    fn sleep(&self) -> bool {
        let WakeGroup(mutex, condvar) = &*self.stop;
        let guard = mutex.lock().unwrap_or_else(PoisonError::into_inner);
        let waiting = |(): &mut ()| matches!(*self.state.lock(), State::Waiting);
        let slept = condvar.wait_timeout_while(guard, self.deadline.remaining(), waiting);
        slept.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}

/// Gives each rider its share of `outcomes`, which are in the riders' order.
pub(super) fn answer(pending: &[Arc<PendingCall>], mut outcomes: impl Iterator<Item = Outcome>) {
    for together in pending.chunk_by(|a, b| Arc::ptr_eq(&a.stop, &b.stop)) {
        for call in together {
            *call.state.lock() =
                State::Answered(outcomes.by_ref().take(call.requests.len()).collect());
        }
        together[0].stop.wake_all();
    }
}

/// Goes to the first waiting caller when dropped.
pub(super) struct WritePermit<'a>(&'a Caller<'a>);

impl WritePermit<'_> {
    /// Those who wait. Riders share the driver's `deadline`, so one that has far more time is
    /// left for the next lane.
    pub(super) fn take_pending(&self, deadline: BootInstant) -> Vec<Arc<PendingCall>> {
        let mut traffic = self.0.combiner.traffic.lock();
        if traffic.waiting.is_empty() {
            return Vec::new();
        }
        let latest = BootInstant::after(deadline.remaining() * 4);
        let (pending, left): (Vec<_>, Vec<_>) =
            traffic.waiting.drain(..).partition(|call| call.deadline <= latest);
        traffic.waiting.extend(left);
        pending
    }
}

impl Drop for WritePermit<'_> {
    fn drop(&mut self) {
        let mut traffic = self.0.combiner.traffic.lock();
        let within_limit = traffic.busy <= self.0.limit();
        match traffic.waiting.pop_front_if(|_| within_limit) {
            Some(next) => {
                *next.state.lock() = State::Writer;
                drop(traffic);
                next.stop.wake_all();
            }
            None => traffic.busy -= 1,
        }
    }
}

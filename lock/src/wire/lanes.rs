//! Shared writes: a caller uses an idle connection itself, and callers that find none are
//! written together by whichever of them is next. No thread stands between a caller and a socket.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, PoisonError};

use parking_lot::Mutex;

use super::request::{Fate, Outcome, Request};
use crate::clock::Moment;

/// Up to this many callers get a lane each: riding would cost them more in wake-ups than it saves.
const FEW: usize = 6;

#[derive(Default)]
pub(super) struct Lanes {
    traffic: Mutex<Traffic>,
    callers: AtomicUsize,
}

/// Counts as a caller while it lives.
pub(super) struct Caller<'a> {
    lanes: &'a Lanes,
    /// How many lanes a crowd may use.
    crowd_limit: usize,
}

#[derive(Default)]
struct Traffic {
    busy: usize,
    waiting: VecDeque<Arc<Rider>>,
}

/// A caller that found every lane busy.
pub(super) struct Rider {
    pub(super) requests: Vec<Request>,
    deadline: Moment,
    state: Mutex<State>,
    stop: Arc<Stop>,
}

enum State {
    Waiting,
    Driving,
    Answered(Vec<Outcome>),
}

/// Where riders sleep together. `std`'s condvar wakes them all in one system call.
#[derive(Default)]
struct Stop(std::sync::Mutex<()>, Condvar);

impl Stop {
    fn wake_all(&self) {
        drop(self.0.lock());
        self.1.notify_all();
    }
}

pub(super) enum Boarding<'a> {
    /// The caller has a connection's worth of the server to itself, and takes the others along.
    Drive(Lane<'a>),
    Answered(Vec<Outcome>),
    TimedOut(Fate),
}

impl Lanes {
    pub(super) fn arrive(&self, crowd_limit: usize) -> Caller<'_> {
        self.callers.fetch_add(1, Relaxed);
        Caller { lanes: self, crowd_limit }
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        self.lanes.callers.fetch_sub(1, Relaxed);
    }
}

impl Caller<'_> {
    fn limit(&self) -> usize {
        match self.lanes.callers.load(Relaxed) <= FEW {
            true => self.crowd_limit.max(FEW),
            false => self.crowd_limit,
        }
    }

    pub(super) fn board(&self, requests: &[Request], deadline: Moment) -> Boarding<'_> {
        let mut traffic = self.lanes.traffic.lock();
        if traffic.busy < self.limit() {
            traffic.busy += 1;
            return Boarding::Drive(Lane(self));
        }
        // The first in line will drive, and is woken alone.
        let stop = traffic.waiting.iter().skip(1).next_back().map(|last| Arc::clone(&last.stop));
        let (requests, state) = (requests.to_vec(), Mutex::new(State::Waiting));
        let rider = Arc::new(Rider { requests, deadline, state, stop: stop.unwrap_or_default() });
        traffic.waiting.push_back(Arc::clone(&rider));
        drop(traffic);
        loop {
            let late = rider.sleep();
            // A lane changes hands under this mutex, so a rider that leaves cannot be given one.
            let leaving = late.then(|| self.lanes.traffic.lock());
            match (mem::replace(&mut *rider.state.lock(), State::Waiting), leaving) {
                (State::Answered(outcomes), _) => return Boarding::Answered(outcomes),
                (State::Driving, _) => return Boarding::Drive(Lane(self)),
                (State::Waiting, None) => {}
                (State::Waiting, Some(mut traffic)) => {
                    let place = traffic.waiting.iter().position(|it| Arc::ptr_eq(it, &rider));
                    let unsent = place.and_then(|place| traffic.waiting.remove(place));
                    return Boarding::TimedOut(unsent.map_or(Fate::Unknown, |_| Fate::NotRun));
                }
            }
        }
    }
}

impl Rider {
    /// Returns whether the deadline came first.
    fn sleep(&self) -> bool {
        let Stop(mutex, condvar) = &*self.stop;
        let guard = mutex.lock().unwrap_or_else(PoisonError::into_inner);
        let waiting = |(): &mut ()| matches!(*self.state.lock(), State::Waiting);
        let slept = condvar.wait_timeout_while(guard, self.deadline.remaining(), waiting);
        slept.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}

/// Gives each rider its share of `outcomes`, which are in the riders' order.
pub(super) fn answer(riders: &[Arc<Rider>], mut outcomes: impl Iterator<Item = Outcome>) {
    for together in riders.chunk_by(|a, b| Arc::ptr_eq(&a.stop, &b.stop)) {
        for rider in together {
            *rider.state.lock() =
                State::Answered(outcomes.by_ref().take(rider.requests.len()).collect());
        }
        together[0].stop.wake_all();
    }
}

/// Goes to the first waiting caller when dropped.
pub(super) struct Lane<'a>(&'a Caller<'a>);

impl Lane<'_> {
    /// Those who wait. Riders share the driver's `deadline`, so one that has far more time is
    /// left for the next lane.
    pub(super) fn pick_up(&self, deadline: Moment) -> Vec<Arc<Rider>> {
        let mut traffic = self.0.lanes.traffic.lock();
        if traffic.waiting.is_empty() {
            return Vec::new();
        }
        let latest = Moment::after(deadline.remaining() * 4);
        let (riders, left): (Vec<_>, Vec<_>) =
            traffic.waiting.drain(..).partition(|rider| rider.deadline <= latest);
        traffic.waiting.extend(left);
        riders
    }
}

impl Drop for Lane<'_> {
    fn drop(&mut self) {
        let mut traffic = self.0.lanes.traffic.lock();
        let within_limit = traffic.busy <= self.0.limit();
        match traffic.waiting.pop_front_if(|_| within_limit) {
            Some(next) => {
                *next.state.lock() = State::Driving;
                drop(traffic);
                next.stop.wake_all();
            }
            None => traffic.busy -= 1,
        }
    }
}

//! Shared writes: a caller uses an idle connection itself, and callers that find none are
//! written together by whichever of them is next. No thread stands between a caller and a socket.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;

use super::request::{Fate, Outcome, Request};
use crate::clock::Moment;
use crate::signal::Bell;

#[derive(Default)]
pub(super) struct Lanes(Mutex<Traffic>);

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
    bell: Bell,
}

enum State {
    Waiting,
    Driving,
    Answered(Vec<Outcome>),
}

pub(super) enum Boarding<'a> {
    /// The caller has a connection's worth of the server to itself, and takes the others along.
    Drive(Lane<'a>),
    Answered(Vec<Outcome>),
    TimedOut(Fate),
}

impl Lanes {
    pub(super) fn board(&self, requests: &[Request], limit: usize, by: Moment) -> Boarding<'_> {
        let mut traffic = self.0.lock();
        if traffic.busy < limit {
            traffic.busy += 1;
            return Boarding::Drive(Lane(self));
        }
        let (requests, state) = (requests.to_vec(), Mutex::new(State::Waiting));
        let rider = Arc::new(Rider {
            requests,
            deadline: by,
            state,
            bell: Bell::mine_for_replies(),
        });
        traffic.waiting.push_back(Arc::clone(&rider));
        drop(traffic);
        loop {
            rider.bell.sleep_until(by);
            // A lane changes hands under this mutex, so a rider that leaves cannot be given one.
            let leaving = by.has_passed().then(|| self.0.lock());
            match (
                mem::replace(&mut *rider.state.lock(), State::Waiting),
                leaving,
            ) {
                (State::Answered(outcomes), _) => return Boarding::Answered(outcomes),
                (State::Driving, _) => return Boarding::Drive(Lane(self)),
                (State::Waiting, None) => {}
                (State::Waiting, Some(mut traffic)) => {
                    let place = traffic
                        .waiting
                        .iter()
                        .position(|it| Arc::ptr_eq(it, &rider));
                    let unsent = place.and_then(|place| traffic.waiting.remove(place));
                    return Boarding::TimedOut(unsent.map_or(Fate::Unknown, |_| Fate::NotRun));
                }
            }
        }
    }
}

impl Rider {
    pub(super) fn answer(&self, outcomes: Vec<Outcome>) {
        *self.state.lock() = State::Answered(outcomes);
        self.bell.ring();
    }
}

/// Goes to the first waiting caller when dropped.
pub(super) struct Lane<'a>(&'a Lanes);

impl Lane<'_> {
    /// Those who wait, and whether the caller is the only one using the server. Riders share the
    /// driver's `deadline`, so one that has far more time waits for the next lane.
    pub(super) fn pick_up(&self, deadline: Moment) -> (Vec<Arc<Rider>>, bool) {
        let latest = Moment::after(deadline.remaining() * 4);
        let mut traffic = self.0.0.lock();
        let alone = traffic.busy == 1 && traffic.waiting.is_empty();
        let (riders, left): (Vec<_>, Vec<_>) = traffic
            .waiting
            .drain(..)
            .partition(|rider| rider.deadline <= latest);
        traffic.waiting.extend(left);
        (riders, alone)
    }
}

impl Drop for Lane<'_> {
    fn drop(&mut self) {
        let mut traffic = self.0.0.lock();
        match traffic.waiting.pop_front() {
            Some(next) => {
                *next.state.lock() = State::Driving;
                drop(traffic);
                next.bell.ring();
            }
            None => traffic.busy -= 1,
        }
    }
}

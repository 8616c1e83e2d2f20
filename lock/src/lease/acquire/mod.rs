//! The one way to a lease: take a free lock, or else join its queue, poll, and be handed it.
//!
//! A token joins once. After any doubt it is released and a new one joins, so a message that comes
//! late can only be about a token that nobody will enter with.

mod sleep;
mod take;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::listener::Ticket;
use super::release::{self, Stub};
use super::{Backoff, Engine, Lease, Patience, Terms};
use crate::clock::Moment;
use crate::error::{Error, ErrorKind};
use crate::protocol::{self, Answer, Key, Occupant, Snapshot, Step};
use crate::wire::{Assurance, Fate};

/// How long a key may lack an expiry and still be a lock, as between `SETNX` and `EXPIRE`.
const DATA_AFTER: Duration = Duration::from_millis(200);
/// The first pause of a waiter that will be sent a message.
const LISTENING_PAUSE: Duration = Duration::from_millis(64);
/// How long a call that has failed spends on leaving the queue, before the keeper takes over.
const LEAVING: Duration = Duration::from_millis(250);

/// From this place in the queue on, polls are rarer.
const DISTANT: u32 = 32;
/// When a token whose request got no answer is released once more.
const LATE: Duration = Duration::from_secs(1);

pub(crate) struct Waiter<'a, 'p> {
    engine: &'a Arc<Engine>,
    key: &'a Key,
    terms: Terms,
    patience: &'a mut Patience<'p>,
    place: Option<Place>,
    /// Tokens that Redis may have, and that nobody will use.
    strays: Vec<Stub>,
    backoff: Backoff,
    data_since: Option<Moment>,
    rest: Rest,
}

struct Place {
    ticket: Ticket,
    /// When the last request was sent that found it in line. Any hand-over is later.
    seen: Moment,
    rank: Option<u32>,
}

/// Where a waiter is in Java's `wait()`.
#[derive(Clone, Copy, PartialEq)]
enum Rest {
    Awake,
    Until(Moment),
    TimedOut,
}

enum Progress {
    Granted(Vec<Arc<Lease>>),
    Again,
}

impl<'a, 'p> Waiter<'a, 'p> {
    pub(crate) fn new(
        engine: &'a Arc<Engine>,
        key: &'a Key,
        terms: Terms,
        patience: &'a mut Patience<'p>,
    ) -> Self {
        let backoff = Backoff::new(terms.ttl);
        Self {
            engine,
            key,
            terms,
            patience,
            place: None,
            strays: Vec::new(),
            backoff,
            data_since: None,
            rest: Rest::Awake,
        }
    }

    /// Gets the first of `keys`, which is this waiter's, and those right after it that are free.
    pub(crate) fn acquire(mut self, keys: &[Key]) -> Result<Vec<Arc<Lease>>, Error> {
        if keys.len() == 1 && *self.engine.contended.lock() == Some(self.key.slot) {
            return self.persist();
        }
        let sent = Moment::now();
        match self.take(keys) {
            Ok(Progress::Granted(leases)) => return Ok(leases),
            Ok(Progress::Again) => {}
            Err(error) => self.patience.endure(error, sent, Duration::ZERO)?,
        }
        self.persist()
    }

    fn persist(&mut self) -> Result<Vec<Arc<Lease>>, Error> {
        loop {
            let sent = Moment::now();
            match self.step() {
                Ok(Progress::Granted(leases)) => return Ok(leases),
                Ok(Progress::Again) => {}
                Err(error) => self.patience.endure(error, sent, self.backoff.pause())?,
            }
        }
    }

    fn step(&mut self) -> Result<Progress, Error> {
        if let Some(lease) = self.accept_message() {
            return Ok(Progress::Granted(vec![lease]));
        }
        self.sweep(self.deadline())?;
        self.wake_if_due()?;

        let (token, step) = match &self.place {
            Some(place) => (Arc::clone(&place.ticket.token), Step::Poll),
            None if self.patience.is_over() || self.engine.wire.is_quorum() => {
                (self.token(), Step::Try)
            }
            None => (self.token(), Step::Join),
        };
        // A message that came after the holder had left would free what `min_hold` must keep.
        let listens = step != Step::Try && self.terms.min_hold.is_none();
        let channel = if listens { self.channel() } else { String::new() };
        let sent = Moment::now();
        if step != Step::Poll {
            let ticket = self.ticket(Arc::clone(&token));
            self.place = Some(Place { ticket, seen: sent, rank: None });
        }
        let request = protocol::acquire(self.key, &token, self.terms.grant(), &channel, step);
        let answer = match self.engine.wire.call(&request, self.deadline()) {
            Ok(reply) => Answer::of(reply)?,
            Err(failure) => {
                match step {
                    Step::Poll => {}
                    _ if failure.fate == Fate::Unknown => {
                        self.expect_late(self.key, &token);
                        self.leave();
                    }
                    _ => self.place = None,
                }
                return Err(failure.error);
            }
        };
        if !matches!(answer, Answer::Granted) {
            self.patience.silent_since = None;
        }
        self.follow(answer, step, sent, !channel.is_empty())
    }

    fn follow(
        &mut self,
        answer: Answer,
        step: Step,
        sent: Moment,
        listening: bool,
    ) -> Result<Progress, Error> {
        let data_since = self.data_since.take();
        if step == Step::Try && !matches!(answer, Answer::Granted) {
            // A quorum's minority may have said yes.
            if self.engine.wire.is_quorum() { self.leave() } else { self.place = None }
        }
        if step == Step::Join {
            let queued = matches!(answer, Answer::Busy { .. });
            *self.engine.contended.lock() = queued.then_some(self.key.slot);
        }
        match answer {
            Answer::Granted => {
                self.check_in_time(sent).inspect_err(|_| self.leave())?;
                return Ok(Progress::Granted(Vec::from_iter(self.enter(sent))));
            }
            Answer::Gone => self.leave(),
            Answer::Mismatch(by) => {
                let mode = self.terms.mode;
                let message = format!("asked for as {mode}, but {by}; all its users must agree");
                return Err(Error::of(ErrorKind::Usage, message));
            }
            Answer::Data => {
                self.leave();
                if self.data_since.insert(data_since.unwrap_or(sent)).elapsed() >= DATA_AFTER {
                    let message = "this key has no expiry, so it holds data and is not a lock; \
                                   lock another key, such as one that starts with \"lock:\"";
                    return Err(Error::of(ErrorKind::Usage, message));
                }
                self.patience.doze(Moment::after(DATA_AFTER / 8))?;
            }
            Answer::Busy { by, .. } if self.patience.is_over() => return Err(busy(&by)),
            Answer::Busy { by, left, place: rank } => {
                if let Some(place) = &mut self.place {
                    place.seen = sent;
                    if rank.is_some() && matches!(self.rest, Rest::Until(_)) {
                        self.rest = Rest::Awake;
                    }
                    if mem::replace(&mut place.rank, rank) != rank && !listening {
                        // A queue that moves will soon reach this waiter.
                        self.backoff.next = Backoff::FIRST * (rank.unwrap_or(0) + 1);
                    }
                }
                let asleep = self.place.is_some() && rank.is_none();
                let left = if asleep { Duration::MAX } else { left + Backoff::FIRST };
                self.pause(listening && !matches!(by, Occupant::Foreign), left)?;
            }
        }
        Ok(Progress::Again)
    }

    /// Sleeps until the next poll, a message, or the holder's expiry in `left`.
    fn pause(&mut self, expects_message: bool, left: Duration) -> Result<(), Error> {
        // Before the pause, so that contenders for a quorum do not block each other's next try.
        self.sweep(self.deadline())?;
        if expects_message {
            self.backoff.next = self.backoff.next.max(LISTENING_PAUSE);
        }
        let distant =
            expects_message && self.place.as_ref().is_some_and(|it| it.rank >= Some(DISTANT));
        let pause =
            if distant { Backoff::distant(self.terms.ttl).pause() } else { self.backoff.pause() }
                .min(left);
        match (&self.place, self.rest) {
            (Some(_), Rest::Until(until)) => self.patience.doze(Moment::after(pause).min(until)),
            _ => self.patience.sleep(self.key.as_str(), pause),
        }
    }

    /// Enters on a message alone where that is safe. Otherwise the next poll claims the lock.
    fn accept_message(&mut self) -> Option<Arc<Lease>> {
        let place = self.place.as_ref()?;
        let (node, seen, ttl) = (place.ticket.take_message()?, place.seen, self.terms.ttl);
        let safe = !self.terms.is_timed() && seen.elapsed() < ttl / 3 && node.grants_alone(ttl);
        safe.then(|| self.enter(seen))?
    }

    fn enter(&mut self, sent: Moment) -> Option<Arc<Lease>> {
        let Place { ticket, .. } = self.place.take()?;
        self.patience.silent_since = None;
        let token = Arc::clone(&ticket.token);
        let lease = Lease::begin(self.engine, self.key, token, self.terms, sent, true);
        // Otherwise the listener would take a message that comes late for a grant that nobody wants.
        lease.keep(ticket);
        Some(lease)
    }

    fn leave(&mut self) {
        let token = self.place.take().map(|place| Arc::clone(&place.ticket.token));
        self.strays.extend(token.map(|token| Stub::stray(self.key, token, self.terms)));
    }

    /// A request that got no answer may still be on its way, and arrive after its own clean-up.
    fn expect_late(&self, key: &Key, token: &Arc<str>) {
        let stub = Stub::stray(key, Arc::clone(token), self.terms);
        self.engine.keeper.release_at(self.engine, stub, Moment::after(LATE));
    }

    /// A grant counts from when it was asked for, and one that is mostly used up is no use.
    fn check_in_time(&self, sent: Moment) -> Result<(), Error> {
        match sent.elapsed() {
            took if took < self.terms.ttl * 2 / 3 => Ok(()),
            took => Err(Error::of(
                ErrorKind::Unavailable,
                format!("Redis took {took:.0?} to grant it, too much of the ttl; raise the ttl"),
            )),
        }
    }

    fn sweep(&mut self, deadline: Moment) -> Result<(), Error> {
        release::send(self.engine, &mut self.strays, deadline)
    }

    fn deadline(&self) -> Moment {
        self.patience.request_deadline()
    }

    fn token(&self) -> Arc<str> {
        self.engine.mint.token(self.terms.mode, self.terms.ttl)
    }

    fn ticket(&self, token: Arc<str>) -> Ticket {
        self.engine.listeners.ticket(token, &self.patience.bell)
    }

    fn channel(&self) -> String {
        self.engine.listeners.channel(self.engine, self.key.slot)
    }
}

/// Leaves the queue before the call returns, unless Redis is already known to be silent.
impl Drop for Waiter<'_, '_> {
    fn drop(&mut self) {
        self.leave();
        if self.patience.silent_since.is_none() {
            let _ = self.sweep(Moment::after(LEAVING));
        }
        for stub in self.strays.drain(..) {
            self.engine.keeper.release_later(self.engine, stub);
        }
    }
}

fn busy(by: &Occupant) -> Error {
    Error::of(ErrorKind::Busy, format!("busy: {by}"))
}

/// The error for a wait that ran out behind another thread: `Busy` only if Redis could grant.
pub(crate) fn describe_holder(
    engine: &Engine,
    key: &Key,
    ttl: Duration,
    deadline: Moment,
) -> Error {
    let query = Snapshot::query(key, 1).assured(Assurance::Grant(ttl));
    let snapshot = engine.wire.call(&query, deadline).map_err(Error::from);
    match snapshot.and_then(Snapshot::of) {
        Ok(Snapshot { left: -2, .. }) => {
            Error::of(ErrorKind::Busy, "busy: another thread of this process is taking it")
        }
        Ok(Snapshot { value, .. }) => busy(&Occupant::of(&value)),
        Err(error) => error,
    }
}

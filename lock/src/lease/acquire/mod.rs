//! The one way to a lease: take a free lock, or else join its queue, poll, and be handed it.
//!
//! A token joins once. After any doubt it is released and a new one joins, so a message that comes
//! late can only be about a token that nobody will enter with.

mod fast_path;
mod sleep;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::release::{self, PendingRelease};
use super::subscriber::GrantReceiver;
use super::{Backoff, ClientShared, Lease, LeaseOptions, WaitContext};
use crate::clock::BootInstant;
use crate::error::{Error, ErrorKind};
use crate::protocol::{self, Answer, Key, KeyValue, Snapshot, Step};
use crate::transport::{Consistency, Delivery};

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
    client_shared: &'a Arc<ClientShared>,
    key: &'a Key,
    lease_options: LeaseOptions,
    context: &'a mut WaitContext<'p>,
    place: Option<QueueEntry>,
    /// Tokens that Redis may have, and that nobody will use.
    orphans: Vec<PendingRelease>,
    backoff: Backoff,
    data_since: Option<BootInstant>,
    rest: SleepState,
}

struct QueueEntry {
    receiver: GrantReceiver,
    /// When the last request was sent that found it in line. Any hand-over is later.
    seen: BootInstant,
    rank: Option<u32>,
}

/// Where a waiter is in Java's `wait()`.
#[derive(Clone, Copy, PartialEq)]
enum SleepState {
    Awake,
    Until(BootInstant),
    TimedOut,
}

enum Progress {
    Granted(Vec<Arc<Lease>>),
    Again,
}

impl<'a, 'p> Waiter<'a, 'p> {
    pub(crate) fn new(
        client_shared: &'a Arc<ClientShared>,
        key: &'a Key,
        lease_options: LeaseOptions,
        context: &'a mut WaitContext<'p>,
    ) -> Self {
        let backoff = Backoff::new(lease_options.ttl);
        Self {
            client_shared,
            key,
            lease_options,
            context,
            place: None,
            orphans: Vec::new(),
            backoff,
            data_since: None,
            rest: SleepState::Awake,
        }
    }

    /// Gets the first of `keys`, which is this waiter's, and those right after it that are free.
    pub(crate) fn acquire(mut self, keys: &[Key]) -> Result<Vec<Arc<Lease>>, Error> {
        if keys.len() == 1 && *self.client_shared.contended.lock() == Some(self.key.slot) {
            return self.run();
        }
        let sent = BootInstant::now();
        match self.take(keys) {
            Ok(Progress::Granted(leases)) => return Ok(leases),
            Ok(Progress::Again) => {}
            Err(error) => self.context.back_off_or_fail(error, sent, Duration::ZERO)?,
        }
        self.run()
    }

    fn run(&mut self) -> Result<Vec<Arc<Lease>>, Error> {
        loop {
            let sent = BootInstant::now();
            match self.step() {
                Ok(Progress::Granted(leases)) => return Ok(leases),
                Ok(Progress::Again) => {}
                Err(error) => self.context.back_off_or_fail(error, sent, self.backoff.pause())?,
            }
        }
    }

    fn step(&mut self) -> Result<Progress, Error> {
        if let Some(lease) = self.accept_message() {
            return Ok(Progress::Granted(vec![lease]));
        }
        self.release_orphans(self.deadline())?;
        self.wake_if_due()?;

        let (token, step) = match &self.place {
            Some(place) => (Arc::clone(&place.receiver.token), Step::Poll),
            None if self.context.is_over() || self.client_shared.transport.is_quorum() => {
                (self.token(), Step::Try)
            }
            None => (self.token(), Step::Join),
        };
        // A message that came after the holder had left would free what `min_hold` must keep.
        let listens = step != Step::Try && self.lease_options.min_hold.is_none();
        let channel = if listens { self.channel() } else { String::new() };
        let sent = BootInstant::now();
        if step != Step::Poll {
            let receiver = self.receiver(Arc::clone(&token));
            self.place = Some(QueueEntry { receiver, seen: sent, rank: None });
        }
        let request =
            protocol::acquire(self.key, &token, self.lease_options.grant(), &channel, step);
        let answer = match self.client_shared.transport.call(&request, self.deadline()) {
            Ok(reply) => Answer::of(reply)?,
            Err(failure) => {
                match step {
                    Step::Poll => {}
                    _ if failure.delivery == Delivery::Unknown => {
                        self.expect_late(self.key, &token);
                        self.leave();
                    }
                    _ => self.place = None,
                }
                return Err(failure.error);
            }
        };
        if !matches!(answer, Answer::Granted) {
            self.context.failing_since = None;
        }
        self.follow(answer, step, sent, !channel.is_empty())
    }

    fn follow(
        &mut self,
        answer: Answer,
        step: Step,
        sent: BootInstant,
        listening: bool,
    ) -> Result<Progress, Error> {
        let data_since = self.data_since.take();
        if step == Step::Try && !matches!(answer, Answer::Granted) {
            // A quorum's minority may have said yes.
            if self.client_shared.transport.is_quorum() { self.leave() } else { self.place = None }
        }
        if step == Step::Join {
            let queued = matches!(answer, Answer::Busy { .. });
            *self.client_shared.contended.lock() = queued.then_some(self.key.slot);
        }
        match answer {
            Answer::Granted => {
                self.check_in_time(sent).inspect_err(|_| self.leave())?;
                return Ok(Progress::Granted(Vec::from_iter(self.enter(sent))));
            }
            Answer::Gone => self.leave(),
            Answer::Mismatch(by) => {
                let mode = self.lease_options.mode;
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
                self.context.park_until(BootInstant::after(DATA_AFTER / 8))?;
            }
            Answer::Busy { by, .. } if self.context.is_over() => return Err(busy(&by)),
            Answer::Busy { by, left, place: rank } => {
                if let Some(place) = &mut self.place {
                    place.seen = sent;
                    if rank.is_some() && matches!(self.rest, SleepState::Until(_)) {
                        self.rest = SleepState::Awake;
                    }
                    if mem::replace(&mut place.rank, rank) != rank && !listening {
                        // A queue that moves will soon reach this waiter.
                        self.backoff.next = Backoff::FIRST * (rank.unwrap_or(0) + 1);
                    }
                }
                let asleep = self.place.is_some() && rank.is_none();
                let left = if asleep { Duration::MAX } else { left + Backoff::FIRST };
                self.pause(listening && !matches!(by, KeyValue::Foreign), left)?;
            }
        }
        Ok(Progress::Again)
    }

    /// Sleeps until the next poll, a message, or the holder's expiry in `left`.
    fn pause(&mut self, expects_message: bool, left: Duration) -> Result<(), Error> {
        // Before the pause, so that contenders for a quorum do not block each other's next try.
        self.release_orphans(self.deadline())?;
        if expects_message {
            self.backoff.next = self.backoff.next.max(LISTENING_PAUSE);
        }
        let distant =
            expects_message && self.place.as_ref().is_some_and(|it| it.rank >= Some(DISTANT));
        let pause = if distant {
            Backoff::distant(self.lease_options.ttl).pause()
        } else {
            self.backoff.pause()
        }
        .min(left);
        match (&self.place, self.rest) {
            (Some(_), SleepState::Until(until)) => {
                self.context.park_until(BootInstant::after(pause).min(until))
            }
            _ => self.context.sleep(self.key.as_str(), pause),
        }
    }

    /// Enters on a message alone where that is safe. Otherwise the next poll claims the lock.
    fn accept_message(&mut self) -> Option<Arc<Lease>> {
        let place = self.place.as_ref()?;
        let (node, seen, ttl) =
            (place.receiver.take_message()?, place.seen, self.lease_options.ttl);
        let safe = !self.lease_options.has_hold_limits()
            && seen.elapsed() < ttl / 3
            && node.grants_alone(ttl);
        safe.then(|| self.enter(seen))?
    }

    fn enter(&mut self, sent: BootInstant) -> Option<Arc<Lease>> {
        let QueueEntry { receiver, .. } = self.place.take()?;
        self.context.failing_since = None;
        let token = Arc::clone(&receiver.token);
        let lease =
            Lease::begin(self.client_shared, self.key, token, self.lease_options, sent, true);
        // Otherwise the listener would take a message that comes late for a grant that nobody wants.
        lease.keep(receiver);
        Some(lease)
    }

    fn leave(&mut self) {
        let token = self.place.take().map(|place| Arc::clone(&place.receiver.token));
        self.orphans
            .extend(token.map(|token| PendingRelease::orphan(self.key, token, self.lease_options)));
    }

    /// A request that got no answer may still be on its way, and arrive after its own clean-up.
    fn expect_late(&self, key: &Key, token: &Arc<str>) {
        let pending = PendingRelease::orphan(key, Arc::clone(token), self.lease_options);
        self.client_shared.renewer.release_at(
            self.client_shared,
            pending,
            BootInstant::after(LATE),
        );
    }

    /// A grant counts from when it was asked for, and one that is mostly used up is no use.
    fn check_in_time(&self, sent: BootInstant) -> Result<(), Error> {
        match sent.elapsed() {
            took if took < self.lease_options.ttl * 2 / 3 => Ok(()),
            took => Err(Error::of(
                ErrorKind::Unavailable,
                format!("Redis took {took:.0?} to grant it, too much of the ttl; raise the ttl"),
            )),
        }
    }

    fn release_orphans(&mut self, deadline: BootInstant) -> Result<(), Error> {
        release::send(self.client_shared, &mut self.orphans, deadline)
    }

    fn deadline(&self) -> BootInstant {
        self.context.request_deadline()
    }

    fn token(&self) -> Arc<str> {
        self.client_shared.tokens.token(self.lease_options.mode, self.lease_options.ttl)
    }

    fn receiver(&self, token: Arc<str>) -> GrantReceiver {
        self.client_shared.subscribers.receiver(token, &self.context.parker)
    }

    fn channel(&self) -> String {
        self.client_shared.subscribers.channel(self.client_shared, self.key.slot)
    }
}

/// Leaves the queue before the call returns, unless Redis is already known to be silent.
impl Drop for Waiter<'_, '_> {
    fn drop(&mut self) {
        self.leave();
        if self.context.failing_since.is_none() {
            let _ = self.release_orphans(BootInstant::after(LEAVING));
        }
        for pending in self.orphans.drain(..) {
            self.client_shared.renewer.release_later(self.client_shared, pending);
        }
    }
}

fn busy(by: &KeyValue) -> Error {
    Error::of(ErrorKind::Busy, format!("busy: {by}"))
}

/// The error for a wait that ran out behind another thread: `Busy` only if Redis could grant.
pub(crate) fn describe_holder(
    client_shared: &ClientShared,
    key: &Key,
    ttl: Duration,
    deadline: BootInstant,
) -> Error {
    let query = Snapshot::query(key, 1).with_consistency(Consistency::Grant(ttl));
    let snapshot = client_shared.transport.call(&query, deadline).map_err(Error::from);
    match snapshot.and_then(Snapshot::of) {
        Ok(Snapshot { left: -2, .. }) => {
            Error::of(ErrorKind::Busy, "busy: another thread of this process is taking it")
        }
        Ok(Snapshot { value, .. }) => busy(&KeyValue::of(&value)),
        Err(error) => error,
    }
}

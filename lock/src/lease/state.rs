//! A lease as its holder knows it: held until a deadline on the holder's own clock, then over.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use super::keeper::Booking;
use super::{Engine, Terms};
use crate::clock::Moment;
use crate::error::{Error, ErrorKind};
use crate::protocol::Key;
use crate::signal::Beacon;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Released,
    /// No renewal was confirmed in time.
    Expired,
    /// `max_hold` ran out.
    Limit,
    /// Redis no longer has the token.
    Taken,
    /// Its thread ended, or its process forked, and the guard was left behind.
    Abandoned,
}

impl Ending {
    const ALL: [Self; 5] =
        [Self::Released, Self::Expired, Self::Limit, Self::Taken, Self::Abandoned];

    pub(crate) fn error(self, key: &Key) -> Error {
        let cause = match self {
            Self::Released => "this hold has ended",
            Self::Expired => {
                "lost: no renewal got through within the ttl, because Redis was out of reach or \
                 this process was paused; a longer ttl rides out more"
            }
            Self::Limit => "lost: it was held for longer than max_hold",
            Self::Taken => {
                "lost: its key was deleted or overwritten, by a forced unlock, by Redis losing its \
                 data, or by code that keeps data at the lock's own key"
            }
            Self::Abandoned => "lost: its thread has ended, or it is the parent process's",
        };
        Error::new(ErrorKind::Lost, key.as_str(), cause)
    }
}

pub(crate) struct Lease {
    pub(crate) engine: Arc<Engine>,
    pub(crate) key: Key,
    pub(crate) token: Arc<str>,
    pub(crate) terms: Terms,
    /// When the grant arrived here, which is after Redis made it.
    pub(crate) granted: Moment,
    /// Where `max_hold` ends it.
    pub(super) limit: Moment,
    /// Whether it was waited for, so that others probably wait too.
    pub(super) contended: bool,
    /// The deadline, or an index into `Ending::ALL`. In one word, so that a renewal and a loss
    /// cannot both win: whoever has once seen it lost never sees it held.
    state: AtomicU64,
    /// Lit a moment after the state ends.
    pub(crate) over: Beacon,
    pub(super) booking: Mutex<Option<Booking>>,
    belongings: Mutex<Vec<Box<dyn Any + Send>>>,
}

/// Leaves room for the two clocks to run at different rates, and for Redis's rounding.
fn deadline(sent: Moment, length: Duration) -> Moment {
    sent + length.saturating_sub(length / 100 + Duration::from_millis(2))
}

impl Lease {
    /// Starts a lease that Redis granted no earlier than `sent`, and has it renewed.
    pub(super) fn begin(
        engine: &Arc<Engine>,
        key: &Key,
        token: Arc<str>,
        terms: Terms,
        sent: Moment,
        contended: bool,
    ) -> Arc<Self> {
        let lease = Arc::new(Self {
            engine: Arc::clone(engine),
            key: key.clone(),
            token,
            terms,
            granted: Moment::now(),
            limit: terms.max_hold.map_or(Moment::NEVER, |max_hold| sent + max_hold),
            contended,
            state: AtomicU64::new(deadline(sent, terms.ttl).0),
            over: Beacon::default(),
            booking: Mutex::default(),
            belongings: Mutex::default(),
        });
        engine.stats.held.add(1);
        engine.keeper.renew_after(&lease, sent);
        lease
    }

    /// The deadline, or why there is none. It takes no lock, and latches an expiry.
    #[inline]
    pub(crate) fn deadline(&self) -> Result<Moment, Ending> {
        if self.engine.is_inherited() {
            return Err(Ending::Abandoned);
        }
        loop {
            let state = self.state.load(SeqCst);
            if state < Ending::ALL.len() as u64 {
                return Err(Ending::ALL[state as usize]);
            }
            if !Moment(state).has_passed() {
                return Ok(Moment(state));
            }
            let at_limit = Moment(state) + self.terms.ttl / 10 >= self.limit;
            let ending = if at_limit { Ending::Limit } else { Ending::Expired };
            let _ = self.state.compare_exchange(state, ending as u64, SeqCst, SeqCst);
        }
    }

    /// Replaces the state of a lease that is still held.
    fn advance(&self, next: impl Fn(Moment) -> u64) -> Result<Moment, Ending> {
        loop {
            let deadline = self.deadline()?;
            if self.state.compare_exchange(deadline.0, next(deadline), SeqCst, SeqCst).is_ok() {
                return Ok(deadline);
            }
        }
    }

    /// Takes in a confirmed renewal. One that comes after the deadline changes nothing.
    pub(super) fn extend(&self, sent: Moment, length: Duration) {
        let _ = self.advance(|current| current.max(deadline(sent, length)).0);
    }

    /// Ends the lease here, and gives the deadline that it had, or how it ended before.
    pub(super) fn end(&self, ending: Ending) -> Result<Moment, Ending> {
        self.advance(|_| ending as u64)
    }

    /// Ends the lease for a cause other than its release, and lets everyone know.
    pub(crate) fn lose(&self, ending: Ending) {
        let ending = self.end(ending).err().unwrap_or(ending);
        if ending != Ending::Released && !self.engine.is_inherited() {
            self.close(ending);
        }
    }

    /// Stops renewal, wakes watchers and drops the belongings. Only the first call does anything.
    pub(super) fn close(&self, ending: Ending) {
        let mut belongings = self.belongings.lock();
        if self.over.is_lit() {
            return;
        }
        self.over.light();
        let dropped = std::mem::take(&mut *belongings);
        drop(belongings);
        self.engine.keeper.forget(self);
        self.engine.stats.held.decrement();
        if ending != Ending::Released {
            self.engine.stats.lost.add(1);
            tracing::warn!("{}", ending.error(&self.key));
        }
        drop(dropped);
    }

    /// Keeps `belonging` until the lease is over, however that comes about.
    pub(crate) fn keep(&self, belonging: impl Any + Send) {
        let mut belongings = self.belongings.lock();
        if !self.over.is_lit() {
            belongings.reserve_exact(1);
            belongings.push(Box::new(belonging));
        }
    }

    /// Drops a belonging before its time.
    pub(crate) fn discard<T: Any>(&self) {
        let discarded: Vec<_> = self.belongings.lock().extract_if(.., |it| it.is::<T>()).collect();
        drop(discarded);
    }
}

//! A lease as its holder knows it: held until a deadline on the holder's own clock, then over.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use super::renewer::TimerId;
use super::{ClientShared, LeaseOptions};
use crate::clock::BootInstant;
use crate::error::{Error, ErrorKind};
use crate::park::Latch;
use crate::protocol::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EndReason {
    Released,
    /// No renewal was confirmed in time.
    Expired,
    /// `max_hold` ran out.
    Limit,
    /// Redis no longer has the token.
    KeyGone,
    /// Its thread ended, or its process forked, and the guard was left behind.
    Abandoned,
}

impl EndReason {
    const ALL: [Self; 5] =
        [Self::Released, Self::Expired, Self::Limit, Self::KeyGone, Self::Abandoned];

    pub(crate) fn error(self, key: &Key) -> Error {
        let cause = match self {
            Self::Released => "this hold has ended",
            Self::Expired => {
                "lost: no renewal got through within the ttl, because Redis was out of reach or \
                 this process was paused; a longer ttl rides out more"
            }
            Self::Limit => "lost: it was held for longer than max_hold",
            Self::KeyGone => {
                "lost: its key was deleted or overwritten, by a forced unlock, by Redis losing its \
                 data, or by code that keeps data at the lock's own key"
            }
            Self::Abandoned => "lost: its thread has ended, or it is the parent process's",
        };
        Error::new(ErrorKind::Lost, key.as_str(), cause)
    }
}

pub(crate) struct Lease {
    pub(crate) client_shared: Arc<ClientShared>,
    pub(crate) key: Key,
    pub(crate) token: Arc<str>,
    pub(crate) lease_options: LeaseOptions,
    /// When the grant arrived here, which is after Redis made it.
    pub(crate) granted: BootInstant,
    /// Where `max_hold` ends it.
    pub(super) limit: BootInstant,
    /// Whether it was waited for, so that others probably wait too.
    pub(super) contended: bool,
    /// The deadline, or an index into `EndReason::ALL`. In one word, so that a renewal and a loss
    /// cannot both win: whoever has once seen it lost never sees it held.
    state: AtomicU64,
    /// Lit a moment after the state ends.
    pub(crate) over: Latch,
    pub(super) timer: Mutex<Option<TimerId>>,
    resources: Mutex<Vec<Box<dyn Any + Send>>>,
}

/// Leaves room for the two clocks to run at different rates, and for Redis's rounding.
fn deadline(sent: BootInstant, length: Duration) -> BootInstant {
    sent + length.saturating_sub(length / 100 + Duration::from_millis(2))
}

impl Lease {
    /// Starts a lease that Redis granted no earlier than `sent`, and has it renewed.
    pub(super) fn begin(
        client_shared: &Arc<ClientShared>,
        key: &Key,
        token: Arc<str>,
        lease_options: LeaseOptions,
        sent: BootInstant,
        contended: bool,
    ) -> Arc<Self> {
        let lease = Arc::new(Self {
            client_shared: Arc::clone(client_shared),
            key: key.clone(),
            token,
            lease_options,
            granted: BootInstant::now(),
            limit: lease_options.max_hold.map_or(BootInstant::NEVER, |max_hold| sent + max_hold),
            contended,
            state: AtomicU64::new(deadline(sent, lease_options.ttl).0),
            over: Latch::default(),
            timer: Mutex::default(),
            resources: Mutex::default(),
        });
        client_shared.stats.held.add(1);
        client_shared.renewer.renew_after(&lease, sent);
        lease
    }

    /// The deadline, or why there is none. It takes no lock, and latches an expiry.
    #[inline]
    pub(crate) fn deadline(&self) -> Result<BootInstant, EndReason> {
        if self.client_shared.is_forked() {
            return Err(EndReason::Abandoned);
        }
        loop {
            let state = self.state.load(SeqCst);
            if state < EndReason::ALL.len() as u64 {
                return Err(EndReason::ALL[state as usize]);
            }
            if !BootInstant(state).has_passed() {
                return Ok(BootInstant(state));
            }
            let at_limit = BootInstant(state) + self.lease_options.ttl / 10 >= self.limit;
            let reason = if at_limit { EndReason::Limit } else { EndReason::Expired };
            let _ = self.state.compare_exchange(state, reason as u64, SeqCst, SeqCst);
        }
    }

    /// Replaces the state of a lease that is still held.
    fn advance(&self, next: impl Fn(BootInstant) -> u64) -> Result<BootInstant, EndReason> {
        loop {
            let deadline = self.deadline()?;
            if self.state.compare_exchange(deadline.0, next(deadline), SeqCst, SeqCst).is_ok() {
                return Ok(deadline);
            }
        }
    }

    /// Takes in a confirmed renewal. One that comes after the deadline changes nothing.
    pub(super) fn extend(&self, sent: BootInstant, length: Duration) {
        let _ = self.advance(|current| current.max(deadline(sent, length)).0);
    }

    /// Ends the lease here, and gives the deadline that it had, or how it ended before.
    pub(super) fn end(&self, reason: EndReason) -> Result<BootInstant, EndReason> {
        self.advance(|_| reason as u64)
    }

    /// Ends the lease for a cause other than its release, and lets everyone know.
    pub(crate) fn lose(&self, reason: EndReason) {
        let reason = self.end(reason).err().unwrap_or(reason);
        if reason != EndReason::Released && !self.client_shared.is_forked() {
            self.close(reason);
        }
    }

    /// Stops renewal, wakes watchers and drops the belongings. Only the first call does anything.
    pub(super) fn close(&self, reason: EndReason) {
        let mut resources = self.resources.lock();
        if self.over.is_set() {
            return;
        }
        self.over.set();
        let dropped = std::mem::take(&mut *resources);
        drop(resources);
        self.client_shared.renewer.forget(self);
        self.client_shared.stats.held.decrement();
        if reason != EndReason::Released {
            self.client_shared.stats.lost.add(1);
            tracing::warn!("{}", reason.error(&self.key));
        }
        drop(dropped);
    }

    /// Keeps `resource` until the lease is over, however that comes about.
    pub(crate) fn keep(&self, resource: impl Any + Send) {
        let mut resources = self.resources.lock();
        if !self.over.is_set() {
            resources.reserve_exact(1);
            resources.push(Box::new(resource));
        }
    }

    /// Drops a belonging before its time.
    pub(crate) fn discard<T: Any>(&self) {
        let discarded: Vec<_> = self.resources.lock().extract_if(.., |it| it.is::<T>()).collect();
        drop(discarded);
    }
}

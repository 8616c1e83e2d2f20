//! One lease, from its grant until it is closed.
//!
//! A lease stops in two steps. It *ends* when its [state](super::state) does, and from then on no
//! holder sees it held. It is *closed* afterwards: its renewal is cancelled, watchers are woken, and
//! the leader's permit that it owns is dropped, which wakes the next thread in the local queue.
//!
//! - A release ends the lease, sends Redis the release, and only then closes it. So the next thread
//!   does not ask Redis while this lease is still there.
//! - A lost lease is closed by the renewer, whose timer for it is due by its deadline, or by a thread
//!   that sends a request for it first. `is_held` and `check` only read the state, and close nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::basis::Basis;
use super::local_queue::{LeaderPermit, Passable};
use super::pending_release::{PendingRelease, Usage};
use super::receiver::GrantReceiver;
use super::schedule::Timer;
use super::state::{EndReason, LeaseState};
use crate::options::LeaseOptions;
use crate::protocol::{Key, Token};
use crate::stats::{Counters, Stat};
use crate::sys::clock::{BootInstant, saturating_nanos};
use crate::sys::fork::ForkGuard;
use crate::sys::park::{Latch, LatchSubscription, Parker};

/// For how long after its grant a lease may be passed from thread to thread. It bounds how long
/// that keeps other processes waiting.
const PASSING_WINDOW: Duration = Duration::from_millis(2);

/// One grant of one key by Redis. Several threads may use it, one after another.
pub(crate) struct Lease {
    key: Key,
    token: Token,
    options: LeaseOptions,
    /// When the grant arrived here, which is after Redis made it.
    granted: BootInstant,
    /// Where `max_hold` ends it.
    limit: BootInstant,
    /// What its release will need to know.
    usage: Usage,
    state: LeaseState,
    /// In nanoseconds. It is the `ttl`, or less while the lease rests on an excuse.
    trusted_length: AtomicU64,
    /// `None` once it is closed.
    resources: Mutex<Option<Resources>>,
    closed: Latch,
    stats: Arc<Counters>,
    fork_guard: ForkGuard,
}

/// What a lease owns until it is closed.
struct Resources {
    /// Its next renewal.
    timer: Option<Timer<Arc<Lease>>>,
    permit: Option<LeaderPermit<Arc<Lease>>>,
    /// Keeps the token wanted. A lease that was claimed by a poll can still get the message about
    /// its hand-over, and the subscriber releases a token that nobody wants.
    _receiver: Option<GrantReceiver>,
}

/// How a lease was granted, with its token.
pub(crate) enum Origin {
    FastPath(Token),
    /// Through the full script, which is used when the lock is or was taken.
    Waiter(GrantReceiver),
}

impl Lease {
    /// A lease that Redis has just granted.
    pub(super) fn new(
        key: Key,
        origin: Origin,
        options: LeaseOptions,
        basis: Basis,
        stats: Arc<Counters>,
        fork_guard: ForkGuard,
    ) -> Self {
        let granted = BootInstant::now();
        let (token, receiver, usage) = match origin {
            Origin::FastPath(token) => (token, None, Usage::Uncontended),
            Origin::Waiter(receiver) => {
                (receiver.token().clone(), Some(receiver), Usage::Contended)
            }
        };
        let limit =
            options.max_hold().map_or(BootInstant::NEVER, |max_hold| basis.sent() + max_hold);
        stats.increment(Stat::Held);
        Self {
            key,
            token,
            options,
            granted,
            limit,
            usage: options
                .min_hold()
                .map_or(usage, |min_hold| Usage::MinHoldUntil(granted + min_hold)),
            // The deadline that `max_hold` allows is `limit` less a safety margin, which
            // is under a tenth of the `ttl`. An expiry that late is put down to `max_hold`.
            state: LeaseState::new(basis.deadline(options.ttl()), limit - options.ttl() / 10),
            trusted_length: AtomicU64::new(saturating_nanos(basis.trusted_length(options.ttl()))),
            resources: Mutex::new(Some(Resources {
                timer: None,
                permit: None,
                _receiver: receiver,
            })),
            closed: Latch::default(),
            stats,
            fork_guard,
        }
    }

    #[inline]
    pub(crate) fn key(&self) -> &Key {
        &self.key
    }

    pub(crate) fn token(&self) -> &Token {
        &self.token
    }

    #[inline]
    pub(crate) fn options(&self) -> &LeaseOptions {
        &self.options
    }

    /// The deadline, or why the lease has ended. It takes no lock.
    #[inline]
    pub(crate) fn deadline(&self) -> Result<BootInstant, EndReason> {
        if self.fork_guard.is_forked() {
            return Err(EndReason::Abandoned);
        }
        self.state.deadline(BootInstant::now())
    }

    /// What a renewal that is `sent` then asks for: the `ttl`, or what is left of `max_hold`.
    pub(super) fn renewal_length(&self, sent: BootInstant) -> Duration {
        self.options.ttl().min(self.limit - sent)
    }

    /// Takes in a confirmed renewal. One that comes after the deadline changes nothing.
    pub(super) fn extend(&self, basis: Basis) {
        let length = saturating_nanos(basis.trusted_length(self.options.ttl()));
        // A reader must never find a short deadline with a long length. So the length falls before
        // the deadline does and rises after it, and the mutex keeps two renewals apart.
        let _resources = self.resources.lock();
        self.trusted_length.fetch_min(length, SeqCst);
        let now = BootInstant::now();
        self.state.extend(basis.deadline(self.renewal_length(basis.sent())), now);
        self.state.shorten(basis.limit_on_earlier_deadline(), now);
        self.trusted_length.store(length, SeqCst);
    }

    pub(crate) fn trusted_length(&self) -> Duration {
        Duration::from_nanos(self.trusted_length.load(SeqCst))
    }

    /// Ends the lease as released, before Redis is asked to free it. Returns the deadline that it
    /// had, or how it had been lost. The caller must [`close`](Self::close) it either way.
    pub(crate) fn begin_release(&self) -> Result<BootInstant, EndReason> {
        self.state.end(EndReason::Released, BootInstant::now())
    }

    /// Ends the lease as lost, and closes it. If it had ended before, the earlier reason stands, and
    /// a lease that is being released is left for the releasing thread to close.
    pub(crate) fn mark_lost(&self, reason: EndReason) {
        // In a forked child the lease is the parent's, and its mutexes may be locked for good.
        if self.fork_guard.is_forked() {
            return;
        }
        match self.state.end(reason, BootInstant::now()) {
            Ok(_) => self.close(reason),
            Err(EndReason::Released) => {}
            Err(earlier) => self.close(earlier),
        }
    }

    /// Gives up what a lease that has ended still owns. Only the first call does anything.
    pub(crate) fn close(&self, reason: EndReason) {
        let Some(Resources { timer, permit, _receiver }) = self.resources.lock().take() else {
            return;
        };
        self.closed.set();
        drop(timer);
        self.stats.decrement(Stat::Held);
        if reason != EndReason::Released {
            self.stats.increment(Stat::Lost);
            tracing::warn!("{}", reason.error(&self.key));
        }
        // This makes the next thread in the local queue the leader, and unparks it.
        drop(permit);
    }

    /// Unparks `parker` when the lease is closed, until the result is dropped.
    pub(crate) fn subscribe_to_close(&self, parker: &Parker) -> LatchSubscription<'_> {
        self.closed.subscribe(parker)
    }

    /// Takes over the leader's permit. A lease that is closed already drops it.
    pub(crate) fn adopt_permit(&self, permit: LeaderPermit<Arc<Lease>>) {
        if let Some(resources) = &mut *self.resources.lock() {
            resources.permit = Some(permit);
        }
    }

    pub(crate) fn has_permit(&self) -> bool {
        self.resources.lock().as_ref().is_some_and(|resources| resources.permit.is_some())
    }

    /// Gives up the permit while the lease is still held. It is never passed on after that.
    pub(crate) fn take_permit(&self) -> Option<LeaderPermit<Arc<Lease>>> {
        self.resources.lock().as_mut()?.permit.take()
    }

    /// The timer of its next renewal, for replacing it. `None` once the lease is closed.
    pub(super) fn lock_timer(&self) -> Option<MappedMutexGuard<'_, Option<Timer<Arc<Self>>>>> {
        let resources = self.resources.lock();
        MutexGuard::try_map(resources, |resources| Some(&mut resources.as_mut()?.timer)).ok()
    }

    /// The release of this lease, after code has run under it.
    pub(crate) fn release_after_use(&self) -> PendingRelease {
        let expiry = self.options.first_expiry();
        PendingRelease::new(self.key.clone(), self.token.clone(), expiry, self.usage)
    }

    /// The release of this lease, when no code has run under it. `min_hold` does not apply.
    pub(super) fn release_unused(&self) -> PendingRelease {
        PendingRelease::unused(self.key.clone(), self.token.clone(), self.options.first_expiry())
    }
}

impl Passable for Arc<Lease> {
    fn can_pass_to(&self, ttl: Duration) -> bool {
        self.options.ttl() == ttl
            && self.granted.elapsed() < PASSING_WINDOW
            && self.deadline().is_ok()
    }
}

//! Leases: one hold in Redis, from the wait for it to its release.
//!
//! `acquire` waits, woken by the `subscriber`; the `renewer` renews; `release` lets go.

mod acquire;
mod release;
mod renewal_batch;
mod renewer;
mod state;
mod subscriber;
mod wait;
mod while_held;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use self::acquire::{Waiter, describe_holder};
pub(crate) use self::release::release;
use self::renewer::Renewer;
pub(crate) use self::state::{EndReason, Lease};
use self::subscriber::Subscribers;
pub(crate) use self::wait::WaitContext;
pub(crate) use self::while_held::{downgrade, fence, notify, record_fence};
use crate::clock::BootInstant;
use crate::config::Config;
use crate::error::Error;
use crate::protocol::{Grant, Mode, TokenGenerator};
use crate::stats::Counters;
use crate::transport::Transport;

/// What one client's leases share. Its threads end when it is dropped.
pub(crate) struct ClientShared {
    pub(crate) transport: Transport,
    pub(crate) tokens: TokenGenerator,
    pub(crate) stats: Counters,
    /// The slot of the last lock that had to be queued for, where the short way would be in vain.
    contended: Mutex<Option<u16>>,
    renewer: Renewer,
    subscribers: Subscribers,
    fork_guard: forkguard::Guard,
}

impl ClientShared {
    pub(crate) fn connect(config: Arc<Config>, deadline: BootInstant) -> Result<Arc<Self>, Error> {
        Ok(Arc::new(Self {
            tokens: TokenGenerator::new(&config.label),
            transport: Transport::connect(config, deadline)?,
            stats: Counters::default(),
            contended: Mutex::default(),
            renewer: Renewer::default(),
            subscribers: Subscribers::default(),
            fork_guard: forkguard::new(),
        }))
    }

    /// Whether this is a copy in a forked child. Its sockets and leases are the parent's.
    #[inline]
    pub(crate) fn is_forked(&self) -> bool {
        self.fork_guard.clone().detected_fork()
    }
}

/// What a lease is asked for with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LeaseOptions {
    pub(crate) mode: Mode,
    /// At most `max_hold`.
    pub(crate) ttl: Duration,
    pub(crate) min_hold: Option<Duration>,
    pub(crate) max_hold: Option<Duration>,
}

impl LeaseOptions {
    /// Whether the lease is measured from its grant, and so must know when exactly that was.
    pub(crate) fn has_hold_limits(&self) -> bool {
        self.min_hold.is_some() || self.max_hold.is_some()
    }

    fn grant(&self) -> Grant {
        Grant { ttl: self.ttl, length: self.ttl.max(self.min_hold.unwrap_or_default()) }
    }
}

/// Jittered exponential backoff.
struct Backoff {
    next: Duration,
    cap: Duration,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(1);
    const CAP: Duration = Duration::from_millis(250);

    /// A waiter's polls are its heartbeat, so they stay well inside `ttl`.
    fn new(ttl: Duration) -> Self {
        Self { next: Self::FIRST, cap: Self::CAP.min(ttl / 4) }
    }

    /// For a waiter that is far from its turn and will be told of it: little more than a heartbeat.
    fn distant(ttl: Duration) -> Self {
        let cap = (2 * Self::CAP).min(ttl / 4);
        Self { next: cap, cap }
    }

    fn pause(&mut self) -> Duration {
        let pause = self.next.min(self.cap);
        self.next = pause * 2;
        if pause < self.cap {
            return pause.mul_f32(0.8 + 0.4 * fastrand::f32());
        }
        // Long pauses end on a grid of this process's own, so that many threads' polls share a write.
        static PHASE: LazyLock<f32> = LazyLock::new(fastrand::f32);
        let step = pause / 5;
        let now = BootInstant::after(step.mul_f32(*PHASE));
        (now + pause + step.mul_f32(fastrand::f32())).floor(step) - now
    }
}

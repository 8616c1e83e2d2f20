//! Leases: one hold in Redis, from the wait for it to its release.
//!
//! `acquire` waits, woken by the `listener`; the `keeper` renews; `release` lets go.

mod acquire;
mod errand;
mod keeper;
mod listener;
mod patience;
mod release;
mod state;
mod while_held;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use self::acquire::{Waiter, describe_holder};
use self::keeper::Keeper;
use self::listener::Listeners;
pub(crate) use self::patience::Patience;
pub(crate) use self::release::release;
pub(crate) use self::state::{Ending, Lease};
pub(crate) use self::while_held::{downgrade, fence, notify, record_fence};
use crate::clock::Moment;
use crate::config::Config;
use crate::error::Error;
use crate::protocol::{Grant, Mint, Mode};
use crate::stats::Counters;
use crate::wire::Wire;

/// What one client's leases share. Its threads end when it is dropped.
pub(crate) struct Engine {
    pub(crate) wire: Wire,
    pub(crate) mint: Mint,
    pub(crate) stats: Counters,
    /// The slot of the last lock that had to be queued for, where the short way would be in vain.
    contended: Mutex<Option<u16>>,
    keeper: Keeper,
    listeners: Listeners,
    born: forkguard::Guard,
}

impl Engine {
    pub(crate) fn connect(config: Arc<Config>, deadline: Moment) -> Result<Arc<Self>, Error> {
        Ok(Arc::new(Self {
            mint: Mint::new(&config.label),
            wire: Wire::connect(config, deadline)?,
            stats: Counters::default(),
            contended: Mutex::default(),
            keeper: Keeper::default(),
            listeners: Listeners::default(),
            born: forkguard::new(),
        }))
    }

    /// Whether this is a copy in a forked child. Its sockets and leases are the parent's.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.born.clone().detected_fork()
    }
}

/// What a lease is asked for with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) mode: Mode,
    /// At most `max_hold`.
    pub(crate) ttl: Duration,
    pub(crate) min_hold: Option<Duration>,
    pub(crate) max_hold: Option<Duration>,
}

impl Terms {
    /// Whether the lease is measured from its grant, and so must know when exactly that was.
    pub(crate) fn is_timed(&self) -> bool {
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
        let now = Moment::after(step.mul_f32(*PHASE));
        (now + pause + step.mul_f32(fastrand::f32())).floor(step) - now
    }
}

//! Counters for a dashboard.

use std::sync::atomic::{AtomicU64, Ordering};

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a [`Client`](crate::Client) and its clones have done, from
        /// [`Client::stats`](crate::Client::stats). All but `held` and `waiting` only rise.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Stats {
            $($(#[$doc])* pub $name: u64,)*
        }

        #[derive(Default)]
        pub(crate) struct Counters {
            $(pub(crate) $name: Counter,)*
        }

        impl Counters {
            pub(crate) fn read(&self) -> Stats {
                Stats { $($name: self.$name.0.load(Ordering::Relaxed),)* }
            }
        }
    };
}

counters! {
    /// Leases held in Redis now.
    held,
    /// Threads waiting now.
    waiting,
    /// Locks taken, not counting re-entry.
    acquired,
    /// Locks that came from another thread of this process, with no round trip.
    passed,
    /// Calls that had to wait.
    waits,
    /// The time that those calls took, in microseconds.
    waited_micros,
    /// Calls that ended in `Busy`, or in `None` from a `try_` method.
    busy,
    /// Calls for a lock that ended in `Unavailable`.
    unavailable,
    /// Calls that ended in `Deadlock`.
    deadlocks,
    /// Renewals that Redis confirmed.
    renewals,
    /// Attempts to renew that got no clear answer.
    failed_renewals,
    /// Leases that were lost.
    lost,
}

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    pub(crate) fn decrement(&self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

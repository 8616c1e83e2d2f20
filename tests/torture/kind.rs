//! The kinds of lock under test, and their keys.

use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::history::now;

/// The `ttl` of most holds: short, so that many faults outlast it.
pub(crate) const TTL: Duration = Duration::from_secs(1);
pub(crate) const MIN_HOLD: Duration = Duration::from_millis(100);
pub(crate) const MAX_HOLD: Duration = Duration::from_millis(150);
pub(crate) const PERMITS: u32 = 3;
/// How many open a latch, and how many a barrier is for.
pub(crate) const PARTIES: u32 = 2;
/// A job that is done and a latch that is open stay so. Their kinds and barriers move to a new key this often.
const EPOCH: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub(crate) enum Kind {
    /// A mutex, re-entered, and passed between threads
    Mutex,
    /// A mutex in strict order
    Fair,
    /// Readers that share leases and writers, with upgrades and downgrades
    Rwlock,
    /// Three permits, taken one or two at a time
    Semaphore,
    /// Several keys at once
    Several,
    /// An owned guard that another thread uses and releases
    Owned,
    /// A lock that stays taken after its release
    MinHold,
    /// A fixed lease that is often overrun
    MaxHold,
    /// Waiting and notifying
    Monitor,
    /// Jobs that run until they have succeeded
    Once,
    /// Latches that two names open
    Latch,
    /// Barriers of two, for a few rounds
    Barrier,
    /// Locks that one process holds for the whole run, and the others try to take
    Continuous,
    /// As continuous, but held and left free for seconds at a time, so that a replica can miss a grant
    Intermittent,
}

impl Kind {
    pub(crate) fn works_on_a_quorum(self) -> bool {
        !matches!(
            self,
            Self::Fair
                | Self::Rwlock
                | Self::Semaphore
                | Self::Monitor
                | Self::Latch
                | Self::Barrier
        )
    }

    /// Whether new processes take it too, as a scheduler starts them.
    pub(crate) fn is_for_batches(self) -> bool {
        matches!(self, Self::MinHold | Self::Once | Self::Latch | Self::Barrier)
    }

    /// Whether one process holds it with a long `ttl`, while the others only try it.
    pub(crate) fn is_long(self) -> bool {
        matches!(self, Self::Continuous | Self::Intermittent)
    }

    /// Whether threads ever wait for it without a limit. The others can stay taken or closed for long.
    pub(crate) fn is_waited_for(self) -> bool {
        !self.is_long()
            && !matches!(self, Self::MinHold | Self::MaxHold | Self::Latch | Self::Barrier)
    }

    /// Few, so that they are contended. `Several` shares its keys with `Mutex`.
    pub(crate) fn keys(self) -> Vec<String> {
        let (name, count) = match self {
            Self::Once | Self::Latch | Self::Barrier => {
                return vec![format!("{self:?}:{}", now().as_millis() / EPOCH.as_millis())];
            }
            Self::Mutex | Self::Several => (Self::Mutex, 4),
            Self::Continuous | Self::Intermittent => (self, 4),
            Self::MaxHold | Self::Monitor => (self, 1),
            _ => (self, 2),
        };
        (0..count).map(|index| format!("{name:?}:{index}")).collect()
    }
}

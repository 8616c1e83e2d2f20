//! The one clock that deadlines are judged by.

use std::ops::{Add, Sub};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A lease runs out while the host sleeps, so this clock must not stop then, as `Instant` does.
#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;

/// Nanoseconds since boot. Arithmetic saturates, so a timeout that overflows is no deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BootInstant(pub(crate) u64);

impl BootInstant {
    pub(crate) const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub(crate) fn now() -> Self {
        let time = clock_gettime(CLOCK);
        Self(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    pub(crate) fn after(duration: Duration) -> Self {
        Self::now() + duration
    }

    #[inline]
    pub(crate) fn has_passed(self) -> bool {
        Self::now() >= self
    }

    pub(crate) fn remaining(self) -> Duration {
        self - Self::now()
    }

    pub(crate) fn elapsed(self) -> Duration {
        Self::now() - self
    }

    /// The last multiple of `step`: work that is due at about the same time then shares a wake-up.
    pub(crate) fn floor(self, step: Duration) -> Self {
        Self(self.0 - self.0 % nanos(step).max(1))
    }
}

pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Add<Duration> for BootInstant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub for BootInstant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

//! The limits that literals are held to at compile time, and everything at run time. The macro
//! crate compiles this same file, through a link.

use std::ops::RangeInclusive;
use std::time::Duration;

/// For `ttl`, `min_hold` and `max_hold`.
pub(crate) const LEASE: RangeInclusive<Duration> =
    Duration::from_millis(50)..=Duration::from_hours(30 * 24);
pub(crate) const MAX_KEY_BYTES: usize = 4096;

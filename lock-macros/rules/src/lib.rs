//! The rules that `#[redis_synchronized]` applies to literals at compile time, and that the library
//! applies to every value at run time. A procedural macro crate can export nothing but macros, so
//! what the two share is here. It is no public API: both pin this exact version.

use std::ops::RangeInclusive;
use std::time::Duration;

/// The values that `ttl`, `min_hold` and `max_hold` may have.
pub const LEASE_RANGE: RangeInclusive<Duration> =
    Duration::from_millis(50)..=Duration::from_hours(30 * 24);

/// [`LEASE_RANGE`] as error messages give it.
pub const LEASE_RANGE_TEXT: &str = "from 50 ms to 30 days";

/// The longest key, without the client's prefix.
pub const MAX_KEY_BYTES: usize = 4096;

/// Reads seconds (`10`, `0.5`) or a time with units (`250ms`, `1m 30s`), in any letter case.
///
/// # Errors
/// A message with the forms that it takes.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // `humantime` reads `5M` as five months, so lower case also keeps that at five minutes.
    let typed = text.trim().to_lowercase();
    let duration = match typed.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&typed).ok(),
    };
    duration.ok_or_else(|| {
        format!("{text:?} is not a duration; write seconds (10, 0.5) or use units (250ms, 1m 30s)")
    })
}

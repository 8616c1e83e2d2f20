//! How many leases one client may have. Past that, renewing them all could take so long that any of
//! them is lost, so new ones are refused.

use std::time::Duration;

use crate::base::Error;
use crate::observe::{Counters, Stat};
use crate::safety::MAX_TRUST;

/// The limit for leases whose `ttl` is [`MAX_TRUST`] or more.
const MAX_LEASES: u64 = 200_000;
/// The load of such a lease.
const LEAST_LOAD: u64 = 1000;

/// What it takes to renew a lease of `ttl`. While a replica is missing, a long lease is renewed as often
/// as one of [`MAX_TRUST`].
pub(super) fn renewal_load(ttl: Duration) -> u64 {
    LEAST_LOAD * MAX_TRUST.as_millis() as u64 / ttl.min(MAX_TRUST).as_millis() as u64
}

/// Fails if `count` more leases of `ttl` would be too many for the client with these `stats`.
pub(crate) fn check_capacity(stats: &Counters, count: usize, ttl: Duration) -> Result<(), Error> {
    let load = stats.get(Stat::RenewalLoad) + count as u64 * renewal_load(ttl);
    if load <= MAX_LEASES * LEAST_LOAD {
        return Ok(());
    }
    Err(Error::unavailable(format!(
        "this client holds {} locks, and could not renew {count} more; the limit is {MAX_LEASES} with a \
         ttl of {MAX_TRUST:?} or more, and fewer in proportion with a shorter one",
        stats.get(Stat::Held)
    )))
}

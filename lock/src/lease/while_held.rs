//! What a holder asks of Redis between the grant and the release.

use std::sync::Arc;

use redis::Value;

use super::{Backoff, Ending, Lease};
use crate::clock::Moment;
use crate::error::Error;
use crate::protocol::{self, is_yes};
use crate::wire::{Request, Via, decode};

/// Makes a fence for each of `leases`, and gives the largest.
pub(crate) fn fence(leases: &[&Arc<Lease>]) -> Result<u64, Error> {
    let mut fence = 0;
    for reply in insist(leases, |lease| protocol::fence(&lease.key, &lease.token, None))? {
        fence = fence.max(decode(reply)?);
    }
    Ok(fence)
}

/// Makes later fences of each of `leases` rise above `fence`.
pub(crate) fn record_fence(leases: &[&Arc<Lease>], fence: u64) -> Result<(), Error> {
    insist(leases, |lease| protocol::fence(&lease.key, &lease.token, Some(fence))).map(drop)
}

pub(crate) fn notify(lease: &Arc<Lease>, count: u32) -> Result<(), Error> {
    insist(&[lease], |lease| protocol::notify(&lease.key, &lease.token, count)).map(drop)
}

pub(crate) fn downgrade(lease: &Arc<Lease>) -> Result<(), Error> {
    insist(&[lease], |lease| protocol::downgrade(&lease.key, &lease.token)).map(drop)
}

/// Sends each lease's request, which must be safe to repeat, until all say yes. A no is a loss.
/// It rides out what the leases ride out, and no more than one `ttl`.
fn insist(
    leases: &[&Arc<Lease>],
    request: impl Fn(&Lease) -> Request,
) -> Result<Vec<Value>, Error> {
    let Some(first) = leases.first() else {
        return Ok(Vec::new());
    };
    let wire = &first.engine.wire;
    let requests: Vec<_> = leases.iter().map(|lease| request(lease)).collect();
    let give_up = Moment::after(first.terms.ttl.min(wire.config.max_outage));
    let mut backoff = Backoff::new(first.terms.ttl);
    loop {
        let mut end = Moment::NEVER;
        for lease in leases {
            end = end.min(lease.deadline().map_err(|ending| ending.error(&lease.key))?);
        }
        let outcomes =
            wire.send(&requests, &mut Via::Pool, wire.attempt_deadline(first.key.slot, end));
        let replies = leases.iter().zip(outcomes).map(|(lease, outcome)| match outcome {
            Ok(reply) if is_yes(&reply) => Ok(reply),
            Ok(_) => {
                lease.lose(Ending::Taken);
                Err(Ending::Taken.error(&lease.key))
            }
            Err(failure) => Err(failure.error.about(lease.key.as_str())),
        });
        match replies.collect::<Result<_, _>>() {
            Err(error) if error.is_transient() && !give_up.has_passed() => {
                std::thread::sleep(backoff.pause());
            }
            replies => return replies,
        }
    }
}

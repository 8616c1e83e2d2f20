//! What a holder asks of Redis between the grant and the release.

use std::sync::Arc;

use redis::Value;

use super::{Backoff, EndReason, Lease};
use crate::clock::BootInstant;
use crate::error::Error;
use crate::protocol::{self, is_yes};
use crate::transport::{Request, Route, decode};

/// Makes a fence for each of `leases`, and gives the largest.
pub(crate) fn fence(leases: &[&Arc<Lease>]) -> Result<u64, Error> {
    let mut fence = 0;
    for reply in retry_while_held(leases, |lease| protocol::fence(&lease.key, &lease.token, None))?
    {
        fence = fence.max(decode(reply)?);
    }
    Ok(fence)
}

/// Makes later fences of each of `leases` rise above `fence`.
pub(crate) fn record_fence(leases: &[&Arc<Lease>], fence: u64) -> Result<(), Error> {
    retry_while_held(leases, |lease| protocol::fence(&lease.key, &lease.token, Some(fence)))
        .map(drop)
}

pub(crate) fn notify(lease: &Arc<Lease>, count: u32) -> Result<(), Error> {
    retry_while_held(&[lease], |lease| protocol::notify(&lease.key, &lease.token, count)).map(drop)
}

pub(crate) fn downgrade(lease: &Arc<Lease>) -> Result<(), Error> {
    retry_while_held(&[lease], |lease| protocol::downgrade(&lease.key, &lease.token)).map(drop)
}

/// Sends each lease's request, which must be safe to repeat, until all say yes. A no is a loss.
/// It rides out what the leases ride out, and no more than one `ttl`.
fn retry_while_held(
    leases: &[&Arc<Lease>],
    request: impl Fn(&Lease) -> Request,
) -> Result<Vec<Value>, Error> {
    let Some(first) = leases.first() else {
        return Ok(Vec::new());
    };
    let transport = &first.client_shared.transport;
    let requests: Vec<_> = leases.iter().map(|lease| request(lease)).collect();
    let give_up = BootInstant::after(first.lease_options.ttl.min(transport.config.max_outage));
    let mut backoff = Backoff::new(first.lease_options.ttl);
    loop {
        let mut end = BootInstant::NEVER;
        for lease in leases {
            end = end.min(lease.deadline().map_err(|reason| reason.error(&lease.key))?);
        }
        let outcomes = transport.send(
            &requests,
            &mut Route::Pool,
            transport.attempt_deadline(first.key.slot, end),
        );
        let replies = leases.iter().zip(outcomes).map(|(lease, outcome)| match outcome {
            Ok(reply) if is_yes(&reply) => Ok(reply),
            Ok(_) => {
                lease.lose(EndReason::KeyGone);
                Err(EndReason::KeyGone.error(&lease.key))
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

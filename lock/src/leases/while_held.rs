//! What a holder asks of Redis between the grant and the release.

use std::iter;
use std::sync::Arc;

use super::client_shared::ClientShared;
use super::lease::Lease;
use super::state::EndReason;
use crate::base::{Error, retry};
use crate::connection::Route;
use crate::protocol::{Call, Fences, HolderReply, Reply, Store};
use crate::sys::BootInstant;

/// Takes a fence for each of `leases`, and gives the largest. With no lease it is 0.
pub(crate) fn new_fence(client: &ClientShared, leases: &[&Arc<Lease>]) -> Result<u64, Error> {
    if let [lease] = leases {
        client.fence_demand.record(&lease.key, &lease.options);
    }
    let (store, mut largest, mut lacking) = (&client.store, 0, Vec::new());
    for &lease in leases {
        match lease.fences.take() {
            Some(fence) => largest = largest.max(fence),
            None => lacking.push(lease),
        }
    }
    // A range is of no use where the largest fence of several keys or servers counts.
    let is_one_of_several = store.capabilities().needs_fence_written_back(leases.len());
    let wanted = if is_one_of_several { Fences::One } else { Fences::Range };
    let ranges = retry_while_held(store, &lacking, |lease| {
        store.calls().fence(&lease.key, lease.token(), wanted)
    })?;
    for (lease, range) in iter::zip(lacking, ranges) {
        largest = largest.max(range.start);
        lease.fences.add(range.start + 1..range.end);
    }
    Ok(largest)
}

/// Makes later fences of each of `leases` rise above `fence`.
pub(crate) fn record_fence(store: &Store, leases: &[&Arc<Lease>], fence: u64) -> Result<(), Error> {
    leases.iter().for_each(|lease| lease.fences.discard_through(fence));
    retry_while_held(store, leases, |lease| {
        store.calls().fence(&lease.key, lease.token(), Fences::Known(fence))
    })
    .map(drop)
}

pub(crate) fn notify(store: &Store, lease: &Arc<Lease>, count: u32) -> Result<(), Error> {
    retry_while_held(store, &[lease], |lease| {
        store.calls().notify(&lease.key, lease.token(), count)
    })
    .map(drop)
}

pub(crate) fn downgrade(store: &Store, lease: &Arc<Lease>) -> Result<(), Error> {
    retry_while_held(store, &[lease], |lease| store.calls().downgrade(&lease.key, lease.token()))
        .map(drop)
}

/// [`retry_until`] with no limit of the caller's.
fn retry_while_held<T>(
    store: &Store,
    leases: &[&Arc<Lease>],
    call: impl Fn(&Lease) -> Call<HolderReply<T>>,
) -> Result<Vec<T>, Error>
where
    HolderReply<T>: Reply,
{
    retry_until(store, leases, BootInstant::NEVER, call)
}

/// Runs each lease's call, which must be safe to repeat, until all succeed together. It tries again
/// while Redis is unavailable and the leases are held, for one `ttl` and until `limit` at most.
pub(super) fn retry_until<T>(
    store: &Store,
    leases: &[&Arc<Lease>],
    limit: BootInstant,
    call: impl Fn(&Lease) -> Call<HolderReply<T>>,
) -> Result<Vec<T>, Error>
where
    HolderReply<T>: Reply,
{
    let Some(first) = leases.first() else {
        return Ok(Vec::new());
    };
    let give_up = BootInstant::after(first.options.ttl.min(store.config.max_outage)).min(limit);
    retry(first.options.backoff(), give_up, || {
        let mut held_until = BootInstant::NEVER;
        for lease in leases {
            held_until = held_until.min(lease.deadline().map_err(|reason| lease.error(reason))?);
        }
        let deadline = store.attempt_deadline(first.key.slot(), held_until).min(limit);
        let replies =
            store.run_all(leases.iter().map(|lease| call(lease)), Route::Shared, deadline);
        let results = iter::zip(leases, replies).map(|(lease, reply)| match reply {
            Ok(HolderReply::Done(value)) => Ok(value),
            Ok(HolderReply::NotHolder) => {
                lease.mark_lost(EndReason::KeyGone);
                Err(lease.error(EndReason::KeyGone))
            }
            Err(failure) => Err(failure.error.about(lease.key.as_str())),
        });
        results.collect()
    })
}

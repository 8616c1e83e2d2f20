//! Starts a job that has `min_hold` or `once`. Others must skip it only if it has started, and with
//! `min_hold` it must run at most once. A request can run without its answer arriving, so no one
//! request can do both:
//!
//! | Step | In Redis | If its process dies then, others |
//! |---|---|---|
//! | The grant | a token that says *starting*, for one `ttl` | run the job a `ttl` later |
//! | [`reserve`] | the same, for `min_hold` | are told that it may not have started |
//! | [`mark_started`] | the plain token | skip it |
//!
//! The job runs once `reserve` is confirmed, whatever comes of the last request. With `once` a job may
//! run again, so that step is left out.

use std::sync::Arc;

use super::client_shared::ClientShared;
use super::lease::Lease;
use super::while_held::retry_until;
use crate::base::{Error, ErrorKind, OVERRUN};
use crate::protocol::Store;
use crate::sys::BootInstant;

/// Keeps the keys of `leases` taken for their `min_hold`, even if this process is killed.
pub(crate) fn reserve(
    store: &Store,
    leases: &[&Arc<Lease>],
    deadline: BootInstant,
) -> Result<(), Error> {
    let extend = |lease: &Lease| {
        store.calls().extend(&lease.key, lease.token(), lease.min_hold_left().unwrap_or_default())
    };
    retry_until(store, leases, deadline, extend).map(drop)
}

/// Tells Redis that the job of those `leases` that are starting has started. If Redis does not answer
/// soon, their renewals go on trying. The error is a loss.
pub(crate) fn mark_started(client: &ClientShared, leases: &[&Arc<Lease>]) -> Result<(), Error> {
    let starting: Vec<_> = leases.iter().copied().filter(|lease| lease.is_starting()).collect();
    let Some(first) = starting.first() else {
        return Ok(());
    };
    starting.iter().for_each(|lease| lease.record_job_started());
    // Waiting must not use up the lease, or a job that others skip would not run after all.
    let store = &client.store;
    let time = OVERRUN.max(store.shortest_attempt(first.key.slot())).min(first.options.ttl / 4);
    // The script that extends a lease also writes the token that it is given.
    match reserve(store, &starting, BootInstant::after(time)) {
        Err(error) if error.kind() == ErrorKind::Lost => return Err(error),
        Err(_) => starting.iter().for_each(|it| client.renewer.renew_at(it, BootInstant::now())),
        Ok(()) => {}
    }
    Ok(())
}

//! Starts a job that has `min_hold` or `once`, and marks one with `once` as done.
//!
//! Others must skip it only if it has started, and with `min_hold` it must run at most once. A request
//! can run without its answer arriving, so no one request can do both:
//!
//! | Step | In Redis | If its process dies then, others |
//! |---|---|---|
//! | The grant | a token that says *starting*, for one `ttl` | run the job a `ttl` later |
//! | [`reserve`] | the same, for `min_hold` | are told that it may not have started |
//! | [`mark_started`] | the plain token | skip it |
//!
//! The job runs once `reserve` is confirmed, whatever comes of the last request. With `once` a job may
//! run again, so that step is left out.

use std::slice;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::client_shared::ClientShared;
use super::lasting::confirm_lasting;
use super::lease::Lease;
use super::release::release;
use super::state::EndReason;
use super::while_held::retry_until;
use crate::base::{Error, ErrorKind, OVERRUN, retry_while};
use crate::observe::Event;
use crate::protocol::{Store, Success};
use crate::safety::PrimaryProof;
use crate::sys::BootInstant;

/// Keeps the keys of `leases` taken for their `min_hold`, even if this process is killed. While a replica is
/// missing that goes on past `deadline`, unless `check_cancel` fails.
pub(crate) fn reserve(
    store: &Store,
    leases: &[&Arc<Lease>],
    deadline: BootInstant,
    check_cancel: impl Fn() -> Result<(), Error>,
) -> Result<(), Error> {
    let reserved = extend(store, leases, deadline).and_then(|proof| {
        confirm_lasting(store, proof, leases[0].options.backoff(), || {
            check_cancel()?;
            extend(store, leases, BootInstant::after(store.config.timeout))
        })
    });
    // The job has not started, so for its caller a loss is one more way of not getting the lock.
    reserved.map_err(|error| match error.kind() {
        ErrorKind::Lost => Error::unavailable(format!("its min_hold was not confirmed ({error})")),
        _ => error,
    })
}

/// Sets each lease's token for the rest of its `min_hold`. Gives the weakest proof that this rests on.
fn extend(
    store: &Store,
    leases: &[&Arc<Lease>],
    deadline: BootInstant,
) -> Result<Option<PrimaryProof>, Error> {
    let proofs = retry_until(store, leases, deadline, |lease| {
        store.calls().extend(&lease.key, lease.token(), lease.min_hold_left().unwrap_or_default())
    })?;
    Ok(proofs.into_iter().flatten().min_by_key(|proof| proof.full_evidence))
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
    match extend(store, &starting, BootInstant::after(time)) {
        Err(error) if error.kind() == ErrorKind::Lost => return Err(error),
        Err(_) => starting.iter().for_each(|it| client.renewer.renew_at(it, BootInstant::now())),
        Ok(_) => {}
    }
    Ok(())
}

/// Releases a lease whose job has succeeded, and marks its key as done for `keep`. The lease is renewed until
/// Redis has the mark, which it refuses while the key's slot moves.
///
/// The error is a loss, or a mark that is not confirmed.
pub(crate) fn mark_done(
    client: &ClientShared,
    lease: &Arc<Lease>,
    keep: Duration,
) -> Result<(), Error> {
    // The caller is told that the job has failed, and may rely on its running again.
    if lease.deadline().is_err() {
        return release(client, slice::from_ref(lease), BootInstant::NEVER);
    }
    lease.record_job_succeeded();
    let (store, key) = (&client.store, &lease.key);
    let success = Success { at: SystemTime::now(), took: lease.granted.elapsed() };
    let write = |deadline| match store
        .run(store.calls().mark_done(key, lease.token(), success, keep).with_proof(), deadline)?
    {
        (true, proof) => Ok(proof),
        (false, _) => Err(lease.error(EndReason::KeyGone)),
    };
    let (backoff, give_up) = (lease.options.backoff(), BootInstant::after(store.config.max_outage));
    let written = retry_while(
        backoff,
        || lease.deadline().is_ok() && !give_up.has_passed(),
        || write(store.attempt_deadline(key.slot(), lease.deadline().unwrap_or(BootInstant::BOOT))),
    );
    let ended_by = lease.begin_release().err().unwrap_or(EndReason::Released);
    let confirmed = written
        .and_then(|proof| confirm_lasting(store, proof, backoff, || write(BootInstant::NEVER)));
    let Err(cause) = confirmed else {
        lease.close(ended_by);
        return Ok(());
    };

    let error = if cause.kind() == ErrorKind::Lost {
        lease.close(EndReason::KeyGone);
        cause
    } else {
        let message = format!(
            "the job has succeeded, but may run again: its mark is not confirmed ({cause})"
        );
        let error = Error::new(cause.kind(), key.as_str(), message).with_body_ran(true);
        client.log.record(Event::ReleaseFailed { key: key.as_str().to_owned(), error: cause });
        client.renewer.release_at(lease.release_as_done(success, keep), BootInstant::now());
        lease.close(ended_by);
        error
    };
    client.log.flush();
    Err(error)
}

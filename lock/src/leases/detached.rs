//! Holds that outlast their process.
//!
//! A detached hold is its token with a note, set for the whole time. Nothing that the lease has left behind, such
//! as a late renewal or release, names that value. Whoever resumes it gets a lease whose `max_hold` is the hold's
//! end, so that renewals confirm the hold and do not prolong it.

use std::slice;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::basis::Basis;
use super::client_shared::ClientShared;
use super::lasting::{FULL_PROOF_TAKES, confirm_lasting};
use super::lease::{GrantedBy, Lease};
use super::pending_release::PendingRelease;
use super::state::EndReason;
use crate::base::{
    Deadline, Error, ErrorKind, Key, LeaseKind, LeaseOptions, LossCause, Ticket, retry,
};
use crate::protocol::HolderReply;
use crate::sys::BootInstant;

/// Ends `lease`, and keeps its key taken for `length`. After an error a hold that was resumed stands as it did,
/// and any other is released.
pub(crate) fn detach(
    client: &ClientShared,
    lease: &Arc<Lease>,
    length: Duration,
) -> Result<Ticket, Error> {
    let (store, key, end) = (&client.store, &lease.key, BootInstant::after(length));
    let detached = lease.token().detached(SystemTime::now() - lease.granted.elapsed());
    let write = |deadline| {
        let call = store.calls().detach(key, lease.token(), &detached, end.remaining());
        match store.run(call.with_proof(), deadline)? {
            (true, proof) => Ok(proof),
            (false, _) => Err(lease.error(EndReason::KeyGone)),
        }
    };
    // First, since a renewal would take the new value for a loss.
    let ended = lease.begin_release();
    let confirmed = ended.map_err(|reason| lease.error(reason)).and_then(|held_until| {
        let backoff = lease.options.backoff();
        let give_up = held_until.min(BootInstant::after(store.config.max_outage));
        let proof = retry(backoff, give_up, || write(store.attempt_deadline(key.slot(), give_up)))?;
        confirm_lasting(store, proof, backoff, || write(BootInstant::NEVER))
    });
    if confirmed.is_err() && lease.options.kind != LeaseKind::Resumed {
        // Nobody will have the ticket.
        let unconfirmed = PendingRelease::unused(key.clone(), detached.clone(), length);
        for release in [lease.release_after_use(), unconfirmed] {
            client.renewer.release_at(release, BootInstant::now());
        }
    }
    lease.close(ended.err().unwrap_or(EndReason::Released));
    confirmed.map(|()| detached.ticket().expect("a detached token has one"))
}

/// Ends a lease that was resumed, and its hold. A release that a failover has undone would keep the key taken for
/// the hold's whole time, so this one is confirmed as the hold was.
pub(crate) fn release(client: &ClientShared, lease: &Arc<Lease>) -> Result<(), Error> {
    super::release(client, slice::from_ref(lease), BootInstant::NEVER)?;
    let (store, backoff) = (&client.store, lease.options.backoff());
    let repeat = || {
        let call = store.calls().withdraw(&lease.key, lease.token()).replicated().with_proof();
        Ok(store.run(call, BootInstant::NEVER)?.1)
    };
    let proof = retry(backoff, BootInstant::after(FULL_PROOF_TAKES), repeat);
    proof.and_then(|proof| confirm_lasting(store, proof, backoff, repeat)).map_err(|cause| {
        let message = format!("the end of its hold is not confirmed: {cause}");
        Error::new(cause.kind(), lease.key.as_str(), message)
    })
}

/// Ends a lease that was resumed, and leaves its hold standing. The error is a loss.
pub(crate) fn leave_standing(lease: &Lease) -> Result<(), Error> {
    let ended = lease.begin_release();
    lease.close(ended.err().unwrap_or(EndReason::Released));
    ended.map(drop).map_err(|reason| lease.error(reason))
}

/// A lease on the detached hold that has `ticket`. It rides out an outage as a call with that `deadline` would.
pub(crate) fn resume(
    client: &ClientShared,
    key: &Key,
    ticket: &Ticket,
    options: LeaseOptions,
    deadline: Deadline,
    check_cancel: impl Fn() -> Result<(), Error>,
) -> Result<Arc<Lease>, Error> {
    let store = &client.store;
    let give_up = deadline.in_outage(deadline.started, store.config.max_outage);
    retry(options.backoff(), give_up, || {
        check_cancel()?;
        let asked = BootInstant::now();
        let snapshot = store.run(store.calls().status(key, 1), deadline.for_requests())?;
        let mut holders = snapshot.holders.into_iter();
        let ours = holders.find(|(_, token, _)| token.ticket().as_ref() == Some(ticket));
        let (_, token, left) = ours.ok_or_else(stale)?;

        // As with any lease, the trust rests on a write that the replicas have confirmed.
        let sent = BootInstant::now();
        let max_hold = ((asked + left) - sent).min(options.max_hold.unwrap_or(Duration::MAX));
        let ttl = options.ttl.min(max_hold);
        let confirm = store.calls().extend(key, &token, ttl);
        let HolderReply::Done(proof) = store.run(confirm, deadline.for_requests())? else {
            return Err(stale());
        };
        let basis = Basis::new(sent, proof);
        basis.check_in_time(ttl)?;
        let options =
            LeaseOptions { kind: LeaseKind::Resumed, ttl, max_hold: Some(max_hold), ..options };
        Ok(client.start_lease(key, GrantedBy::FastPath(token), options, basis))
    })
}

fn stale() -> Error {
    let message =
        "this token does not hold it: its hold has run out or was ended, or is of another key";
    Error::without_key(ErrorKind::Lost, message).with_loss_cause(Some(LossCause::KeyGone))
}

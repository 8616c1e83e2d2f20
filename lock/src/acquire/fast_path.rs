//! The fast path, for locks that are free and that nobody waits for: one pipeline, and no queue.

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use super::orphans::Orphans;
use crate::error::Error;
use crate::leases::{ClientShared, Lease, Origin};
use crate::options::LeaseOptions;
use crate::protocol::{Key, Route, calls};
use crate::sys::clock::BootInstant;

/// Asks for all of `keys`, and keeps those before the first that it did not get. Keeping a later key
/// while waiting for an earlier one could deadlock, so later ones become `orphans`.
///
/// No lease means that someone else holds the first key, or waits for it. An error means that the
/// request for the first key failed.
pub(super) fn take(
    client: &ClientShared,
    keys: &[Key],
    options: LeaseOptions,
    deadline: BootInstant,
    orphans: &mut Orphans,
) -> Result<Vec<Arc<Lease>>, Error> {
    let store = client.store();
    let tokens: Vec<_> =
        keys.iter().map(|_| store.tokens().token(options.mode(), options.ttl())).collect();
    let calls: Vec<_> =
        iter::zip(keys, &tokens).map(|(key, token)| calls::take(key, token, options)).collect();
    let sent = BootInstant::now();
    let mut replies = store.run_all(calls, Route::Shared, deadline).peekable();
    let first_error = match replies.peek() {
        Some(Ok(true)) => check_grant_in_time(sent, options.ttl()).err(),
        Some(Err(failure)) => Some(failure.error().clone()),
        Some(Ok(false)) | None => None,
    };

    let mut leases = Vec::new();
    for (index, ((key, token), reply)) in iter::zip(keys, tokens).zip(replies).enumerate() {
        let has_all_before = leases.len() == index && first_error.is_none();
        match reply {
            Ok(true) if has_all_before => {
                leases.push(client.start_lease(key, Origin::FastPath(token), options, sent));
            }
            Ok(true) => orphans.add(key, token),
            Ok(false) if store.capabilities().refusal_may_leave_token() => orphans.add(key, token),
            Err(failure) if failure.may_have_run() => orphans.add_unanswered(key, token),
            Ok(false) | Err(_) => {}
        }
    }
    first_error.map_or(Ok(leases), Err)
}

/// A lease counts from when it was asked for. If most of it is gone when the grant arrives, its first
/// renewal would be as slow and come too late.
pub(super) fn check_grant_in_time(sent: BootInstant, ttl: Duration) -> Result<(), Error> {
    let took = sent.elapsed();
    if took < ttl * 2 / 3 {
        return Ok(());
    }
    Err(Error::unavailable(format!(
        "Redis took {took:.0?} to grant it, too much of the ttl; raise the ttl"
    )))
}

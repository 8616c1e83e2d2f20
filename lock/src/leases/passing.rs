//! How a thread lets go of a lease that other threads of its process may use after it, or beside it.

use std::sync::Arc;

use super::client_shared::ClientShared;
use super::lease::Lease;
use super::release::release_unused;
use super::state::EndReason;
use crate::base::{Error, Mode};
use crate::sys::BootInstant;

/// What has become of a lease that a thread has let go of.
pub(crate) enum LetGo {
    /// Other threads have it now. The error is a loss while this one did.
    Passed(Result<(), Error>),
    /// Nobody has it, and this thread must release it.
    MustRelease,
}

/// For a thread that has run code under `lease`.
pub(crate) fn let_go(client: &ClientShared, lease: &Arc<Lease>) -> LetGo {
    if lease.options.mode == Mode::Read {
        return stop_reading(client, lease);
    }
    if lease.has_permit() && client.local_queues.offer(&lease.queue_id(), lease) {
        return LetGo::Passed(Ok(()));
    }
    LetGo::MustRelease
}

/// For a thread that was given `leases`, and has not used them. It releases those that no other thread
/// reads under, and waits for Redis until `deadline` at most.
pub(crate) fn give_back(client: &ClientShared, leases: &[Arc<Lease>], deadline: BootInstant) {
    if let [lease] = leases
        && lease.options.mode == Mode::Read
        && !(lease.readers.leave() && after_last_reader(client, lease))
    {
        return;
    }
    release_unused(client, leases, deadline);
}

fn stop_reading(client: &ClientShared, lease: &Arc<Lease>) -> LetGo {
    let is_last = lease.readers.leave_if_last();
    // An unlock finds out whether the key was deleted, unless it comes within the passing window. A reader that
    // does not release must ask, and do so while it still counts, or the last one's release could come first.
    if !is_last && !lease.is_new() {
        ask_if_held(client, lease);
    }
    let held = lease.deadline().map(drop).map_err(|reason| lease.error(reason));
    if (is_last || lease.readers.leave()) && after_last_reader(client, lease) {
        return LetGo::MustRelease;
    }
    LetGo::Passed(held)
}

/// Returns whether the lease is to be released.
fn after_last_reader(client: &ClientShared, lease: &Lease) -> bool {
    client.local_queues.stop_sharing(&lease.queue_id());
    if lease.readers.is_abandoned() && lease.deadline().is_ok() {
        lease.abandon();
        return false;
    }
    true
}

/// Marks the lease as lost if Redis says that it is gone. As for a release, a request that fails is
/// no loss.
fn ask_if_held(client: &ClientShared, lease: &Arc<Lease>) {
    let (store, key) = (&client.store, &lease.key);
    let Ok(held_until) = lease.deadline() else {
        return;
    };
    let deadline = store.attempt_deadline(key.slot(), held_until);
    if let Ok(false) = store.run(store.calls().holds(key, lease.token()), deadline) {
        lease.mark_lost(EndReason::KeyGone);
    }
}

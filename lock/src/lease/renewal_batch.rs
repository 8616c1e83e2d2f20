//! One round of the keeper's work in Redis.
//!
//! Silence can mean a slow server or a dead connection. So an errand runs on a short-lived thread
//! that may wait for as long as an answer is of use, and when half of that time is gone the keeper
//! sends another on a new connection. Whichever is answered first renews the lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::release::{self, PendingRelease};
use super::renewer::Job;
use super::{ClientShared, EndReason, Lease};
use crate::clock::BootInstant;
use crate::park::{Parker, spawn};
use crate::protocol::{self, is_shared, is_yes};
use crate::transport::{ConnectionSlot, Route};

const RETRY: Duration = Duration::from_millis(100);

/// A desk's own connections, less those in use. They are few, because handshakes are what a
/// struggling server can afford least.
pub(super) struct ReservedConnections(Mutex<Vec<ConnectionSlot>>);

impl Default for ReservedConnections {
    fn default() -> Self {
        Self(Mutex::new(vec![
            ConnectionSlot::Closed,
            ConnectionSlot::Closed,
            ConnectionSlot::Closed,
        ]))
    }
}

pub(super) struct RenewalBatch {
    started: BootInstant,
    done: Arc<AtomicBool>,
}

impl RenewalBatch {
    /// Rings `parker` when it is done. `None` if nothing is under way.
    pub(super) fn start(
        jobs: Vec<Job>,
        idle: &Arc<ReservedConnections>,
        parker: Parker,
    ) -> Option<Self> {
        let (mut leases, mut releases, mut owner) = (Vec::new(), Vec::new(), None);
        for job in jobs {
            match job {
                Job::Renew(lease) => match lease.deadline() {
                    Ok(deadline) => {
                        // The second try, which the errand's own result replaces.
                        let ClientShared { renewer, transport, .. } = &*lease.client_shared;
                        renewer
                            .renew_at(&lease, transport.attempt_deadline(lease.key.slot, deadline));
                        owner.get_or_insert_with(|| Arc::clone(&lease.client_shared));
                        leases.push(lease);
                    }
                    Err(reason) => lease.lose(reason),
                },
                Job::Release(client_shared, release) => {
                    owner = Some(client_shared);
                    releases.push(*release);
                }
            }
        }
        let batch = Self { started: BootInstant::now(), done: Arc::default() };
        let (client_shared, idle, done) = (owner?, Arc::clone(idle), Arc::clone(&batch.done));
        let work = move || {
            renew(&client_shared, leases, &idle);
            retry_releases(&client_shared, releases);
            done.store(true, Ordering::Release);
            parker.unpark();
        };
        spawn("lock-renewal", work).ok().map(|()| batch)
    }

    pub(super) fn running_since(&self) -> Option<BootInstant> {
        (!self.done.load(Ordering::Acquire)).then_some(self.started)
    }
}

impl ReservedConnections {
    /// Lends the last one used, or the pool's if all are out.
    fn lend<T>(&self, talk: impl FnOnce(&mut Route) -> T) -> T {
        let Some(mut slot) = self.0.lock().pop() else {
            return talk(&mut Route::Pool);
        };
        let result = talk(&mut Route::Own(&mut slot));
        let mut idle = self.0.lock();
        // A second try must dial: an old connection may be as dead as the first.
        idle.fill_with(ConnectionSlot::default);
        idle.push(slot);
        result
    }
}

/// An answer is renewed, lost or unknown, and unknown is tried again until the deadline.
fn renew(client_shared: &ClientShared, mut leases: Vec<Arc<Lease>>, idle: &ReservedConnections) {
    for script in [protocol::renew, protocol::renew_shared] {
        let Some(end) = leases.iter().filter_map(|lease| lease.deadline().ok()).max() else {
            break;
        };
        let sent = BootInstant::now();
        let length = |lease: &Lease| lease.lease_options.ttl.min(lease.limit - sent);
        let requests: Vec<_> =
            leases.iter().map(|it| script(&it.key, &it.token, length(it))).collect();
        let outcomes = idle.lend(|route| client_shared.transport.send(&requests, route, end));
        let (mut shared, mut failure) = (Vec::new(), None);
        for (lease, outcome) in leases.into_iter().zip(outcomes) {
            match outcome {
                Ok(reply) if is_shared(&reply) => shared.push(lease),
                Ok(reply) if is_yes(&reply) => {
                    client_shared.stats.renewals.add(1);
                    lease.extend(sent, length(&lease));
                    client_shared.renewer.renew_after(&lease, sent);
                }
                Ok(_) => lease.lose(EndReason::KeyGone),
                Err(unknown) => {
                    client_shared.stats.failed_renewals.add(1);
                    failure.get_or_insert_with(|| unknown.error.about(lease.key.as_str()));
                    let pause = RETRY.min(lease.lease_options.ttl / 20);
                    client_shared.renewer.renew_at(&lease, BootInstant::after(pause));
                }
            }
        }
        if let Some(error) = failure {
            tracing::warn!(%error, "a renewal failed, and will be retried");
        }
        leases = shared;
    }
}

fn retry_releases(client_shared: &Arc<ClientShared>, mut releases: Vec<PendingRelease>) {
    // The failure was logged when the release was first tried.
    let _ = release::send(client_shared, &mut releases, BootInstant::NEVER);
    for release in releases.into_iter().filter(|release| !release.give_up.has_passed()) {
        client_shared.renewer.release_at(client_shared, release, BootInstant::after(RETRY));
    }
}

//! One round of the keeper's work in Redis.
//!
//! Silence can mean a slow server or a dead connection. So an errand runs on a short-lived thread
//! that may wait for as long as an answer is of use, and when half of that time is gone the keeper
//! sends another on a new connection. Whichever is answered first renews the lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::keeper::Job;
use super::release::{self, Stub};
use super::{Ending, Engine, Lease};
use crate::clock::Moment;
use crate::protocol::{self, is_shared, is_yes};
use crate::signal::{Bell, spawn};
use crate::wire::{Line, Via};

const RETRY: Duration = Duration::from_millis(100);

/// A desk's own connections, less those in use. They are few, because handshakes are what a
/// struggling server can afford least.
pub(super) struct Lines(Mutex<Vec<Line>>);

impl Default for Lines {
    fn default() -> Self {
        Self(Mutex::new(vec![Line::Closed, Line::Closed, Line::Closed]))
    }
}

pub(super) struct Errand {
    started: Moment,
    done: Arc<AtomicBool>,
}

impl Errand {
    /// Rings `bell` when it is done. `None` if nothing is under way.
    pub(super) fn start(jobs: Vec<Job>, idle: &Arc<Lines>, bell: Bell) -> Option<Self> {
        let (mut leases, mut stubs, mut owner) = (Vec::new(), Vec::new(), None);
        for job in jobs {
            match job {
                Job::Renew(lease) => match lease.deadline() {
                    Ok(deadline) => {
                        // The second try, which the errand's own result replaces.
                        let Engine { keeper, wire, .. } = &*lease.engine;
                        keeper.renew_at(&lease, wire.attempt_deadline(lease.key.slot, deadline));
                        owner.get_or_insert_with(|| Arc::clone(&lease.engine));
                        leases.push(lease);
                    }
                    Err(ending) => lease.lose(ending),
                },
                Job::Release(engine, stub) => {
                    owner = Some(engine);
                    stubs.push(*stub);
                }
            }
        }
        let errand = Self { started: Moment::now(), done: Arc::default() };
        let (engine, idle, done) = (owner?, Arc::clone(idle), Arc::clone(&errand.done));
        let work = move || {
            renew(&engine, leases, &idle);
            retry_releases(&engine, stubs);
            done.store(true, Ordering::Release);
            bell.ring();
        };
        spawn("lock-errand", work).ok().map(|()| errand)
    }

    pub(super) fn running_since(&self) -> Option<Moment> {
        (!self.done.load(Ordering::Acquire)).then_some(self.started)
    }
}

impl Lines {
    /// Lends the last one used, or the pool's if all are out.
    fn lend<T>(&self, talk: impl FnOnce(&mut Via) -> T) -> T {
        let Some(mut line) = self.0.lock().pop() else {
            return talk(&mut Via::Pool);
        };
        let result = talk(&mut Via::Own(&mut line));
        let mut idle = self.0.lock();
        // A second try must dial: an old connection may be as dead as the first.
        idle.fill_with(Line::default);
        idle.push(line);
        result
    }
}

/// An answer is renewed, lost or unknown, and unknown is tried again until the deadline.
fn renew(engine: &Engine, mut leases: Vec<Arc<Lease>>, idle: &Lines) {
    for script in [protocol::renew, protocol::renew_shared] {
        let Some(end) = leases.iter().filter_map(|lease| lease.deadline().ok()).max() else {
            break;
        };
        let sent = Moment::now();
        let length = |lease: &Lease| lease.terms.ttl.min(lease.limit - sent);
        let requests: Vec<_> =
            leases.iter().map(|it| script(&it.key, &it.token, length(it))).collect();
        let outcomes = idle.lend(|via| engine.wire.send(&requests, via, end));
        let (mut shared, mut failure) = (Vec::new(), None);
        for (lease, outcome) in leases.into_iter().zip(outcomes) {
            match outcome {
                Ok(reply) if is_shared(&reply) => shared.push(lease),
                Ok(reply) if is_yes(&reply) => {
                    engine.stats.renewals.add(1);
                    lease.extend(sent, length(&lease));
                    engine.keeper.renew_after(&lease, sent);
                }
                Ok(_) => lease.lose(Ending::Taken),
                Err(unknown) => {
                    engine.stats.failed_renewals.add(1);
                    failure.get_or_insert_with(|| unknown.error.about(lease.key.as_str()));
                    let pause = RETRY.min(lease.terms.ttl / 20);
                    engine.keeper.renew_at(&lease, Moment::after(pause));
                }
            }
        }
        if let Some(error) = failure {
            tracing::warn!(%error, "a renewal failed, and will be retried");
        }
        leases = shared;
    }
}

fn retry_releases(engine: &Arc<Engine>, mut stubs: Vec<Stub>) {
    // The failure was logged when the release was first tried.
    let _ = release::send(engine, &mut stubs, Moment::NEVER);
    for stub in stubs.into_iter().filter(|stub| !stub.give_up.has_passed()) {
        engine.keeper.release_at(engine, stub, Moment::after(RETRY));
    }
}

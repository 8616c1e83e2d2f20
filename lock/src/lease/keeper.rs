//! Renews leases and retries releases in the background.
//!
//! Each primary has its own desk, thread and connection, so a silent node stalls no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;

use super::release::{self, Stub};
use super::{Ending, Engine, Lease};
use crate::clock::Moment;
use crate::protocol::{self, is_shared, is_yes};
use crate::signal::{Bell, spawn};
use crate::wire::{Line, Via};

/// The most jobs in one pipeline.
const BATCH: usize = 1000;
/// The longest sleep. Timers stop while the host is suspended, and the leases' clock does not.
const NAP: Duration = Duration::from_secs(1);
/// A thread with nothing to do for this many naps ends.
const IDLE_NAPS: u32 = 10;
const RETRY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Keeper(Arc<Desks>);

/// By the id of the primary. A thread ends when its desk is gone.
type Desks = Mutex<HashMap<u64, Desk>>;

#[derive(Default)]
struct Desk {
    jobs: BTreeMap<(Moment, u64), Job>,
    serial: u64,
    /// When the thread will look next. A job that is due later needs no wake-up.
    wakes_at: Option<Moment>,
    bell: Bell,
}

/// A job keeps its engine alive, so the last handle on a client can go while it is pending.
enum Job {
    Renew(Arc<Lease>),
    Release(Arc<Engine>, Box<Stub>),
}

/// Where a lease's renewal is filed.
pub(super) struct Booking {
    desk: u64,
    slot: (Moment, u64),
}

impl Keeper {
    /// Files the renewal of a lease that was last set at `sent`.
    pub(super) fn renew_after(&self, lease: &Arc<Lease>, sent: Moment) {
        let ttl = lease.terms.ttl;
        self.renew_at(lease, (sent + ttl / 3).floor(ttl / 64));
    }

    fn renew_at(&self, lease: &Arc<Lease>, due: Moment) {
        // Held across the check, so that `forget` comes wholly before or after.
        let mut booking = lease.booking.lock();
        match lease.deadline() {
            Ok(deadline) => {
                let job = Job::Renew(Arc::clone(lease));
                *booking = Some(self.file(&lease.engine, lease.key.slot, due.min(deadline), job));
            }
            Err(ending) => {
                drop(booking);
                lease.lose(ending);
            }
        }
    }

    pub(super) fn forget(&self, lease: &Lease) {
        let Some(Booking { desk, slot }) = lease.booking.lock().take() else {
            return;
        };
        let job = self
            .0
            .lock()
            .get_mut(&desk)
            .and_then(|desk| desk.jobs.remove(&slot));
        drop(job);
    }

    pub(super) fn release_later(&self, engine: &Arc<Engine>, stub: Stub) {
        self.release_at(engine, stub, Moment::now());
    }

    fn release_at(&self, engine: &Arc<Engine>, stub: Stub, due: Moment) {
        self.file(
            engine,
            stub.key.slot,
            due,
            Job::Release(Arc::clone(engine), Box::new(stub)),
        );
    }

    fn file(&self, engine: &Engine, slot: u16, due: Moment, job: Job) -> Booking {
        let id = engine.wire.node(slot).map_or(0, |node| node.id);
        let mut desks = self.0.lock();
        let desk = desks.entry(id).or_default();
        desk.serial += 1;
        desk.jobs.insert((due, desk.serial), job);
        match desk.wakes_at {
            Some(wakes_at) if wakes_at <= due => {}
            Some(_) => desk.bell.ring(),
            None => {
                let desks = Arc::clone(&self.0);
                match spawn("lock-keeper", move || work(&desks, id)) {
                    Ok(()) => desk.wakes_at = Some(Moment(0)),
                    // The next job tries again. Until then leases run out, which is reported.
                    Err(error) => tracing::warn!(%error, "cannot renew locks"),
                }
            }
        }
        Booking {
            desk: id,
            slot: (due, desk.serial),
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.0.lock().drain().for_each(|(_, desk)| desk.bell.ring());
    }
}

fn work(desks: &Desks, id: u64) {
    let (mut line, mut naps, mut last_serial) = (Line::default(), 0, 0);
    loop {
        let mut all = desks.lock();
        let Some(desk) = all.get_mut(&id) else { return };
        let now = Moment::now();
        let due = desk
            .jobs
            .extract_if(..=(now, u64::MAX), |_, _| true)
            .take(BATCH);
        let due: Vec<Job> = due.map(|(_, job)| job).collect();
        let next = desk
            .jobs
            .first_key_value()
            .map_or(Moment::NEVER, |((due, _), _)| *due);
        if due.is_empty() {
            naps = if desk.jobs.is_empty() && desk.serial == last_serial {
                naps + 1
            } else {
                0
            };
            last_serial = desk.serial;
            if naps > IDLE_NAPS {
                all.remove(&id);
                return;
            }
            let (bell, until) = (
                desk.bell.clone(),
                *desk.wakes_at.insert(next.min(now + NAP)),
            );
            drop(all);
            bell.sleep_until(until);
            continue;
        }
        desk.wakes_at = Some(now);
        // A request that gets no answer must not outlast the lease that is next in line.
        let end = desk
            .jobs
            .values()
            .take(BATCH)
            .filter_map(Job::deadline)
            .min();
        drop(all);

        let (mut leases, mut stubs, mut owner) = (Vec::new(), Vec::new(), None);
        for job in due {
            match job {
                Job::Renew(lease) => leases.push(lease),
                Job::Release(engine, stub) => {
                    owner = Some(engine);
                    stubs.push(*stub);
                }
            }
        }
        let (via, end) = (&mut Via::Own(&mut line), end.unwrap_or(Moment::NEVER));
        let end = renew(leases, via, end);
        if let Some(engine) = owner {
            retry_releases(&engine, stubs, via, end);
        }
    }
}

impl Job {
    fn deadline(&self) -> Option<Moment> {
        match self {
            Self::Renew(lease) => lease.deadline().ok(),
            Self::Release(..) => None,
        }
    }
}

/// An answer is renewed, lost or unknown, and unknown is tried again until the deadline.
/// Returns `end`, or the first deadline among these leases if that is sooner.
fn renew(mut leases: Vec<Arc<Lease>>, via: &mut Via, mut end: Moment) -> Moment {
    leases.retain(|lease| match lease.deadline() {
        Ok(deadline) => {
            end = end.min(deadline);
            true
        }
        Err(ending) => {
            lease.lose(ending);
            false
        }
    });
    for script in [protocol::renew, protocol::renew_shared] {
        let Some(first) = leases.first().cloned() else {
            break;
        };
        let Engine {
            wire,
            keeper,
            stats,
            ..
        } = &*first.engine;
        let sent = Moment::now();
        let length = |lease: &Lease| lease.terms.ttl.min(lease.limit - sent);
        let requests: Vec<_> = leases
            .iter()
            .map(|it| script(&it.key, &it.token, length(it)))
            .collect();
        let mut outcomes = wire
            .send(&requests, via, wire.attempt_deadline(first.key.slot, end))
            .into_iter();
        let mut failure = None;
        leases.retain(|lease| {
            match outcomes.next() {
                Some(Ok(reply)) if is_shared(&reply) => return true,
                Some(Ok(reply)) if is_yes(&reply) => {
                    stats.renewals.add(1);
                    lease.extend(sent, length(lease));
                    keeper.renew_after(lease, sent);
                }
                Some(Ok(_)) => lease.lose(Ending::Taken),
                unknown => {
                    stats.failed_renewals.add(1);
                    failure = unknown
                        .and_then(Result::err)
                        .map(|it| it.error.about(lease.key.as_str()));
                    keeper.renew_at(lease, Moment::after(RETRY.min(lease.terms.ttl / 20)));
                }
            }
            false
        });
        if let Some(error) = failure {
            tracing::warn!(%error, "a renewal failed, and will be retried");
        }
    }
    end
}

fn retry_releases(engine: &Arc<Engine>, mut stubs: Vec<Stub>, via: &mut Via, end: Moment) {
    let soon = Moment::after(NAP);
    let deadline = engine
        .wire
        .attempt_deadline(stubs[0].key.slot, end.min(soon));
    // Each failure was logged when the release was first tried.
    let _ = release::send(engine, &mut stubs, via, deadline);
    for stub in stubs.into_iter().filter(|stub| !stub.give_up.has_passed()) {
        engine.keeper.release_at(engine, stub, Moment::after(RETRY));
    }
}

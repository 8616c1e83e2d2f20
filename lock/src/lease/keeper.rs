//! Renews leases and retries releases in the background.
//!
//! Each primary has its own desk, thread and connection, so a silent node stalls no other. The
//! thread only keeps time: `errand` does the talking.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;

use super::release::Stub;
use super::{Engine, Lease, errand};
use crate::clock::Moment;
use crate::signal::{Bell, spawn};

/// The most jobs in one pipeline.
const BATCH: usize = 1000;
/// The longest sleep. Timers stop while the host is suspended, and the leases' clock does not.
const NAP: Duration = Duration::from_secs(1);
/// A thread with nothing to do for this many naps ends.
const IDLE_NAPS: u32 = 10;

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
pub(super) enum Job {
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

    pub(super) fn renew_at(&self, lease: &Arc<Lease>, due: Moment) {
        // Held across the check, so that `forget` comes wholly before or after.
        let mut booking = lease.booking.lock();
        match lease.deadline() {
            Ok(deadline) => {
                self.unfile(booking.take());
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
        self.unfile(lease.booking.lock().take());
    }

    fn unfile(&self, booking: Option<Booking>) {
        if let Some(Booking { desk, slot }) = booking
            && let Some(desk) = self.0.lock().get_mut(&desk)
        {
            desk.jobs.remove(&slot);
        }
    }

    pub(super) fn release_later(&self, engine: &Arc<Engine>, stub: Stub) {
        self.release_at(engine, stub, Moment::now());
    }

    pub(super) fn release_at(&self, engine: &Arc<Engine>, stub: Stub, due: Moment) {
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
    let (line, mut naps, mut last_serial) = (Arc::default(), 0, 0);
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
        let in_line = desk.jobs.values().take(BATCH).filter_map(|job| match job {
            Job::Renew(lease) => lease.deadline().ok(),
            Job::Release(..) => None,
        });
        let next_deadline = in_line.min().unwrap_or(Moment::NEVER);
        drop(all);
        errand::run(due, &line, next_deadline);
    }
}

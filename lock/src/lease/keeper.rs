//! Renews leases and retries releases in the background.
//!
//! Each primary has its own desk, thread and connection, so a silent node stalls no other. The
//! thread only keeps time: `errand` does the talking.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;

use super::errand::Errand;
use super::release::Stub;
use super::{Engine, Lease};
use crate::clock::Moment;
use crate::signal::{Bell, spawn};

/// The most jobs in one pipeline.
const BATCH: usize = 1000;
/// The longest sleep. Timers stop while the host is suspended, and the leases' clock does not.
const NAP: Duration = Duration::from_secs(1);
/// The longest that one errand holds up the next.
const PATIENCE: Duration = Duration::from_millis(250);
/// A thread with nothing to do for this long ends.
const IDLE: Duration = Duration::from_secs(10);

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
    /// The shortest `ttl` that has been filed here.
    shortest: Option<Duration>,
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
        // A little before a third is gone, so that two thirds are left after the drift margin.
        self.renew_at(lease, (sent + ttl * 3 / 10).floor(ttl / 64));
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
        self.file(engine, stub.key.slot, due, Job::Release(Arc::clone(engine), Box::new(stub)));
    }

    fn file(&self, engine: &Engine, slot: u16, due: Moment, job: Job) -> Booking {
        let id = engine.wire.node(slot).map_or(0, |node| node.id);
        let mut desks = self.0.lock();
        let desk = desks.entry(id).or_default();
        desk.serial += 1;
        if let Job::Renew(lease) = &job
            && desk.shortest.is_none_or(|it| lease.terms.ttl < it)
        {
            desk.shortest = Some(lease.terms.ttl);
        }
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
        Booking { desk: id, slot: (due, desk.serial) }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.0.lock().drain().for_each(|(_, desk)| desk.bell.ring());
    }
}

fn work(desks: &Desks, id: u64) {
    let (lines, mut errand) = (Arc::default(), None::<Errand>);
    let mut last_use = (0, Moment::now());
    loop {
        let mut all = desks.lock();
        let Some(desk) = all.get_mut(&id) else { return };
        let now = Moment::now();
        if desk.serial != last_use.0 || !desk.jobs.is_empty() {
            last_use = (desk.serial, now);
        } else if now - last_use.1 > IDLE {
            all.remove(&id);
            return;
        }
        // Errands go one after another, on one connection, unless one takes too long.
        let patience = desk.shortest.map_or(PATIENCE, |ttl| PATIENCE.min(ttl / 8));
        let running = errand.as_ref().and_then(Errand::running_since);
        let free = running.map_or(now, |since| since + patience);
        let next =
            desk.jobs.first_key_value().map_or(Moment::NEVER, |((due, _), _)| free.max(*due));
        let (bell, until) = (desk.bell.clone(), *desk.wakes_at.insert(next.min(now + NAP)));
        if until > now {
            drop(all);
            bell.sleep_until(until);
        } else {
            let due = desk.jobs.extract_if(..=(now, u64::MAX), |_, _| true).take(BATCH);
            let due = due.map(|(_, job)| job).collect();
            drop(all);
            errand = Errand::start(due, &lines, bell).or(errand);
        }
    }
}

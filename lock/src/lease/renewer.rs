//! Renews leases and retries releases in the background.
//!
//! Each primary has its own desk, thread and connection, so a silent node stalls no other. The
//! thread only keeps time: `batch` does the talking.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;

use super::release::PendingRelease;
use super::renewal_batch::RenewalBatch;
use super::{ClientShared, Lease};
use crate::clock::BootInstant;
use crate::park::{Parker, spawn};

/// The most jobs in one pipeline.
const BATCH: usize = 1000;
/// The longest sleep. Timers stop while the host is suspended, and the leases' clock does not.
const MAX_PARK: Duration = Duration::from_secs(1);
/// The longest that one errand holds up the next.
const MAX_BATCH_DELAY: Duration = Duration::from_millis(250);
/// A thread with nothing to do for this long ends.
const IDLE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Renewer(Arc<Schedules>);

/// By the id of the primary. A thread ends when its desk is gone.
type Schedules = Mutex<HashMap<u64, NodeSchedule>>;

#[derive(Default)]
struct NodeSchedule {
    jobs: BTreeMap<(BootInstant, u64), Job>,
    serial: u64,
    /// When the thread will look next. A job that is due later needs no wake-up.
    wakes_at: Option<BootInstant>,
    /// The shortest `ttl` that has been filed here.
    shortest: Option<Duration>,
    parker: Parker,
}

/// A job keeps its engine alive, so the last handle on a client can go while it is pending.
pub(super) enum Job {
    Renew(Arc<Lease>),
    Release(Arc<ClientShared>, Box<PendingRelease>),
}

/// Where a lease's renewal is filed.
pub(super) struct TimerId {
    node_schedule: u64,
    slot: (BootInstant, u64),
}

impl Renewer {
    /// Files the renewal of a lease that was last set at `sent`.
    pub(super) fn renew_after(&self, lease: &Arc<Lease>, sent: BootInstant) {
        let ttl = lease.lease_options.ttl;
        // A little before a third is gone, so that two thirds are left after the drift margin.
        self.renew_at(lease, (sent + ttl * 3 / 10).floor(ttl / 64));
    }

    pub(super) fn renew_at(&self, lease: &Arc<Lease>, due: BootInstant) {
        // Held across the check, so that `forget` comes wholly before or after.
        let mut timer = lease.timer.lock();
        match lease.deadline() {
            Ok(deadline) => {
                self.cancel(timer.take());
                let job = Job::Renew(Arc::clone(lease));
                *timer = Some(self.schedule(
                    &lease.client_shared,
                    lease.key.slot,
                    due.min(deadline),
                    job,
                ));
            }
            Err(reason) => {
                drop(timer);
                lease.lose(reason);
            }
        }
    }

    pub(super) fn forget(&self, lease: &Lease) {
        self.cancel(lease.timer.lock().take());
    }

    fn cancel(&self, timer: Option<TimerId>) {
        if let Some(TimerId { node_schedule, slot }) = timer
            && let Some(node_schedule) = self.0.lock().get_mut(&node_schedule)
        {
            node_schedule.jobs.remove(&slot);
        }
    }

    pub(super) fn release_later(&self, client_shared: &Arc<ClientShared>, release: PendingRelease) {
        self.release_at(client_shared, release, BootInstant::now());
    }

    pub(super) fn release_at(
        &self,
        client_shared: &Arc<ClientShared>,
        release: PendingRelease,
        due: BootInstant,
    ) {
        self.schedule(
            client_shared,
            release.key.slot,
            due,
            Job::Release(Arc::clone(client_shared), Box::new(release)),
        );
    }

    fn schedule(
        &self,
        client_shared: &ClientShared,
        slot: u16,
        due: BootInstant,
        job: Job,
    ) -> TimerId {
        let id = client_shared.transport.node(slot).map_or(0, |node| node.id);
        let mut schedules = self.0.lock();
        let node_schedule = schedules.entry(id).or_default();
        node_schedule.serial += 1;
        if let Job::Renew(lease) = &job
            && node_schedule.shortest.is_none_or(|it| lease.lease_options.ttl < it)
        {
            node_schedule.shortest = Some(lease.lease_options.ttl);
        }
        node_schedule.jobs.insert((due, node_schedule.serial), job);
        match node_schedule.wakes_at {
            Some(wakes_at) if wakes_at <= due => {}
            Some(_) => node_schedule.parker.unpark(),
            None => {
                let schedules = Arc::clone(&self.0);
                match spawn("lock-renewer", move || work(&schedules, id)) {
                    Ok(()) => node_schedule.wakes_at = Some(BootInstant(0)),
                    // The next job tries again. Until then leases run out, which is reported.
                    Err(error) => tracing::warn!(%error, "cannot renew locks"),
                }
            }
        }
        TimerId { node_schedule: id, slot: (due, node_schedule.serial) }
    }
}

impl Drop for Renewer {
    fn drop(&mut self) {
        self.0.lock().drain().for_each(|(_, node_schedule)| node_schedule.parker.unpark());
    }
}

fn work(schedules: &Schedules, id: u64) {
    let (reserved, mut batch) = (Arc::default(), None::<RenewalBatch>);
    let mut last_use = (0, BootInstant::now());
    loop {
        let mut all = schedules.lock();
        let Some(node_schedule) = all.get_mut(&id) else { return };
        let now = BootInstant::now();
        if node_schedule.serial != last_use.0 || !node_schedule.jobs.is_empty() {
            last_use = (node_schedule.serial, now);
        } else if now - last_use.1 > IDLE {
            all.remove(&id);
            return;
        }
        // Errands go one after another, on one connection, unless one takes too long.
        let max_delay =
            node_schedule.shortest.map_or(MAX_BATCH_DELAY, |ttl| MAX_BATCH_DELAY.min(ttl / 8));
        let running = batch.as_ref().and_then(RenewalBatch::running_since);
        let free = running.map_or(now, |since| since + max_delay);
        let next = node_schedule
            .jobs
            .first_key_value()
            .map_or(BootInstant::NEVER, |((due, _), _)| free.max(*due));
        let (parker, until) = (
            node_schedule.parker.clone(),
            *node_schedule.wakes_at.insert(next.min(now + MAX_PARK)),
        );
        if until > now {
            drop(all);
            parker.park_until(until);
        } else {
            let due = node_schedule.jobs.extract_if(..=(now, u64::MAX), |_, _| true).take(BATCH);
            let due = due.map(|(_, job)| job).collect();
            drop(all);
            batch = RenewalBatch::start(due, &reserved, parker).or(batch);
        }
    }
}

//! Renews leases, and retries releases, in the background.
//!
//! Each primary has a timer thread, which never talks to Redis. When jobs are due it starts a
//! short-lived thread for that *batch*, which sends them in one pipeline. A renewal then goes so:
//!
//! 1. It is due when three tenths of the `ttl` have passed since the last one was sent. It is due
//!    sooner if it rests on an excuse, and at once if the server restarts or loses a replica.
//! 2. Before it is sent, a *hedged retry* is scheduled for when half of the lease's remaining time is
//!    gone. No answer can mean a slow server or a dead connection. So the first batch goes on waiting,
//!    for as long as an answer is of use and at most for the client's `timeout`, while the retry goes
//!    on a new connection. Whichever is confirmed first extends the lease.
//! 3. Any outcome replaces the hedged retry. A confirmation schedules the next renewal. An error
//!    schedules another try in 100 ms. "Not the holder" is a loss.
//!
//! Invariant: until it is closed, a lease has one timer, which is due no later than its deadline. So
//! when no renewal gets through, the timer thread or a batch finds the lease expired and closes it.
//!
//! Renewals have three reserved connections for each primary, and use the callers' pool when all are
//! busy. They also use that pool when a batch has come to span several shards, and on a quorum, where
//! each member gets its requests in order, so that a hedged retry waits behind the first try.

use std::iter;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::basis::Basis;
use super::lease::Lease;
use super::pending_release::{PendingRelease, PendingReleases};
use super::schedule::{Job, Next, Owner, Schedule, Thread, Timer, TimerId, WATCH_INTERVAL};
use super::state::EndReason;
use crate::protocol::{Call, Key, RenewReply, ReservedConnections, Route, Store, Token, calls};
use crate::stats::{Counters, Stat};
use crate::sys::backoff::Backoff;
use crate::sys::clock::BootInstant;
use crate::sys::park::Parker;
use crate::sys::thread::Background;

/// The pause after a release or a renewal that failed. A lease shorter than 2 s is retried sooner.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// One client's background work. Its threads each have a clone.
#[derive(Clone)]
pub(crate) struct Renewer {
    store: Arc<Store>,
    stats: Arc<Counters>,
    schedule: Arc<Schedule<Arc<Lease>>>,
}

/// The timer thread's view of a batch that it has started.
struct Batch {
    started: BootInstant,
    is_done: Arc<AtomicBool>,
}

impl Renewer {
    pub(super) fn new(store: Arc<Store>, stats: Arc<Counters>) -> Self {
        Self { store, stats, schedule: Arc::new(Schedule::new()) }
    }

    /// Schedules the next renewal of a lease that has just been granted or renewed.
    pub(super) fn renew_after(&self, lease: &Arc<Lease>, basis: Basis) {
        self.set_timer(lease, basis.renewal_due(lease.options().ttl()), Some(basis.sent()));
    }

    /// Sends `release` from the background, at `due` and then until it works or is no longer needed.
    pub(crate) fn release_at(&self, release: PendingRelease, due: BootInstant) {
        self.add_job(release.key().slot(), due, Job::Release(Box::new(release)));
    }

    /// Takes over the releases that their caller could not finish.
    pub(crate) fn take_over(&self, releases: &mut PendingReleases) {
        for release in releases.take_unfinished() {
            self.release_at(release, BootInstant::now());
        }
    }

    /// Lets the threads end once their releases are done.
    pub(super) fn client_dropped(&self) {
        self.schedule.client_dropped();
    }

    fn renew_at(&self, lease: &Arc<Lease>, due: BootInstant) {
        self.set_timer(lease, due, None);
    }

    /// Replaces the lease's timer, or closes the lease if it has been lost.
    fn set_timer(&self, lease: &Arc<Lease>, due: BootInstant, confirmed: Option<BootInstant>) {
        let deadline = match lease.deadline() {
            Ok(deadline) => deadline,
            Err(reason) => return lease.mark_lost(reason),
        };
        // The job can run as soon as it is added, and set a timer of its own. Holding the lock
        // across both steps keeps this older timer from replacing that one.
        if let Some(mut timer) = lease.lock_timer() {
            *timer = None;
            let job =
                Job::Renew { lease: Arc::clone(lease), length: lease.trusted_length(), confirmed };
            let id = self.add_job(lease.key().slot(), due.min(deadline), job);
            *timer = Some(Timer::new(Arc::clone(&self.schedule), id));
        }
    }

    fn add_job(&self, slot: u16, due: BootInstant, job: Job<Arc<Lease>>) -> TimerId {
        let owner =
            self.store.owner(slot).map_or(Owner::Quorum, |primary| Owner::Primary(primary.id()));
        let (id, thread) = self.schedule.add(owner, due, job);
        if thread == Thread::MustStart {
            let renewer = self.clone();
            if let Err(error) = Background::Renewer.spawn(move || renewer.keep_time(owner)) {
                // Until a later job gets the thread started, leases expire, and their holders see that.
                self.schedule.thread_failed_to_start(owner);
                tracing::warn!(%error, "cannot renew locks");
            }
        }
        id
    }

    /// The timer thread of `owner`.
    fn keep_time(&self, owner: Owner) {
        let connections = Arc::new(ReservedConnections::new());
        let mut last_batch: Option<Batch> = None;
        let mut next_watch = BootInstant::now();
        loop {
            if next_watch.has_passed() && self.schedule.has_jobs(owner) {
                next_watch = BootInstant::after(WATCH_INTERVAL);
                self.watch(owner);
            }
            let running =
                last_batch.as_ref().filter(|batch| !batch.is_done.load(Ordering::Acquire));
            match self.schedule.next(owner, running.map(|batch| batch.started), BootInstant::now())
            {
                Next::Run(jobs, parker) => {
                    last_batch = self.start_batch(jobs, &connections, parker).or(last_batch);
                }
                Next::Park(parker, until) => parker.park_until(until),
                Next::Exit => return,
            }
        }
    }

    /// Renews all of `owner`'s leases at once if it has restarted, lost a replica or been replaced. Their
    /// holders must not go on trusting a long `ttl` that the server may no longer honour.
    fn watch(&self, owner: Owner) {
        let last_change = self.store.keep_watch(match owner {
            Owner::Primary(id) => Some(id),
            Owner::Quorum => None,
        });
        for lease in self.schedule.leases_in_doubt(owner, last_change) {
            self.renew_at(&lease, BootInstant::now());
        }
    }

    /// Starts a thread for `jobs`, which unparks `timer_thread` when it is done. `None` if none was started.
    fn start_batch(
        &self,
        jobs: Vec<Job<Arc<Lease>>>,
        connections: &Arc<ReservedConnections>,
        timer_thread: Parker,
    ) -> Option<Batch> {
        let (mut leases, mut releases) = (Vec::new(), PendingReleases::default());
        for job in jobs {
            match job {
                Job::Renew { lease, .. } => match lease.deadline() {
                    Ok(deadline) => {
                        let hedged_retry =
                            self.store.attempt_deadline(lease.key().slot(), deadline);
                        self.renew_at(&lease, hedged_retry);
                        leases.push(lease);
                    }
                    Err(reason) => lease.mark_lost(reason),
                },
                Job::Release(release) => releases.push(*release),
            }
        }
        if leases.is_empty() && releases.first_unfinished().is_none() {
            return None;
        }
        let batch = Batch { started: BootInstant::now(), is_done: Arc::default() };
        let (renewer, connections, is_done) =
            (self.clone(), Arc::clone(connections), Arc::clone(&batch.is_done));
        let started = Background::RenewalBatch.spawn(move || {
            // Most leases have their key alone. The others find that out, and go again.
            let in_groups = renewer.renew(leases, calls::renew, &connections);
            renewer.renew(in_groups, calls::renew_shared, &connections);
            renewer.retry_releases(releases);
            is_done.store(true, Ordering::Release);
            timer_thread.unpark();
        });
        if let Err(error) = &started {
            // The leases have their hedged retries. The keys of the releases are left to expire.
            tracing::warn!(%error, "cannot renew locks");
        }
        started.ok().map(|()| batch)
    }

    /// Sends each lease's renewal, and acts on its outcome. Returns those whose key a group has.
    fn renew(
        &self,
        leases: Vec<Arc<Lease>>,
        call: fn(&Key, &Token, Duration) -> Call<RenewReply>,
        connections: &ReservedConnections,
    ) -> Vec<Arc<Lease>> {
        // An answer is of use for as long as any of the leases is held.
        let Some(deadline) = leases.iter().filter_map(|lease| lease.deadline().ok()).max() else {
            return Vec::new();
        };
        let sent = BootInstant::now();
        let calls =
            leases.iter().map(|lease| call(lease.key(), lease.token(), lease.renewal_length(sent)));
        let replies = self.store.run_all(calls, Route::Reserved(connections), deadline);

        let (mut in_groups, mut first_error) = (Vec::new(), None);
        for (lease, reply) in iter::zip(&leases, replies) {
            match reply {
                Ok(RenewReply::Renewed(excuse)) => {
                    self.stats.increment(Stat::Renewals);
                    let basis = Basis::new(sent, excuse);
                    lease.extend(basis);
                    self.renew_after(lease, basis);
                }
                Ok(RenewReply::NotHolder) => lease.mark_lost(EndReason::KeyGone),
                Ok(RenewReply::Group) => in_groups.push(Arc::clone(lease)),
                Err(failure) => {
                    self.stats.increment(Stat::FailedRenewals);
                    first_error
                        .get_or_insert_with(|| failure.into_error().about(lease.key().as_str()));
                    let backoff = Backoff::Fixed(RETRY_PAUSE.min(lease.trusted_length() / 20));
                    self.renew_at(lease, backoff.next_try());
                }
            }
        }
        if let Some(error) = first_error {
            tracing::warn!(%error, "a renewal failed, and will be retried");
        }
        in_groups
    }

    fn retry_releases(&self, mut releases: PendingReleases) {
        // A lease's failure was logged when its release was first tried.
        let _ = releases.send(&self.store, BootInstant::NEVER);
        for release in releases.take_unfinished() {
            if release.is_worth_retrying() {
                self.release_at(release, Backoff::Fixed(RETRY_PAUSE).next_try());
            }
        }
    }
}

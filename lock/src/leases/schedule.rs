//! The renewer's timers: for each primary, its jobs in the order in which they are due.
//!
//! Each primary has a thread of its own, so that a silent server delays no other's renewals. This
//! file keeps what that thread is doing, and tells it what to do next. `renewer` runs it.
//!
//! The lease is a type parameter because it owns its [`Timer`], and so cannot be named here.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;

use super::pending_release::PendingRelease;
use crate::protocol::NodeId;
use crate::sys::clock::{BootInstant, MAX_PARK};
use crate::sys::park::Parker;

/// The most jobs in one batch, which is one pipeline.
const MAX_BATCH: usize = 1000;
/// The longest that a batch without an answer delays the next.
const MAX_BATCH_DELAY: Duration = Duration::from_millis(250);
/// How often a thread with jobs looks whether their server has changed.
pub(super) const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// A thread that has had nothing to do for this long ends.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Whose timers a job is among.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Owner {
    Primary(NodeId),
    /// All of a quorum's jobs go to all of its members.
    Quorum,
}

/// Background work in Redis.
pub(super) enum Job<L> {
    /// `length` is how long the lease is trusted. `confirmed` is when the grant or the renewal was sent
    /// that this job follows, and `None` for a retry.
    Renew {
        lease: L,
        length: Duration,
        confirmed: Option<BootInstant>,
    },
    Release(Box<PendingRelease>),
}

/// All of one client's timers.
pub(super) struct Schedule<L>(Mutex<Timers<L>>);

/// What the mutex of a [`Schedule`] protects.
struct Timers<L> {
    /// A thread ends when it removes its entry.
    by_owner: HashMap<Owner, OwnerTimers<L>>,
    /// Tells apart jobs that are due at the same instant.
    serial: u64,
    client_is_dropped: bool,
}

/// One primary's jobs, and its thread.
struct OwnerTimers<L> {
    jobs: BTreeMap<(BootInstant, u64), Job<L>>,
    thread: ThreadState,
    parker: Parker,
    /// The shortest lease that has been renewed here.
    shortest_lease: Duration,
    /// The earliest confirmation of any lease, since all were last renewed.
    oldest_confirmation: BootInstant,
    /// Since when the thread has found no job. `None` once one is added.
    idle_since: Option<BootInstant>,
}

/// What a primary's thread is doing.
enum ThreadState {
    NotStarted,
    /// It will look at the jobs before it parks.
    Running,
    ParkedUntil(BootInstant),
}

/// Names a job in a [`Schedule`].
#[derive(Clone, Copy)]
pub(super) struct TimerId {
    owner: Owner,
    due: BootInstant,
    serial: u64,
}

/// Whether a job that was just added has a thread to run it.
#[derive(PartialEq)]
pub(super) enum Thread {
    Exists,
    /// The caller must start it, or else call [`Schedule::thread_failed_to_start`].
    MustStart,
}

/// What a primary's thread is to do next.
pub(super) enum Next<L> {
    /// Start a batch, which is to unpark this thread when it is done.
    Run(Vec<Job<L>>, Parker),
    Park(Parker, BootInstant),
    Exit,
}

impl<L> Schedule<L> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Timers { by_owner: HashMap::new(), serial: 0, client_is_dropped: false }))
    }

    pub(super) fn add(&self, owner: Owner, due: BootInstant, job: Job<L>) -> (TimerId, Thread) {
        let mut all = self.0.lock();
        all.serial += 1;
        let id = TimerId { owner, due, serial: all.serial };
        let timers = all.by_owner.entry(owner).or_insert_with(OwnerTimers::new);
        if let Job::Renew { length, confirmed, .. } = job {
            timers.shortest_lease = timers.shortest_lease.min(length);
            timers.oldest_confirmation =
                timers.oldest_confirmation.min(confirmed.unwrap_or(BootInstant::NEVER));
        }
        timers.jobs.insert((due, id.serial), job);
        timers.idle_since = None;
        match timers.thread {
            ThreadState::NotStarted => {
                timers.thread = ThreadState::Running;
                return (id, Thread::MustStart);
            }
            // Most leases are released long before their first renewal, and never wake the thread.
            ThreadState::ParkedUntil(wakes_at) if due < wakes_at => timers.parker.unpark(),
            ThreadState::ParkedUntil(_) | ThreadState::Running => {}
        }
        (id, Thread::Exists)
    }

    /// Lets the next job try again.
    pub(super) fn thread_failed_to_start(&self, owner: Owner) {
        if let Some(timers) = self.0.lock().by_owner.get_mut(&owner) {
            timers.thread = ThreadState::NotStarted;
        }
    }

    /// Lets each thread end as soon as it has no job. Releases are still retried until then.
    pub(super) fn client_dropped(&self) {
        let mut all = self.0.lock();
        all.client_is_dropped = true;
        for timers in all.by_owner.values() {
            timers.parker.unpark();
        }
    }

    /// For the thread of `owner`. `batch_started` is when its last batch began, if that still runs.
    pub(super) fn next(
        &self,
        owner: Owner,
        batch_started: Option<BootInstant>,
        now: BootInstant,
    ) -> Next<L> {
        let mut all = self.0.lock();
        let no_more_will_come = all.client_is_dropped && batch_started.is_none();
        let Some(timers) = all.by_owner.get_mut(&owner) else {
            return Next::Exit;
        };
        let Some(&(first_due, _)) = timers.jobs.keys().next() else {
            if no_more_will_come || now - *timers.idle_since.get_or_insert(now) > IDLE_TIMEOUT {
                all.by_owner.remove(&owner);
                return Next::Exit;
            }
            return timers.park(now + MAX_PARK);
        };
        // Batches go one after another, so that they share a connection. But a batch may hang, and
        // must not then use up the time of the shortest lease.
        let max_delay = MAX_BATCH_DELAY.min(timers.shortest_lease / 8);
        let start = batch_started.map_or(first_due, |started| first_due.max(started + max_delay));
        if start > now {
            return timers.park(start.min(now + WATCH_INTERVAL));
        }
        timers.thread = ThreadState::Running;
        let due = timers.jobs.extract_if(..=(now, u64::MAX), |_, _| true).take(MAX_BATCH);
        Next::Run(due.map(|(_, job)| job).collect(), timers.parker.clone())
    }

    pub(super) fn has_jobs(&self, owner: Owner) -> bool {
        self.0.lock().by_owner.get(&owner).is_some_and(|timers| !timers.jobs.is_empty())
    }

    /// All the leases of `owner`, if any of them was confirmed before its server's `last_change`.
    pub(super) fn leases_in_doubt(&self, owner: Owner, last_change: BootInstant) -> Vec<L>
    where
        L: Clone,
    {
        let mut all = self.0.lock();
        let Some(timers) =
            all.by_owner.get_mut(&owner).filter(|timers| timers.oldest_confirmation < last_change)
        else {
            return Vec::new();
        };
        timers.oldest_confirmation = BootInstant::NEVER;
        let lease = |job: &Job<L>| {
            if let Job::Renew { lease, .. } = job { Some(lease.clone()) } else { None }
        };
        timers.jobs.values().filter_map(lease).collect()
    }

    fn remove(&self, id: TimerId) -> Option<Job<L>> {
        self.0.lock().by_owner.get_mut(&id.owner)?.jobs.remove(&(id.due, id.serial))
    }
}

impl<L> OwnerTimers<L> {
    fn new() -> Self {
        Self {
            jobs: BTreeMap::new(),
            thread: ThreadState::NotStarted,
            parker: Parker::default(),
            shortest_lease: Duration::MAX,
            oldest_confirmation: BootInstant::NEVER,
            idle_since: None,
        }
    }

    fn park(&mut self, until: BootInstant) -> Next<L> {
        self.thread = ThreadState::ParkedUntil(until);
        Next::Park(self.parker.clone(), until)
    }
}

/// A job that is cancelled when this is dropped, unless it has been taken to run.
pub(super) struct Timer<L> {
    schedule: Arc<Schedule<L>>,
    id: TimerId,
}

impl<L> Timer<L> {
    pub(super) fn new(schedule: Arc<Schedule<L>>, id: TimerId) -> Self {
        Self { schedule, id }
    }
}

impl<L> Drop for Timer<L> {
    fn drop(&mut self) {
        self.schedule.remove(self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::sync::model;

    const OWNER: Owner = Owner::Quorum;

    fn at(millis: u64) -> BootInstant {
        BootInstant::BOOT + Duration::from_millis(millis)
    }

    fn add(schedule: &Schedule<char>, lease: char, due: u64, ttl: u64) -> (TimerId, Thread) {
        schedule.add(
            OWNER,
            at(due),
            Job::Renew { lease, length: Duration::from_millis(ttl), confirmed: Some(at(0)) },
        )
    }

    /// What the thread is to do at `now`, in words.
    fn next(schedule: &Schedule<char>, batch_started: Option<u64>, now: u64) -> String {
        let name = |job| if let Job::Renew { lease, .. } = job { lease } else { '?' };
        match schedule.next(OWNER, batch_started.map(at), at(now)) {
            Next::Run(jobs, _) => format!("run {}", String::from_iter(jobs.into_iter().map(name))),
            Next::Park(_, until) => {
                format!("park until {}", (until - BootInstant::BOOT).as_millis())
            }
            Next::Exit => "exit".to_owned(),
        }
    }

    #[test]
    fn jobs_run_when_they_are_due_unless_their_timer_was_dropped() {
        model(0, || {
            let schedule = Arc::new(Schedule::new());
            assert!(add(&schedule, 'c', 300, 10_000).1 == Thread::MustStart);
            assert!(add(&schedule, 'a', 100, 10_000).1 == Thread::Exists);
            drop(Timer::new(Arc::clone(&schedule), add(&schedule, 'b', 200, 10_000).0));
            assert_eq!(next(&schedule, None, 0), "park until 100");
            assert_eq!(next(&schedule, None, 300), "run ac");
        });
    }

    #[test]
    fn a_batch_that_hangs_delays_the_next_by_an_eighth_of_the_shortest_ttl_at_most() {
        model(0, || {
            let schedule = Schedule::new();
            add(&schedule, 'a', 10, 10_000);
            assert_eq!(next(&schedule, Some(0), 10), "park until 250");
            add(&schedule, 'b', 10, 160);
            assert_eq!(next(&schedule, Some(0), 10), "park until 20");
            assert_eq!(next(&schedule, Some(0), 20), "run ab");
        });
    }

    #[test]
    fn a_change_of_the_server_puts_earlier_leases_in_doubt_once() {
        model(0, || {
            let schedule = Schedule::new();
            add(&schedule, 'a', 3000, 10_000);
            assert!(schedule.leases_in_doubt(OWNER, at(0)).is_empty());
            assert_eq!(schedule.leases_in_doubt(OWNER, at(1)), ['a']);
            assert!(schedule.leases_in_doubt(OWNER, at(1)).is_empty());
            // Its grant was sent before the change, and has only now arrived.
            add(&schedule, 'b', 3000, 10_000);
            assert_eq!(schedule.leases_in_doubt(OWNER, at(1)), ['a', 'b']);
        });
    }

    #[test]
    fn the_thread_ends_when_it_is_idle_and_the_next_job_starts_another() {
        model(0, || {
            let schedule = Schedule::new();
            add(&schedule, 'a', 0, 10_000);
            assert_eq!(next(&schedule, None, 0), "run a");
            assert_eq!(next(&schedule, None, 0), "park until 1000");
            assert_eq!(next(&schedule, None, 10_001), "exit");
            assert!(add(&schedule, 'a', 0, 10_000).1 == Thread::MustStart);
        });
    }

    #[test]
    fn the_thread_outlives_the_client_only_while_it_has_work() {
        model(0, || {
            let schedule = Schedule::new();
            add(&schedule, 'a', 100, 10_000);
            schedule.client_dropped();
            assert_eq!(next(&schedule, None, 100), "run a");
            assert_eq!(next(&schedule, Some(100), 100), "park until 1100");
            assert_eq!(next(&schedule, None, 101), "exit");
        });
    }
}

//! One event on one deployment: starts the clients, makes the event happen, and judges the outcome.

use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, fs};

use kit::Wait;
use redis_synchronized::Cancel;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::event::Event;
use crate::holders::{Holders, Losses, TTLS};
use crate::probe::{Caller, Probe};
use crate::rival;
use crate::testbed::{Target, Testbed};
use crate::timeline;

/// How long clients get to be granted a lock once the event is over. It outlasts the longer ttl.
const RECOVERY_LIMIT: Duration = Duration::from_secs(70);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Length {
    Full,
    Short,
}

impl Length {
    /// The time over which the first locks are taken. A lease of 60 s is renewed after 18 s, so in
    /// a full run the event finds such leases at every stage, and one just before its renewal.
    fn lead_in(self) -> Duration {
        match self {
            Self::Full => Duration::from_secs(17),
            Self::Short => Duration::from_secs(3),
        }
    }

    /// Returns once a loss would have shown: in a full run after the longest failure timeout and a
    /// renewal of every lock, and in a short one after the shorter ttl.
    fn watch(self, holders: &Holders) {
        match self {
            Self::Full => thread::scope(|scope| {
                scope.spawn(|| holders.await_renewals());
                thread::sleep(Duration::from_secs(40));
            }),
            Self::Short => thread::sleep(Duration::from_secs(12)),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Case {
    pub(crate) event: Event,
    pub(crate) target: Target,
    pub(crate) replicas: usize,
    pub(crate) length: Length,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Outcome {
    /// Of the locks that were held before the event.
    pub(crate) locks: Losses,
    pub(crate) jobs: Losses,
    /// How many locks were granted during the event, and then lost.
    pub(crate) late_losses: usize,
    /// The longest time without grants for a long-lived client, and for new ones.
    pub(crate) long_lived_gap: Duration,
    pub(crate) new_client_gap: Duration,
    overlaps: usize,
    endless_wait: Result<(), String>,
    pub(crate) logs: Option<PathBuf>,
}

impl Case {
    pub(crate) fn limit(&self) -> Duration {
        let limit = self.event.limit(self.target);
        match self.length {
            Length::Full => limit,
            Length::Short => limit.max(self.target.failure_timeout() * 2 / 3),
        }
    }

    /// Each way in which `outcome` falls short.
    pub(crate) fn misses(&self, outcome: &Outcome) -> Vec<String> {
        let mut misses = Vec::new();
        if outcome.overlaps > 0 {
            misses.push(format!("a rival got a held lock {} times", outcome.overlaps));
        }
        let lost = outcome.locks.lost + outcome.jobs.lost + outcome.late_losses;
        if lost > 0 && !self.event.may_lose_locks() {
            misses.push(format!("{lost} locks and jobs were lost"));
        }
        let gap = outcome.long_lived_gap.max(outcome.new_client_gap);
        if gap > self.limit() {
            misses.push(format!("nothing was granted for {gap:.2?}"));
        }
        if let Err(why) = &outcome.endless_wait {
            misses.push(format!("a wait with no limit failed: {why}"));
        }
        misses
    }

    /// Panics if the servers do not do as they are told.
    pub(crate) fn run(&self, keep_logs: bool) -> Outcome {
        timeline::start();
        let testbed = Testbed::start(self.target, self.replicas);
        match panic::catch_unwind(AssertUnwindSafe(|| self.measure(&testbed))) {
            Ok(mut outcome) => {
                if keep_logs || !self.misses(&outcome).is_empty() {
                    outcome.logs = Some(self.save_logs(&testbed));
                }
                outcome
            }
            Err(_) => panic!("{self}: see {}", self.save_logs(&testbed).display()),
        }
    }

    fn measure(&self, testbed: &Testbed) -> Outcome {
        self.event.prepare(testbed);
        let url = testbed.url();
        let (rival_client, waiting_client) = (testbed.client(), testbed.client());
        let mut probes = Vec::new();
        for ttl in TTLS {
            probes.push(Probe::new(Caller::LongLived(testbed.client()), ttl));
            probes.push(Probe::new(Caller::New(url.clone()), ttl));
        }
        let holders = Holders::start(testbed, self.length.lead_in());
        let first_holder = holders.inside().remove(0);
        let (stop, give_up) = (Cancel::new(), Cancel::new());

        thread::scope(|scope| {
            // The scope joins its threads also after a panic, so they must be told to end then too.
            let _cancels = [CancelOnDrop(&stop), CancelOnDrop(&give_up)];
            let waiter =
                scope.spawn(|| rival::wait_without_limit(&waiting_client, &first_holder, &give_up));
            let rival = scope.spawn(|| rival::try_held_locks(&url, &rival_client, &holders, &stop));
            let mut takers = vec![scope.spawn(|| holders.take_late_locks(&stop))];
            takers.extend(probes.iter().map(|probe| scope.spawn(|| probe.run(&stop))));
            await_grants(&probes);
            kit::until("the waiter is in the queue", || {
                rival_client.status(&first_holder.key).is_ok_and(|status| status.queued > 0)
            });

            timeline::note(format!("the event begins: {}", self.event));
            let start = Instant::now();
            let aftermath = self.event.run(testbed, || self.length.watch(&holders));
            timeline::note("the event is over");
            await_grants(&probes);
            stop.cancel();

            let late_losses = takers.into_iter().map(join).sum();
            let overlaps = join(rival);
            let (locks, jobs) = (holders.unlock(), holders.finish_jobs());
            allow_recovery(|| waiter.is_finished());
            give_up.cancel();

            let longest_gap = |new_clients: bool| {
                let since = aftermath.promotion.unwrap_or(start);
                let chosen = probes.iter().filter(|probe| probe.has_new_clients() == new_clients);
                chosen.map(|probe| probe.longest_gap_since(since)).max().unwrap_or_default()
            };
            Outcome {
                locks,
                jobs,
                late_losses,
                long_lived_gap: longest_gap(false),
                new_client_gap: longest_gap(true),
                overlaps,
                endless_wait: join(waiter),
                logs: None,
            }
        })
    }

    fn save_logs(&self, testbed: &Testbed) -> PathBuf {
        let prefix = format!("routine-{:?}-{:?}-{}-", self.event, self.target, self.replicas);
        let dir = TempDir::with_prefix(prefix).expect("no temporary directory").keep();
        fs::write(dir.join("timeline"), timeline::text()).expect("cannot write the timeline");
        testbed.copy_logs(&dir);
        dir
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, replicas: {})", self.event, self.target, self.replicas)
    }
}

struct CancelOnDrop<'a>(&'a Cancel);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

fn await_grants(probes: &[Probe]) {
    let now = Instant::now();
    allow_recovery(|| probes.iter().all(|probe| probe.was_granted_since(now)));
}

/// Waits for `recovered`, but goes on without it: clients that stay stuck show in the outcome.
fn allow_recovery(recovered: impl Fn() -> bool) {
    Wait::up_to(RECOVERY_LIMIT).comes_true(recovered);
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().expect("a client's thread panicked")
}

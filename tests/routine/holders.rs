//! The locks and jobs that are held through an event.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis_synchronized::{Cancel, Client, ErrorKind, OwnedGuard, Watch};
use serde::{Deserialize, Serialize};

use crate::job::Job;
use crate::testbed::{TAG, Testbed, WAIT};
use crate::timeline;

pub(crate) const TTLS: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(60)];

/// How many locks of each ttl are taken before the event. Every other one has a job beside it.
const STEPS: u32 = 4;

/// During the event a lock of each ttl is taken this often, and kept for `LATE_HOLD`. That is
/// longer than the shorter ttl, so a grant that cannot be renewed shows as a loss.
const LATE_INTERVAL: Duration = Duration::from_secs(3);
const LATE_HOLD: Duration = Duration::from_secs(12);

/// How many of how many were lost.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Losses {
    pub(crate) lost: usize,
    pub(crate) total: usize,
}

impl Losses {
    fn add(&mut self, lost: bool) {
        self.lost += usize::from(lost);
        self.total += 1;
    }
}

/// A key, and the means to ask whether its holder still takes itself to be inside.
#[derive(Clone)]
pub(crate) struct Holder {
    pub(crate) key: String,
    inside: Inside,
}

#[derive(Clone)]
enum Inside {
    Lock(Watch),
    Job(Arc<Job>),
}

impl Holder {
    pub(crate) fn is_inside(&self) -> bool {
        match &self.inside {
            Inside::Lock(watch) => watch.is_held(),
            Inside::Job(job) => job.is_running(),
        }
    }
}

pub(crate) struct Holders {
    /// One for each ttl, so that a short lease's renewals do not warn the client of the long ones.
    clients: [Client; 2],
    guards: Mutex<Vec<OwnedGuard>>,
    jobs: Vec<Arc<Job>>,
    all: Mutex<Vec<Holder>>,
}

impl Holders {
    /// Takes the locks at even steps over `spread`, so that their renewals fall at different times.
    pub(crate) fn start(testbed: &Testbed, spread: Duration) -> Self {
        let mut this = Self {
            clients: TTLS.map(|_| testbed.client()),
            guards: Mutex::default(),
            jobs: Vec::new(),
            all: Mutex::default(),
        };
        for step in 0..STEPS {
            for (client, ttl) in this.clients.iter().zip(TTLS) {
                let key = format!("{TAG}:held:{ttl:?}:{step}");
                let mutex = client.mutex(&key).ttl(ttl).wait(kit::WAIT_LIMIT);
                let guard = mutex.lock_owned().unwrap_or_else(|error| panic!("{error}"));
                this.all.lock().push(Holder { key, inside: Inside::Lock(guard.watch()) });
                this.guards.lock().push(guard);
                if step % 2 == 0 {
                    let key = format!("{TAG}:job:{ttl:?}:{step}");
                    let job = Arc::new(Job::start(&testbed.url(), &key, ttl));
                    this.all.lock().push(Holder { key, inside: Inside::Job(job.clone()) });
                    this.jobs.push(job);
                }
            }
            thread::sleep(spread / STEPS);
        }
        this
    }

    /// Those that are inside now, the oldest first.
    pub(crate) fn inside(&self) -> Vec<Holder> {
        let mut all = self.all.lock();
        all.retain(|holder| {
            let inside = holder.is_inside();
            if !inside {
                timeline::note(format!("the holder of {} has left", holder.key));
            }
            inside
        });
        all.clone()
    }

    /// Keeps taking new locks and holding each for a while, until `stop`. Returns how many it lost.
    pub(crate) fn take_late_locks(&self, stop: &Cancel) -> usize {
        let mut held = VecDeque::new();
        let mut lost = 0;
        for round in (0..).take_while(|_| !stop.is_cancelled()) {
            for (client, ttl) in self.clients.iter().zip(TTLS) {
                let key = format!("{TAG}:late:{ttl:?}:{round}");
                if let Ok(Some(guard)) = client.mutex(&key).ttl(ttl).try_lock_owned() {
                    self.all.lock().push(Holder { key, inside: Inside::Lock(guard.watch()) });
                    held.push_back((Instant::now(), guard));
                }
            }
            while let Some((_, guard)) = held.pop_front_if(|(at, _)| at.elapsed() > LATE_HOLD) {
                lost += usize::from(unlock_finds_loss(guard));
            }
            thread::sleep(LATE_INTERVAL);
        }
        for (_, guard) in held {
            lost += usize::from(unlock_finds_loss(guard));
        }
        lost
    }

    /// Waits until each lock from before the event has been renewed once more, or is lost. Until
    /// then a long lease may only be living on the time that it had.
    pub(crate) fn await_renewals(&self) {
        let mut pending: Vec<(Watch, Duration)> =
            self.guards.lock().iter().map(|guard| (guard.watch(), guard.remaining())).collect();
        WAIT.until("each lock is renewed or lost", || {
            pending.retain_mut(|(watch, remaining_before)| {
                let remaining = watch.remaining();
                let renewed = remaining > *remaining_before;
                *remaining_before = remaining;
                watch.is_held() && !renewed
            });
            pending.is_empty()
        });
    }

    /// Releases the locks from before the event.
    pub(crate) fn unlock(&self) -> Losses {
        let mut losses = Losses::default();
        for guard in self.guards.lock().drain(..) {
            losses.add(unlock_finds_loss(guard));
        }
        losses
    }

    pub(crate) fn finish_jobs(&self) -> Losses {
        let mut losses = Losses::default();
        for job in &self.jobs {
            losses.add(!job.finish());
        }
        losses
    }
}

/// Unlocks, and says whether the lock had been lost. A release that merely fails is no loss.
pub(crate) fn unlock_finds_loss(guard: OwnedGuard) -> bool {
    match guard.unlock() {
        Ok(()) => false,
        Err(error) => {
            timeline::note(format!("unlock failed ({}): {error}", error.kind()));
            error.kind() == ErrorKind::Lost
        }
    }
}

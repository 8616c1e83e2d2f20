//! Jobs as cron starts them: each has a new client, which has seen nothing.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use kit::Wait;
use redis_synchronized::{Client, ErrorKind, Watch};

use super::{KEY, ms};

/// How long a job keeps the lock.
const WORK: Duration = Duration::from_millis(1500);

/// Jobs that contend for [`KEY`], with default settings.
#[derive(Default)]
pub(crate) struct Jobs {
    /// Of those that have entered, and may still be inside.
    entered: Mutex<Vec<Watch>>,
    finished: AtomicUsize,
    overlaps: AtomicUsize,
    is_over: AtomicBool,
}

impl Jobs {
    /// Starts one job after another on each of `urls` while `events` runs. Fails if any two held the lock at once.
    #[track_caller]
    pub(crate) fn run_during(urls: &[String], events: impl FnOnce(&Self)) {
        let jobs = Self::default();
        thread::scope(|scope| {
            for url in urls {
                scope.spawn(|| {
                    while !jobs.is_over.load(SeqCst) {
                        jobs.run_one(url);
                        thread::sleep(ms(200));
                    }
                });
            }
            let _stop = Stop(&jobs.is_over);
            events(&jobs);
        });
        assert_eq!(jobs.overlaps.into_inner(), 0, "jobs ran beside another");
    }

    /// Waits until one more job has ended with its lock.
    #[track_caller]
    pub(crate) fn until_one_finishes(&self) {
        let before = self.finished.load(SeqCst);
        let wait = Wait::up_to(Duration::from_secs(60));
        wait.until("a job finishes", || self.finished.load(SeqCst) > before);
    }

    fn run_one(&self, url: &str) {
        let guard = match Client::connect(url).and_then(|it| it.mutex(KEY).try_lock_owned()) {
            Ok(Some(guard)) => guard,
            Ok(None) => return,
            Err(error) => return assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}"),
        };
        let mut entered = self.entered.lock().unwrap();
        entered.retain(Watch::is_held);
        self.overlaps.fetch_add(usize::from(!entered.is_empty() && guard.is_held()), SeqCst);
        entered.push(guard.watch());
        drop(entered);
        guard.watch().wait_for(WORK);
        self.finished.fetch_add(usize::from(guard.unlock().is_ok()), SeqCst);
    }
}

/// Ends the jobs also when the test panics.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

//! Probes, which take a free lock again and again to find the times without grants.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis_synchronized::{Cancel, Client, Error, OwnedGuard};

use crate::holders::unlock_finds_loss;
use crate::testbed::TAG;
use crate::timeline;

const HOLD: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// A wait for a grant goes in the timeline if it is longer than this.
const NOTEWORTHY: Duration = Duration::from_millis(500);

pub(crate) enum Caller {
    /// One client that cycles one key, and waits for it, as a service does.
    LongLived(Client),
    /// A new client of this URL and a new key each time, with no wait, as a cron job has.
    New(String),
}

impl Caller {
    /// The pause after each hold. Connecting is what costs CPU, so new clients come less often.
    fn pause(&self) -> Duration {
        match self {
            Self::LongLived(_) => Duration::from_millis(400),
            Self::New(_) => Duration::from_millis(900),
        }
    }
}

pub(crate) struct Probe {
    caller: Caller,
    ttl: Duration,
    /// The times between grants, less the probe's own hold and pause.
    gaps: Mutex<Vec<Range<Instant>>>,
}

impl Probe {
    pub(crate) fn new(caller: Caller, ttl: Duration) -> Self {
        Self { caller, ttl, gaps: Mutex::default() }
    }

    pub(crate) fn has_new_clients(&self) -> bool {
        matches!(self.caller, Caller::New(_))
    }

    /// Runs until `stop`, and returns how many of its locks it lost.
    pub(crate) fn run(&self, stop: &Cancel) -> usize {
        let kind = if self.has_new_clients() { "new" } else { "long-lived" };
        let name = format!("the {kind} probe with a ttl of {:?}", self.ttl);
        let mut lost = 0;
        let mut due = Instant::now();
        for attempt in (0..).take_while(|_| !stop.is_cancelled()) {
            match self.lock(attempt) {
                Ok(guard) => {
                    let granted = Instant::now();
                    if granted - due > NOTEWORTHY {
                        timeline::note(format!("{name} had no grant for {:.2?}", granted - due));
                    }
                    self.gaps.lock().push(due..granted);
                    due = granted + HOLD + self.caller.pause();
                    thread::sleep(HOLD);
                    lost += usize::from(unlock_finds_loss(guard));
                    thread::sleep(self.caller.pause());
                }
                Err(error) => {
                    timeline::note(format!("{name} failed ({}): {error}", error.kind()));
                    thread::sleep(RETRY_PAUSE);
                }
            }
        }
        self.gaps.lock().push(due..Instant::now());
        lost
    }

    fn lock(&self, attempt: u64) -> Result<OwnedGuard, Error> {
        let ttl = self.ttl;
        let mutex = match &self.caller {
            Caller::LongLived(client) => {
                client.mutex(format!("{TAG}:probe:{ttl:?}")).wait(Duration::from_secs(5))
            }
            Caller::New(url) => {
                let key = format!("{TAG}:probe:{ttl:?}:{attempt}");
                Client::connect(url)?.mutex(key).wait(Duration::ZERO)
            }
        };
        mutex.ttl(ttl).lock_owned()
    }

    pub(crate) fn was_granted_since(&self, time: Instant) -> bool {
        self.gaps.lock().last().is_some_and(|gap| gap.end > time)
    }

    /// The longest time without a grant, leaving out all that came before `start`.
    pub(crate) fn longest_gap_since(&self, start: Instant) -> Duration {
        let gaps = self.gaps.lock();
        let lengths =
            gaps.iter().map(|gap| gap.end.saturating_duration_since(gap.start.max(start)));
        lengths.max().unwrap_or_default()
    }
}

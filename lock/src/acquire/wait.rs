//! Parks a caller between its attempts, and ends its wait early when it must.

use std::time::Duration;

use super::deadlock::DeadlockDetector;
use crate::cancel::Cancel;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind};
use crate::holds::holds_any;
use crate::leases::ClientShared;
use crate::protocol::Key;
use crate::stats::Stat;
use crate::sys::clock::BootInstant;
use crate::sys::park::Parker;

/// A wait that has taken this long is logged.
const LONG_WAIT: Duration = Duration::from_secs(10);

/// One call's wait for a lock, over all of its keys.
pub(super) struct WaitContext<'a> {
    client: &'a ClientShared,
    deadline: Deadline,
    cancel: Option<&'a Cancel>,
    parker: Parker,
    /// Only for a wait that could be part of a cycle.
    detector: Option<DeadlockDetector<'a>>,
    stage: Stage,
}

/// How much of the wait has been made known.
#[derive(PartialEq)]
enum Stage {
    /// The thread has not parked, and the call does not count as a wait.
    NotParked,
    /// It is in the client's counters.
    Counted,
    /// It is in the log too.
    Logged,
}

impl<'a> WaitContext<'a> {
    pub(super) fn new(
        client: &'a ClientShared,
        deadline: Deadline,
        cancel: Option<&'a Cancel>,
    ) -> Self {
        Self {
            client,
            deadline,
            cancel,
            parker: Parker::current(),
            detector: None,
            stage: Stage::NotParked,
        }
    }

    pub(super) fn deadline(&self) -> Deadline {
        self.deadline
    }

    /// What others unpark to wake this thread.
    pub(super) fn parker(&self) -> &Parker {
        &self.parker
    }

    /// Starts to wait for `key`, unless the call is cancelled already.
    pub(super) fn begin(&mut self, key: &Key, ttl: Duration) -> Result<(), Error> {
        self.check_cancel()?;
        // A wait with a limit ends by itself, and nobody waits for a thread that holds nothing.
        if self.deadline.is_unlimited() && holds_any() {
            self.detector = Some(DeadlockDetector::new(self.client, key, ttl));
        }
        Ok(())
    }

    /// For a thread that waits for the lock at `key`. Checks for a deadlock if that is due, which asks
    /// Redis. Then parks for `pause`, or until the wait ends or the next check is due.
    pub(super) fn check_and_park(&mut self, key: &Key, pause: Duration) -> Result<(), Error> {
        self.count();
        if self.stage == Stage::Counted && self.deadline.started().elapsed() >= LONG_WAIT {
            tracing::info!(key = ?key.as_str(), "still waiting for a lock after {LONG_WAIT:?}");
            self.stage = Stage::Logged;
        }
        let mut until = BootInstant::after(pause).min(self.deadline.end());
        if let Some(detector) = &mut self.detector {
            until = until.min(detector.check_if_due()?);
        }
        self.park_until(until)
    }

    /// Parks until then, or until the thread is unparked. The error is a cancellation.
    pub(super) fn park_until(&mut self, until: BootInstant) -> Result<(), Error> {
        self.count();
        let _subscription = self.cancel.map(|cancel| cancel.subscribe(&self.parker));
        self.check_cancel()?;
        self.parker.park_until(until);
        self.check_cancel()
    }

    fn check_cancel(&self) -> Result<(), Error> {
        if self.cancel.is_some_and(Cancel::is_cancelled) {
            return Err(Error::without_key(ErrorKind::Cancelled, "the wait was cancelled"));
        }
        Ok(())
    }

    fn count(&mut self) {
        if self.stage == Stage::NotParked {
            self.stage = Stage::Counted;
            self.client.stats().increment(Stat::Waiting);
            self.client.stats().increment(Stat::Waits);
        }
    }
}

impl Drop for WaitContext<'_> {
    fn drop(&mut self) {
        if self.stage != Stage::NotParked {
            let (stats, waited) = (self.client.stats(), self.deadline.started().elapsed());
            stats.decrement(Stat::Waiting);
            stats.add(Stat::WaitedMicros, waited.as_micros() as u64);
        }
    }
}

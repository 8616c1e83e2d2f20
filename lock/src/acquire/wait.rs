//! Parks a caller between its attempts, and ends its wait early when it must.

use std::time::Duration;

use super::deadlock::DeadlockDetector;
use crate::cancel::Cancel;
use crate::deadline::{Deadline, OVERRUN};
use crate::error::{Error, ErrorKind};
use crate::holds::holds_any;
use crate::leases::ClientShared;
use crate::log::Event;
use crate::protocol::Key;
use crate::stats::Stat;
use crate::sys::clock::BootInstant;
use crate::sys::park::{LatchSubscription, Parker};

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
    /// From the first park on.
    _on_shutdown: Option<LatchSubscription<'a>>,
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
        client.stats().increment(Stat::Acquiring);
        Self {
            client,
            deadline,
            cancel,
            parker: Parker::current(),
            detector: None,
            stage: Stage::NotParked,
            _on_shutdown: None,
        }
    }

    pub(super) fn deadline(&self) -> Deadline {
        self.deadline
    }

    /// When a request for `key` that is sent now must be back. Once the wait is over, a call makes only a
    /// few more requests, and each gets as long as a distant server needs.
    pub(super) fn request_deadline(&self, key: &Key) -> BootInstant {
        if self.deadline.is_unlimited() {
            return BootInstant::NEVER;
        }
        self.deadline.for_requests().max(self.after(key, Duration::ZERO))
    }

    /// [`request_deadline`](Self::request_deadline) for a step that follows the wait.
    pub(super) fn overtime_deadline(&self, key: &Key) -> BootInstant {
        self.deadline.for_requests().max(self.after(key, OVERRUN))
    }

    /// The end of a step for `key` that gets `time`, or as long as a distant server needs.
    pub(super) fn after(&self, key: &Key, time: Duration) -> BootInstant {
        BootInstant::after(time.max(self.client.store().shortest_attempt(key.slot())))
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
            let key = key.as_str().to_owned();
            self.client.log().record(Event::LongWait { key, waited: LONG_WAIT });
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

    pub(super) fn check_cancel(&self) -> Result<(), Error> {
        let cancelled = |message| Err(Error::without_key(ErrorKind::Cancelled, message));
        if self.cancel.is_some_and(Cancel::is_cancelled) {
            return cancelled("the wait was cancelled");
        }
        if self.client.shutdown_latch().is_set() {
            return cancelled("its client has been shut down");
        }
        Ok(())
    }

    fn count(&mut self) {
        if self.stage == Stage::NotParked {
            self.stage = Stage::Counted;
            self._on_shutdown = Some(self.client.shutdown_latch().subscribe(&self.parker));
            self.client.stats().increment(Stat::Waiting);
            self.client.stats().increment(Stat::Waits);
        }
    }
}

impl Drop for WaitContext<'_> {
    fn drop(&mut self) {
        self.client.stats().decrement(Stat::Acquiring);
        if self.stage != Stage::NotParked {
            let (stats, waited) = (self.client.stats(), self.deadline.started().elapsed());
            stats.decrement(Stat::Waiting);
            stats.add(Stat::WaitedMicros, waited.as_micros() as u64);
        }
    }
}

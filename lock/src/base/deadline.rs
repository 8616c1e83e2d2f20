//! How long one call may wait for a lock.

use std::time::Duration;

use crate::sys::BootInstant;

/// How far a request may run past the end of the wait. A call that only tries gets this long to
/// connect, and this long again for its answer.
pub(crate) const OVERRUN: Duration = Duration::from_millis(400);

/// Even a call that only tries goes on for this long when Redis fails, which is enough to replace a
/// closed connection or a stale cluster map.
const SHORTEST_OUTAGE: Duration = Duration::from_millis(100);

/// The start and the end of one call's `wait`. The deadlines of leases and of requests are plain instants.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    pub(crate) started: BootInstant,
    pub(crate) end: BootInstant,
}

impl Deadline {
    /// `None` is no limit.
    pub(crate) fn new(started: BootInstant, wait: Option<Duration>) -> Self {
        Self { started, end: started + wait.unwrap_or(Duration::MAX) }
    }

    /// Makes it the wait of a call that started `by` so much later.
    pub(crate) fn postpone(&mut self, by: Duration) {
        (self.started, self.end) = (self.started + by, self.end + by);
    }

    pub(crate) fn is_unlimited(self) -> bool {
        self.end == BootInstant::NEVER
    }

    pub(crate) fn has_passed(self) -> bool {
        // The first test spares a wait with no limit the reading of the clock.
        !self.is_unlimited() && self.end.has_passed()
    }

    /// When every request of the call must be back.
    pub(crate) fn for_requests(self) -> BootInstant {
        self.end.max(self.started + OVERRUN) + OVERRUN
    }

    /// When the call gives up on a Redis that has been failing `since` then.
    pub(crate) fn in_outage(self, since: BootInstant, max_outage: Duration) -> BootInstant {
        if self.is_unlimited() {
            since + max_outage
        } else {
            self.end.max(self.started + SHORTEST_OUTAGE)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_get_time_to_finish_after_any_wait() {
        let start = BootInstant::now();
        let allowed = |wait| Deadline::new(start, Some(wait)).for_requests() - start;
        assert_eq!(allowed(Duration::ZERO), OVERRUN * 2);
        assert_eq!(allowed(Duration::from_secs(5)), Duration::from_secs(5) + OVERRUN);
    }

    #[test]
    fn only_a_wait_with_no_limit_goes_by_max_outage() {
        let (start, second) = (BootInstant::now(), Duration::from_secs(1));
        let gives_up =
            |wait| Deadline::new(start, wait).in_outage(start + second, second * 30) - start;
        assert_eq!(gives_up(None), second * 31);
        assert_eq!(gives_up(Some(second * 60)), second * 60);
        assert_eq!(gives_up(Some(Duration::ZERO)), SHORTEST_OUTAGE);
    }

    #[test]
    fn a_wait_that_overflows_has_no_limit() {
        for wait in [None, Some(Duration::MAX)] {
            let deadline = Deadline::new(BootInstant::now(), wait);
            assert!(deadline.is_unlimited() && !deadline.has_passed());
            assert_eq!(deadline.for_requests(), BootInstant::NEVER);
        }
    }
}

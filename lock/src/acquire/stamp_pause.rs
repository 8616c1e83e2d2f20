//! Keeps the pause that a new stamp causes from counting against a call's wait.
//!
//! The first client to find that a server's stamp is missing, or is another run's, cannot tell how long ago
//! that came about. It may be the first use of a new database, or hours after a failover. A call that
//! failed for that would fail with nothing wrong, so even one that only tries waits.

use std::ops::Range;

use crate::base::{Deadline, Error};
use crate::sys::BootInstant;

/// A list of keys can meet several primaries' pauses, one after another. A database that is flushed again
/// and again must not hold up a call for ever.
const MAX_PAUSES: u32 = 3;

/// The pauses that one call has been given time for.
#[derive(Default)]
pub(super) struct StampPauses {
    count: u32,
    last_end: BootInstant,
}

impl StampPauses {
    /// If `error` is such a pause, and the call is to wait it out, gives its end.
    pub(super) fn wait_out(
        &mut self,
        error: &Error,
        deadline: &mut Deadline,
    ) -> Option<BootInstant> {
        let pause = error.stamp_pause()?;
        self.allow_for(&pause, deadline);
        (pause.end <= self.last_end).then_some(pause.end)
    }

    /// Moves `deadline` on by as much as `pause` takes from the call. Returns whether that was anything.
    pub(super) fn allow_for(
        &mut self,
        pause: &Range<BootInstant>,
        deadline: &mut Deadline,
    ) -> bool {
        let counted_until = deadline.started.max(self.last_end);
        let is_new = pause.end > counted_until && self.count < MAX_PAUSES;
        if is_new {
            let taken = pause.end - pause.start.max(counted_until);
            deadline.postpone(taken.max(pause.end - deadline.end));
            (self.count, self.last_end) = (self.count + 1, pause.end);
        }
        is_new
    }
}

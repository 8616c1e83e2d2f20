//! Keeps a server's pause from counting against a call's wait.
//!
//! The first client to find that a server's stamp is missing, or is another run's, cannot tell how long ago
//! that came about. It may be the first use of a new database, or hours after a failover. A call that
//! failed for that would fail with nothing wrong, so even one that only tries waits.
//!
//! A job also waits out the pause after a restart or a failover that has just happened. All the hosts that start
//! it meet the same pause, and would otherwise all skip it.

use std::ops::Range;
use std::time::Duration;

use crate::base::{Deadline, Error, GrantPause};
use crate::config::Config;
use crate::sys::BootInstant;

/// A list of keys can meet several primaries' stamps, one after another. A database that is flushed again
/// and again must not hold up a call for ever.
const MAX_STAMPS: u32 = 3;
/// How often a job looks whether a pause is over. The sentinels may yet say that it has ended already.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// The pauses that one call has been given time for.
pub(super) struct Pauses {
    stamps: u32,
    /// How much more time it may be given for other pauses.
    allowance: Duration,
    last_end: BootInstant,
}

impl Pauses {
    pub(super) fn new(config: &Config, is_for_job: bool) -> Self {
        let allowance = if is_for_job { config.max_outage } else { Duration::ZERO };
        Self { stamps: 0, allowance, last_end: BootInstant::default() }
    }

    /// If `error` is a pause that the call is to wait out, gives the time for its next try.
    pub(super) fn wait_out(
        &mut self,
        error: &Error,
        deadline: &mut Deadline,
    ) -> Option<BootInstant> {
        let GrantPause { time, is_for_stamp } = error.pause()?;
        if is_for_stamp {
            self.allow_for_stamp(&time, deadline);
            return (time.end <= self.last_end).then_some(time.end);
        }
        let end = time.end.min(time.start + CHECK_INTERVAL);
        self.allowance =
            self.allowance.checked_sub(end - time.start).filter(|left| !left.is_zero())?;
        self.postpone(&(time.start..end), deadline);
        Some(end)
    }

    /// Moves `deadline` on by as much as a stamp's `pause` takes from the call. Returns whether that was anything.
    pub(super) fn allow_for_stamp(
        &mut self,
        pause: &Range<BootInstant>,
        deadline: &mut Deadline,
    ) -> bool {
        let is_new = pause.end > deadline.started.max(self.last_end) && self.stamps < MAX_STAMPS;
        if is_new {
            self.stamps += 1;
            self.postpone(pause, deadline);
        }
        is_new
    }

    fn postpone(&mut self, pause: &Range<BootInstant>, deadline: &mut Deadline) {
        let taken = pause.end - pause.start.max(deadline.started).max(self.last_end);
        deadline.postpone(taken.max(pause.end - deadline.end));
        self.last_end = self.last_end.max(pause.end);
    }
}

//! What a caller asks for, and which combinations make sense.

use std::time::Duration;

use rules::{LEASE_RANGE, LEASE_RANGE_TEXT};

use crate::error::{Error, ErrorKind};
use crate::lease::LeaseOptions;
use crate::park::Cancel;
use crate::protocol::Mode;

const MAX_KEYS: usize = 10_000;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) mode: Mode,
    pub(crate) ttl: Duration,
    pub(crate) wait: Option<Duration>,
    pub(crate) fair: bool,
    pub(crate) reentrant: bool,
    pub(crate) min_hold: Option<Duration>,
    pub(crate) max_hold: Option<Duration>,
    pub(crate) cancel: Option<Cancel>,
}

impl Options {
    pub(crate) const DEFAULT: Self = Self {
        mode: Mode::Exclusive,
        ttl: Duration::from_secs(10),
        wait: None,
        fair: false,
        reentrant: true,
        min_hold: None,
        max_hold: None,
        cancel: None,
    };

    pub(super) fn lease_options(&self) -> LeaseOptions {
        let Self { mode, ttl, min_hold, max_hold, .. } = *self;
        LeaseOptions { mode, ttl: ttl.min(max_hold.unwrap_or(ttl)), min_hold, max_hold }
    }

    /// Whether threads of one process take turns at the gate, and pass the lease among themselves.
    pub(super) fn uses_local_queue(&self) -> bool {
        self.mode == Mode::Exclusive && !self.fair && !self.lease_options().has_hold_limits()
    }

    #[inline]
    pub(super) fn validate(&self, keys: usize, quorum: bool) -> Result<(), Error> {
        let Self { mode, ttl, min_hold, max_hold, .. } = *self;
        let check_range = |name, time: Option<Duration>| match time {
            Some(time) if !LEASE_RANGE.contains(&time) => Err(range_error(name, time)),
            _ => Ok(()),
        };
        check_range("ttl", Some(ttl))?;
        check_range("min_hold", min_hold)?;
        check_range("max_hold", max_hold)?;
        let shared = mode != Mode::Exclusive;
        Err(if keys == 0 {
            usage("the list of keys is empty")
        } else if keys > MAX_KEYS {
            usage(format!("{keys} keys are too many for one lock; the limit is {MAX_KEYS}"))
        } else if mode == Mode::Permits(0) {
            usage("with 0 permits nobody could ever enter; give at least 1")
        } else if min_hold.is_some() && shared {
            usage("min_hold is for exclusive locks only")
        } else if min_hold.is_some() && self.wait.is_none() {
            usage("min_hold needs a wait, or every caller would run in turn; 0 skips the job")
        } else if min_hold.zip(max_hold).is_some_and(|(least, most)| least > most) {
            usage("min_hold is longer than max_hold")
        } else if quorum && (shared || self.fair) {
            no_queue("fair, read and permits need")
        } else {
            return Ok(());
        })
    }
}

#[cold]
fn range_error(name: &str, time: Duration) -> Error {
    usage(format!("{name} is {time:?}; it must be {LEASE_RANGE_TEXT}"))
}

#[cold]
pub(super) fn usage(message: impl Into<String>) -> Error {
    Error::of(ErrorKind::Usage, message)
}

pub(super) fn no_queue(what: &str) -> Error {
    let message = format!("{what} a queue, and a quorum has none; use Sentinel or Cluster");
    Error::of(ErrorKind::Config, message)
}

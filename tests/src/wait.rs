//! Waiting for a condition.

use std::thread;
use std::time::{Duration, Instant};

/// How long the kit waits for anything but servers with stock settings. Only a failing test waits this long.
pub const WAIT_LIMIT: Duration = Duration::from_secs(30);

/// Polls until `condition` holds, and panics with `what` after [`WAIT_LIMIT`].
#[track_caller]
pub fn until(what: &str, condition: impl FnMut() -> bool) {
    Wait::up_to(WAIT_LIMIT).until(what, condition);
}

/// Polls until `probe` gives a value, and panics with `what` after [`WAIT_LIMIT`].
#[track_caller]
pub fn until_some<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    Wait::up_to(WAIT_LIMIT).until_some(what, probe)
}

/// For how long, and how often, to poll.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    limit: Duration,
    longest_pause: Duration,
}

impl Wait {
    /// Polls every millisecond at first, and slows down to every 25 ms.
    pub const fn up_to(limit: Duration) -> Self {
        Self { limit, longest_pause: Duration::from_millis(25) }
    }

    /// Slows down to this pause instead.
    pub const fn longest_pause(self, longest_pause: Duration) -> Self {
        Self { longest_pause, ..self }
    }

    /// Polls until `condition` holds, and panics with `what` at the limit.
    #[track_caller]
    pub fn until(self, what: &str, mut condition: impl FnMut() -> bool) {
        self.until_some(what, || condition().then_some(()));
    }

    /// Polls until `probe` gives a value, and panics with `what` at the limit.
    #[track_caller]
    pub fn until_some<T>(self, what: &str, probe: impl FnMut() -> Option<T>) -> T {
        let Some(value) = self.poll(probe) else { panic!("gave up waiting until {what}") };
        value
    }

    /// Whether `condition` comes to hold within the limit.
    pub fn comes_true(self, mut condition: impl FnMut() -> bool) -> bool {
        self.poll(|| condition().then_some(())).is_some()
    }

    fn poll<T>(self, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
        let start = Instant::now();
        loop {
            if let Some(value) = probe() {
                return Some(value);
            }
            let waited = start.elapsed();
            if waited >= self.limit {
                return None;
            }
            thread::sleep((waited / 10).clamp(Duration::from_millis(1), self.longest_pause));
        }
    }
}

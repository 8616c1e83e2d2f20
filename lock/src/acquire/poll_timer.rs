//! How long a waiter parks between its polls.
//!
//! A poll is the waiter's heartbeat, which Redis expects within 2 s and within one `ttl`. So no pause
//! is longer than 600 ms or three tenths of the `ttl`, and a waiter can miss two polls.

use std::time::Duration;

use crate::base::{Backoff, LeaseOptions};

/// The pause for each waiter that is ahead, when the queue has just moved.
const PAUSE_PER_RANK: Duration = Duration::from_millis(1);
/// The shortest pause of a waiter that will get a message.
const PAUSE_WITH_MESSAGE: Duration = Duration::from_millis(64);
/// From this rank on, a waiter that will get a message polls only as its heartbeat.
const FAR_BACK: u32 = 32;
const PAUSE_FAR_BACK: Duration = Duration::from_millis(500);

/// How a waiter expects to learn that the lock is its own.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WokenBy {
    /// Its subscriber gets a message, and the polls only cover for a lost one or an expiry.
    Message,
    Poll,
}

/// One waiter's backoff.
pub(super) struct PollTimer {
    backoff: Backoff,
    far_back: Backoff,
}

impl PollTimer {
    pub(super) fn new(options: LeaseOptions) -> Self {
        let far_back = PAUSE_FAR_BACK.min(options.ttl / 4);
        Self { backoff: options.backoff(), far_back: Backoff::exponential(far_back, far_back) }
    }

    /// A queue that moves will soon reach the waiter at `rank`, and only a poll would tell it so.
    pub(super) fn queue_moved(&mut self, rank: u32) {
        self.backoff.restart_from(PAUSE_PER_RANK * (rank + 1));
    }

    /// The pause after a reply that the lock is busy.
    pub(super) fn pause(&mut self, woken_by: WokenBy, rank: Option<u32>) -> Duration {
        if woken_by == WokenBy::Message {
            self.backoff.skip_to(PAUSE_WITH_MESSAGE);
            if rank.is_some_and(|rank| rank >= FAR_BACK) {
                return self.far_back.pause();
            }
        }
        self.backoff.pause()
    }

    /// The usual pause, plus a random time of up to four times what the request took.
    pub(super) fn pause_after_split_vote(&mut self, request_took: Duration) -> Duration {
        self.backoff.pause() + (request_took * 4).mul_f32(fastrand::f32())
    }

    /// The pause where nothing says how long the wait may be.
    pub(super) fn next_pause(&mut self) -> Duration {
        self.backoff.pause()
    }
}

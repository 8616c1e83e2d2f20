//! What a waiter knows of its place in Redis. `waiter.rs` has the table of transitions.

use std::mem;
use std::sync::Arc;

use crate::connection::Node;
use crate::leases::GrantReceiver;
use crate::sys::BootInstant;

/// Where Redis has the waiter's token.
pub(super) enum Phase {
    /// Nowhere. The next request has a new token.
    Unqueued,
    /// In the queue, unless it has been handed the lock since. `rank` is from the last reply.
    Queued { entry: QueueEntry, rank: Option<u32> },
    /// Among the sleepers, until a notification or `until`.
    Sleeping { entry: QueueEntry, until: BootInstant },
}

/// A token that waits in Redis.
pub(super) struct QueueEntry {
    pub(super) receiver: GrantReceiver,
    /// When the last request was sent that found it waiting. Any hand-over is later.
    pub(super) last_seen: BootInstant,
}

impl QueueEntry {
    /// The primary that has announced a hand-over since the last call, and a time before that.
    pub(super) fn take_message(&self) -> Option<(Arc<Node>, BootInstant)> {
        Some((self.receiver.take_message()?, self.last_seen))
    }
}

impl Phase {
    pub(super) fn entry(&self) -> Option<&QueueEntry> {
        match self {
            Self::Unqueued => None,
            Self::Queued { entry, .. } | Self::Sleeping { entry, .. } => Some(entry),
        }
    }

    /// Leaves `Unqueued` behind.
    pub(super) fn take_entry(&mut self) -> Option<QueueEntry> {
        match mem::replace(self, Self::Unqueued) {
            Self::Unqueued => None,
            Self::Queued { entry, .. } | Self::Sleeping { entry, .. } => Some(entry),
        }
    }

    pub(super) fn rank(&self) -> Option<u32> {
        match self {
            Self::Queued { rank, .. } => *rank,
            Self::Unqueued | Self::Sleeping { .. } => None,
        }
    }

    /// Takes in that a request that was `sent` then found the token still waiting. Only a token in
    /// the queue has a `rank`, so a sleeper that has one was notified.
    pub(super) fn found_waiting(&mut self, sent: BootInstant, rank: Option<u32>) {
        if let Self::Queued { entry, .. } | Self::Sleeping { entry, .. } = self {
            entry.last_seen = sent;
        }
        if rank.is_some() {
            self.move_to_queue(rank);
        }
    }

    pub(super) fn move_to_queue(&mut self, rank: Option<u32>) {
        if let Some(entry) = self.take_entry() {
            *self = Self::Queued { entry, rank };
        }
    }
}

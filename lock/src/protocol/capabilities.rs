//! What a quorum can and cannot do. The layers above ask these questions, and never whether they
//! run on a quorum.

use crate::base::Error;

/// How a deployment keeps each lock.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Capabilities {
    /// On one primary: a single server, Sentinel or Cluster.
    OnePrimary,
    /// On independent servers, of which a majority decides.
    Quorum,
}

impl Capabilities {
    /// Whether waiters can queue in Redis. A quorum's members would each have another order, so its
    /// waiters only try again and again.
    pub(crate) fn has_queue(self) -> bool {
        self == Self::OnePrimary
    }

    /// Refuses what cannot work without a queue. `what_needs` starts the message.
    #[inline]
    pub(crate) fn require_queue(self, what_needs: &str) -> Result<(), Error> {
        if self.has_queue() {
            return Ok(());
        }
        Err(Error::config(format!(
            "{what_needs} a queue, and a quorum has none; use Sentinel or Cluster"
        )))
    }

    /// Whether a grant that was refused may have left its token on a minority, so that it must be
    /// withdrawn.
    pub(crate) fn refusal_may_leave_token(self) -> bool {
        self == Self::Quorum
    }

    /// Whether the fence of a lock of `keys` keys must be written back. Each key on each server makes
    /// its own and the largest counts, so the others must learn of it before the next holder asks them.
    pub(crate) fn needs_fence_written_back(self, keys: usize) -> bool {
        keys > 1 || self == Self::Quorum
    }

    /// Whether one lock can have different values at once, because a write reached only a majority.
    pub(crate) fn values_may_differ(self) -> bool {
        self == Self::Quorum
    }

    /// Whether every lock still works while one primary is down.
    pub(crate) fn can_spare_a_primary(self) -> bool {
        self == Self::Quorum
    }
}

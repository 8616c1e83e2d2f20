//! What one node's threads share about its replicas: its replica state, and what says when to look again.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicU32, fence};
use std::time::Duration;

use parking_lot::Mutex;

use super::replicas::ReplicaState;
use crate::sys::{BootInstant, LatestInstant};

/// For how long after its last lock a primary's replicas are checked, so that a primary proof is ready
/// for the next.
const IN_USE: Duration = Duration::from_secs(60);
/// For how long replicas that were too slow for a write count as missing. It is short, because one that
/// has recovered may be promoted next, and locks that were granted without it would then be lost.
const SHORTFALL_LASTS: Duration = Duration::from_secs(1);
/// For how long after a shortfall or a change of server writes wait for the replica check that it calls for.
const CHECK_TAKES: Duration = Duration::from_millis(500);
/// A replica state that is older was left alone because the primary was not in use. Until then a lock may
/// rest on a check of the URL's name that was 5 s old already, and must be lost within 10 s of that.
const STALE_AFTER: Duration = Duration::from_secs(3);

/// One primary's replica state. Writes read it, and the topology's thread updates it.
#[derive(Default)]
pub(crate) struct ReplicaWatch {
    state: Mutex<ReplicaState>,
    /// How many replicas acknowledged the last write that too few did, and when that was.
    acknowledged: AtomicU32,
    last_shortfall: LatestInstant,
    last_used: LatestInstant,
    /// When a write last found the replica state stale.
    last_resumed: LatestInstant,
    last_checked: LatestInstant,
    last_dropout: LatestInstant,
}

impl ReplicaWatch {
    pub(crate) fn state(&self) -> ReplicaState {
        *self.state.lock()
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut ReplicaState)) {
        let mut state = self.state.lock();
        let had_proof = state.proof().is_some();
        change(&mut state);
        if !had_proof && state.proof().is_some() {
            self.last_dropout.advance(BootInstant::now());
        }
    }

    /// When writes last began to rest on a primary proof.
    pub(crate) fn last_dropout(&self) -> BootInstant {
        self.last_dropout.get()
    }

    pub(crate) fn record_shortfall(&self, acknowledged: u32) {
        self.acknowledged.store(acknowledged, Relaxed);
        self.last_shortfall.advance(BootInstant::now());
    }

    /// How many replicas acknowledged a recent write that too few did.
    pub(crate) fn recent_shortfall(&self) -> Option<u32> {
        let shortfall = self.last_shortfall.get();
        let counts = shortfall.elapsed() < SHORTFALL_LASTS || shortfall > self.last_checked.get();
        counts.then(|| self.acknowledged.load(Relaxed))
    }

    /// Notes that a lock is held here, or is about to be taken.
    pub(crate) fn record_use(&self, now: BootInstant) {
        self.last_used.advance(now);
    }

    /// Notes a write. Returns whether the replica state is out of date, so that it had better wait for a
    /// replica check.
    ///
    /// A primary that is not in use gets no proof for a missing replica, and in a cluster is not asked
    /// for its replicas at all. After a shortfall, the next write would wait for the same replica. And
    /// on a server that has `replaced` another, it would wait for that one's replicas.
    pub(crate) fn record_write(&self, replaced: BootInstant, now: BootInstant) -> bool {
        let checked = self.last_checked.get();
        if now - self.last_used.get() >= IN_USE && now - checked >= STALE_AFTER {
            self.last_resumed.advance(now);
        }
        // Writes that come just after the first must wait too. One that sees its use sees that it resumed.
        fence(AcqRel);
        self.record_use(now);
        let (resumed, changed) = (self.last_resumed.get(), self.last_shortfall.get().max(replaced));
        (resumed > checked && now - resumed < STALE_AFTER)
            || (changed > checked && now - changed < CHECK_TAKES)
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.last_used.get().elapsed() < IN_USE
    }

    pub(crate) fn record_check(&self) {
        self.last_checked.advance(BootInstant::now());
    }

    pub(crate) fn last_checked(&self) -> BootInstant {
        self.last_checked.get()
    }
}

//! What one node's threads share about its replicas: their state, and what says when to check it again.

use std::time::Duration;

use parking_lot::Mutex;

use super::replicas::ReplicaState;
use crate::sys::BootInstant;

/// For how long after its last lock a primary's replicas are checked, so that a primary proof is ready
/// for the next.
pub(crate) const IN_USE: Duration = Duration::from_secs(60);
/// For how long replicas that were too slow for a write count as missing. It is short, because one that
/// has recovered may be promoted next, and locks that were granted without it would then be lost.
const SHORTFALL_LASTS: Duration = Duration::from_secs(1);
/// For how long after a shortfall or a change of server writes wait for the replica check that it calls for.
const CHECK_TAKES: Duration = Duration::from_millis(500);
/// A replica state that is older was left alone because the primary was not in use.
const STALE_AFTER: Duration = Duration::from_secs(3);

/// One primary's replica state. Writes read it, and the topology's thread updates it.
#[derive(Default)]
pub(crate) struct ReplicaWatch(Mutex<Watched>);

/// What the mutex of a [`ReplicaWatch`] protects.
#[derive(Default)]
struct Watched {
    state: ReplicaState,
    /// When too few replicas last acknowledged a write, and how many did.
    last_shortfall: BootInstant,
    acknowledged: u32,
    last_used: BootInstant,
    /// When a write last ended a time without locks, in which the state had gone stale.
    last_resumed: BootInstant,
    last_checked: BootInstant,
    last_dropout: BootInstant,
}

/// Whether a write can go by the replica state as it is.
pub(crate) enum Freshness {
    Fresh,
    /// It had better wait for the check after the one at this instant.
    StaleSince(BootInstant),
}

impl ReplicaWatch {
    pub(crate) fn state(&self) -> ReplicaState {
        self.0.lock().state
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut ReplicaState)) {
        let mut watched = self.0.lock();
        let had_proof = watched.state.proof().is_some();
        change(&mut watched.state);
        if !had_proof && watched.state.proof().is_some() {
            watched.last_dropout = BootInstant::now();
        }
    }

    /// When writes last began to rest on a primary proof.
    pub(crate) fn last_dropout(&self) -> BootInstant {
        self.0.lock().last_dropout
    }

    pub(crate) fn record_shortfall(&self, acknowledged: u32) {
        let mut watched = self.0.lock();
        (watched.last_shortfall, watched.acknowledged) = (BootInstant::now(), acknowledged);
    }

    /// How many replicas acknowledged a recent write that too few did.
    pub(crate) fn recent_shortfall(&self) -> Option<u32> {
        let watched = self.0.lock();
        let is_unchecked = watched.last_shortfall > watched.last_checked;
        let counts = is_unchecked || watched.last_shortfall.elapsed() < SHORTFALL_LASTS;
        counts.then_some(watched.acknowledged)
    }

    /// Notes that a lock is held here, or is about to be taken.
    pub(crate) fn record_use(&self, now: BootInstant) {
        let mut watched = self.0.lock();
        watched.last_used = watched.last_used.max(now);
    }

    /// Notes a write to a server that took another's place when it was `replaced`.
    pub(crate) fn record_write(&self, replaced: BootInstant, now: BootInstant) -> Freshness {
        let mut watched = self.0.lock();
        if now - watched.last_used >= IN_USE && now - watched.last_checked >= STALE_AFTER {
            watched.last_resumed = now;
        }
        watched.last_used = watched.last_used.max(now);

        let awaits_check =
            |event: BootInstant, patience| event > watched.last_checked && now - event < patience;
        // A primary that is not in use gets no proof, and in a cluster is not asked for its replicas.
        let was_left_alone = awaits_check(watched.last_resumed, STALE_AFTER);
        // The write would wait for a replica that is gone, or for those of the server before this one.
        let has_wrong_count = awaits_check(watched.last_shortfall.max(replaced), CHECK_TAKES);
        if was_left_alone || has_wrong_count {
            Freshness::StaleSince(watched.last_checked)
        } else {
            Freshness::Fresh
        }
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.0.lock().last_used.elapsed() < IN_USE
    }

    pub(crate) fn record_check(&self) {
        self.0.lock().last_checked = BootInstant::now();
    }

    pub(crate) fn last_checked(&self) -> BootInstant {
        self.0.lock().last_checked
    }
}

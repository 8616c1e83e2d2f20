//! Spares a holder the round trip for its fence.
//!
//! Redis gives a lease a range of fences, and each hold that the lease is passed to takes the next. The
//! first range comes with the grant, where earlier holders of the same kind of lock have asked for theirs.

use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::base::{Key, LeaseOptions};

/// Kinds of lock that share a counter only cost each other time, so there need not be one for each.
const COUNTERS: usize = 1021;

/// The fences that Redis has made for one lease, and that no hold has taken. They only ever rise.
#[derive(Default)]
pub(crate) struct SpareFences(Mutex<Range<u64>>);

impl SpareFences {
    pub(crate) fn take(&self) -> Option<u64> {
        self.0.lock().next()
    }

    /// Ranges from Redis never overlap, and an earlier one can arrive after a later one.
    pub(crate) fn add(&self, new: Range<u64>) {
        let mut spare = self.0.lock();
        *spare = spare.start.max(new.start)..spare.end.max(new.end);
    }

    /// For a hold that has got `fence` from another key. The next hold's must be above it.
    pub(crate) fn discard_through(&self, fence: u64) {
        self.add(fence + 1..fence + 1);
    }
}

/// Which of a client's locks want their fence with the grant.
///
/// A fence leaves a key in Redis for ten minutes, so few may be made that nobody uses. Each fence
/// that a holder asks for adds 1 to a counter, and each grant that asks for fences takes 1 off.
pub(crate) struct FenceDemand([AtomicU8; COUNTERS]);

impl FenceDemand {
    pub(crate) fn new() -> Self {
        Self([const { AtomicU8::new(0) }; COUNTERS])
    }

    pub(crate) fn record(&self, key: &Key, options: &LeaseOptions) {
        let _full = self.of(key, options).fetch_update(Relaxed, Relaxed, |n| n.checked_add(1));
    }

    /// Whether to ask for a fence with this grant.
    pub(crate) fn spend(&self, key: &Key, options: &LeaseOptions) -> bool {
        self.of(key, options).fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1)).is_ok()
    }

    /// The keys of one template are used alike. A lock without a name has only its key to go by.
    fn of(&self, key: &Key, options: &LeaseOptions) -> &AtomicU8 {
        let kind = options.name.map_or(key.slot().into(), |name| name.as_ptr().addr());
        &self.0[kind % COUNTERS]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fences_rise_whatever_order_their_ranges_come_in() {
        let spare = SpareFences::default();
        assert_eq!(spare.take(), None);
        spare.add(20..22);
        spare.add(5..10);
        assert_eq!([(); 3].map(|()| spare.take()), [Some(20), Some(21), None]);
        spare.add(30..40);
        spare.discard_through(34);
        assert_eq!(spare.take(), Some(35));
        spare.discard_through(60);
        spare.add(45..50);
        assert_eq!(spare.take(), None);
    }
}

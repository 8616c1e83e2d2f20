//! Which keys a lock has on a deployment. `lua/shared/base.lua` says what the record and the index are.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::base::{Helper, Key};
use crate::deployment::Servers;

/// The number of hash slots.
const SLOTS: u16 = 16_384;

/// Whether locks have a record, and which index lists it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    /// No server evicts, so every key simply expires.
    Expiring,
    /// A script may name keys of several slots, so one index lists all.
    OneIndex,
    IndexPerSlot,
}

/// One client's layout, which follows what its servers have shown. It never goes back to
/// [`Layout::Expiring`], so a lease that has a record keeps it.
pub(crate) struct CurrentLayout {
    /// Its helpers are the indexes.
    root: Key,
    has_records: AtomicBool,
    is_sharded: AtomicBool,
}

impl CurrentLayout {
    pub(crate) fn new(prefix: &str, servers: &Servers) -> Self {
        let root = Key::root(prefix);
        let layout = Self { root, has_records: false.into(), is_sharded: false.into() };
        layout.update(servers);
        layout
    }

    #[inline]
    pub(crate) fn get(&self) -> Layout {
        if !self.has_records.load(Relaxed) {
            Layout::Expiring
        } else if self.is_sharded.load(Relaxed) {
            Layout::IndexPerSlot
        } else {
            Layout::OneIndex
        }
    }

    pub(crate) fn update(&self, servers: &Servers) {
        for primary in servers.primaries() {
            // A hash tag in the prefix puts all locks in the slot of the one index.
            if primary.is_sharded() && !self.root.has_hash_tag() {
                self.is_sharded.store(true, Relaxed);
            }
            if primary.needs_records() {
                self.has_records.store(true, Relaxed);
            }
        }
    }

    /// The index for the keys of `slot`, if there is any.
    #[inline]
    pub(crate) fn index(&self, slot: u16) -> Option<Helper<'_>> {
        match self.get() {
            Layout::Expiring => None,
            Layout::OneIndex => Some(self.root.helper("index")),
            Layout::IndexPerSlot => Some(self.root.helper_in_slot("index", slot)),
        }
    }

    /// The slot of each index.
    pub(crate) fn index_slots(&self) -> Range<u16> {
        match self.get() {
            Layout::Expiring => 0..0,
            Layout::OneIndex => self.root.slot()..self.root.slot() + 1,
            Layout::IndexPerSlot => 0..SLOTS,
        }
    }
}

//! The table of the locks that this thread holds, by client and key.

use std::hash::{Hash, Hasher};
use std::rc::{Rc, Weak};

use hashbrown::hash_map::EntryRef;
use hashbrown::{Equivalent, HashMap};
use smallvec::SmallVec;

use super::reentrant::ThreadHold;
use crate::base::Key;
use crate::leases::ClientId;

/// How many locks the table keeps room for when it is empty.
const IDLE_CAPACITY: usize = 64;

/// One thread's holds. It has several of one key only if those are permits.
pub(super) struct HeldLocks {
    holds: HashMap<LockId, SmallVec<[Weak<ThreadHold>; 1]>>,
    idle_capacity: usize,
}

impl HeldLocks {
    pub(super) fn new() -> Self {
        Self { holds: HashMap::new(), idle_capacity: IDLE_CAPACITY }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.holds.is_empty()
    }

    pub(super) fn insert(&mut self, client: ClientId, key: &Key, hold: &Rc<ThreadHold>) {
        self.holds
            .entry(LockId { client, key: key.clone() })
            .or_default()
            .push(Rc::downgrade(hold));
    }

    /// The holds of one key, the oldest first.
    #[inline]
    pub(super) fn get(&self, client: ClientId, key: &str) -> &[Weak<ThreadHold>] {
        self.holds.get(&LockIdRef { client, key }).map_or(&[], |holds| holds)
    }

    /// Removes the holds of one key that have been dropped.
    pub(super) fn remove_dropped(&mut self, client: ClientId, key: &str) {
        let id = LockIdRef { client, key };
        if let EntryRef::Occupied(mut holds) = self.holds.entry_ref(&id) {
            holds.get_mut().retain(|hold| hold.strong_count() > 0);
            if holds.get().is_empty() {
                holds.remove();
                self.shrink_if_empty();
            }
        }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = Rc<ThreadHold>> {
        self.holds.values().flatten().filter_map(Weak::upgrade)
    }

    /// For the end of the thread. From now on it owns no memory while it is empty.
    pub(super) fn stop_caching(&mut self) {
        self.idle_capacity = 0;
        self.shrink_if_empty();
    }

    fn shrink_if_empty(&mut self) {
        if self.holds.is_empty() && self.holds.capacity() > self.idle_capacity {
            self.holds = HashMap::new();
        }
    }
}

/// A key in [`HeldLocks`]. The hold keeps its client alive, so the client's id is not reused.
struct LockId {
    client: ClientId,
    key: Key,
}

/// Looks up a [`LockId`] without making a [`Key`], which would allocate.
#[derive(PartialEq)]
struct LockIdRef<'a> {
    client: ClientId,
    key: &'a str,
}

impl LockId {
    #[inline]
    fn as_ref(&self) -> LockIdRef<'_> {
        LockIdRef { client: self.client, key: self.key.as_str() }
    }
}

impl PartialEq for LockId {
    fn eq(&self, other: &Self) -> bool {
        self.as_ref() == other.as_ref()
    }
}

impl Eq for LockId {}

impl Hash for LockId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_ref().hash(state);
    }
}

/// A thread seldom uses two clients, so the key alone is hashed.
impl Hash for LockIdRef<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl Equivalent<LockId> for LockIdRef<'_> {
    #[inline]
    fn equivalent(&self, id: &LockId) -> bool {
        *self == id.as_ref()
    }
}

//! Re-entry: the locks that this thread holds, by client and key. It never reaches Redis.
//!
//! Each level of re-entry is one [`ReentrantHold`]. All the levels of a lock share one `Rc`, so its
//! count is the depth, and the level that leaves last gets the [`Hold`] to release. The thread's
//! table has only a `Weak`, and a `ReentrantHold` cannot be cloned, so nothing else counts.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use hashbrown::{Equivalent, HashMap};
use smallvec::SmallVec;

use super::hold::Hold;
use crate::cancel::Cancel;
use crate::error::{Error, ErrorKind};
use crate::leases::{ClientId, ClientShared, EndReason};
use crate::mode::Mode;
use crate::options::LockOptions;
use crate::protocol::Key;

/// How many locks a thread's table keeps room for when it is empty.
const IDLE_CAPACITY: usize = 64;

/// One level of this thread's hold on one key. It cannot leave its thread.
pub(crate) struct ReentrantHold(Rc<ThreadHold>);

/// One for each key of a lock.
pub(crate) type ReentrantHolds = SmallVec<[ReentrantHold; 1]>;

/// What all the levels share. The options are those of the outermost.
struct ThreadHold {
    /// Replaced when `Guard::wait` gets the lock back.
    hold: RefCell<Arc<Hold>>,
    is_reentrant: bool,
    cancel: Option<Cancel>,
}

impl ReentrantHold {
    /// The first level of a hold that this thread has just got.
    pub(crate) fn new(hold: Arc<Hold>, options: &LockOptions) -> Self {
        let id = LockId { client: hold.client().id(), key: hold.lease().key().clone() };
        let shared = Rc::new(ThreadHold {
            hold: RefCell::new(hold),
            is_reentrant: options.is_reentrant(),
            cancel: options.cancel_handle().cloned(),
        });
        with_held_locks(|held| held.insert(id, Rc::downgrade(&shared)));
        Self(shared)
    }

    /// One more level, if this thread holds `key`. The error is why it may not re-enter in `mode`.
    #[inline]
    pub(crate) fn reenter(
        client: &ClientShared,
        key: &str,
        mode: Mode,
        options: &LockOptions,
    ) -> Option<Result<Self, Error>> {
        let id = LockIdRef { client: client.id(), key };
        let shared = with_held_locks(|held| held.get(&id)?.upgrade())??;
        Some(shared.check_reentry(mode, options).map(|()| Self(shared)))
    }

    /// Leaves this level. The last one gives the hold, which then is no longer this thread's.
    #[inline]
    pub(crate) fn leave(self) -> Option<Arc<Hold>> {
        let hold = Rc::into_inner(self.0)?.hold.into_inner();
        with_held_locks(|held| {
            held.remove(&LockIdRef { client: hold.client().id(), key: hold.key() });
            if held.is_empty() && held.capacity() > IDLE_CAPACITY {
                *held = HashMap::new();
            }
        });
        Some(hold)
    }

    /// How many levels this thread has of the lock, this one included.
    #[inline]
    pub(crate) fn depth(&self) -> usize {
        Rc::strong_count(&self.0)
    }

    /// Fails if the hold has been lost.
    #[inline]
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.0.hold.borrow().deadline().map(drop)
    }

    pub(crate) fn hold(&self) -> Arc<Hold> {
        self.0.hold()
    }

    /// Gives every level a new hold of the same key.
    pub(crate) fn replace_hold(&self, hold: Arc<Hold>) {
        self.0.hold.replace(hold);
    }

    pub(crate) fn cancel_handle(&self) -> Option<&Cancel> {
        self.0.cancel.as_ref()
    }
}

impl ThreadHold {
    fn hold(&self) -> Arc<Hold> {
        Arc::clone(&self.hold.borrow())
    }

    #[inline]
    fn check_reentry(&self, wanted: Mode, options: &LockOptions) -> Result<(), Error> {
        let hold = self.hold.borrow();
        hold.deadline()?;
        let deadlock = |message| Err(Error::without_key(ErrorKind::Deadlock, message));
        if !(self.is_reentrant && options.is_reentrant()) {
            return deadlock("this thread already holds it, and this use of it is not re-entrant");
        }
        match hold.mode() {
            held if held == Mode::Exclusive || held == wanted => Ok(()),
            _ if wanted == Mode::Exclusive => deadlock(
                "this thread shares it and would wait for itself; take the exclusive lock first",
            ),
            held => Err(Error::usage(format!("held as {held} by this thread, not as {wanted}"))),
        }
    }
}

/// Whether this thread holds a lock of any client.
pub(crate) fn holds_any() -> bool {
    with_held_locks(|held| !held.is_empty()).unwrap_or(false)
}

/// What this thread holds through `client`.
pub(crate) fn held_by_this_thread(client: &ClientShared) -> Vec<Arc<Hold>> {
    let holds = with_held_locks(|held| {
        let ours = held.iter().filter(|(id, _)| id.client == client.id());
        ours.filter_map(|(_, shared)| Some(shared.upgrade()?.hold())).collect()
    });
    holds.unwrap_or_default()
}

/// One thread's table of the locks that it holds.
#[derive(Default)]
struct HeldLocks(HashMap<LockId, Weak<ThreadHold>>);

/// `None` while the thread ends and its table is gone.
#[inline]
fn with_held_locks<T>(
    action: impl FnOnce(&mut HashMap<LockId, Weak<ThreadHold>>) -> T,
) -> Option<T> {
    thread_local!(static HELD: RefCell<HeldLocks> = RefCell::default());
    HELD.try_with(|held| action(&mut held.borrow_mut().0)).ok()
}

/// A guard that outlives its thread was leaked. Its lease is left to run out, and not released:
/// `exit` runs this too, while other threads may still be working under the lock.
impl Drop for HeldLocks {
    fn drop(&mut self) {
        for shared in self.0.values().filter_map(Weak::upgrade) {
            shared.hold().lease().mark_lost(EndReason::Abandoned);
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

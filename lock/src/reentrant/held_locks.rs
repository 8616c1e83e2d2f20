//! Re-entry: the locks that this thread holds. The depth is the number of `Rc`s to an entry.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::options::usage;
use super::{Hold, LockManager, Options};
use crate::error::{Error, ErrorKind};
use crate::lease::EndReason;
use crate::park::Cancel;
use crate::protocol::{Key, Mode};

pub(crate) struct ReentrantHold {
    pub(super) manager: Arc<LockManager>,
    /// Replaced when `wait` gets the lock back.
    pub(super) hold: RefCell<Arc<Hold>>,
    reentrant: bool,
    pub(super) cancel: Option<Cancel>,
}

#[derive(Default)]
struct HeldLocks {
    hasher: DefaultHashBuilder,
    rows: HashTable<HeldLock>,
}

struct HeldLock {
    key: Key,
    /// An address is enough, since the entry keeps its gate alive.
    manager: *const LockManager,
    entry: Weak<ReentrantHold>,
}

thread_local!(static TABLE: RefCell<HeldLocks> = RefCell::default());

/// `None` while the thread ends and its table is gone.
#[inline]
fn with_table<T>(action: impl FnOnce(&mut HeldLocks) -> T) -> Option<T> {
    TABLE.try_with(|table| action(&mut table.borrow_mut())).ok()
}

impl HeldLock {
    #[inline]
    fn is(&self, manager: &Arc<LockManager>, key: &str) -> bool {
        self.manager == Arc::as_ptr(manager) && self.key.as_str() == key
    }
}

impl ReentrantHold {
    pub(super) fn open(manager: &Arc<LockManager>, hold: Arc<Hold>, options: &Options) -> Rc<Self> {
        let key = hold.lease.key.clone();
        let (reentrant, cancel) = (options.reentrant, options.cancel.clone());
        let entry =
            Rc::new(Self { manager: Arc::clone(manager), hold: hold.into(), reentrant, cancel });
        with_table(|HeldLocks { hasher, rows }| {
            let row = HeldLock { key, manager: Arc::as_ptr(manager), entry: Rc::downgrade(&entry) };
            let hash = |row: &HeldLock| hasher.hash_one(row.key.as_str());
            rows.insert_unique(hash(&row), row, hash);
        });
        entry
    }

    /// Leaves one level. The last one gives the hold, which then is no longer this thread's.
    #[inline]
    pub(crate) fn leave(self: Rc<Self>) -> Option<(Arc<LockManager>, Arc<Hold>)> {
        let Self { manager, hold, .. } = Rc::into_inner(self)?;
        let hold = hold.into_inner();
        with_table(|HeldLocks { hasher, rows }| {
            let row =
                rows.find_entry(hasher.hash_one(hold.key()), |it| it.is(&manager, hold.key()));
            drop(row.map(|row| row.remove()));
            if rows.is_empty() && rows.capacity() > 64 {
                *rows = HashTable::new();
            }
        });
        Some((manager, hold))
    }

    #[inline]
    pub(super) fn find(manager: &Arc<LockManager>, key: &str) -> Option<Rc<Self>> {
        with_table(|HeldLocks { hasher, rows }| {
            rows.find(hasher.hash_one(key), |row| row.is(manager, key))?.entry.upgrade()
        })?
    }

    #[inline]
    pub(super) fn reenter(self: Rc<Self>, options: &Options) -> Result<Rc<Self>, Error> {
        let hold = self.hold.borrow();
        hold.deadline()?;
        let deadlock = |message| Err(Error::of(ErrorKind::Deadlock, message));
        match (hold.mode(), options.mode) {
            _ if !(self.reentrant && options.reentrant) => {
                deadlock("this thread already holds it, and this use of it is not re-entrant")
            }
            (held, wanted) if held == Mode::Exclusive || held == wanted => Ok(()),
            (_, Mode::Exclusive) => deadlock(
                "this thread shares it and would wait for itself; take the exclusive lock first",
            ),
            (held, wanted) => Err(usage(format!("held as {held} by this thread, not as {wanted}"))),
        }?;
        drop(hold);
        Ok(self)
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.hold.borrow().deadline().map(drop)
    }

    pub(crate) fn hold(&self) -> Arc<Hold> {
        Arc::clone(&self.hold.borrow())
    }
}

pub(super) fn holds_any() -> bool {
    with_table(|table| !table.rows.is_empty()).unwrap_or(false)
}

/// What this thread holds through `manager`.
pub(super) fn holds(manager: &LockManager) -> Vec<Arc<Hold>> {
    let holds = with_table(|table| {
        let rows = table.rows.iter().filter(|row| std::ptr::eq(row.manager, manager));
        rows.filter_map(|row| Some(row.entry.upgrade()?.hold())).collect()
    });
    holds.unwrap_or_default()
}

/// A guard that outlives its thread was leaked. Its lease is left to run out, not released:
/// `exit` runs this too, while other threads may still be working under the lock.
impl Drop for HeldLocks {
    fn drop(&mut self) {
        for entry in self.rows.iter().filter_map(|row| row.entry.upgrade()) {
            entry.hold().lease.lose(EndReason::Abandoned);
        }
    }
}

//! Counts the threads that read under one lease.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::sys::sync::AtomicUsize;

/// It starts at one, for the thread that got the lease. Once it is zero it stays so, and so only one
/// thread releases the lease.
pub(crate) struct Readers {
    count: AtomicUsize,
    is_abandoned: AtomicBool,
}

impl Readers {
    pub(crate) fn new() -> Self {
        Self { count: AtomicUsize::new(1), is_abandoned: AtomicBool::new(false) }
    }

    pub(crate) fn add(&self) -> bool {
        self.count.fetch_update(SeqCst, SeqCst, |count| (count > 0).then_some(count + 1)).is_ok()
    }

    pub(crate) fn any(&self) -> bool {
        self.count.load(SeqCst) > 0
    }

    /// Returns whether no reader is left.
    pub(crate) fn leave(&self) -> bool {
        let before = self.count.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        !matches!(before, Ok(2..))
    }

    /// Leaves only if that leaves no reader, and returns whether it did.
    pub(crate) fn leave_if_last(&self) -> bool {
        self.count.fetch_update(SeqCst, SeqCst, |count| (count <= 1).then_some(0)).is_ok()
    }

    /// For a reader whose thread has ended without an unlock. Returns whether no reader is left.
    pub(crate) fn abandon(&self) -> bool {
        self.is_abandoned.store(true, SeqCst);
        self.leave()
    }

    /// Whether any reader has been abandoned. The lease is then to run out, and not to be released.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(SeqCst)
    }
}

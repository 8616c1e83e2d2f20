//! Knows which body of a lock this thread is in, so that an error can tell when it has left that body.
//!
//! A body that has done half its work can call another locked function, and return that one's `Busy`.
//! Inside the body a retry of the inner call is safe, and outside it a retry of the outer call is not.
//! The error may be wrapped in a type of the caller's by then, where nothing could change it. So it
//! shares a flag with the body that it was made in.

use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// What this thread is doing.
enum Current {
    OutsideAnyBody,
    /// The flag is made for the body's first error.
    InBody(Option<Arc<AtomicBool>>),
}

thread_local! {
    /// It has no destructor, so that it still works inside those of other thread-locals. Outside any
    /// body it owns nothing.
    static CURRENT: ManuallyDrop<RefCell<Current>> =
        const { ManuallyDrop::new(RefCell::new(Current::OutsideAnyBody)) };
}

/// Lasts as long as one body runs. Scopes end in the reverse order of their start.
pub(crate) struct BodyScope {
    outer: Current,
}

impl BodyScope {
    #[inline]
    pub(crate) fn enter() -> Self {
        Self { outer: CURRENT.with(|current| current.replace(Current::InBody(None))) }
    }
}

impl Drop for BodyScope {
    #[inline]
    fn drop(&mut self) {
        let outer = mem::replace(&mut self.outer, Current::OutsideAnyBody);
        if let Current::InBody(Some(has_ended)) = CURRENT.with(|current| current.replace(outer)) {
            has_ended.store(true, Relaxed);
        }
    }
}

/// The body that an error was made in, if any.
#[derive(Clone)]
pub(crate) struct EnclosingBody(Option<Arc<AtomicBool>>);

impl EnclosingBody {
    pub(crate) fn current() -> Self {
        CURRENT.with(|current| match &mut *current.borrow_mut() {
            Current::OutsideAnyBody => Self(None),
            Current::InBody(has_ended) => Self(Some(Arc::clone(has_ended.get_or_insert_default()))),
        })
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.0.as_ref().is_some_and(|has_ended| has_ended.load(Relaxed))
    }
}

//! The primitives that a thread can block on, and those of the structures that have loom models. Unit
//! tests get `loom.rs` in its place.

use std::sync::PoisonError;
pub(crate) use std::sync::atomic::{AtomicU64, AtomicUsize};
pub(crate) use std::sync::mpsc;

pub(crate) use parking_lot::Mutex;

use super::clock::BootInstant;

/// A value under a mutex, with a condition variable to wait for a change of it.
///
/// It is built on `std`'s condition variable, which wakes any number of threads in one system call.
#[derive(Default)]
pub(crate) struct Waitable<T> {
    value: std::sync::Mutex<T>,
    changed: std::sync::Condvar,
}

/// Access to the value of a [`Waitable`].
pub(crate) type WaitableGuard<'a, T> = std::sync::MutexGuard<'a, T>;

impl<T> Waitable<T> {
    pub(crate) fn lock(&self) -> WaitableGuard<'_, T> {
        self.value.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Blocks while `is_waiting` holds, until `deadline` at the latest.
    pub(crate) fn wait_while<'a>(
        &self,
        guard: WaitableGuard<'a, T>,
        deadline: BootInstant,
        is_waiting: impl FnMut(&mut T) -> bool,
    ) -> WaitableGuard<'a, T> {
        let woken = self.changed.wait_timeout_while(guard, deadline.remaining(), is_waiting);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }

    pub(crate) fn notify_all(&self) {
        self.changed.notify_all();
    }
}

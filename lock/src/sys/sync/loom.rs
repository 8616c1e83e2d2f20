//! `native.rs` on loom's primitives, so that a model can run a structure's own code in every order.
//! They work only inside [`model`].

use std::sync::PoisonError;
pub(crate) use std::sync::mpsc;

use loom::sync::MutexGuard;
pub(crate) use loom::sync::atomic::{AtomicU64, AtomicUsize};

use super::clock::BootInstant;

/// Runs `threads` under every schedule that preempts a thread at most `preemptions` times.
pub(crate) fn model(preemptions: usize, threads: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(threads);
}

/// A mutex that is never poisoned, as `parking_lot`'s.
#[derive(Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A value under a mutex, with a condition variable to wait for a change of it.
#[derive(Default)]
pub(crate) struct Waitable<T> {
    value: Mutex<T>,
    changed: loom::sync::Condvar,
}

/// Access to the value of a [`Waitable`].
pub(crate) type WaitableGuard<'a, T> = MutexGuard<'a, T>;

impl<T> Waitable<T> {
    pub(crate) fn lock(&self) -> WaitableGuard<'_, T> {
        self.value.lock()
    }

    /// Loom has no time. A wait with a deadline times out, once other threads have had a chance to
    /// run. A wait without one blocks, so a lost wake-up shows as a deadlock.
    pub(crate) fn wait_while<'a>(
        &'a self,
        mut guard: WaitableGuard<'a, T>,
        deadline: BootInstant,
        mut is_waiting: impl FnMut(&mut T) -> bool,
    ) -> WaitableGuard<'a, T> {
        if deadline != BootInstant::NEVER {
            drop(guard);
            return self.lock();
        }
        while is_waiting(&mut guard) {
            guard = self.changed.wait(guard).unwrap_or_else(PoisonError::into_inner);
        }
        guard
    }

    pub(crate) fn notify_all(&self) {
        self.changed.notify_all();
    }
}

//! Primitives that block a simulated thread, and not the real one.

pub(crate) use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::MutexGuard;

use super::clock::BootInstant;
use super::thread::{block_until, sleep};
use crate::runtime::Waker;

/// A mutex that may be held while its thread is blocked.
#[derive(Default)]
pub(crate) struct Mutex<T>(parking_lot::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        loop {
            match self.0.try_lock() {
                Some(guard) => return guard,
                None => sleep(Duration::from_millis(10)),
            }
        }
    }
}

/// A value that threads can wait for a change of.
#[derive(Default)]
pub(crate) struct Waitable<T> {
    value: Mutex<T>,
    waiting: Mutex<Vec<Waker>>,
}

impl<T> Waitable<T> {
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.value.lock()
    }

    pub(crate) fn wait_while<'a>(
        &self,
        mut guard: MutexGuard<'a, T>,
        deadline: BootInstant,
        mut is_waiting: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        while is_waiting(&mut guard) && !deadline.has_passed() {
            let waker = Waker::current();
            self.waiting.lock().push(waker);
            MutexGuard::unlocked(&mut guard, || block_until(deadline));
            self.waiting.lock().retain(|other| *other != waker);
        }
        guard
    }

    pub(crate) fn notify_all(&self) {
        self.waiting.lock().drain(..).for_each(Waker::wake);
    }
}

/// As much of the standard library's as the library uses.
pub(crate) mod mpsc {
    use std::collections::VecDeque;
    use std::iter;
    use std::sync::Arc;
    use std::time::Duration;

    use super::{BootInstant, Waitable};

    struct Channel<T> {
        messages: VecDeque<T>,
        senders: usize,
    }

    impl<T> Default for Channel<T> {
        fn default() -> Self {
            Self { messages: VecDeque::new(), senders: 1 }
        }
    }

    pub(crate) struct Sender<T>(Arc<Waitable<Channel<T>>>);

    pub(crate) struct Receiver<T>(Arc<Waitable<Channel<T>>>);

    pub(crate) fn channel<T>() -> (Sender<T>, Receiver<T>) {
        let channel = Arc::default();
        (Sender(Arc::clone(&channel)), Receiver(channel))
    }

    impl<T> Sender<T> {
        pub(crate) fn send(&self, message: T) -> Result<(), T> {
            self.0.lock().messages.push_back(message);
            self.0.notify_all();
            Ok(())
        }
    }

    impl<T> Clone for Sender<T> {
        fn clone(&self) -> Self {
            self.0.lock().senders += 1;
            Self(Arc::clone(&self.0))
        }
    }

    impl<T> Drop for Sender<T> {
        fn drop(&mut self) {
            self.0.lock().senders -= 1;
            self.0.notify_all();
        }
    }

    impl<T> Receiver<T> {
        pub(crate) fn recv(&self) -> Result<T, ()> {
            self.recv_timeout(Duration::MAX)
        }

        pub(crate) fn recv_timeout(&self, timeout: Duration) -> Result<T, ()> {
            let is_waiting = |it: &mut Channel<T>| it.messages.is_empty() && it.senders > 0;
            let deadline = BootInstant::after(timeout);
            self.0.wait_while(self.0.lock(), deadline, is_waiting).messages.pop_front().ok_or(())
        }

        pub(crate) fn try_iter(&self) -> impl Iterator<Item = T> {
            iter::from_fn(|| self.0.lock().messages.pop_front())
        }
    }
}

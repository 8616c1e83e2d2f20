//! Guards, and the view of a hold that other threads can have.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::client::Client;
use crate::clock::BootInstant;
use crate::error::Error;
use crate::global;
use crate::lazy::WaitLimit;
use crate::reentrant::{Holds, LockManager, Options, ReentrantHolds, hold, monitor};

/// What every view of a hold can tell. `$holds` gives the holds of `$this`.
macro_rules! view {
    ($name:ident, |$this:ident| $holds:expr) => {
        impl $name {
            /// Whether the lock is still held. While this is true nobody else has it, and once it
            /// is false it stays false. It reads a local clock and never waits for Redis.
            pub fn is_held(&self) -> bool {
                self.check().is_ok()
            }

            /// [`is_held`](Self::is_held) for use with `?`.
            ///
            /// # Errors
            /// [`Lost`](crate::ErrorKind::Lost), with the cause.
            pub fn check(&self) -> Result<(), Error> {
                let $this = self;
                hold::deadline($holds).map(drop)
            }

            /// How long the lock would stay held if no more renewals got through. Zero once lost.
            pub fn remaining(&self) -> Duration {
                let $this = self;
                hold::deadline($holds).map_or(Duration::ZERO, BootInstant::remaining)
            }

            /// A number above that of every earlier holder of this key. A store that refuses
            /// writes with a lower one than it has seen is safe even from a holder that froze.
            ///
            /// The first call is a round trip. Later ones, and nested guards, give the same number.
            ///
            /// # Errors
            /// [`Lost`](crate::ErrorKind::Lost), [`Unavailable`](crate::ErrorKind::Unavailable), or
            /// [`Usage`](crate::ErrorKind::Usage) for a shared hold.
            pub fn fence(&self) -> Result<u64, Error> {
                let $this = self;
                hold::fence($holds).map_err(|error| error.with_body_ran(true))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let $this = self;
                let holds: &Holds = $holds;
                let keys: Vec<_> = holds.iter().map(|hold| hold.key()).collect();
                let mut debug = f.debug_struct(stringify!($name));
                debug.field("keys", &keys).field("remaining", &self.remaining()).finish()
            }
        }
    };
}

view!(Guard, |guard| &guard.holds());
view!(OwnedGuard, |guard| &guard.holds);
view!(Watch, |watch| &watch.holds);

/// A held lock, renewed in the background until the guard is dropped.
///
/// It stays on its thread, which can take the same lock again; the last of the nested guards
/// releases it. Unlike a `std` guard it borrows nothing, and the lock can be lost while it lives:
/// [`unlock`](Self::unlock) reports that, and a plain drop can only log it.
///
/// ```
/// # let server = redis_synchronized::testing::Server::start();
/// # let client = server.client();
/// let guard = client.mutex("lock:report").lock()?;
/// let nested = client.mutex("lock:report").lock()?;
/// assert_eq!(guard.fence()?, nested.fence()?);
/// drop(guard);
/// assert!(nested.is_held());
/// nested.unlock()?;
/// # Ok::<(), redis_synchronized::Error>(())
/// ```
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct Guard {
    entries: ReentrantHolds,
}

impl Guard {
    /// `None` is the global client, whose first connection counts towards `wait`.
    #[inline]
    pub(crate) fn acquire(
        client: Option<&Client>,
        keys: &[&str],
        options: &Options,
    ) -> Result<Self, Error> {
        let mut limit = WaitLimit::new(options.wait);
        let client = client.map_or_else(|| global::within(&mut limit), Ok);
        match client.and_then(|client| client.manager(&mut limit)) {
            Ok(manager) => Ok(Self { entries: manager.acquire(keys, options, limit.started)? }),
            Err(error) => Err(keys.first().into_iter().fold(error, |error, key| error.about(key))),
        }
    }

    /// For a guard that is not nested.
    pub(crate) fn into_owned(mut self) -> OwnedGuard {
        let (manager, holds) = self.leave();
        OwnedGuard { manager, holds }
    }

    fn holds(&self) -> Holds {
        self.entries.iter().map(|entry| entry.hold()).collect()
    }

    /// Leaves every key, and gives those that this was the last guard of.
    fn leave(&mut self) -> (Option<Arc<LockManager>>, Holds) {
        let (mut manager, mut holds) = (None, Holds::new());
        while let Some(entry) = self.entries.pop() {
            if let Some((its_manager, hold)) = entry.leave() {
                manager = Some(its_manager);
                holds.push(hold);
            }
        }
        (manager, holds)
    }

    #[inline]
    fn release(&mut self) -> Result<(), Error> {
        // A nested guard has only to count down, which dropping its entries does.
        if self.entries.iter().all(|entry| Rc::strong_count(entry) > 1) {
            return Ok(());
        }
        self.release_last()
    }

    #[inline(never)]
    fn release_last(&mut self) -> Result<(), Error> {
        let (manager, holds) = self.leave();
        manager.map_or(Ok(()), |manager| manager.release(&holds))
    }

    /// A view of this hold for other threads.
    pub fn watch(&self) -> Watch {
        Watch { holds: self.holds() }
    }

    /// Releases the lock, and waits until Redis has freed it. If Redis is out of reach while the
    /// lease still runs, this succeeds and the release is retried in the background.
    ///
    /// # Errors
    /// [`Lost`](crate::ErrorKind::Lost), if the lock was not held all along.
    #[inline]
    pub fn unlock(mut self) -> Result<(), Error> {
        let held = self.entries.iter().try_for_each(|entry| entry.check());
        self.release().and(held)
    }

    /// Turns an exclusive hold into a read hold, with no writer in between.
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage) when nested, or with several keys or `min_hold`. After
    /// any other error, count on a read hold at most.
    pub fn downgrade(&self) -> Result<(), Error> {
        monitor::downgrade(&self.entries).map_err(|error| self.inside(error))
    }

    /// Java's `wait()`: frees the lock at every depth, sleeps until notified, and takes it back
    /// with a new fence. It can wake for no reason, so check the condition in a loop.
    ///
    /// ```
    /// # use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    /// # let server = redis_synchronized::testing::Server::start();
    /// # let client = server.client();
    /// let (mutex, ready) = (client.mutex("lock:inbox"), AtomicBool::new(false));
    /// std::thread::scope(|scope| {
    ///     let guard = mutex.lock()?;
    ///     scope.spawn(|| mutex.run(|guard| {
    ///         ready.store(true, SeqCst);
    ///         guard.notify_one()
    ///     }));
    ///     while !ready.load(SeqCst) {
    ///         guard.wait()?;
    ///     }
    ///     guard.unlock()
    /// })?;
    /// # Ok::<(), redis_synchronized::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage) unless this is an exclusive hold of one key without
    /// `min_hold` or `max_hold`. If the lock cannot be taken back, every nested guard is lost.
    pub fn wait(&self) -> Result<(), Error> {
        self.wait_for(Duration::MAX).map(drop)
    }

    /// [`wait`](Self::wait) with a limit on the sleep; `false` means that it ran out. Either way the
    /// lock is held again, however long that takes.
    ///
    /// # Errors
    /// As for [`wait`](Self::wait).
    pub fn wait_for(&self, timeout: Duration) -> Result<bool, Error> {
        monitor::wait(&self.entries, BootInstant::after(timeout))
            .map_err(|error| self.inside(error))
    }

    /// Wakes the live thread, in any process, that has been in [`wait`](Self::wait) longest.
    ///
    /// # Errors
    /// As for [`wait`](Self::wait).
    pub fn notify_one(&self) -> Result<(), Error> {
        monitor::notify(&self.entries, 1).map_err(|error| self.inside(error))
    }

    /// Wakes every thread that is in [`wait`](Self::wait).
    ///
    /// # Errors
    /// As for [`wait`](Self::wait).
    pub fn notify_all(&self) -> Result<(), Error> {
        monitor::notify(&self.entries, u32::MAX).map_err(|error| self.inside(error))
    }

    fn inside(&self, error: Error) -> Error {
        error.about(self.entries[0].hold().key()).with_body_ran(true)
    }
}

impl Drop for Guard {
    #[inline]
    fn drop(&mut self) {
        // The lease has logged any loss.
        let _ = self.release();
    }
}

/// A held lock that can move to another thread. It belongs to no thread, so nothing re-enters it.
///
/// ```
/// # let server = redis_synchronized::testing::Server::start();
/// # let client = server.client();
/// let guard = client.mutex("lock:upload").lock_owned()?;
/// std::thread::spawn(move || guard.unlock()).join().unwrap()?;
/// # Ok::<(), redis_synchronized::Error>(())
/// ```
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct OwnedGuard {
    /// `None` once released.
    manager: Option<Arc<LockManager>>,
    holds: Holds,
}

impl OwnedGuard {
    /// A view of this hold for other threads.
    pub fn watch(&self) -> Watch {
        Watch { holds: self.holds.clone() }
    }

    /// Releases the lock, as [`Guard::unlock`] does.
    ///
    /// # Errors
    /// [`Lost`](crate::ErrorKind::Lost), if the lock was not held all along.
    pub fn unlock(mut self) -> Result<(), Error> {
        self.release()
    }

    fn release(&mut self) -> Result<(), Error> {
        self.manager.take().map_or(Ok(()), |manager| manager.release(&self.holds))
    }
}

impl Drop for OwnedGuard {
    fn drop(&mut self) {
        let _ = self.release();
    }
}

/// A view of a hold for other threads. It does not keep the lock, and ends with the hold.
///
/// ```
/// # let server = redis_synchronized::testing::Server::start();
/// # let client = server.client();
/// let guard = client.mutex("lock:leader").lock()?;
/// let watch = guard.watch();
/// let supervisor = std::thread::spawn(move || watch.wait());
/// guard.unlock()?;
/// supervisor.join().unwrap();
/// # Ok::<(), redis_synchronized::Error>(())
/// ```
#[derive(Clone)]
pub struct Watch {
    holds: Holds,
}

impl Watch {
    /// Blocks until the hold ends, by release or by loss.
    pub fn wait(&self) {
        self.wait_for(Duration::MAX);
    }

    /// [`wait`](Self::wait) with a limit. Returns whether the hold has ended.
    pub fn wait_for(&self, timeout: Duration) -> bool {
        hold::wait_for_end(&self.holds, BootInstant::after(timeout))
    }
}

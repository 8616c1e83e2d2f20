//! Guards, and the view of a hold that other threads can have.

use std::time::Duration;
use std::{fmt, mem};

use crate::acquire::monitor;
use crate::call;
use crate::deadline::LazyDeadline;
use crate::error::Error;
use crate::handle::ClientHandle;
use crate::holds::{HoldSet, ReentrantHold, ReentrantHolds};
use crate::mode::Mode;
use crate::options::LockOptions;
use crate::sys::clock::BootInstant;

/// A held lock, renewed in the background until the guard is dropped.
///
/// It stays on its thread, which can take the same lock again; the last of the nested guards
/// releases it. Unlike a `std` guard it borrows nothing, and the lock can be lost while it lives:
/// [`unlock`](Self::unlock) reports that, and a plain drop can only log it.
///
/// Never keep one across an `.await`: another future on the same thread would re-enter it. Async code
/// takes an [`OwnedGuard`], or does the locked work in `spawn_blocking`.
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
    /// Empty once released.
    levels: ReentrantHolds,
}

impl Guard {
    #[inline]
    pub(crate) fn acquire(
        client: &ClientHandle,
        keys: &[&str],
        mode: Mode,
        options: &LockOptions,
        deadline: &mut LazyDeadline,
    ) -> Result<Self, Error> {
        Ok(Self { levels: call::lock(client, keys, mode, options, deadline)? })
    }

    /// For a guard that is not nested.
    pub(crate) fn into_owned(mut self) -> OwnedGuard {
        OwnedGuard { holds: self.leave() }
    }

    /// Whether the lock is still held. While this is true nobody else has it, and once it is false
    /// it stays false. It reads a local clock and never waits for Redis.
    pub fn is_held(&self) -> bool {
        self.check().is_ok()
    }

    /// [`is_held`](Self::is_held) for use with `?`.
    ///
    /// ```
    /// # let server = redis_synchronized::testing::Server::start();
    /// # let client = server.client();
    /// let guard = client.mutex("lock:export").lock()?;
    /// for page in 0..3 {
    ///     guard.check()?;
    ///     println!("page {page}");
    /// }
    /// # Ok::<(), redis_synchronized::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Lost`](crate::ErrorKind::Lost), with the cause.
    pub fn check(&self) -> Result<(), Error> {
        self.holds().deadline().map(drop)
    }

    /// How long the lock would stay held if no more renewals got through. Zero once lost.
    pub fn remaining(&self) -> Duration {
        self.holds().remaining()
    }

    /// The fencing token: a number above that of every earlier holder of this key. A store that
    /// refuses writes with a lower one than it has seen is safe even from a holder that froze.
    ///
    /// The first call is a round trip. Later ones, and nested guards, give the same number.
    ///
    /// ```
    /// # let server = redis_synchronized::testing::Server::start();
    /// # let client = server.client();
    /// let mutex = client.mutex("lock:ledger");
    /// let earlier = mutex.lock()?.fence()?;
    /// assert!(mutex.lock()?.fence()? > earlier);
    /// # Ok::<(), redis_synchronized::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Lost`](crate::ErrorKind::Lost), [`Unavailable`](crate::ErrorKind::Unavailable), or
    /// [`Usage`](crate::ErrorKind::Usage) for a shared hold.
    pub fn fence(&self) -> Result<u64, Error> {
        self.holds().fence()
    }

    /// Says that the job has started, for a lock with [`explicit_start`](LockOptions::explicit_start).
    /// From now on others skip it, and an unlock leaves the key taken for its `min_hold`. On any other
    /// lock it does nothing.
    ///
    /// ```
    /// # use std::process::Command;
    /// # use std::time::Duration;
    /// # use redis_synchronized::LockOptions;
    /// # let server = redis_synchronized::testing::Server::start();
    /// # let client = server.client();
    /// let options = LockOptions::new().min_hold(Duration::from_secs(600)).explicit_start(true);
    /// if let Some(guard) = client.mutex("lock:nightly").with_options(options).try_lock()? {
    ///     let mut job = Command::new("true").spawn()?; // if this fails, another host may try
    ///     guard.mark_started()?;
    ///     job.wait()?;
    /// }
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Lost`](crate::ErrorKind::Lost). If Redis is out of reach, it is told in the background.
    pub fn mark_started(&self) -> Result<(), Error> {
        self.holds().mark_started()
    }

    /// A view of this hold for other threads.
    pub fn watch(&self) -> Watch {
        Watch { holds: self.holds() }
    }

    /// Releases the lock, and waits until Redis has freed it. If Redis is out of reach while the
    /// lease still runs, this succeeds and the release is retried in the background. Within 2 ms of
    /// the grant, it may instead pass the lock to a waiting thread of the same client.
    ///
    /// # Errors
    /// [`Lost`](crate::ErrorKind::Lost), if the lock was not held all along.
    #[inline]
    pub fn unlock(mut self) -> Result<(), Error> {
        let held = self.levels.iter().try_for_each(ReentrantHold::check);
        self.release().and(held)
    }

    /// Turns an exclusive hold into a read hold, with no writer in between.
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage) when nested, or with several keys or `min_hold`. After
    /// any other error, count on a read hold at most.
    pub fn downgrade(&self) -> Result<(), Error> {
        if let [level] = &self.levels[..]
            && level.depth() > 1
            && level.hold().mode() == Mode::Exclusive
        {
            let message = "cannot downgrade a nested hold: other guards count on being alone";
            return Err(self.in_body(Error::usage(message)));
        }
        self.holds().downgrade()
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
        monitor::wait(&self.levels, BootInstant::after(timeout))
            .map_err(|error| self.in_body(error))
    }

    /// Wakes the live thread, in any process, that has been in [`wait`](Self::wait) longest.
    ///
    /// # Errors
    /// As for [`wait`](Self::wait).
    pub fn notify_one(&self) -> Result<(), Error> {
        monitor::notify(&self.levels, 1).map_err(|error| self.in_body(error))
    }

    /// Wakes every thread that is in [`wait`](Self::wait).
    ///
    /// # Errors
    /// As for [`wait`](Self::wait).
    pub fn notify_all(&self) -> Result<(), Error> {
        monitor::notify(&self.levels, u32::MAX).map_err(|error| self.in_body(error))
    }

    fn holds(&self) -> HoldSet {
        self.levels.iter().map(ReentrantHold::hold).collect()
    }

    /// Leaves every key, and gives the holds that this was the last guard of.
    fn leave(&mut self) -> HoldSet {
        self.levels.drain(..).rev().filter_map(ReentrantHold::leave).collect()
    }

    #[inline]
    fn release(&mut self) -> Result<(), Error> {
        // A nested guard has only to count down, which dropping its levels does.
        if self.levels.iter().all(|level| level.depth() > 1) {
            return Ok(());
        }
        self.release_last()
    }

    /// Out of line, which keeps the code for re-entry small.
    #[inline(never)]
    fn release_last(&mut self) -> Result<(), Error> {
        self.leave().release()
    }

    /// Marks an error of a method that the body has called.
    fn in_body(&self, error: Error) -> Error {
        error.about(self.levels[0].hold().key()).with_body_ran(true)
    }
}

impl Drop for Guard {
    #[inline]
    fn drop(&mut self) {
        // The lease has logged any loss.
        let _ = self.release();
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.holds().debug("Guard", f)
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
    /// Empty once released.
    holds: HoldSet,
}

impl OwnedGuard {
    /// Whether the lock is still held. See [`Guard::is_held`].
    pub fn is_held(&self) -> bool {
        self.check().is_ok()
    }

    /// [`is_held`](Self::is_held) for use with `?`.
    ///
    /// # Errors
    /// [`Lost`](crate::ErrorKind::Lost), with the cause.
    pub fn check(&self) -> Result<(), Error> {
        self.holds.deadline().map(drop)
    }

    /// How long the lock would stay held with no more renewals. See [`Guard::remaining`].
    pub fn remaining(&self) -> Duration {
        self.holds.remaining()
    }

    /// The fencing token of this hold.
    ///
    /// # Errors
    /// As for [`Guard::fence`].
    pub fn fence(&self) -> Result<u64, Error> {
        self.holds.fence()
    }

    /// Says that the job has started.
    ///
    /// # Errors
    /// As for [`Guard::mark_started`].
    pub fn mark_started(&self) -> Result<(), Error> {
        self.holds.mark_started()
    }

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

    /// Turns an exclusive hold into a read hold, with no writer in between.
    ///
    /// # Errors
    /// As for [`Guard::downgrade`].
    pub fn downgrade(&self) -> Result<(), Error> {
        self.holds.downgrade()
    }

    fn release(&mut self) -> Result<(), Error> {
        mem::take(&mut self.holds).release()
    }
}

impl Drop for OwnedGuard {
    fn drop(&mut self) {
        // The lease has logged any loss.
        let _ = self.release();
    }
}

impl fmt::Debug for OwnedGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.holds.debug("OwnedGuard", f)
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
    holds: HoldSet,
}

impl Watch {
    /// Whether the lock is still held. See [`Guard::is_held`].
    pub fn is_held(&self) -> bool {
        self.check().is_ok()
    }

    /// [`is_held`](Self::is_held) for use with `?`.
    ///
    /// # Errors
    /// [`Lost`](crate::ErrorKind::Lost), with the cause.
    pub fn check(&self) -> Result<(), Error> {
        self.holds.deadline().map(drop)
    }

    /// How long the lock would stay held with no more renewals. See [`Guard::remaining`].
    pub fn remaining(&self) -> Duration {
        self.holds.remaining()
    }

    /// The fencing token of this hold.
    ///
    /// # Errors
    /// As for [`Guard::fence`].
    pub fn fence(&self) -> Result<u64, Error> {
        self.holds.fence()
    }

    /// How long the lock is trusted after each renewal. It is the `ttl`, but at most 10 s while a
    /// replica of its server is missing. Code that must stop before the lock runs out should take its
    /// margin from this.
    pub fn lease_length(&self) -> Duration {
        self.holds.trusted_length()
    }

    /// Blocks until the hold ends, by release or by loss. [`outcome`](Self::outcome) tells which.
    pub fn wait(&self) {
        self.wait_for(Duration::MAX);
    }

    /// [`wait`](Self::wait) with a limit. Returns whether the hold has ended.
    pub fn wait_for(&self, timeout: Duration) -> bool {
        self.holds.wait_for_end(BootInstant::after(timeout))
    }

    /// Blocks until the hold ends, and tells how: `Ok` is a release. A release can itself find that
    /// the key is gone, so this also waits for that. [`Guard::wait`] counts as a release.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use redis_synchronized::LossCause;
    /// # let server = redis_synchronized::testing::Server::start();
    /// # let client = server.client();
    /// let mutex = client.mutex("lock:leader");
    /// let watch = mutex.lock()?.watch();
    /// assert_eq!(watch.outcome(), Ok(()));
    ///
    /// let guard = mutex.max_hold(Duration::from_secs(1)).lock()?;
    /// assert_eq!(guard.watch().outcome().unwrap_err().loss_cause(), Some(LossCause::MaxHold));
    /// # Ok::<(), redis_synchronized::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Lost`](crate::ErrorKind::Lost), with its [`loss_cause`](Error::loss_cause).
    pub fn outcome(&self) -> Result<(), Error> {
        self.holds.wait_for_outcome()
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.holds.debug("Watch", f)
    }
}

//! The kinds of lock. Each is keys and options, in front of the one way to acquire.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::client::Client;
use crate::error::{Error, ErrorKind};
use crate::guard::{Guard, OwnedGuard};
use crate::park::Cancel;
use crate::protocol::Mode;
use crate::reentrant::Options;

#[derive(Clone, Debug)]
struct Lock {
    client: Client,
    keys: Arc<[Box<str>]>,
    options: Options,
}

impl Lock {
    fn guard(&self, options: &Options) -> Result<Guard, Error> {
        let keys: SmallVec<[&str; 2]> = self.keys.iter().map(AsRef::as_ref).collect();
        Guard::acquire(Some(&self.client), &keys, options)
    }

    fn owned(&self, options: Options) -> Result<OwnedGuard, Error> {
        self.guard(&Options { reentrant: false, ..options }).map(Guard::into_owned)
    }

    fn options(&self, mode: Mode, wait: Option<Duration>) -> Options {
        Options { mode, wait: wait.or(self.options.wait), ..self.options.clone() }
    }
}

fn unless_busy<G>(result: Result<G, Error>) -> Result<Option<G>, Error> {
    match result {
        Err(error) if error.kind() == ErrorKind::Busy => Ok(None),
        result => result.map(Some),
    }
}

fn run<T, E: From<Error>>(guard: Guard, body: impl FnOnce(&Guard) -> Result<T, E>) -> Result<T, E> {
    let value = body(&guard)?;
    guard.unlock()?;
    Ok(value)
}

/// Builder methods. Wrong values are reported when the lock is taken.
macro_rules! options {
    ($($(#[$doc:meta])* $name:ident($value:ident: $type:ty) => $stored:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $value: $type) -> Self {
            self.0.options.$name = $stored;
            self
        }
    )*};
}

macro_rules! common_options {
    () => {
        options! {
            /// How long the lock outlives a dead holder; a live one is renewed. From 50 ms to
            /// 30 days. Default: 10 s.
            ttl(ttl: Duration) => ttl;
            /// The longest wait, after which the error is [`ErrorKind::Busy`]. Default: no limit.
            wait(wait: Duration) => Some(wait);
            /// Ends the lease this long after the grant, even if the holder hangs. Default: no limit.
            max_hold(max_hold: Duration) => Some(max_hold);
            /// With `false`, re-entry is an [`ErrorKind::Deadlock`], as work-stealing pools need.
            /// Default: `true`.
            reentrant(reentrant: bool) => reentrant;
            /// Lets another thread end the wait.
            cancel(cancel: &Cancel) => Some(cancel.clone());
        }
    };
}

macro_rules! exclusive_options {
    () => {
        options! {
            /// Queues every call in Redis, for strict arrival order among all threads of all
            /// processes, at the cost of round trips. Default: `false`.
            fair(fair: bool) => fair;
            /// Keeps the key taken this long from the grant, though the unlock returns at once, so
            /// that a job started on every host runs once. Needs `wait` or a `try_` method.
            min_hold(min_hold: Duration) => Some(min_hold);
        }
    };
}

/// The seven ways to take `$what` in `$mode`.
macro_rules! forms {
    ($what:literal, |$lock:ident| $mode:expr, $take:ident, $try:ident, $try_for:ident,
     $owned:ident, $try_owned:ident, $try_owned_for:ident, $run:ident) => {
        #[doc = concat!("Blocks until this thread has ", $what, ".")]
        ///
        /// # Errors
        /// Any [`ErrorKind`]; `Busy` only with [`wait`](Self::wait).
        pub fn $take(&self) -> Result<Guard, Error> {
            let $lock = &self.0;
            $lock.guard(&$lock.options($mode, None))
        }

        #[doc = concat!("Takes ", $what, " if that needs no wait and overtakes nobody.")]
        ///
        /// # Errors
        /// Any [`ErrorKind`] but `Busy`, which is `None`. An outage is never `None`.
        pub fn $try(&self) -> Result<Option<Guard>, Error> {
            self.$try_for(Duration::ZERO)
        }

        #[doc = concat!("Waits for ", $what, " for at most `wait`.")]
        ///
        /// # Errors
        #[doc = concat!("As for [`", stringify!($try), "`](Self::", stringify!($try), ").")]
        pub fn $try_for(&self, wait: Duration) -> Result<Option<Guard>, Error> {
            let $lock = &self.0;
            unless_busy($lock.guard(&$lock.options($mode, Some(wait))))
        }

        #[doc = concat!("[`", stringify!($take), "`](Self::", stringify!($take), "), with a guard that can change threads.")]
        ///
        /// # Errors
        /// The same, and [`ErrorKind::Deadlock`] if this thread has a [`Guard`] of the key.
        pub fn $owned(&self) -> Result<OwnedGuard, Error> {
            let $lock = &self.0;
            $lock.owned($lock.options($mode, None))
        }

        #[doc = concat!("[`", stringify!($try), "`](Self::", stringify!($try), "), with a guard that can change threads.")]
        ///
        /// # Errors
        /// The same, and [`ErrorKind::Deadlock`] if this thread has a [`Guard`] of the key.
        pub fn $try_owned(&self) -> Result<Option<OwnedGuard>, Error> {
            self.$try_owned_for(Duration::ZERO)
        }

        #[doc = concat!("[`", stringify!($try_for), "`](Self::", stringify!($try_for), "), with a guard that can change threads.")]
        ///
        /// # Errors
        /// The same, and [`ErrorKind::Deadlock`] if this thread has a [`Guard`] of the key.
        pub fn $try_owned_for(&self, wait: Duration) -> Result<Option<OwnedGuard>, Error> {
            let $lock = &self.0;
            unless_busy($lock.owned($lock.options($mode, Some(wait))))
        }

        #[doc = concat!("Runs `body` with ", $what, ", as the attribute does.")]
        ///
        /// # Errors
        /// Why the lock was not taken; else the body's own error; else [`ErrorKind::Lost`].
        pub fn $run<T, E: From<Error>>(
            &self,
            body: impl FnOnce(&Guard) -> Result<T, E>,
        ) -> Result<T, E> {
            run(self.$take()?, body)
        }
    };
}

/// A lock with one holder at a time, among all threads of all processes that use its key.
///
/// Unlike `std::sync::Mutex` it holds no data, is re-entrant, is never poisoned, and can be lost.
/// This value is only a name and options: making one costs no round trip.
///
/// ```
/// # use std::time::Duration;
/// # let server = redis_synchronized::testing::Server::start();
/// # let client = server.client();
/// let mutex = client.mutex("lock:report").ttl(Duration::from_secs(30));
/// let guard = mutex.lock()?;
/// let elsewhere = mutex.clone();
/// assert!(std::thread::spawn(move || elsewhere.try_lock_owned()).join().unwrap()?.is_none());
/// guard.unlock()?;
/// # Ok::<(), redis_synchronized::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "this takes no lock; call `lock` or `run`"]
pub struct Mutex(Lock);

impl Mutex {
    common_options!();
    exclusive_options!();
    forms!(
        "the lock",
        |lock| Mode::Exclusive,
        lock,
        try_lock,
        try_lock_for,
        lock_owned,
        try_lock_owned,
        try_lock_owned_for,
        run
    );
}

/// A lock for many readers or one writer. They share one queue, so writers are never starved.
///
/// A [`Mutex`] on the same key is the writer. A read inside a write re-enters, and a write inside
/// a read is an [`ErrorKind::Deadlock`].
///
/// ```
/// # let server = redis_synchronized::testing::Server::start();
/// # let client = server.client();
/// let prices = client.rwlock("lock:prices");
/// let guard = prices.write()?;
/// guard.downgrade()?;
/// let elsewhere = prices.clone();
/// assert!(std::thread::spawn(move || elsewhere.try_read_owned()).join().unwrap()?.is_some());
/// # Ok::<(), redis_synchronized::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "this takes no lock; call `read` or `write`"]
pub struct RwLock(Lock);

impl RwLock {
    common_options!();
    exclusive_options!();
    forms!(
        "a read hold",
        |lock| Mode::Read,
        read,
        try_read,
        try_read_for,
        read_owned,
        try_read_owned,
        try_read_owned_for,
        run_read
    );
    forms!(
        "the write hold",
        |lock| Mode::Exclusive,
        write,
        try_write,
        try_write_for,
        write_owned,
        try_write_owned,
        try_write_owned_for,
        run_write
    );
}

/// A lock for a fixed number of holders. Each permit is a lease of its own.
///
/// A thread that has a permit and asks again reuses it; the owned forms take one each.
///
/// ```
/// # let server = redis_synchronized::testing::Server::start();
/// # let client = server.client();
/// let exports = client.semaphore("lock:exports", 2);
/// let _permits = (exports.acquire_owned()?, exports.acquire_owned()?);
/// assert!(exports.try_acquire()?.is_none());
/// # Ok::<(), redis_synchronized::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "this takes no permit; call `acquire` or `run`"]
pub struct Semaphore(Lock);

impl Semaphore {
    common_options!();
    forms!(
        "a permit",
        |lock| lock.options.mode,
        acquire,
        try_acquire,
        try_acquire_for,
        acquire_owned,
        try_acquire_owned,
        try_acquire_owned_for,
        run
    );
}

impl Client {
    /// The exclusive lock at `key`, which is 1 to 4096 bytes of any text.
    pub fn mutex(&self, key: impl AsRef<str>) -> Mutex {
        self.mutex_all([key])
    }

    /// One exclusive lock over 1 to 10,000 keys. They are taken in sorted order under one `wait`,
    /// and given back if any fails. Losing one loses all.
    pub fn mutex_all(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> Mutex {
        Mutex(self.lock(keys, Mode::Exclusive))
    }

    /// The read-write lock at `key`.
    pub fn rwlock(&self, key: impl AsRef<str>) -> RwLock {
        RwLock(self.lock([key], Mode::Exclusive))
    }

    /// The semaphore at `key`. All its users must give the same number of `permits`.
    pub fn semaphore(&self, key: impl AsRef<str>, permits: u32) -> Semaphore {
        Semaphore(self.lock([key], Mode::Permits(permits)))
    }

    fn lock(&self, keys: impl IntoIterator<Item: AsRef<str>>, mode: Mode) -> Lock {
        let keys = keys.into_iter().map(|key| key.as_ref().into()).collect();
        Lock { client: self.clone(), keys, options: Options { mode, ..Options::DEFAULT } }
    }
}

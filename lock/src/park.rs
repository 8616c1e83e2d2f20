//! How threads sleep and wake each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use parking_lot::{Condvar, Mutex};

use crate::clock::BootInstant;
use crate::error::{Error, ErrorKind};

/// Wakes one thread. A ring is kept until it is heard and may be stale, so sleepers check again.
///
/// `thread::park` would do, but it would eat the wake-ups of a caller who parks too.
#[derive(Clone, Debug, Default)]
pub(crate) struct Parker(Arc<(Mutex<bool>, Condvar)>);

impl Parker {
    /// The calling thread's bell. While the thread ends, a new one.
    pub(crate) fn current() -> Self {
        thread_local!(static MINE: Parker = Parker::default());
        MINE.try_with(Self::clone).unwrap_or_default()
    }

    /// Its second one, for replies. A request made during a wait must not use up that wait's ring.
    pub(crate) fn current_for_replies() -> Self {
        thread_local!(static MINE: Parker = Parker::default());
        MINE.try_with(Self::clone).unwrap_or_default()
    }

    pub(crate) fn unpark(&self) {
        let (unparked, sleeper) = &*self.0;
        *unparked.lock() = true;
        sleeper.notify_one();
    }

    pub(crate) fn park_until(&self, deadline: BootInstant) {
        let (unparked, sleeper) = &*self.0;
        let mut unparked = unparked.lock();
        if !*unparked {
            sleeper.wait_for(&mut unparked, deadline.remaining());
        }
        *unparked = false;
    }
}

/// Something that happens once, and that any number of threads can wait for.
#[derive(Debug, Default)]
pub(crate) struct Latch {
    is_set: AtomicBool,
    parkers: Mutex<Vec<Parker>>,
}

impl Latch {
    pub(crate) fn set(&self) {
        self.is_set.store(true, Ordering::Release);
        self.parkers.lock().iter().for_each(Parker::unpark);
    }

    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.is_set.load(Ordering::Acquire)
    }

    /// Rings `parker` when this is lit, until the result is dropped. Check `is_set` afterwards.
    pub(crate) fn subscribe(&self, parker: &Parker) -> Subscription<'_> {
        self.parkers.lock().push(parker.clone());
        Subscription { latch: self, parker: parker.clone() }
    }
}

pub(crate) struct Subscription<'a> {
    latch: &'a Latch,
    parker: Parker,
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        self.latch.parkers.lock().retain(|parker| !Arc::ptr_eq(&parker.0, &self.parker.0));
    }
}

/// Ends waits from another thread, for a clean shutdown.
///
/// Waits that were given this handle fail with [`ErrorKind::Cancelled`], now and from now on.
/// Locks that are already held stay held.
///
/// ```
/// # use redis_synchronized::{Cancel, ErrorKind, testing::Server};
/// # let server = Server::start();
/// # let client = server.client();
/// let shutdown = Cancel::new();
/// let mutex = client.mutex("lock:leader").cancel(&shutdown);
/// let _leader = mutex.lock()?;
/// let standby = std::thread::spawn(move || mutex.lock().map(drop));
/// shutdown.cancel();
/// assert_eq!(standby.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
/// # Ok::<(), redis_synchronized::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Cancel(pub(crate) Arc<Latch>);

impl Cancel {
    /// A handle that is not cancelled yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends every wait that uses this handle or a clone of it. This cannot be undone.
    pub fn cancel(&self) {
        self.0.set();
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_set()
    }
}

/// Starts a background thread that nobody joins, so that a process never waits for it to exit.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let thread = thread::Builder::new().name(name.to_owned()).spawn(work);
    thread.map(drop).map_err(|cause| {
        Error::of(ErrorKind::Unavailable, format!("cannot start the thread {name}: {cause}"))
    })
}

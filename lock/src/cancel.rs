//! The handle that ends waits from another thread.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use crate::sys::park::{Latch, LatchSubscription, Parker};

/// Ends waits from another thread, for a clean shutdown.
///
/// Waits that were given this handle fail with [`Cancelled`](crate::ErrorKind::Cancelled), now and
/// from now on. Locks that are already held stay held.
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
#[derive(Clone, Default)]
pub struct Cancel(Arc<Latch>);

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

    /// Unparks `parker` on cancellation, until the result is dropped.
    pub(crate) fn subscribe(&self, parker: &Parker) -> LatchSubscription<'_> {
        self.0.subscribe(parker)
    }
}

// No code of the caller's runs under the latch's mutex, so no panic can leave it half changed.
impl UnwindSafe for Cancel {}
impl RefUnwindSafe for Cancel {}

impl fmt::Debug for Cancel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cancel").field("cancelled", &self.is_cancelled()).finish()
    }
}

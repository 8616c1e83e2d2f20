//! Tells a forked child from the process that made a value.
//!
//! Every `is_held` asks this, so it cannot be a `getpid` call. The `forkguard` crate counts forks
//! in a `pthread_atfork` handler, which makes the question one atomic load and keeps the `unsafe`
//! that this takes out of the library.

/// Remembers the process that it was made in.
#[derive(Clone)]
pub(crate) struct ForkGuard(forkguard::Guard);

impl ForkGuard {
    pub(crate) fn new() -> Self {
        Self(forkguard::new())
    }

    /// Whether this is a copy in a forked child.
    #[inline]
    pub(crate) fn is_forked(&self) -> bool {
        // A `forkguard::Guard` reports each fork once and then resets. Asking a clone leaves the
        // original as it is, so the child gets the same answer every time.
        self.0.clone().detected_fork()
    }
}

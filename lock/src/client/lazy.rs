//! Makes the global client on first use: one caller connects, and the others wait for it, each
//! within its own `wait`. Unlike in `connector.rs` there are no settings yet, and each attempt
//! reads the environment again.

use std::process;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::base::{Deadline, Error, LazyDeadline};
use crate::sys::BootInstant;

/// A value that is set, or else made by the first attempt to connect that succeeds.
pub(crate) struct Lazy<T> {
    value: OnceLock<T>,
    attempts: Attempts,
}

/// Lets one thread at a time connect. The others can sleep for seconds, so they stay out of
/// parking_lot's table, which a forked child would inherit.
struct Attempts {
    state: Mutex<AttemptState>,
    ended: Condvar,
}

/// What the mutex of [`Attempts`] protects.
struct AttemptState {
    /// The process that has a thread connecting. A forked child has no such thread, and goes ahead.
    connecting_in: Option<u32>,
    last_failure: Option<(BootInstant, Error)>,
}

/// The right to connect. Dropping it wakes the threads that wait.
struct Attempt<'a>(&'a Attempts);

impl<T> Lazy<T> {
    pub(crate) const fn new() -> Self {
        let state = Mutex::new(AttemptState { connecting_in: None, last_failure: None });
        Self { value: OnceLock::new(), attempts: Attempts { state, ended: Condvar::new() } }
    }

    /// Gives `value` back if there is one already.
    pub(crate) fn set(&self, value: T) -> Result<(), T> {
        self.value.set(value)
    }

    /// `connect` gets the time by which it must return.
    #[inline]
    pub(crate) fn get_or_connect(
        &self,
        deadline: &mut LazyDeadline,
        connect: impl FnOnce(BootInstant) -> Result<T, Error>,
    ) -> Result<&T, Error> {
        match self.value.get() {
            Some(value) => Ok(value),
            None => self.connect(deadline.start(), connect),
        }
    }

    #[cold]
    fn connect(
        &self,
        deadline: Deadline,
        connect: impl FnOnce(BootInstant) -> Result<T, Error>,
    ) -> Result<&T, Error> {
        let attempt = self.attempts.begin(deadline);
        if let Some(value) = self.value.get() {
            return Ok(value);
        }
        let _attempt = attempt.map_err(Error::for_this_thread)?;
        match connect(deadline.for_requests()) {
            Ok(value) => Ok(self.value.get_or_init(|| value)),
            Err(error) => {
                self.attempts.lock().last_failure = Some((BootInstant::now(), error.clone()));
                Err(error)
            }
        }
    }
}

impl Attempts {
    fn lock(&self) -> MutexGuard<'_, AttemptState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn begin(&self, deadline: Deadline) -> Result<Attempt<'_>, Error> {
        let here = Some(process::id());
        let (timeout, is_taken) =
            (deadline.for_requests().remaining(), |state: &mut AttemptState| {
                state.connecting_in == here
            });
        let woken = self.ended.wait_timeout_while(self.lock(), timeout, is_taken);
        let (mut state, _) = woken.unwrap_or_else(PoisonError::into_inner);
        if is_taken(&mut state) {
            return Err(Error::unavailable("no answer from Redis: still connecting"));
        }
        // Callers that were waiting for an attempt share its failure. If each made its own in turn,
        // the last would wait for them all.
        if let Some((failed_at, error)) = &state.last_failure
            && *failed_at > deadline.started
        {
            return Err(error.clone());
        }
        state.connecting_in = here;
        Ok(Attempt(self))
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.0.lock().connecting_in = None;
        self.0.ended.notify_all();
    }
}

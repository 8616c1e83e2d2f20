//! A connection that is made on first use, by one thread, within each caller's own `wait`.

use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::deadline::{Deadline, LazyDeadline};
use crate::error::Error;
use crate::sys::clock::BootInstant;

/// A client that may not be connected yet.
pub(crate) struct Lazy<T> {
    value: OnceLock<T>,
    /// Locked by the thread that connects. It has the last failure, and when that came.
    attempt: Mutex<Option<(BootInstant, Error)>>,
}

impl<T> Lazy<T> {
    pub(crate) const fn new() -> Self {
        Self { value: OnceLock::new(), attempt: Mutex::new(None) }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.value.get()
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
        let Some(mut attempt) = self.attempt.try_lock_for(deadline.for_requests().remaining())
        else {
            return Err(Error::unavailable("no answer from Redis: still connecting"));
        };
        if let Some(value) = self.value.get() {
            return Ok(value);
        }
        // Callers that were waiting for an attempt share its failure. If each made its own in turn,
        // the last would wait for them all.
        if let Some((failed_at, error)) = &*attempt
            && *failed_at > deadline.started()
        {
            return Err(error.clone());
        }
        match connect(deadline.for_requests()) {
            Ok(value) => Ok(self.value.get_or_init(|| value)),
            Err(error) => {
                *attempt = Some((BootInstant::now(), error.clone()));
                Err(error)
            }
        }
    }
}

//! A connection that is made on first use, by one thread, within each caller's own `wait`.

use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::BootInstant;
use crate::error::{Error, ErrorKind};
use crate::lease::WaitContext;

/// A caller's `wait`. Its clock starts here only if there is connecting to do.
pub(crate) struct WaitLimit {
    wait: Option<Duration>,
    pub(crate) started: Option<BootInstant>,
}

impl WaitLimit {
    #[inline]
    pub(crate) fn new(wait: Option<Duration>) -> Self {
        Self { wait, started: None }
    }
}

pub(crate) struct Lazy<T> {
    pub(crate) value: OnceLock<T>,
    /// The last failure and when it came. Only callers that were already waiting get it.
    attempt: Mutex<Option<(BootInstant, Error)>>,
}

impl<T> Lazy<T> {
    pub(crate) const fn new() -> Self {
        Self { value: OnceLock::new(), attempt: Mutex::new(None) }
    }

    #[inline]
    pub(crate) fn get(
        &self,
        limit: &mut WaitLimit,
        connect: impl FnOnce(BootInstant) -> Result<T, Error>,
    ) -> Result<&T, Error> {
        self.value.get().map_or_else(|| self.connect(limit, connect), Ok)
    }

    #[cold]
    fn connect(
        &self,
        limit: &mut WaitLimit,
        connect: impl FnOnce(BootInstant) -> Result<T, Error>,
    ) -> Result<&T, Error> {
        let started = *limit.started.get_or_insert_with(BootInstant::now);
        let deadline = WaitContext::last_moment(started, limit.wait);
        let Some(mut attempt) = self.attempt.try_lock_for(deadline.remaining()) else {
            return Err(Error::of(
                ErrorKind::Unavailable,
                "no answer from Redis: still connecting",
            ));
        };
        match (self.value.get(), &*attempt) {
            (Some(value), _) => Ok(value),
            (None, Some((failed, error))) if *failed > started => Err(error.clone()),
            (None, _) => match connect(deadline) {
                Ok(value) => Ok(self.value.get_or_init(|| value)),
                Err(error) => Err(attempt.insert((BootInstant::now(), error)).1.clone()),
            },
        }
    }
}

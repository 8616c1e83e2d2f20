//! A password or a token, and where a new one comes from.

use std::fmt;
use std::panic::{self, AssertUnwindSafe, RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use crate::base::Error;

/// What the callback of [`ClientBuilder::credentials`](crate::ClientBuilder::credentials) returns.
/// Its `Debug` leaves the password out.
///
/// ```
/// # use std::time::Duration;
/// # use redis_synchronized::Credentials;
/// let credentials = Credentials::new("a token").user("app").valid_for(Duration::from_secs(900));
/// assert!(!format!("{credentials:?}").contains("a token"));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Credentials {
    user: Option<String>,
    password: String,
    valid_for: Duration,
}

impl Credentials {
    /// A password or a token, as it is: nothing is percent-encoded.
    pub fn new(password: impl Into<String>) -> Self {
        Self { user: None, password: password.into(), valid_for: Duration::from_secs(120) }
    }

    /// The user to log in as. Default: the one in the URL or on the builder.
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// How long from now the token is good for. The callback is asked again after half of that.
    /// Default: 2 minutes.
    pub fn valid_for(self, valid_for: Duration) -> Self {
        Self { valid_for, ..self }
    }

    pub(crate) fn user_and_password(&self) -> (Option<&str>, &str) {
        (self.user.as_deref(), &self.password)
    }

    pub(crate) fn lifetime(&self) -> Duration {
        self.valid_for
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("valid_for", &self.valid_for).finish_non_exhaustive()
    }
}

/// A source of credentials that change.
pub(crate) trait Provider: Send + Sync + UnwindSafe + RefUnwindSafe {
    /// What messages call it.
    fn name(&self) -> &'static str;

    /// It may block for any time, and never panics.
    fn fetch(&self) -> Result<Credentials, Error>;
}

/// The program's own source.
pub(crate) struct Callback<F>(AssertUnwindSafe<F>);

impl<F> Callback<F> {
    pub(crate) fn new(callback: F) -> Self {
        Self(AssertUnwindSafe(callback))
    }
}

impl<F, E> Provider for Callback<F>
where
    F: Fn() -> Result<Credentials, E> + Send + Sync,
    E: fmt::Display,
{
    fn name(&self) -> &'static str {
        "the credentials callback"
    }

    fn fetch(&self) -> Result<Credentials, Error> {
        let call = || (self.0.0)().map_err(|cause| format!("failed: {cause}"));
        // The panic hook has reported a panic. Its message is left out here, since an `unwrap` prints
        // whatever the value held.
        let answer = panic::catch_unwind(AssertUnwindSafe(call));
        let answer = answer.unwrap_or_else(|_| Err("panicked".to_owned()));
        answer.map_err(|problem| Error::unavailable(format!("{} {problem}", self.name())))
    }
}

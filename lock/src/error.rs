//! The one error type.

use std::{fmt, io};

/// A result whose error is this library's, unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in the terms that a caller acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Redis answered, and someone else had the lock until `wait` ran out.
    Busy,
    /// The lock was held and is not any more, so someone else may have it.
    Lost,
    /// The wait could never end.
    Deadlock,
    /// A [`Cancel`](crate::Cancel) ended the wait.
    Cancelled,
    /// Redis cannot be reached or cannot grant locks right now. Trying later can help.
    Unavailable,
    /// The URL, the credentials, the user's permissions or the server's settings are wrong.
    Config,
    /// Redis refused for a reason of its own, such as a lack of memory.
    Server,
    /// The call itself is wrong, such as an empty key or a `ttl` out of range.
    Usage,
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Busy => "busy",
            Self::Lost => "lost",
            Self::Deadlock => "deadlock",
            Self::Cancelled => "cancelled",
            Self::Unavailable => "unavailable",
            Self::Config => "config",
            Self::Server => "server",
            Self::Usage => "usage",
        })
    }
}

/// A failure to take, keep or inspect a lock. Its message never holds a password.
///
/// It converts into [`std::io::Error`] and `String`, and tests can make their own:
///
/// ```
/// use redis_synchronized::{Error, ErrorKind};
///
/// let error = Error::new(ErrorKind::Busy, "lock:report", "held by a test");
/// assert_eq!(error.to_string(), r#"lock "lock:report": held by a test"#);
/// assert!(!error.body_ran());
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

/// The fields of an [`Error`], boxed to keep a `Result` small.
#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    key: Option<String>,
    message: String,
    body_ran: bool,
}

impl Error {
    /// An error about `key`. [`body_ran`](Self::body_ran) is true for [`ErrorKind::Lost`] only.
    pub fn new(kind: ErrorKind, key: &str, message: impl Into<String>) -> Self {
        Self::without_key(kind, message).about(key)
    }

    #[cold]
    pub(crate) fn without_key(kind: ErrorKind, message: impl Into<String>) -> Self {
        let body_ran = kind == ErrorKind::Lost;
        Self(Box::new(Details { kind, key: None, message: message.into(), body_ran }))
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::without_key(ErrorKind::Usage, message)
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::without_key(ErrorKind::Config, message)
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::without_key(ErrorKind::Unavailable, message)
    }

    /// Names the first of `keys`, unless a key is named already.
    pub(crate) fn about_first(self, keys: &[&str]) -> Self {
        match keys.first() {
            Some(key) => self.about(key),
            None => self,
        }
    }

    /// Names the key, unless one is named already.
    pub(crate) fn about(mut self, key: &str) -> Self {
        self.0.key.get_or_insert_with(|| key.to_owned());
        self
    }

    pub(crate) fn with_body_ran(mut self, body_ran: bool) -> Self {
        self.0.body_ran = body_ran;
        self
    }

    /// Whether trying again can help.
    pub(crate) fn is_transient(&self) -> bool {
        self.kind() == ErrorKind::Unavailable
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The lock's key, without the client's prefix. `None` if no lock was involved.
    pub fn key(&self) -> Option<&str> {
        self.0.key.as_deref()
    }

    /// Whether the code under this lock had started. If not, a retry repeats no work.
    pub fn body_ran(&self) -> bool {
        self.0.body_ran
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_BYTES: usize = 200;
        if let Some(key) = self.key() {
            // `{:?}` escapes what a terminal would act on.
            let shown = &key[..key.floor_char_boundary(SHOWN_BYTES)];
            write!(f, "lock {shown:?}{}: ", if shown == key { "" } else { "..." })?;
        }
        f.write_str(&self.0.message)
    }
}

/// Reads as a sentence, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Busy => io::ErrorKind::ResourceBusy,
            ErrorKind::Deadlock => io::ErrorKind::Deadlock,
            ErrorKind::Config | ErrorKind::Usage => io::ErrorKind::InvalidInput,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

impl From<Error> for String {
    fn from(error: Error) -> Self {
        error.to_string()
    }
}

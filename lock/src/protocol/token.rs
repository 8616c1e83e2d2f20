//! Tokens: `rs1 <mode> <ttl in ms> <client>-<serial> <pid> <host> <label>`.

use std::fmt::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use uuid::Uuid;

/// How a lock is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Alone: a mutex, or the writer of a read-write lock.
    Exclusive,
    /// Together with other readers.
    Read,
    /// As one of at most this many.
    Permits(u32),
}

impl Mode {
    pub(super) fn of(value: &str) -> Option<Self> {
        match value.strip_prefix("rs1 ")?.split(' ').next()? {
            "x" => Some(Self::Exclusive),
            "r" => Some(Self::Read),
            code => code.strip_prefix('p')?.parse().ok().map(Self::Permits),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => f.write_str("exclusive"),
            Self::Read => f.write_str("read"),
            Self::Permits(permits) => write!(f, "permits = {permits}"),
        }
    }
}

/// Makes one client's tokens. No two are ever equal.
pub(crate) struct TokenGenerator {
    client: String,
    signature: String,
    serial: AtomicU64,
}

impl TokenGenerator {
    pub(crate) fn new(label: &str) -> Self {
        let system = rustix::system::uname();
        let host = system.nodename().to_string_lossy().replace(char::is_whitespace, "_");
        let signature = format!("{} {host} {label}", std::process::id());
        Self { client: Uuid::new_v4().simple().to_string(), signature, serial: AtomicU64::new(0) }
    }

    pub(crate) fn unique_id(&self) -> String {
        format!("{}-{}", self.client, self.serial.fetch_add(1, Ordering::Relaxed))
    }

    pub(crate) fn token(&self, mode: Mode, ttl: Duration) -> Arc<str> {
        let mut token = String::with_capacity(96 + self.signature.len());
        let (ttl, serial) = (super::millis(ttl), self.serial.fetch_add(1, Ordering::Relaxed));
        let _ = match mode {
            Mode::Exclusive => write!(token, "rs1 x"),
            Mode::Read => write!(token, "rs1 r"),
            Mode::Permits(permits) => write!(token, "rs1 p{permits}"),
        };
        let _ = write!(token, " {ttl} {}-{serial} {}", self.client, self.signature);
        token.into()
    }
}

/// A process that holds or waits for a lock, as it described itself.
///
/// `host` and `label` come from Redis: escape them before printing, as `Display` does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Party {
    /// The name of its host.
    pub host: String,
    /// Its process id on that host.
    pub pid: u32,
    /// Its client's `label`, which may be empty.
    pub label: String,
    /// The mode that it asked for.
    pub mode: Mode,
}

impl Party {
    pub(crate) fn of(token: &str) -> Option<Self> {
        let mut words = token.splitn(7, ' ').skip(4);
        let (pid, host, label) = (words.next()?.parse().ok()?, words.next()?, words.next()?);
        Some(Self { host: host.to_owned(), pid, label: label.to_owned(), mode: Mode::of(token)? })
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pid {} on {}", self.pid, self.host.escape_debug())?;
        match self.label.as_str() {
            "" => Ok(()),
            label => write!(f, " ({})", label.escape_debug()),
        }
    }
}

const KEPT: &str = "rs1 kept ";

/// A holder's value before and after it leaves the key to `min_hold`, given either.
pub(crate) fn held_and_kept(value: &str) -> [String; 2] {
    let token = value.strip_prefix(KEPT).unwrap_or(value);
    [token.to_owned(), format!("{KEPT}{token}")]
}

/// What a value at a lock's key stands for.
pub(crate) enum KeyValue {
    Holder(Party),
    /// Its holder has left, and `min_hold` keeps the key.
    MinHold(Party),
    Group(Mode),
    Foreign,
}

impl KeyValue {
    pub(crate) fn of(value: &str) -> Self {
        match value.strip_prefix(KEPT) {
            Some(token) => Party::of(token).map(Self::MinHold),
            None => Party::of(value).map(Self::Holder).or_else(|| Mode::of(value).map(Self::Group)),
        }
        .unwrap_or(Self::Foreign)
    }
}

impl fmt::Display for KeyValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Holder(party) if party.mode == Mode::Exclusive => write!(f, "held by {party}"),
            Self::Holder(party) => write!(f, "held ({}) by {party} and maybe others", party.mode),
            Self::MinHold(party) => write!(f, "kept by the min_hold of {party}"),
            Self::Group(mode) => write!(f, "held ({mode}) by several holders"),
            Self::Foreign => {
                f.write_str("held by another kind of Redis client, or the key is cached data")
            }
        }
    }
}

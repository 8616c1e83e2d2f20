//! Java's `synchronized` across processes and hosts, on Redis. Blocking, with no async runtime.
//!
//! ```
//! use redis_synchronized::{Error, redis_synchronized};
//!
//! #[redis_synchronized(key = "lock:account:{id}", ttl = 10)]
//! fn deposit(id: u64, cents: i64) -> Result<(), Error> {
//!     // One thread in the whole fleet at a time, for each `id`.
//!     Ok(())
//! }
//! # redis_synchronized::testing::init();
//! deposit(7, 100)?;
//! # Ok::<(), Error>(())
//! ```
//!
//! [The attribute](macro@redis_synchronized) finds Redis through `REDIS_URL` or [`init`].
//!
//! Without it, a [`Client`] gives a [`Mutex`], a [`RwLock`] or a [`Semaphore`], and each of those a
//! [`Guard`]. Features: `tls` for `rediss://` URLs, and `testing` for a private server in tests.
//!
//! A lock is a lease: it outlives a dead holder by its `ttl`, and a holder that is frozen or cut
//! off for that long loses it. The holder learns so before anyone else can enter, but its code is
//! not interrupted. Where a late write would do harm, pass [`Guard::fence`] to the store.

#![forbid(unsafe_code)]

// The layers, from the top. Calls only go down.
#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;
mod client;
mod doctor;
mod global;
mod guard;
mod lazy;
mod locks;
mod status;
#[cfg(feature = "testing")]
pub mod testing;

mod reentrant;

mod lease;

mod protocol;

mod transport;

// What every layer uses.
mod clock;
mod config;
mod error;
mod park;
mod stats;

use std::time::Duration;

#[doc = include_str!("attribute.md")]
pub use redis_synchronized_macros::redis_synchronized;

pub use self::client::{Client, ClientBuilder};
pub use self::doctor::{Finding, Verdict};
pub use self::error::{Error, ErrorKind};
pub use self::global::{global, init};
pub use self::guard::{Guard, OwnedGuard, Watch};
pub use self::locks::{Mutex, RwLock, Semaphore};
pub use self::park::Cancel;
pub use self::protocol::{Mode, Party};
pub use self::stats::Stats;
pub use self::status::{Holder, Listing, Page, State, Status};

/// Reads a duration as the attribute and the URL do: seconds, or a time with units.
///
/// ```
/// # use redis_synchronized::parse_duration;
/// assert_eq!(parse_duration("1m 30s")?, parse_duration("90")?);
/// # Ok::<(), redis_synchronized::Error>(())
/// ```
///
/// # Errors
/// [`ErrorKind::Usage`], with the forms that it takes.
pub fn parse_duration(text: &str) -> Result<Duration, Error> {
    rules::parse_duration(text).map_err(|message| Error::of(ErrorKind::Usage, message))
}

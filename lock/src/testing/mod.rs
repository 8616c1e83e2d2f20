//! A private Redis for your tests.
//!
//! Code that uses the global client needs one call at the top of each test:
//!
//! ```
//! redis_synchronized::testing::init();
//!
//! let guard = redis_synchronized::global()?.mutex("lock:report").lock()?;
//! assert!(guard.is_held());
//! # Ok::<(), redis_synchronized::Error>(())
//! ```
//!
//! A test that must not share its keys, or that stops Redis, starts a [`Server`] of its own.

#[cfg(unix)]
mod port;
#[cfg(unix)]
mod server;

#[cfg(unix)]
pub use self::server::{Server, init};

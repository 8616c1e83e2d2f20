//! Time, threads and forks: what the library needs of the system. Nothing here knows of Redis.

pub(crate) mod backoff;
pub(crate) mod clock;
pub(crate) mod fork;
pub(crate) mod park;
#[cfg_attr(test, path = "sync/loom.rs")]
#[cfg_attr(not(test), path = "sync/native.rs")]
pub(crate) mod sync;
pub(crate) mod thread;

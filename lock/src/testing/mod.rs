//! Places for your tests' locks.
//!
//! | Feature | For the global client | For a client that the test passes on | Needs |
//! |---|---|---|---|
//! | `memory` | `in_memory()` | `MemoryStore` | nothing at run time |
//! | `testing` | `init()` | `Server` | Unix, and `redis-server` |
//!
//! Code that uses the global client needs one call at the top of each test:
//!
//! ```
//! let _memory = redis_synchronized::testing::in_memory();
//!
//! let guard = redis_synchronized::global()?.mutex("lock:report").lock()?;
//! assert!(guard.is_held());
//! # Ok::<(), redis_synchronized::Error>(())
//! ```

#[cfg(feature = "memory")]
mod in_memory;
#[cfg(feature = "memory")]
mod memory_store;
#[cfg(all(feature = "testing", unix))]
mod port;
#[cfg(all(feature = "testing", unix))]
mod server;

#[cfg(feature = "memory")]
pub use self::in_memory::{InMemory, in_memory};
#[cfg(feature = "memory")]
pub use self::memory_store::MemoryStore;
#[cfg(all(feature = "testing", unix))]
pub use self::server::{Server, init};

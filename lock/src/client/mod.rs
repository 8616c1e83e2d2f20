//! What is behind a `Client`: its first connection, its life across a fork, and one call for a lock.

pub(crate) mod call;
mod connector;
mod handle;

pub(crate) use self::handle::ClientHandle;

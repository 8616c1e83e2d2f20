//! What a connection's bytes go through: a socket, TLS over one, or a store in this process.

use std::io::{Read, Write};
use std::sync::Arc;

use super::clock::BootInstant;

/// A way to one server, on which every read and write ends by a deadline.
pub(crate) trait Stream: Read + Write + Send {
    fn set_deadline(&mut self, deadline: BootInstant);

    /// Until `end`, a read may try again and again instead of blocking the thread.
    fn spin_until(&mut self, end: BootInstant);

    /// Whether the server is reached without leaving this host.
    fn is_local(&self) -> bool;

    /// Nothing is due between requests, so anything to read means that the server hung up.
    fn is_quiet(&self) -> bool;

    /// Makes closing discard what is not sent yet.
    fn abort(&self);

    fn interrupter(&self) -> Interrupter;
}

/// The part of a [`Stream`] that another thread can close.
pub(crate) trait Close: Send + Sync {
    fn close(&self);
}

/// Ends a read that another thread is blocked in.
pub(crate) struct Interrupter(Arc<dyn Close>);

impl Interrupter {
    pub(crate) fn new(stream: Arc<impl Close + 'static>) -> Self {
        Self(stream)
    }

    pub(crate) fn interrupt(&self) {
        self.0.close();
    }
}

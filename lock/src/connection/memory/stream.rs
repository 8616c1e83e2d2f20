//! A connection to a store in this process.

use std::io::{self, Read, Write};
use std::mem;
use std::sync::Arc;

use redis::Parser;

use super::inbox::Inbox;
use super::listener::Listener;
use crate::base::Error;
use crate::config::MemoryPort;
use crate::sys::{BootInstant, Interrupter, Stream};

/// Runs the requests that were written when it is flushed.
struct MemoryStream {
    listener: Listener,
    unflushed: Vec<u8>,
    inbox: Arc<Inbox>,
    deadline: BootInstant,
}

pub(in crate::connection) fn connect(port: MemoryPort) -> Result<Box<dyn Stream>, Error> {
    let listener = Listener::find(port)?;
    let (inbox, deadline) = (listener.accept(), BootInstant::NEVER);
    Ok(Box::new(MemoryStream { listener, unflushed: Vec::new(), inbox, deadline }))
}

impl Write for MemoryStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unflushed.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let written = mem::take(&mut self.unflushed);
        if !self.inbox.is_connected() {
            return Err(io::Error::new(io::ErrorKind::ConnectionReset, "a test has stopped it"));
        }
        // A connection flushes only whole requests, so the parser fails only at their end.
        let (mut parser, mut bytes) = (Parser::new(), written.as_slice());
        while let Ok(request) = parser.parse_value(&mut bytes) {
            let words: Vec<Vec<u8>> = redis::from_redis_value(request).map_err(io::Error::other)?;
            self.listener.serve(&Vec::from_iter(words.iter().map(Vec::as_slice)), &self.inbox);
        }
        Ok(())
    }
}

impl Read for MemoryStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inbox.read(buffer, self.deadline)
    }
}

impl Stream for MemoryStream {
    fn set_deadline(&mut self, deadline: BootInstant) {
        self.deadline = deadline;
    }

    /// A reply is there before it is read.
    fn spin_until(&mut self, _: BootInstant) {}

    fn is_local(&self) -> bool {
        true
    }

    fn is_quiet(&self) -> bool {
        self.inbox.is_connected()
    }

    /// A request is never on its way.
    fn abort(&self) {}

    fn interrupter(&self) -> Interrupter {
        Interrupter::new(Arc::clone(&self.inbox))
    }
}

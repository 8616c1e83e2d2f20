//! One connection that speaks RESP.
//!
//! The `redis` crate encodes and parses. Its own connection is not used: that has no deadline
//! across a pipeline, gives up on EINTR, and cannot be interrupted.

use std::io::{self, Read, Write};

use redis::{Cmd, Parser, Value};
use rustix::io::Errno;

use super::memory;
use super::socket::Socket;
use super::stream::Stream;
use super::tls::Tls;
use crate::config::Address;
use crate::error::Error;
use crate::sys::clock::BootInstant;

/// The most that the write buffer keeps after a large pipeline.
const MAX_IDLE_BUFFER: usize = 1 << 20;

/// A connection to one server. After any error but a timeout in [`receive`](Self::receive), replies
/// may be out of step with requests, so it must be dropped.
pub(super) struct Connection {
    stream: Box<dyn Stream>,
    parser: Parser,
    outgoing: Vec<u8>,
}

impl Connection {
    pub(super) fn open(
        address: &Address,
        tls: Option<&Tls>,
        by: BootInstant,
    ) -> Result<Self, Error> {
        let stream = match (tls, address) {
            (_, Address::Memory(port)) => memory::connect(*port)?,
            (Some(tls), Address::Tcp(host, _)) => tls.wrap(host, open_socket(address, by)?)?,
            _ => Box::new(open_socket(address, by)?),
        };
        Ok(Self { stream, parser: Parser::new(), outgoing: Vec::new() })
    }

    pub(super) fn stream(&mut self) -> &mut dyn Stream {
        &mut *self.stream
    }

    /// Adds a command to the next write.
    pub(super) fn push(&mut self, command: &Cmd) {
        command.write_packed_command(&mut self.outgoing);
    }

    /// Writes what was pushed and reads `count` replies. Error replies are values.
    pub(super) fn exchange(
        &mut self,
        count: usize,
        deadline: BootInstant,
    ) -> io::Result<Vec<Value>> {
        self.stream.set_deadline(deadline);
        self.stream.write_all(&self.outgoing)?;
        self.stream.flush()?;
        self.outgoing.clear();
        self.outgoing.shrink_to(MAX_IDLE_BUFFER);
        (0..count).map(|_| self.receive(deadline)).collect()
    }

    pub(super) fn receive(&mut self, deadline: BootInstant) -> io::Result<Value> {
        self.stream.set_deadline(deadline);
        let mut reader = KeepError { stream: &mut *self.stream, error: None };
        self.parser.parse_value(&mut reader).map_err(|parse_error| match reader.error {
            Some(error) => error,
            None if parse_error.is_io_error() => io::Error::other("it closed the connection"),
            None => io::Error::other("what answered does not speak the Redis protocol"),
        })
    }
}

fn open_socket(address: &Address, by: BootInstant) -> Result<Socket, Error> {
    Socket::connect(address, by).map_err(|cause| {
        let remedy = match Errno::from_io_error(&cause) {
            #[cfg(unix)]
            Some(Errno::MFILE | Errno::NFILE) => "raise this process's limit (ulimit -n)",
            _ => "check the URL and that it runs",
        };
        Error::unavailable(format!("cannot connect to Redis at {address}: {cause}; {remedy}"))
    })
}

/// A reader that keeps its `io::Error`, which the `redis` crate's parser wraps out of reach.
struct KeepError<'a> {
    stream: &'a mut dyn Stream,
    error: Option<io::Error>,
}

impl Read for KeepError<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer).map_err(|error| self.error.insert(error).kind().into())
    }
}

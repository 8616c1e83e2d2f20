//! One connection that speaks RESP.
//!
//! The `redis` crate encodes and parses. Its own connection is not used: that has no deadline
//! across a pipeline, gives up on EINTR, and cannot be interrupted.

use std::io::{self, Read, Write};

use redis::{Cmd, Parser, Value};

use super::request::unavailable;
use super::socket::{Interrupter, Socket};
use super::tls::Tls;
use crate::clock::BootInstant;
use crate::config::Address;
use crate::error::Error;

pub(super) trait Stream: Read + Write + Send {
    fn socket(&mut self) -> &mut Socket;
}

impl Stream for Socket {
    fn socket(&mut self) -> &mut Socket {
        self
    }
}

/// After any error but a timeout in [`Connection::receive`], it must be dropped.
pub(crate) struct Connection {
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
        let socket = Socket::connect(address, by).map_err(|cause| {
            unavailable(format!(
                "cannot connect to Redis at {address}: {cause}; check the URL and that it runs"
            ))
        })?;
        let stream = match (tls, address) {
            (Some(tls), Address::Tcp(host, _)) => tls.wrap(host, socket)?,
            _ => Box::new(socket),
        };
        Ok(Self { stream, parser: Parser::new(), outgoing: Vec::new() })
    }

    pub(super) fn socket(&mut self) -> &mut Socket {
        self.stream.socket()
    }

    pub(crate) fn interrupter(&mut self) -> Interrupter {
        self.socket().interrupter()
    }

    /// Adds a command to the next write.
    pub(crate) fn push(&mut self, command: &Cmd) {
        command.write_packed_command(&mut self.outgoing);
    }

    /// Writes what was pushed and reads `count` replies. Error replies are values.
    pub(crate) fn exchange(
        &mut self,
        count: usize,
        deadline: BootInstant,
    ) -> io::Result<Vec<Value>> {
        self.socket().deadline = deadline;
        self.stream.write_all(&self.outgoing)?;
        self.stream.flush()?;
        self.outgoing.clear();
        self.outgoing.shrink_to(1 << 20);
        (0..count).map(|_| self.receive(deadline)).collect()
    }

    pub(crate) fn receive(&mut self, deadline: BootInstant) -> io::Result<Value> {
        self.socket().deadline = deadline;
        let mut reader = KeepError(&mut *self.stream, None);
        self.parser.parse_value(&mut reader).map_err(|error| {
            reader.1.unwrap_or_else(|| match error.is_io_error() {
                true => io::Error::other("it closed the connection"),
                false => io::Error::other("what answered does not speak the Redis protocol"),
            })
        })
    }
}

/// Keeps the `io::Error` that the parser would wrap out of reach.
struct KeepError<'a>(&'a mut dyn Stream, Option<io::Error>);

impl Read for KeepError<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| self.1.insert(error).kind().into())
    }
}

//! A socket on the simulated network.

use std::io::{self, Read, Write};
use std::mem;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::clock::BootInstant;
use super::stream::{Close, Interrupter, Stream};
use super::thread::{block_until, sleep};
use crate::runtime::{self, Waker};
use crate::world::{self, ConnectionId, Dialed};

/// Linux sends a `SYN` that got no answer again after this long.
const SYN_RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Socket {
    id: ConnectionId,
    unflushed: Vec<u8>,
    deadline: BootInstant,
}

impl Socket {
    pub(crate) fn tcp(name: &str, _port: u16, deadline: BootInstant) -> io::Result<Self> {
        let process = runtime::current_process();
        let (host, latency) = world::with(|world| (world.look_up(process, name), world.latency()));
        sleep(latency * 2);
        loop {
            match world::with(|world| world.dial(process, host)) {
                Dialed::Open(id) => return Ok(Self { id, unflushed: Vec::new(), deadline }),
                Dialed::Refused => return Err(io::ErrorKind::ConnectionRefused.into()),
                Dialed::Silent => block_until(deadline.min(BootInstant::after(SYN_RETRY))),
            }
            if deadline.has_passed() {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }

    pub(crate) fn unix(_: &Path, _: BootInstant) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let waker = Waker::current();
            if let Some(length) = world::with(|world| world.read(self.id, buffer, waker)) {
                return Ok(length);
            }
            if self.deadline.has_passed() {
                world::with(|world| world.stop_reading(self.id));
                return Err(io::ErrorKind::TimedOut.into());
            }
            block_until(self.deadline);
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unflushed.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.unflushed.is_empty() {
            world::with(|world| world.send(self.id, mem::take(&mut self.unflushed)));
        }
        Ok(())
    }
}

impl Stream for Socket {
    fn set_deadline(&mut self, deadline: BootInstant) {
        self.deadline = deadline;
    }

    fn spin_until(&mut self, _: BootInstant) {}

    fn is_local(&self) -> bool {
        false
    }

    fn is_quiet(&self) -> bool {
        world::with(|world| world.is_quiet(self.id))
    }

    fn abort(&self) {
        world::with(|world| world.discard_unsent(self.id));
    }

    fn interrupter(&self) -> Interrupter {
        Interrupter::new(Arc::new(self.id))
    }
}

impl Close for ConnectionId {
    fn close(&self) {
        world::with(|world| world.close(*self));
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.id.close();
    }
}

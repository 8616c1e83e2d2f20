//! Gets a port from the system, and keeps it for a server that may be stopped.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

/// A cluster node's bus listens this far above its port. Before Redis 7 that cannot be changed.
const BUS_OFFSET: u16 = 10_000;

/// A port and its cluster bus port.
///
/// The system takes the ports of outgoing connections from the same range, and one could get the port
/// of a stopped server. So a socket stays bound to each. They do not listen, and so accept nothing.
#[derive(Debug)]
pub(super) struct ReservedPort {
    number: u16,
    _sockets: [Socket; 2],
}

impl ReservedPort {
    pub(super) fn new() -> io::Result<Self> {
        // macOS gives out ports in order, and the last 10,000 have no room for a bus port.
        for _ in 0..u16::MAX {
            let socket = reserve(0)?;
            let number = socket.local_addr()?.as_socket().expect("it is an IP socket").port();
            let Some(bus) = number.checked_add(BUS_OFFSET) else { continue };
            match reserve(bus) {
                Ok(bus) => return Ok(Self { number, _sockets: [socket, bus] }),
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                Err(error) => return Err(error),
            }
        }
        Err(io::ErrorKind::AddrInUse.into())
    }

    pub(super) fn number(&self) -> u16 {
        self.number
    }
}

/// Redis binds with `SO_REUSEADDR`. Linux lets it share the port if this socket has that option too,
/// and macOS if this socket has the wildcard address. The option is set after the bind, which
/// therefore fails on a port that another test has reserved.
fn reserve(port: u16) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)).into())?;
    socket.set_reuse_address(true)?;
    Ok(socket)
}

//! A connection that is subscribed to one channel.

use std::io;

use redis::{Msg, Value, cmd};

use super::connection::Connection;
use super::node::Node;
use super::server_info::Run;
use super::socket::Interrupter;
use crate::error::Error;
use crate::sys::clock::BootInstant;

/// A subscription that the server has confirmed, on a connection of its own.
pub(crate) struct PubSub {
    connection: Connection,
    run: Run,
}

/// Why there is no subscription.
pub(crate) enum SubscribeError {
    Unreachable(Error),
    /// The server answered with an error, as it does for a user without the permission.
    Refused,
}

impl PubSub {
    /// Dials on this thread.
    pub(crate) fn subscribe(
        node: &Node,
        channel: &str,
        deadline: BootInstant,
    ) -> Result<Self, SubscribeError> {
        let (mut connection, run) =
            node.dialer().dial(deadline).map_err(SubscribeError::Unreachable)?;
        connection.push(cmd("SUBSCRIBE").arg(channel));
        match connection.exchange(1, deadline).as_deref() {
            Ok([Value::ServerError(_)]) => Err(SubscribeError::Refused),
            Ok(_) => Ok(Self { connection, run }),
            Err(cause) => Err(SubscribeError::Unreachable(node.dialer().io_error(cause))),
        }
    }

    /// The run of the server that has the subscription.
    pub(crate) fn run(&self) -> Run {
        self.run
    }

    pub(crate) fn interrupter(&mut self) -> Interrupter {
        self.connection.socket().interrupter()
    }

    /// The next message's payload, or `None` for the answer to a ping. After any error but a
    /// timeout the subscription is over.
    pub(crate) fn receive(&mut self, deadline: BootInstant) -> io::Result<Option<Vec<u8>>> {
        let message = Msg::from_owned_value(self.connection.receive(deadline)?);
        Ok(message.map(|message| message.get_payload_bytes().to_vec()))
    }

    /// Sends a ping, whose answer comes through [`receive`](Self::receive).
    pub(crate) fn ping(&mut self, deadline: BootInstant) -> io::Result<()> {
        self.connection.push(&cmd("PING"));
        self.connection.exchange(0, deadline).map(drop)
    }
}

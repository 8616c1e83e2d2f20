//! The channel on which a client hears that a lock was handed to one of its waiters.

use std::io;

use super::key::Key;
use super::primary::Primary;
use super::store::Store;
use super::token::Token;
use crate::connection::{PubSub, SubscribeError};
use crate::safety::Run;
use crate::sys::{BootInstant, Interrupter};

/// A confirmed subscription on one primary.
pub(crate) struct Channel {
    name: String,
    pubsub: PubSub,
}

/// What came of waiting on a [`Channel`].
pub(crate) enum Received {
    /// The lock at `key` was handed to `token`.
    HandOver {
        token: Token,
        key: Key,
    },
    /// What `token` waits for may have come about, and it is to poll.
    Prompt(Token),
    /// Anything else, such as the answer to a ping. It shows that the connection works.
    Other,
    TimedOut,
    Closed,
}

impl Channel {
    /// Each connection has a channel of its own, so that a channel with a subscriber shows that this
    /// very connection is alive.
    pub(crate) fn new_name(store: &Store) -> String {
        format!("redis-synchronized:{}", store.tokens.unique_id())
    }

    pub(crate) fn subscribe(
        name: String,
        primary: &Primary,
        deadline: BootInstant,
    ) -> Result<Self, SubscribeError> {
        Ok(Self { pubsub: PubSub::subscribe(primary.node(), &name, deadline)?, name })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The run of the server that has the subscription.
    pub(crate) fn run(&self) -> Run {
        self.pubsub.run
    }

    pub(crate) fn interrupter(&mut self) -> Interrupter {
        self.pubsub.interrupter()
    }

    pub(crate) fn receive(&mut self, deadline: BootInstant) -> Received {
        match self.pubsub.receive(deadline) {
            Ok(payload) => payload.as_deref().and_then(parse_message).unwrap_or(Received::Other),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Received::TimedOut,
            Err(_) => Received::Closed,
        }
    }

    /// The answer comes as [`Received::Other`].
    pub(crate) fn ping(&mut self, deadline: BootInstant) -> io::Result<()> {
        self.pubsub.ping(deadline)
    }
}

/// A token has no line break, and a key may.
fn parse_message(payload: &[u8]) -> Option<Received> {
    let text = str::from_utf8(payload).ok()?;
    Some(match text.split_once('\n') {
        Some((token, key)) => {
            Received::HandOver { token: Token::unchecked(token), key: Key::unchecked("", key) }
        }
        None => Received::Prompt(Token::unchecked(text)),
    })
}

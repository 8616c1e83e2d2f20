//! The messages by which a client hears that a lock was handed to one of its waiters.

use super::token::{Token, TokenGenerator};
use crate::base::Key;

/// What a script has published on a client's channel.
pub(crate) enum Message {
    /// The lock at `key` was handed to `token`.
    HandOver { token: Token, key: Key },
    /// What `token` waits for may have come about, and it is to poll.
    Prompt(Token),
}

impl Message {
    /// Each connection has a channel of its own, so that a channel with a subscriber shows that this
    /// very connection is alive.
    pub(crate) fn new_channel(tokens: &TokenGenerator) -> String {
        format!("redis-synchronized:{}", tokens.unique_id())
    }

    /// A token has no line break, and a key may.
    pub(crate) fn parse(payload: &[u8]) -> Option<Self> {
        let text = str::from_utf8(payload).ok()?;
        Some(match text.split_once('\n') {
            Some((token, key)) => {
                Self::HandOver { token: Token::unchecked(token), key: Key::unchecked("", key) }
            }
            None => Self::Prompt(Token::unchecked(text)),
        })
    }
}

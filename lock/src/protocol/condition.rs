//! What a waiter can wait for, other than a lease.

use std::time::Duration;

use super::token::{Token, TokenGenerator};
use crate::base::LeaseOptions;

/// A state of a key that ends a wait. Each has its own script.
#[derive(Clone, Copy)]
pub(crate) enum Condition<'a> {
    /// `count` names have counted the latch down.
    LatchOpen { count: u32, keep: LatchKeep },
    /// Every member of a barrier has arrived at `round`, as this `member` does, and has answered since. Its
    /// `answer` is the id of the last arrival, once it has been told that.
    RoundComplete { member: &'a Token, round: u64, answer: Option<u64> },
    /// An upgradable `reader` is the only holder, and has become the writer.
    Upgraded { reader: &'a Token },
}

/// How long a latch stays in Redis.
#[derive(Clone, Copy)]
pub(crate) struct LatchKeep {
    /// After each use, until it opens.
    pub(crate) closed: Duration,
    /// From its opening.
    pub(crate) open: Duration,
}

impl Condition<'_> {
    /// The token to wait with.
    pub(crate) fn token(self, tokens: &TokenGenerator, options: LeaseOptions) -> Token {
        match self {
            Self::LatchOpen { .. } => tokens.waiter_token(options),
            Self::RoundComplete { member, .. } => member.with_note("waits"),
            Self::Upgraded { .. } => tokens.waiter_token(options).with_note("upgrade"),
        }
    }
}

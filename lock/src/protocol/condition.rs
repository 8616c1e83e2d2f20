//! What a waiter can wait for, other than a lease.

use std::time::Duration;

use super::token::{Token, TokenGenerator};
use crate::base::LeaseOptions;

/// A state of a key that ends a wait. Each has its own script.
#[derive(Clone, Copy)]
pub(crate) enum Condition<'a> {
    /// `count` names have counted the latch down. It is kept for `keep` after each use.
    LatchOpen { count: u32, keep: Duration },
    /// Every member of a barrier has arrived at `round`, as this `member` does.
    RoundComplete { member: &'a Token, round: u64 },
    /// An upgradable `reader` is the only holder, and has become the writer.
    Upgraded { reader: &'a Token },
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

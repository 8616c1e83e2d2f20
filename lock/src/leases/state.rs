//! Whether a lease is held, as its holder knows it: until a deadline on the holder's own clock.
//!
//! The state is one atomic word, which holds either the deadline or the reason why the lease ended.
//! Every change is a compare-and-swap from a deadline that has not passed. Whoever finds that the
//! deadline has passed writes the expiry into the word before reporting it.
//!
//! Invariants:
//!
//! - A loss is final. Once any thread has seen the lease ended, no thread sees it held, even if a
//!   renewal that Redis confirmed arrives later.
//! - Every thread sees the same reason.
//! - A renewal that arrives late never moves the deadline back. Only [`LeaseState::shorten`] does.

#[cfg(test)]
mod models;

use std::sync::atomic::Ordering::SeqCst;

use crate::base::LossCause;
use crate::sys::sync::AtomicU64;
use crate::sys::{BootInstant, LatestInstant};

/// Why a lease is no longer held. All but `Released` are losses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EndReason {
    Released,
    /// No renewal was confirmed in time.
    Expired,
    /// `max_hold` ran out.
    MaxHold,
    /// Redis no longer has the token.
    KeyGone,
    /// Its thread ended, or its process forked, and the guard was left behind.
    Abandoned,
}

impl EndReason {
    /// In the order of their numbers.
    const ALL: [Self; 5] =
        [Self::Released, Self::Expired, Self::MaxHold, Self::KeyGone, Self::Abandoned];

    pub(super) fn loss_cause(self) -> Option<LossCause> {
        match self {
            Self::Released => None,
            Self::Expired => Some(LossCause::Expired),
            Self::MaxHold => Some(LossCause::MaxHold),
            Self::KeyGone => Some(LossCause::KeyGone),
            Self::Abandoned => Some(LossCause::Abandoned),
        }
    }
}

/// The deadline of a lease, or why it has none. The caller reads the clock, and gives it as `now`.
pub(super) struct LeaseState {
    /// An [`EndReason`]'s number, or else the deadline, whose number is always far larger.
    word: AtomicU64,
    /// An expiry at this deadline or a later one is put down to `max_hold`.
    max_hold_from: LatestInstant,
}

impl LeaseState {
    pub(super) fn new(deadline: BootInstant, max_hold_from: BootInstant) -> Self {
        Self { word: AtomicU64::new(deadline.as_nanos()), max_hold_from: max_hold_from.into() }
    }

    pub(super) fn raise_max_hold(&self, from: BootInstant) {
        self.max_hold_from.advance(from);
    }

    /// Whether it is `max_hold` that keeps `deadline` from moving on.
    pub(super) fn is_max_hold(&self, deadline: BootInstant) -> bool {
        deadline >= self.max_hold_from.get()
    }

    /// The deadline, or why the lease has ended. It takes no lock.
    #[inline]
    pub(super) fn deadline(&self, now: BootInstant) -> Result<BootInstant, EndReason> {
        loop {
            let word = self.word.load(SeqCst);
            if word < EndReason::ALL.len() as u64 {
                return Err(EndReason::ALL[word as usize]);
            }
            let deadline = BootInstant::from_nanos(word);
            if now < deadline {
                return Ok(deadline);
            }
            let reason =
                if self.is_max_hold(deadline) { EndReason::MaxHold } else { EndReason::Expired };
            // If this fails, a renewal or another reason came first. Either way the next load tells.
            let _ = self.word.compare_exchange(word, reason as u64, SeqCst, SeqCst);
        }
    }

    /// Moves the deadline on to `later`, unless the lease has ended.
    pub(super) fn extend(&self, later: BootInstant, now: BootInstant) {
        let _ended = self.replace(now, |deadline| deadline.max(later).as_nanos());
    }

    /// Moves the deadline back to `earlier`, unless the lease has ended.
    pub(super) fn shorten(&self, earlier: BootInstant, now: BootInstant) {
        let _ended = self.replace(now, |deadline| deadline.min(earlier).as_nanos());
    }

    /// Ends the lease. Returns the deadline that it had, or why it had ended before.
    pub(super) fn end(
        &self,
        reason: EndReason,
        now: BootInstant,
    ) -> Result<BootInstant, EndReason> {
        self.replace(now, |_| reason as u64)
    }

    fn replace(
        &self,
        now: BootInstant,
        new_word: impl Fn(BootInstant) -> u64,
    ) -> Result<BootInstant, EndReason> {
        loop {
            let deadline = self.deadline(now)?;
            if self
                .word
                .compare_exchange(deadline.as_nanos(), new_word(deadline), SeqCst, SeqCst)
                .is_ok()
            {
                return Ok(deadline);
            }
        }
    }
}

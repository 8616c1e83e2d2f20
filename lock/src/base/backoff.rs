//! The pause before each retry or poll.

use std::iter;
use std::sync::LazyLock;
use std::time::Duration;

use super::error::Error;
use crate::sys::{self, BootInstant};

/// Pauses that double up to a cap, or that stay the same. Each is jittered, since many callers, or a whole
/// fleet, may fail at the same instant.
#[derive(Clone, Copy)]
pub(crate) enum Backoff {
    /// For background work. No pause is longer than this.
    Fixed(Duration),
    /// For callers.
    Exponential { next: Duration, cap: Duration },
}

impl Backoff {
    pub(crate) fn exponential(first: Duration, cap: Duration) -> Self {
        Self::Exponential { next: first, cap }
    }

    /// The pauses from here on, before jitter.
    pub(crate) fn steps(mut self) -> impl Iterator<Item = Duration> {
        iter::repeat_with(move || self.step())
    }

    /// Goes on from `pause`, or from the cap if that is less.
    pub(crate) fn restart_from(&mut self, pause: Duration) {
        if let Self::Exponential { next, .. } = self {
            *next = pause;
        }
    }

    /// Skips the pauses that are shorter than `pause`.
    pub(crate) fn skip_to(&mut self, pause: Duration) {
        if let Self::Exponential { next, .. } = self {
            *next = pause.max(*next);
        }
    }

    /// The next pause, within 20% of its step.
    pub(crate) fn pause(&mut self) -> Duration {
        let step = self.step();
        match *self {
            Self::Fixed(_) => step.mul_f32(0.8 + 0.2 * fastrand::f32()),
            Self::Exponential { cap, .. } if step < cap => {
                step.mul_f32(0.8 + 0.4 * fastrand::f32())
            }
            Self::Exponential { .. } => jitter_on_grid(step),
        }
    }

    /// When the next pause ends, if it starts now.
    pub(crate) fn next_try(mut self) -> BootInstant {
        BootInstant::after(self.pause())
    }

    fn step(&mut self) -> Duration {
        match self {
            Self::Fixed(pause) => *pause,
            Self::Exponential { next, cap } => {
                let step = (*next).min(*cap);
                *next = step * 2;
                step
            }
        }
    }
}

/// Makes `attempt`, which must be safe to repeat, again while Redis is unavailable, until `give_up`.
pub(crate) fn retry<T>(
    backoff: Backoff,
    give_up: BootInstant,
    attempt: impl FnMut() -> Result<T, Error>,
) -> Result<T, Error> {
    retry_while(backoff, || !give_up.has_passed(), attempt)
}

/// [`retry`] for as long as it `is_worthwhile`.
pub(crate) fn retry_while<T>(
    mut backoff: Backoff,
    is_worthwhile: impl Fn() -> bool,
    mut attempt: impl FnMut() -> Result<T, Error>,
) -> Result<T, Error> {
    loop {
        match attempt() {
            Err(error) if error.is_transient() && is_worthwhile() => sys::sleep(backoff.pause()),
            result => return result,
        }
    }
}

/// Threads that have waited long all pause for the cap. Their pauses are made to end on multiples of
/// a fifth of it, so that they wake together and their polls share a write. The grid has a random
/// offset in each process, so that a whole fleet does not poll at one instant.
fn jitter_on_grid(pause: Duration) -> Duration {
    static OFFSET: LazyLock<f32> = LazyLock::new(fastrand::f32);
    let spacing = pause / 5;
    let now = BootInstant::after(spacing.mul_f32(*OFFSET));
    (now + pause + spacing.mul_f32(fastrand::f32())).floor(spacing) - now
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn steps(backoff: Backoff, count: usize) -> Vec<u128> {
        backoff.steps().take(count).map(|step| step.as_millis()).collect()
    }

    #[test]
    fn steps_double_up_to_the_cap() {
        assert_eq!(steps(Backoff::exponential(MS, MS * 10), 6), [1, 2, 4, 8, 10, 10]);
        assert_eq!(steps(Backoff::Fixed(MS * 7), 2), [7, 7]);
    }

    #[test]
    fn skipping_never_shortens_and_restarting_may() {
        let mut backoff = Backoff::exponential(MS * 8, MS * 100);
        backoff.skip_to(MS * 2);
        assert_eq!(steps(backoff, 1), [8]);
        backoff.skip_to(MS * 500);
        assert_eq!(steps(backoff, 1), [100]);
        backoff.restart_from(MS * 3);
        assert_eq!(steps(backoff, 2), [3, 6]);
    }

    #[test]
    fn jitter_stays_within_a_fifth_of_the_step() {
        fastrand::seed(1);
        for _ in 0..1000 {
            let mut backoff = Backoff::exponential(MS * 50, MS * 250);
            for step in backoff.steps().take(5) {
                let ratio = backoff.pause().div_duration_f64(step);
                assert!((0.799..=1.201).contains(&ratio), "{ratio} times {step:?}");
            }
        }
    }
}

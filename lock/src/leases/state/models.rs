//! The invariants of a lease's state, under every schedule.

use std::sync::Arc;

use loom::thread;

use super::*;
use crate::sys::sync::model;

fn at(nanos: u64) -> BootInstant {
    BootInstant::from_nanos(nanos)
}

/// Runs `action` on another thread.
fn spawn<T: 'static>(
    state: &Arc<LeaseState>,
    action: impl FnOnce(&LeaseState) -> T + 'static,
) -> thread::JoinHandle<T> {
    let state = Arc::clone(state);
    thread::spawn(move || action(&state))
}

fn held_until(deadline: u64) -> Arc<LeaseState> {
    Arc::new(LeaseState::new(at(deadline), BootInstant::NEVER))
}

#[test]
fn a_renewal_and_an_expiry_cannot_both_win() {
    model(4, || {
        let state = held_until(100);
        // The renewal read the clock just before the deadline, and the holder just after.
        let renewal = spawn(&state, |state| state.extend(at(200), at(99)));
        let seen = state.deadline(at(101));
        renewal.join().unwrap();
        assert!(matches!(seen, Ok(_) | Err(EndReason::Expired)));
        assert_eq!(state.deadline(at(102)), seen);
    });
}

#[test]
fn a_release_a_loss_and_an_expiry_agree_on_one_reason() {
    model(4, || {
        let state = held_until(100);
        let enders = [EndReason::Released, EndReason::KeyGone].map(|reason| {
            spawn(&state, move |state| state.end(reason, at(99)).err().unwrap_or(reason))
        });
        let reason = state.deadline(at(101)).unwrap_err();
        assert_eq!(enders.map(|thread| thread.join().unwrap()), [reason; 2]);
    });
}

#[test]
fn renewals_that_overlap_never_move_the_deadline_back() {
    model(4, || {
        let state = held_until(100);
        let first_try = spawn(&state, |state| state.extend(at(200), at(50)));
        state.extend(at(300), at(50));
        first_try.join().unwrap();
        assert_eq!(state.deadline(at(50)), Ok(at(300)));
    });
}

#[test]
fn every_reason_is_read_back_and_an_expiry_at_the_limit_is_max_hold() {
    model(0, || {
        for reason in EndReason::ALL {
            let state = held_until(100);
            assert_eq!(state.end(reason, at(50)), Ok(at(100)));
            assert_eq!(state.deadline(at(50)), Err(reason));
        }
        assert_eq!(LeaseState::new(at(100), at(100)).deadline(at(100)), Err(EndReason::MaxHold));
    });
}

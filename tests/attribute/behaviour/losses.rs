//! `on_lost`: the body's result outlives a loss of the lock.

use std::fmt::Display;

use redis_synchronized::{Error, ErrorKind, redis_synchronized, testing};

use crate::{held_by_rival, is_locked, panic_message, take_away};

#[test]
fn on_lost_gets_an_ok_or_an_err_and_only_after_a_loss() {
    #[redis_synchronized(key = "losses:result", on_lost = |value, error| {
        assert_eq!((error.kind(), error.body_ran()), (ErrorKind::Lost, true));
        value.map(|sum| sum + id).map_err(|own| format!("{own}, and {word}"))
    })]
    fn call(id: u8, word: &str, lose: bool, outcome: Result<u8, String>) -> Result<u8, String> {
        if lose {
            take_away("losses:result");
        }
        outcome
    }
    testing::init();
    assert_eq!(call(10, "lost", false, Ok(1)), Ok(1));
    assert_eq!(
        call(10, "lost", false, Err("failed".into())),
        Err("failed".into())
    );
    assert_eq!(call(10, "lost", true, Ok(1)), Ok(11));
    assert_eq!(
        call(10, "lost", true, Err("failed".into())),
        Err("failed, and lost".into())
    );
}

#[test]
fn on_error_is_left_with_the_failures_to_enter() {
    fn unsure(value: String, _: Error) -> String {
        value + "?"
    }
    #[redis_synchronized(key = "losses:both", wait = 0, on_error = |_| "refused".into(), on_lost = unsure)]
    fn call() -> String {
        take_away("losses:both");
        "done".into()
    }
    let held = held_by_rival("losses:both");
    assert_eq!(call(), "refused");
    drop(held);
    assert_eq!(call(), "done?");
}

#[test]
fn a_plain_function_panics_only_when_it_cannot_enter() {
    #[redis_synchronized(key = "losses:plain", wait = 0, on_lost = |value, _| value)]
    fn call() -> impl Display {
        take_away("losses:plain");
        7
    }
    let held = held_by_rival("losses:plain");
    assert!(panic_message(call).contains("losses:plain"));
    drop(held);
    assert_eq!(call().to_string(), "7");
}

#[test]
fn a_panic_of_the_body_goes_past_on_lost() {
    #[redis_synchronized(key = "losses:panic", on_lost = |(), _| unreachable!())]
    fn call(cause: &str) {
        take_away("losses:panic");
        panic!("{cause}");
    }
    testing::init();
    assert_eq!(panic_message(|| call("its own")), "its own");
}

#[test]
fn on_lost_runs_once_the_other_keys_are_free() {
    #[redis_synchronized(key = ["losses:a", "losses:b"], on_lost = |_, _| Some(is_locked("losses:b")))]
    fn call() -> Option<bool> {
        take_away("losses:a");
        None
    }
    testing::init();
    assert_eq!(call(), Some(false));
}

#[test]
fn the_result_may_be_a_borrow_or_need_a_coercion() {
    #[redis_synchronized(key = "losses:shapes", on_lost = |slot, _| { *slot += 1; slot })]
    fn first(slots: &mut [u8]) -> &mut u8 {
        take_away("losses:shapes");
        &mut slots[0]
    }
    #[redis_synchronized(key = "losses:shapes", on_lost = |value, _| Box::new(format!("{value}?")))]
    fn boxed(number: bool) -> Box<dyn Display> {
        take_away("losses:shapes");
        if number { Box::new(1) } else { Box::new("one") }
    }
    testing::init();
    assert_eq!(*first(&mut [1]), 2);
    assert_eq!(boxed(false).to_string(), "one?");
}

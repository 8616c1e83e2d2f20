//! The attribute's code sets off no lint, silences none, and relies on no name in scope.

#![no_implicit_prelude]
#![forbid(
    unused,
    unsafe_code,
    unreachable_code,
    unused_qualifications,
    unused_results,
    let_underscore_drop,
    clippy::pedantic,
    clippy::nursery,
    clippy::panic,
    clippy::shadow_same,
    clippy::shadow_unrelated,
    clippy::unwrap_used
)]

use ::redis_synchronized::{redis_synchronized, testing};

const TTL: u64 = 30;

#[redis_synchronized(key = "lints:{only_in_key}", ttl = TTL, wait = 60, on_busy = (), fair)]
fn unit(only_in_key: u8, _unused: u8, _: u8) {}

#[redis_synchronized(key = [name, "lints:b"], guard = guard, on_error = |_| false)]
fn one_line(name: &str) -> bool {
    guard.is_held()
}

#[redis_synchronized(key = "lints:c", read)]
fn mutated(mut total: u8, (step, _): (u8, u8)) -> u8 {
    total += step;
    total
}

#[test]
fn forbidden_lints_stay_quiet() {
    let _server = testing::init();
    unit(1, 2, 3);
    ::core::assert!(one_line("lints:a"));
    ::core::assert_eq!(mutated(1, (2, 0)), 3);
}

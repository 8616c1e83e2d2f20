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

use ::core::option::Option::None;
use ::core::result::Result::Ok;
use ::redis_synchronized::{Cancel, redis_synchronized, testing};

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

#[redis_synchronized(keys = names, wait = None, cancel = stop, on_lost = |value, _| value)]
fn listed(names: &[&str], stop: &Cancel) -> usize {
    names.len()
}

#[redis_synchronized(keys = names)]
fn moved(names: impl ::core::iter::IntoIterator<Item = &'static str>) {}

#[redis_synchronized(key = "lints:once", once = TTL)]
fn job() {}

#[redis_synchronized(key = "lints:count", once = 60, on_done = Ok(only_when_done))]
fn counted_job(only_when_done: u8) -> ::redis_synchronized::Result<u8> {
    Ok(0)
}

#[redis_synchronized(key = "lints:weight", permits = 3, weight = only_in_weight)]
fn weighted(only_in_weight: u32) {}

struct Monitor(&'static str);

#[redis_synchronized(key = "lints:{self.0.len()}", guard = guard, ttl = TTL)]
impl Monitor {
    #[synchronized]
    fn with_guard(&self) -> bool {
        guard.is_held()
    }

    #[synchronized(read)]
    fn without_guard(&self) {}
}

#[test]
fn forbidden_lints_stay_quiet() {
    let _server = testing::init();
    unit(1, 2, 3);
    ::core::assert!(one_line("lints:a"));
    ::core::assert_eq!(mutated(1, (2, 0)), 3);
    ::core::assert_eq!(listed(&["lints:d"], &Cancel::new()), 1);
    moved(["lints:d"]);
    job();
    ::core::assert_eq!(counted_job(1), Ok(0));
    weighted(2);
    ::core::assert!(Monitor("e").with_guard());
    Monitor("e").without_guard();
}

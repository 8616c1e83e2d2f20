//! How a failure of the lock reaches the caller.

use std::{fmt, io};

use redis_synchronized::testing::{self, Server};
use redis_synchronized::{Client, Error, ErrorKind, redis_synchronized};

use crate::{held_by_rival, panic_message, take_away};

#[test]
fn a_result_gets_an_err_under_any_alias() {
    type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;
    #[redis_synchronized(key = "failures:result", wait = 0)]
    fn own() -> Result<(), Error> {
        unreachable!()
    }
    #[redis_synchronized(key = "failures:result", wait = 0)]
    fn io() -> io::Result<()> {
        unreachable!()
    }
    #[redis_synchronized(key = "failures:result", wait = 0)]
    fn aliased() -> Outcome {
        unreachable!()
    }
    #[redis_synchronized(key = "failures:result", wait = 0)]
    fn generic<E: From<Error>>() -> Result<impl Copy, E> {
        Ok(1)
    }
    let _held = held_by_rival("failures:result");

    let error = own().unwrap_err();
    assert_eq!((error.kind(), error.body_ran()), (ErrorKind::Busy, false));
    assert!(io().unwrap_err().to_string().contains("failures:result"));
    assert!(aliased().unwrap_err().is::<Error>());
    assert!(
        generic::<String>()
            .err()
            .unwrap()
            .contains("failures:result")
    );
}

#[test]
fn any_other_function_panics_with_the_message() {
    #[redis_synchronized(key = "failures:plain", wait = 0)]
    fn unit() {
        unreachable!()
    }
    #[redis_synchronized(key = "failures:plain", wait = 0)]
    fn option() -> Option<u8> {
        unreachable!()
    }
    #[redis_synchronized(key = "failures:plain", wait = 0)]
    fn opaque() -> impl fmt::Debug {
        Ok::<u8, Error>(1)
    }
    let _held = held_by_rival("failures:plain");
    for message in [
        panic_message(unit),
        panic_message(option),
        panic_message(opaque),
    ] {
        assert!(message.contains("failures:plain"), "{message}");
    }
}

#[test]
fn a_loss_replaces_an_ok_but_not_an_err_of_the_body() {
    #[redis_synchronized(key = "failures:lost")]
    fn lose(outcome: Result<u8, Error>) -> Result<u8, Error> {
        take_away("failures:lost");
        outcome
    }
    #[redis_synchronized(key = "failures:lost")]
    fn lose_plainly() {
        take_away("failures:lost");
    }
    testing::init();

    let lost = lose(Ok(1)).unwrap_err();
    assert_eq!((lost.kind(), lost.body_ran()), (ErrorKind::Lost, true));
    let own = Error::new(ErrorKind::Server, "other", "the body's own");
    assert_eq!(lose(Err(own.clone())), Err(own));
    assert!(panic_message(lose_plainly).contains("failures:lost"));
}

#[test]
fn on_error_answers_a_failure_to_enter_and_a_loss() {
    #[redis_synchronized(key = "failures:on_error", wait = 0, on_error = |error| Err((id, Some(error.kind()))))]
    fn lose(id: u8, fail: bool) -> Result<(), (u8, Option<ErrorKind>)> {
        take_away("failures:on_error");
        if fail { Err((id, None)) } else { Ok(()) }
    }
    #[redis_synchronized(key = "failures:on_error", wait = 0, on_error = Some)]
    fn by_path() -> Option<Error> {
        None
    }
    let held = held_by_rival("failures:on_error");
    assert_eq!(lose(1, false), Err((1, Some(ErrorKind::Busy))));
    assert_eq!(by_path().unwrap().kind(), ErrorKind::Busy);
    drop(held);
    assert_eq!(lose(2, false), Err((2, Some(ErrorKind::Lost))));
    assert_eq!(lose(3, true), Err((3, None)));
}

#[test]
fn on_busy_is_evaluated_only_when_busy_and_may_give_a_parameter_back() {
    #[redis_synchronized(key = "failures:{job}", wait = 0, on_busy = { *skips += 1; Some(job) })]
    fn submit(job: String, skips: &mut u8) -> Option<String> {
        None
    }
    let _held = held_by_rival("failures:taken");
    let mut skips = 0;
    assert_eq!(submit("free".into(), &mut skips), None);
    assert_eq!(submit("taken".into(), &mut skips).unwrap(), "taken");
    assert_eq!(skips, 1);
}

#[test]
fn on_busy_hides_neither_the_bodys_busy_nor_an_outage() {
    #[redis_synchronized(key = "failures:inner", wait = 0)]
    fn inner() -> Result<(), Error> {
        Ok(())
    }
    #[redis_synchronized(key = "failures:outer", client = client, wait = 0, on_busy = Ok(()))]
    fn outer(client: &Client) -> Result<(), Error> {
        inner()
    }
    let _held = held_by_rival("failures:inner");
    let server = Server::start();
    let client = server.client();
    assert_eq!(outer(&client).unwrap_err().key(), Some("failures:inner"));
    server.stop();
    assert_eq!(outer(&client).unwrap_err().kind(), ErrorKind::Unavailable);
}

#[test]
fn a_bad_computed_value_is_a_usage_error_and_the_body_does_not_run() {
    #[redis_synchronized(key = key, ttl = ttl, wait = wait, permits = permits)]
    fn call(key: &str, ttl: f64, wait: &str, permits: u32) -> Result<(), Error> {
        Ok(())
    }
    testing::init();
    let key = "failures:usage";
    assert_eq!(call(key, 1.0, " 1M 30s\r", 1), Ok(()));
    for (outcome, cause) in [
        (call(key, -1.0, "1s", 1), "`ttl`: \"-1\""),
        (call(key, f64::NAN, "1s", 1), "`ttl`: \"NaN\""),
        (call(key, f64::INFINITY, "1s", 1), "`ttl`: \"inf\""),
        (call(key, 0.0, "1s", 1), "ttl"),
        (call(key, 1.0, "soon", 1), "`wait`: \"soon\""),
        (call(key, 1.0, "1s", 0), "permit"),
        (call("", 1.0, "1s", 1), "empty"),
        (call(&"k".repeat(4097), 1.0, "1s", 1), "key"),
    ] {
        let error = outcome.unwrap_err();
        assert_eq!((error.kind(), error.body_ran()), (ErrorKind::Usage, false));
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_retry_while_no_body_ran_repeats_no_work_of_an_outer_function() {
    #[derive(Debug)]
    struct Wrapped(Error);
    impl From<Error> for Wrapped {
        fn from(error: Error) -> Self {
            Self(error)
        }
    }
    #[redis_synchronized(key = "failures:stock", wait = 0)]
    fn reserve() -> Result<(), Error> {
        Ok(())
    }
    #[redis_synchronized(key = "failures:card")]
    fn order(charges: &mut u8) -> Result<(), Wrapped> {
        *charges += 1;
        assert!(!reserve().unwrap_err().body_ran(), "it can be retried here");
        Ok(reserve()?)
    }
    let _held = held_by_rival("failures:stock");
    let mut charges = 0;
    for _ in 0..3 {
        if order(&mut charges).unwrap_err().0.body_ran() {
            break;
        }
    }
    assert_eq!(charges, 1);
}

#[test]
fn a_function_may_return_the_result_of_the_redis_crate() {
    #[redis_synchronized(key = "failures:redis", wait = 0)]
    fn query() -> redis::RedisResult<()> {
        Ok(())
    }
    let _held = held_by_rival("failures:redis");
    assert!(query().unwrap_err().to_string().contains("failures:redis"));
}

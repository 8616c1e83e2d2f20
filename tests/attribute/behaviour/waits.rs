//! A `wait` that may have no limit, and `cancel`.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use redis_synchronized::{Cancel, Error, ErrorKind, LockOptions, redis_synchronized, testing};

use crate::{await_waiter, held_by_rival, rival};

#[test]
fn some_is_a_limit_and_none_waits_for_the_holder() {
    #[redis_synchronized(key = "waits:option", wait = limit, on_busy = false)]
    fn enter(limit: Option<Duration>) -> bool {
        true
    }
    #[redis_synchronized(key = "waits:option", wait = limits.first().unwrap(), on_busy = false)]
    fn by_reference(limits: &[Option<Duration>]) -> bool {
        true
    }
    let held = held_by_rival("waits:option");
    assert!(!enter(Some(Duration::ZERO)) && !by_reference(&[Some(Duration::ZERO)]));
    let waiter = thread::spawn(|| enter(None));
    await_waiter("waits:option");
    drop(held);
    assert!(waiter.join().unwrap());
}

#[test]
fn min_hold_is_refused_without_a_limit() {
    #[redis_synchronized(key = "waits:job", min_hold = "5m", wait = limit)]
    fn job(limit: Option<Duration>) -> Result<(), Error> {
        Ok(())
    }
    testing::init();
    let error = job(None).unwrap_err();
    assert_eq!((error.kind(), error.body_ran()), (ErrorKind::Usage, false));
    assert_eq!(job(Some(Duration::ZERO)), Ok(()));
}

#[test]
fn a_thread_does_not_wait_for_its_own_permits_without_a_limit() {
    #[redis_synchronized(key = "waits:permits", permits = 1, wait = None, reentrant = false)]
    fn again() -> Result<(), Error> {
        Ok(())
    }
    #[redis_synchronized(key = "waits:permits", permits = 1, wait = None)]
    fn with_permit() -> Result<[Error; 2], Error> {
        let semaphore = redis_synchronized::global()?.semaphore("waits:permits", 1);
        let unlimited = semaphore.with_options(LockOptions::new().wait(Duration::MAX));
        Ok([again().unwrap_err(), unlimited.acquire().unwrap_err()])
    }
    testing::init();
    let [by_attribute, by_acquire] = with_permit().unwrap();
    assert_eq!(
        [by_attribute.kind(), by_acquire.kind()],
        [ErrorKind::Deadlock; 2]
    );
    assert!(
        by_acquire.to_string().contains("1 of the 1 permits"),
        "{by_acquire}"
    );
}

#[test]
fn cancel_ends_a_wait_and_is_not_busy() {
    #[redis_synchronized(key = "waits:cancel", cancel = stop, wait = "1h", on_busy = Ok(()))]
    fn enter(stop: &Cancel) -> Result<(), Error> {
        unreachable!()
    }
    let _held = held_by_rival("waits:cancel");
    let stop = Cancel::new();
    let error = thread::scope(|scope| {
        let waiter = scope.spawn(|| enter(&stop));
        await_waiter("waits:cancel");
        stop.cancel();
        waiter.join().unwrap().unwrap_err()
    });
    assert_eq!(
        (error.kind(), error.body_ran()),
        (ErrorKind::Cancelled, false)
    );
    assert_eq!(rival().status("waits:cancel").unwrap().queued, 0);
}

#[test]
fn cancel_borrows_a_handle_or_a_pointer_and_leaves_a_holder_alone() {
    #[redis_synchronized(key = "waits:handle", cancel = stop, guard = guard)]
    fn owned(stop: Cancel) -> Result<Cancel, Error> {
        stop.cancel();
        shared(Arc::new(stop.clone())).expect("it re-enters");
        guard.check().map(|()| stop)
    }
    #[redis_synchronized(key = "waits:handle", cancel = stop)]
    fn shared(stop: Arc<Cancel>) -> Result<Arc<Cancel>, Error> {
        Ok(stop)
    }
    testing::init();
    let cancelled = owned(Cancel::new()).unwrap();
    assert_eq!(
        shared(Arc::new(cancelled)).unwrap_err().kind(),
        ErrorKind::Cancelled
    );
}

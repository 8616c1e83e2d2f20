//! `testing::in_memory` replaces the global client of its process, so its tests have a binary of their own.

use std::time::Duration;
use std::{mem, panic, thread};

use kit::until;
use redis_synchronized::testing::in_memory;
use redis_synchronized::{Error, ErrorKind, State, global, redis_synchronized};

const KEY: &str = "lock:export";

#[redis_synchronized(key = "lock:export", wait = 0)]
fn export(body: impl FnOnce()) -> Result<(), Error> {
    body();
    Ok(())
}

#[redis_synchronized(key = "lock:export", wait = 0, min_hold = "1h")]
fn export_once() -> Result<(), Error> {
    Ok(())
}

fn kind(result: Result<(), Error>) -> ErrorKind {
    result.unwrap_err().kind()
}

#[test]
fn tests_take_turns_and_each_finds_the_store_empty() {
    let test = || {
        let _memory = in_memory();
        export_once().unwrap();
        assert_eq!(kind(export_once()), ErrorKind::Busy);
    };
    let tests = Vec::from_iter((0..50).map(|_| thread::spawn(test)));
    tests.into_iter().for_each(|test| test.join().unwrap());
}

#[test]
fn the_threads_of_a_test_share_its_store() {
    let memory = in_memory();
    let _elsewhere = memory.client().mutex(KEY).lock().unwrap();
    assert_eq!(kind(thread::spawn(|| export(|| ())).join().unwrap()), ErrorKind::Busy);
}

#[test]
fn a_test_can_cause_a_loss() {
    let memory = in_memory();
    let operator = memory.client();
    let force = || assert!(operator.force_unlock(&operator.status(KEY).unwrap()).unwrap());
    assert_eq!(kind(export(force)), ErrorKind::Lost);
}

#[test]
fn an_outage_ends_with_resume_or_with_the_turn() {
    for round in 0..20 {
        let memory = in_memory();
        export(|| ()).unwrap();
        memory.stop();
        assert_eq!(kind(export(|| ())), ErrorKind::Unavailable);
        if round % 2 == 0 {
            memory.resume();
            export(|| ()).unwrap();
        }
    }
}

#[test]
fn a_holder_loses_its_lock_in_an_outage_that_outlasts_the_ttl() {
    let memory = in_memory();
    let guard = global().unwrap().mutex(KEY).ttl(Duration::from_millis(500)).lock().unwrap();
    memory.stop();
    guard.watch().wait();
    assert_eq!(kind(guard.unlock()), ErrorKind::Lost);
}

#[test]
fn nothing_that_a_test_leaves_behind_reaches_the_next() {
    let messes: [fn(); 3] = [
        || mem::forget(global().unwrap().mutex(KEY).lock_owned().unwrap()),
        || assert!(global().unwrap().shutdown(Duration::from_secs(30))),
        || export(|| panic!("the test fails")).unwrap(),
    ];
    for mess in messes {
        let _ = panic::catch_unwind(|| {
            let _memory = in_memory();
            mess();
        });
        let _memory = in_memory();
        export(|| ()).unwrap();
    }
}

#[test]
fn a_client_of_an_earlier_test_is_cut_off() {
    let earlier = in_memory().client();
    let _memory = in_memory();
    assert_eq!(earlier.mutex(KEY).try_lock().unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(global().unwrap().status(KEY).unwrap().state, State::Free);
}

#[test]
fn a_waiter_is_served_after_an_outage() {
    let memory = in_memory();
    let holder = memory.client().mutex(KEY).ttl(Duration::from_secs(120)).lock().unwrap();
    let waiter = thread::spawn(|| global()?.mutex(KEY).lock()?.unlock());
    until("it waits", || global().unwrap().status(KEY).unwrap().queued == 1);
    memory.stop();
    assert!(global().unwrap().status(KEY).is_err());
    memory.resume();
    holder.unlock().unwrap();
    waiter.join().unwrap().unwrap();
}

#[test]
#[should_panic(expected = "has called testing::in_memory already")]
fn a_second_call_on_one_thread_panics_instead_of_hanging() {
    let _both = (in_memory(), in_memory());
}

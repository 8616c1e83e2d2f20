//! Exclusion: there is one holder at a time, a body never starts without the lock, and every way
//! out of it releases.

use std::{mem, thread};

use kit::{Admin, Server, Worker};
use redis_synchronized::{Error, ErrorKind};

use crate::support::*;

#[test]
fn processes_and_threads_lose_no_update() {
    let server = Server::start();
    let increment = || {
        let count: Option<u32> = server.query(&["GET", "count"]);
        server.run(&["SET", "count", &(count.unwrap_or(0) + 1).to_string()]);
    };
    let client = server.client();
    thread::scope(|scope| {
        for fair in [false, false, true] {
            let (worker, mutex) = (Worker::start(&server.url()), client.mutex(KEY).fair(fair));
            scope.spawn(move || {
                for _ in 0..40 {
                    worker.ok(&format!("lock {KEY} fair={fair}"));
                    increment();
                    worker.ok("unlock");
                }
            });
            scope.spawn(move || {
                for _ in 0..40 {
                    let guard = mutex.lock().unwrap();
                    increment();
                    guard.unlock().unwrap();
                }
            });
        }
    });
    assert_eq!(server.query::<u32>(&["GET", "count"]), 240);
}

#[test]
fn busy_names_the_holder_and_the_body_does_not_run() {
    let server = Server::start();
    let holder = Worker::start(&format!("{}?label=web-3", server.url()));
    holder.ok(&format!("lock {KEY}"));
    let mutex = server.client().mutex(KEY).wait(ms(200));
    let result = between(ms(200), ms(200) + SLACK, || {
        mutex.run(|_| -> Result<(), Error> { panic!("the body ran") })
    });
    let error = assert_fails(result, ErrorKind::Busy, &format!("pid {}", holder.pid()));
    assert!(error.to_string().contains("web-3"), "{error}");
    assert_eq!((error.key(), error.body_ran()), (Some(KEY), false));
}

#[test]
fn re_entry_is_by_client_and_thread_and_the_last_guard_releases() {
    let server = Server::start();
    let (client, other) = (server.client(), server.client());
    let outer = client.mutex(KEY).ttl(LONG).lock().unwrap();
    let inner = client.clone().mutex(KEY).ttl(ms(50)).lock().unwrap();
    assert!(server.pttl(KEY) > 60_000, "the outermost options win");
    assert!(other.mutex(KEY).try_lock().unwrap().is_none());
    thread::scope(|scope| {
        scope.spawn(|| assert!(client.mutex(KEY).try_lock().unwrap().is_none()));
    });
    let again = client.mutex(KEY).reentrant(false).lock();
    assert_kind(again, ErrorKind::Deadlock);

    outer.unlock().unwrap();
    assert_taken(&other);
    inner.unlock().unwrap();
    assert_eq!(token(&server), None);
}

#[test]
fn an_error_or_a_panic_releases() {
    let server = Server::start();
    let mutex = server.client().mutex(KEY).ttl(LONG);
    assert_eq!(mutex.run(|_| Err::<(), _>("mine".to_owned())).unwrap_err(), "mine");
    assert_eq!(token(&server), None);

    let panicker = thread::spawn(move || mutex.run(|_| -> Result<(), Error> { panic!("mine") }));
    assert_eq!(panicker.join().unwrap_err().downcast_ref(), Some(&"mine"));
    assert_eq!(token(&server), None);
}

#[test]
fn a_leaked_guard_runs_out_once_its_thread_ends() {
    let server = Server::start();
    let client = server.client();
    let mutex = client.mutex(KEY).ttl(TTL);
    let leaker = thread::spawn(move || {
        let guard = mutex.lock().unwrap();
        let watch = guard.watch();
        mem::forget(guard);
        watch
    });
    assert!(!leaker.join().unwrap().is_held());
    assert_runs_out(&server);
    assert_free(&client);
}

#[test]
fn keys_that_look_like_code_or_like_each_other_stay_apart() {
    let server = Server::start();
    let (ours, theirs) = (server.client(), server.client());
    let longest = "k".repeat(4096);
    let keys = ["a", "A", " a", "a\r\n", "a\0", "*", "'..x..']]--", "ключ 🔒", "rs1 x", &longest];
    let guards = keys.map(|key| ours.mutex(key).ttl(LONG).try_lock().unwrap().unwrap());
    assert_eq!(server.keys().len(), keys.len());
    for (key, guard) in keys.into_iter().zip(guards) {
        let waiter = wait_for(theirs.mutex(key));
        kit::until("it waits", || ours.status(key).unwrap().queued == 1);
        guard.unlock().unwrap();
        outcome(waiter).unwrap().unlock().unwrap();
    }
}

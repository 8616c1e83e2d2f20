//! On a rayon worker, a stolen task looks like a nested call, and must not re-enter.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;

use kit::until;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;
use redis_synchronized::ErrorKind::Deadlock;
use redis_synchronized::{Error, Mutex};

use crate::support::*;

fn on_pool<T: Send>(workers: usize, work: impl FnOnce() -> T + Send) -> T {
    ThreadPoolBuilder::new().num_threads(workers).build().unwrap().install(work)
}

#[test]
fn a_task_that_the_holders_thread_picks_up_is_refused() {
    let (_server, client) = server_and_client();
    let (mutex, (sender, result)) = (client.mutex(KEY), mpsc::channel());
    on_pool(1, || {
        let (_guard, mutex) = (mutex.lock().unwrap(), mutex.clone());
        rayon::spawn(move || sender.send(mutex.lock().map(drop)).unwrap());
        until("the worker has run the task", || rayon::yield_now() == Some(rayon::Yield::Executed));
    });
    assert_fails(result.recv().unwrap(), Deadlock, "reentrant = true");
}

#[test]
fn no_task_gets_into_the_hold_of_another_whose_body_is_parallel() {
    let (_server, client) = server_and_client();
    let is_inside: [AtomicBool; 5] = Default::default();
    let update = |task: usize| {
        // With a limit, since pool work under a lock that pool tasks take can wait for itself.
        client.mutex(format!("lock:{}", task % 5)).wait(ms(50)).run(|_| {
            assert!(!is_inside[task % 5].swap(true, SeqCst), "two tasks are inside");
            (0..4).into_par_iter().for_each(|part| thread::sleep(ms(part)));
            is_inside[task % 5].store(false, SeqCst);
            Ok::<_, Error>(())
        })
    };
    // Workers steal when they run out of tasks, so there are many short rounds.
    let round = |_| (0..10).into_par_iter().filter(|&task| update(task).is_ok()).count();
    assert!(on_pool(8, || (0..100).map(round).sum::<usize>()) > 0);
}

#[test]
fn reentrant_on_either_side_allows_a_nested_call_and_a_reader_needs_no_leave() {
    let (_server, client) = server_and_client();
    let (plain, allowed) = (client.mutex(KEY), client.mutex(KEY).reentrant(true));
    let nest = |outer: &Mutex, inner: &Mutex| outer.run(|_| inner.lock().map(drop));
    on_pool(1, || {
        assert_eq!((nest(&allowed, &plain), nest(&plain, &allowed)), (Ok(()), Ok(())));
        let shared = client.rwlock(KEY);
        shared.run_read(|_| shared.read().map(drop)).unwrap();
    });
}

//! A cycle of waits fails exactly one of its members, and nothing else is taken for a cycle.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use kit::{Admin, until, until_some};
use redis_synchronized::{Cancel, Client, ErrorKind};

use crate::support::*;

fn ring(size: usize) {
    let (server, _) = server_and_client();
    let workers: Vec<_> =
        (0..size).map(|it| holding_worker(&server, &format!("lock key-{it}"))).collect();
    for (index, worker) in workers.iter().enumerate() {
        worker.send(&format!("lock key-{}", (index + 1) % size));
    }
    let closed = Instant::now();
    let (victim, answer) = until_some("one gives way", || {
        (0..size).find_map(|it| Some((it, workers[it].try_reply()?)))
    });
    assert!(closed.elapsed() < Duration::from_secs(4));
    assert!(answer.starts_with("Deadlock"), "{answer}");
    for (index, worker) in workers.iter().enumerate() {
        assert!(answer.contains(&format!("\"key-{index}\"")), "{answer}");
        assert!(index == victim || answer.contains(&format!("pid {} ", worker.pid())), "{answer}");
    }

    // The victim's last note still closes the ring, and must fail nobody else.
    thread::sleep(Duration::from_millis(1200));
    workers[victim].ok("unlock");
    for behind in 1..size {
        let worker = &workers[(victim + size - behind) % size];
        assert_eq!(worker.reply(), "ok");
        worker.ok("unlock");
        worker.ok("unlock");
    }
}

#[test]
fn a_ring_of_two_processes() {
    ring(2);
}

#[test]
fn a_ring_of_three_processes() {
    ring(3);
}

#[test]
fn a_ring_of_ten_processes() {
    ring(10);
}

#[test]
fn a_ring_of_threads_that_wait_inside_one_process() {
    let (_server, client) = server_and_client();
    let both_hold = Barrier::new(2);
    let run = |first, second| {
        let _first = client.mutex(first).lock().unwrap();
        both_hold.wait();
        client.mutex(second).lock().err().map(|error| error.kind())
    };
    let errors = thread::scope(|scope| {
        let other = scope.spawn(|| run("a", "b"));
        [run("b", "a"), other.join().unwrap()]
    });
    assert_eq!(errors.into_iter().flatten().collect::<Vec<_>>(), [ErrorKind::Deadlock]);
    assert_eq!(client.stats().deadlocks, 1);
}

#[test]
fn a_wait_that_has_ended_closes_no_cycle() {
    let (server, client) = server_and_client();
    let other = server.client();
    // Only the higher id can be the victim, so each client takes each role once.
    let round = |quitter: &Client, stayer: &Client, a: &str, b: &str| {
        let noted = |key| server.keys().iter().any(|it| it.starts_with(&format!("{key}:~blocked")));
        let (cancel, step) = (Cancel::new(), Barrier::new(2));
        let held = quitter.mutex(a).lock().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                let _held = stayer.mutex(b).lock().unwrap();
                step.wait();
                until("the first wait is noted", || noted(a));
                cancel.cancel();
                stayer.mutex(a).lock().unwrap().unlock().unwrap();
            });
            step.wait();
            assert_kind(quitter.mutex(b).cancel(&cancel).lock(), ErrorKind::Cancelled);
            until("the stale note expires", || !noted(a));
            drop(held);
        });
    };
    thread::scope(|scope| {
        scope.spawn(|| round(&client, &other, "a", "b"));
        round(&other, &client, "c", "d");
    });
}

#[test]
fn ordered_locking_under_load_gets_no_deadlock() {
    let (server, client) = server_and_client();
    let clients = [client, server.client(), server.client()];
    let last = clients[0].mutex("key-7").lock().unwrap();
    thread::scope(|scope| {
        for seed in 0..24 {
            let client = &clients[seed % 3];
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed as u64);
                for _ in 0..20 {
                    let keys = (0..8).filter(|&key| key == 7 || random.bool());
                    let guards = keys.map(|key| client.mutex(format!("key-{key}")).lock().unwrap());
                    drop(guards.collect::<Vec<_>>());
                }
            });
        }
        // Long enough for every chain of waiters to be followed several times.
        thread::sleep(Duration::from_millis(2500));
        assert!(server.keys().iter().any(|key| key.contains(":~blocked")));
        drop(last);
    });
}

#[test]
fn a_lock_that_is_not_reentrant_fails_at_once() {
    let (_server, client) = server_and_client();
    let (plain, strict) = (client.mutex("k"), client.mutex("k").reentrant(false));
    for (outer, inner) in [(&strict, &strict), (&strict, &plain), (&plain, &strict)] {
        let _outer = outer.lock().unwrap();
        assert_fails(inner.lock(), ErrorKind::Deadlock, cause::NOT_REENTRANT);
        assert_fails(plain.lock_owned(), ErrorKind::Deadlock, cause::NOT_REENTRANT);
    }
}

//! Threads of one process share a read lease, and pass their permits on.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;
use std::{mem, thread};

use kit::{Admin, Fault, until};
use redis_synchronized::{Client, Guard, OwnedGuard, RwLock};

use super::passing::{await_passes, under_load_of};
use crate::support::*;

/// Has another thread `read` under the same lease as the guard that it returns. Two readers that wait for a
/// writer do so unless the first is held up as it enters.
fn read_together(client: &Client, read: impl Fn(RwLock) + Sync) -> OwnedGuard {
    let (lock, mut shared) = (client.rwlock(KEY).ttl(LONG), None);
    until("two readers share a lease", || {
        let (writer, passed) = (hold(client), client.stats().passed);
        let guard = thread::scope(|scope| {
            let first = scope.spawn(|| lock.read_owned().unwrap());
            until_queued(client, 1);
            let second = scope.spawn(|| read(lock.clone()));
            until("both wait", || client.stats().waiting == 2);
            assert_eq!(client.status(KEY).unwrap().queued, 1, "only one waits in Redis");
            writer.unlock().unwrap();
            second.join().unwrap();
            first.join().unwrap()
        });
        shared = (client.stats().passed > passed).then_some(guard);
        shared.is_some() || {
            client.force_unlock(&client.status(KEY).unwrap()).unwrap();
            false
        }
    });
    shared.unwrap()
}

fn two_readers_of_one_lease(client: &Client) -> [OwnedGuard; 2] {
    let second = parking_lot::Mutex::new(None);
    let first = read_together(client, |lock| *second.lock() = Some(lock.read_owned().unwrap()));
    [first, second.into_inner().unwrap()]
}

#[test]
fn the_last_reader_of_a_lease_releases_it() {
    let (server, client) = server_and_client();
    let [first, second] = two_readers_of_one_lease(&client);
    let watch = first.watch();
    first.unlock().unwrap();
    assert!(!watch.is_held() && watch.outcome().is_ok() && second.is_held());
    assert_taken(&server.client());
    second.unlock().unwrap();
    assert_eq!(token(&server), None);
}

#[test]
fn every_reader_of_a_lease_is_told_that_its_key_was_deleted() {
    let (server, client) = server_and_client();
    let (readers, since) = (two_readers_of_one_lease(&client), Instant::now());
    server.run(&["DEL", KEY]);
    until("the lease is past its first 2 ms", || since.elapsed() > ms(2));
    for reader in readers {
        assert_lost(reader.unlock(), LossCause::KeyGone);
    }
}

#[test]
fn a_reader_whose_thread_ends_costs_the_others_nothing_and_its_lease_is_left_to_run_out() {
    let (server, client) = server_and_client();
    let reader = read_together(&client, |lock| mem::forget(lock.read().unwrap()));
    reader.unlock().unwrap();
    assert_taken(&server.client());
}

#[test]
fn a_reader_that_wakes_late_does_not_enter_with_a_lease_that_is_lost() {
    let Fixture { ours, theirs, relay, server } = Fixture::start();
    let (lock, writer) = (ours.rwlock(KEY).ttl(LONG), hold(&theirs));
    // A thread that holds another lock looks for a deadlock, and cannot wake until Redis has answered.
    let trap = relay.once(is::deadlock_check, Fault::HoldReply);
    thread::scope(|scope| {
        let first = scope.spawn(|| lock.read_owned().unwrap());
        until_queued(&theirs, 1);
        let late = scope.spawn(|| {
            let _other = ours.mutex("lock:other").lock().unwrap();
            lock.read().unwrap().is_held()
        });
        trap.wait();
        writer.unlock().unwrap();
        let (first, since) = (first.join().unwrap(), Instant::now());
        server.run(&["DEL", KEY]);
        until("the lease is past its first 2 ms", || since.elapsed() > ms(2));
        assert_lost(first.unlock(), LossCause::KeyGone);
        trap.lift();
        assert!(late.join().unwrap());
    });
}

#[test]
fn a_try_is_not_refused_for_a_sibling_that_is_on_its_way_in() {
    let fixture = Fixture::start();
    let lock = fixture.ours.rwlock(KEY);
    let trap = fixture.relay.once(is::take, Fault::HoldRequest);
    thread::scope(|scope| {
        scope.spawn(|| lock.read().unwrap().unlock().unwrap());
        until("the sibling's request is held", || trap.hits() == 1);
        assert!(lock.try_read().unwrap().is_some());
        trap.lift();
    });
}

#[test]
fn readers_that_share_leases_let_in_a_writer_and_never_beside_them() {
    let (server, client) = server_and_client();
    let (lock, other, sections) = (client.rwlock(KEY), server.client(), AtomicU64::new(0));
    let section = |_, _: &Guard| _ = sections.fetch_add(1, SeqCst);
    under_load_of(
        || lock.read(),
        section,
        || {
            for round in 1..=20 {
                await_passes(&client, round * 100);
                let _writer = hold(if round % 2 == 0 { &other } else { &client });
                let before = sections.load(SeqCst);
                until_queued(&other, 1);
                assert_eq!(sections.load(SeqCst), before);
            }
        },
    );
    assert_eq!(token(&server), None);
}

#[test]
fn permits_that_are_passed_are_never_more_than_there_are_and_all_come_to_another_process() {
    let (server, client) = server_and_client();
    let (permits, other) = (client.semaphore(KEY, 3), server.client());
    let (all, inside) = (other.semaphore(KEY, 3).weight(3), AtomicU64::new(0));
    let section = |_, _: &Guard| {
        assert!(inside.fetch_add(1, SeqCst) < 3);
        thread::yield_now();
        inside.fetch_sub(1, SeqCst);
    };
    under_load_of(
        || permits.acquire(),
        section,
        || {
            for round in 1..=10 {
                await_passes(&client, round * 100);
                let _all = all.acquire().unwrap();
                until_queued(&other, 3);
                assert_eq!(inside.load(SeqCst), 0);
            }
        },
    );
    assert_eq!(token(&server), None);
}

#[test]
fn fair_timed_and_upgradable_shares_are_never_passed() {
    let (_server, client) = server_and_client();
    let (lock, permits) = (client.rwlock(KEY), client.semaphore(KEY, 2));
    let (fair, timed) = (lock.clone().fair(true), lock.max_hold(LONG));
    let (fair_permits, upgradable) = (permits.fair(true), client.rwlock(KEY));
    let kinds: [&(dyn Fn() -> _ + Sync); 4] =
        [&|| fair.read(), &|| timed.read(), &|| fair_permits.acquire(), &|| {
            upgradable.upgradable_read()
        }];
    for take in kinds {
        let goal = client.stats().acquired + 200;
        under_load_of(take, |_, _| {}, || until("it is used", || client.stats().acquired > goal));
    }
    assert_eq!(client.stats().passed, 0);
}

//! The cases of the contract. None of them knows the deployment.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use kit::{until, until_some};
use redis_synchronized::{Cancel, ErrorKind, State};

use super::{Kind, LockUnderTest};

pub(super) fn no_update_is_lost(lock: &LockUnderTest) {
    const ROUNDS: u64 = 15;
    let (counter, clients) = (AtomicU64::new(0), [lock.client.clone(), lock.new_client()]);
    thread::scope(|scope| {
        for client in clients.iter().chain(&clients) {
            scope.spawn(|| {
                for _ in 0..ROUNDS {
                    let writer = client.mutex(&lock.key).lock().unwrap();
                    let value = counter.load(SeqCst);
                    thread::yield_now();
                    counter.store(value + 1, SeqCst);
                    writer.unlock().unwrap();

                    let guard = lock.take(client).unwrap();
                    let value = counter.load(SeqCst);
                    thread::yield_now();
                    assert_eq!(counter.load(SeqCst), value, "a writer got in");
                    guard.unlock().unwrap();
                }
            });
        }
    });
    assert_eq!(counter.into_inner(), 4 * ROUNDS);
}

pub(super) fn busy_names_the_holder(lock: &LockUnderTest) {
    let holder = lock.holder("");
    let error = lock.client.mutex(&lock.key).wait(Duration::from_millis(50)).lock().unwrap_err();
    assert_eq!((error.kind(), error.key()), (ErrorKind::Busy, Some(&*lock.key)), "{error}");
    assert_eq!(error.holder().map(|party| party.pid), Some(holder.pid()), "{error}");
    holder.ok("unlock");
    assert!(lock.is_free());
}

pub(super) fn reentry_holds_until_the_last_guard(lock: &LockUnderTest) {
    let other = lock.new_client();
    if matches!(lock.kind, Kind::Permit | Kind::Weighted) {
        // Only `run` re-enters a permit.
        let outer = lock.take(&other).unwrap();
        lock.semaphore(&other).run(|_| outer.unlock().map(|()| assert!(!lock.is_free()))).unwrap();
        return assert!(lock.is_free());
    }
    let (outer, inner) = (lock.take(&other).unwrap(), lock.take(&other).unwrap());
    outer.unlock().unwrap();
    assert!(inner.is_held() && !lock.is_free());
    inner.unlock().unwrap();
    assert!(lock.is_free());
}

pub(super) fn lives_with_its_holder_and_dies_with_it(lock: &LockUnderTest) {
    let holder = lock.holder("ttl=1.2");
    let waiter = lock.client.mutex(&lock.key);
    assert!(waiter.try_lock_for(Duration::from_secs(2)).unwrap().is_none());
    holder.ok("check");
    holder.kill();
    assert!(waiter.try_lock_for(Duration::from_secs(5)).unwrap().is_some());
}

pub(super) fn a_deleted_key_is_a_loss(lock: &LockUnderTest) {
    let (renewing, releasing) = (lock.holder("ttl=2"), lock.worker());
    lock.delete();
    assert_eq!(renewing.ask("watch"), "ended");
    assert!(renewing.ask("unlock").contains("deleted"));

    releasing.ok(&lock.command("ttl=60"));
    lock.delete();
    let successor = lock.client.mutex(&lock.key).lock().unwrap();
    assert!(releasing.ask("unlock").starts_with("Lost"));
    successor.unlock().unwrap();
}

pub(super) fn max_hold_ends_the_lease(lock: &LockUnderTest) {
    let holder = lock.holder("max_hold=1");
    let _next = lock.client.mutex(&lock.key).lock().unwrap();
    assert_eq!(holder.ask("is_held"), "false");
    assert!(holder.ask("unlock").contains("max_hold"));
}

pub(super) fn waits_behind_a_foreign_lock_and_refuses_data(lock: &LockUnderTest) {
    lock.on_key("SET", &["precious"]);
    let error = lock.take(&lock.client).unwrap_err();
    assert!(error.kind() == ErrorKind::Usage && error.to_string().contains("data"), "{error}");
    assert_eq!(lock.client.status(&lock.key).unwrap().state, State::Data);

    let start = Instant::now();
    lock.on_key("PEXPIRE", &["300"]);
    lock.take(&lock.client).unwrap().unlock().unwrap();
    // Another client's lock has no record.
    assert!(start.elapsed() >= Duration::from_millis(300) || lock.may_be_evicted());
}

pub(super) fn can_be_seen_and_forced(lock: &LockUnderTest) {
    let holder = lock.holder("");
    let seen = lock.client.status(&lock.key).unwrap();
    assert_eq!(seen.holders[0].party.pid, holder.pid());
    let listed = lock.client.list(&lock.key).unwrap().flat_map(|page| page.unwrap().locks);
    assert_eq!(listed.count(), if lock.kind == Kind::Several { 2 } else { 1 });

    assert!(lock.client.force_unlock(&seen).unwrap());
    let successor = lock.client.mutex(&lock.key).lock().unwrap();
    assert!(!lock.client.force_unlock(&seen).unwrap());
    assert!(holder.ask("unlock").starts_with("Lost"));
    successor.unlock().unwrap();
}

pub(super) fn fences_rise(lock: &LockUnderTest) {
    let mut last = 0;
    for client in [&lock.client, &lock.new_client()].repeat(3) {
        let guard = lock.take(client).unwrap();
        let fence = guard.fence().unwrap();
        assert!(fence > last);
        assert_eq!(client.mutex(&lock.key).lock().unwrap().fence().unwrap(), fence);
        last = fence;
    }
}

pub(super) fn min_hold_outlasts_the_unlock(lock: &LockUnderTest) {
    lock.holder("min_hold=60 wait=0").ok("unlock");
    assert!(lock.worker().ask(&lock.command("min_hold=60 wait=0")).starts_with("Busy"));
    let seen = lock.client.status(&lock.key).unwrap();
    assert!(seen.remaining > Some(Duration::from_secs(30)));
    assert!(lock.client.force_unlock(&seen).unwrap() && lock.is_free());
}

pub(super) fn cancel_ends_a_wait(lock: &LockUnderTest) {
    let (_holder, cancel) = (lock.holder(""), Cancel::new());
    thread::scope(|scope| {
        let wait = || lock.client.mutex(&lock.key).cancel(&cancel).lock().unwrap_err().kind();
        let waiters = [scope.spawn(wait), scope.spawn(wait)];
        until("both wait", || lock.client.stats().waiting == 2);
        cancel.cancel();
        assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [ErrorKind::Cancelled; 2]);
    });
    lock.await_queue(0);
}

pub(super) fn an_owned_guard_changes_threads(lock: &LockUnderTest) {
    let mutex = lock.client.mutex(&lock.key);
    let guard = thread::scope(|scope| scope.spawn(|| mutex.lock_owned()).join()).unwrap().unwrap();
    assert!(guard.is_held() && !lock.is_free());
    guard.unlock().unwrap();
    assert!(lock.is_free());
}

pub(super) fn a_cycle_fails_one_member(lock: &LockUnderTest) {
    let (keys, workers) = ([lock.key.clone(), lock.other_key()], [lock.worker(), lock.worker()]);
    (0..2).for_each(|index| workers[index].ok(&format!("lock {}", keys[index])));
    (0..2).for_each(|index| workers[index].send(&format!("lock {}", keys[1 - index])));
    let (victim, answer) =
        until_some("one gives way", || (0..2).find_map(|it| Some((it, workers[it].try_reply()?))));
    assert!(answer.starts_with("Deadlock"), "{answer}");
    workers[victim].ok("unlock");
    assert_eq!(workers[1 - victim].reply(), "ok");
}

pub(super) fn serves_in_order_of_arrival(lock: &LockUnderTest) {
    let first = lock.client.mutex(&lock.key).lock().unwrap();
    let workers = [lock.worker(), lock.worker(), lock.worker()];
    // Writers go between them, so that no two can be inside together.
    let commands = [lock.command(""), format!("lock {}", lock.key), lock.command("")];
    for (index, (worker, command)) in workers.iter().zip(&commands).enumerate() {
        worker.send(command);
        lock.await_queue(index + 1);
    }
    first.unlock().unwrap();
    for (index, worker) in workers.iter().enumerate() {
        assert_eq!(worker.reply(), "ok");
        assert!(workers[index + 1..].iter().all(|later| later.try_reply().is_none()));
        worker.ok("unlock");
    }
}

pub(super) fn notify_wakes_a_sleeper(lock: &LockUnderTest) {
    let sleeper = lock.holder("");
    let before = sleeper.fence();
    sleeper.send("wait");
    let guard = lock.take(&lock.client).unwrap();
    let between = guard.fence().unwrap();
    guard.notify_one().unwrap();
    guard.unlock().unwrap();
    assert_eq!(sleeper.reply(), "ok");
    assert!(before < between && between < sleeper.fence());
}

pub(super) fn shared_holds_overlap_within_their_limit(lock: &LockUnderTest) {
    let ttl = Duration::from_millis(1200);
    let rwlock = lock.client.rwlock(&lock.key).fair(true).ttl(ttl);
    let readers = [(); 3].map(|()| rwlock.read_owned().unwrap());
    let semaphore = lock.client.semaphore(lock.other_key(), 2).ttl(ttl);
    let [first, second] = [(); 2].map(|()| semaphore.acquire_owned().unwrap());
    assert!(semaphore.try_acquire_for(ttl * 3 / 2).unwrap().is_none());
    assert!(!lock.is_free());
    first.unlock().unwrap();
    assert!(semaphore.try_acquire().unwrap().is_some());
    readers.into_iter().chain([second]).for_each(|guard| guard.unlock().unwrap());
    assert!(lock.is_free());
}

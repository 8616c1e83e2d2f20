//! Nobody starves: waiters are served in order, and dead ones hold nobody up for long.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;

use kit::{Admin, Fault, Relay, Server, Worker, until};
use redis_synchronized::{Cancel, Client, ErrorKind};

use crate::support::*;

/// Processes that have joined the queue one after another.
fn queue_up<const N: usize>(server: &Server, ttl: &str) -> [Worker; N] {
    std::array::from_fn(|place| {
        let worker = Worker::start(&server.url());
        worker.send(&format!("lock {KEY} ttl={ttl}"));
        until_subscribed(server, place + 1);
        worker
    })
}

/// Each enters once those before it have left. One that came early would block the queue.
fn assert_served_in_order<'a>(workers: impl IntoIterator<Item = &'a Worker>) {
    for worker in workers {
        assert_eq!(within(PROMPTLY, || worker.reply()), "ok");
        worker.ok("unlock");
    }
}

#[test]
fn processes_enter_in_the_order_in_which_they_came() {
    let server = Server::start();
    let guard = hold(&server.client());
    let workers: [_; 6] = queue_up(&server, "2m");
    guard.unlock().unwrap();
    assert_served_in_order(&workers);
}

#[test]
fn fair_threads_enter_in_the_order_in_which_they_came() {
    let server = Server::start();
    let clients = [server.client(), server.client()];
    let guard = hold(&clients[0]);
    let (entered, order) = mpsc::channel();
    for (place, client) in [0, 0, 1, 0, 1, 1].into_iter().enumerate() {
        let (mutex, entered) = (clients[client].mutex(KEY).fair(true), entered.clone());
        thread::spawn(move || mutex.lock().map(|_guard| entered.send(place)));
        until_queued(&clients[0], place + 1);
    }
    drop((entered, guard));
    assert_eq!(Vec::from_iter(order), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn a_waiter_enters_on_its_message_with_no_further_request() {
    let fixture = Fixture::start();
    let guard = hold(&fixture.theirs);
    let waiter = wait_for(fixture.ours.mutex(KEY).ttl(LONG));
    until_subscribed(&fixture.server, 1);
    fixture.relay.always(is::poll, Fault::Error("BUSY not now"));
    guard.unlock().unwrap();
    outcome(waiter).unwrap().unlock().unwrap();
}

#[test]
fn killed_waiters_cost_next_to_nothing() {
    let server = Server::start();
    let guard = hold(&server.client());
    let [killed @ .., survivor]: [_; 5] = queue_up(&server, "2m");
    killed.iter().for_each(|worker| worker.kill());
    until("Redis sees them gone", || {
        server.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]).len() == 1
    });
    guard.unlock().unwrap();
    // The release itself passes over them all.
    assert_eq!(server.client().status(KEY).unwrap().holders[0].party.pid, survivor.pid());
    assert_served_in_order([&survivor]);
}

#[test]
fn frozen_waiters_cost_one_ttl_however_many_they_are() {
    let server = Server::start();
    let client = server.client();
    let guard = hold(&client);
    let [frozen @ .., survivor]: [_; 6] = queue_up(&server, "1");
    frozen.iter().for_each(|worker| worker.pause());
    guard.unlock().unwrap();
    until("the survivor has the lock", || {
        let Some(holder) = client.status(KEY).unwrap().holders.pop() else { return false };
        let is_survivor = holder.party.pid == survivor.pid();
        let is_first = holder.party.pid == frozen[0].pid() && holder.remaining <= TTL;
        assert!(is_survivor || is_first, "the lock went to {holder:?}");
        is_survivor
    });
    assert_eq!(within(PROMPTLY, || survivor.reply()), "ok");

    // The first has a stale grant waiting in its socket.
    frozen.iter().for_each(|worker| worker.resume());
    until_queued(&client, frozen.len());
    assert!(frozen.iter().all(|worker| worker.try_reply().is_none()));
    survivor.ok("unlock");
}

#[test]
fn a_waiter_that_was_passed_over_joins_again_at_the_back() {
    let server = Server::start();
    let client = server.client();
    let guard = hold(&client);
    let [paused, second, third] = queue_up(&server, "2m");
    paused.pause();
    until_queued(&client, 2);
    guard.unlock().unwrap();
    paused.resume();
    until_queued(&client, 2);
    assert_served_in_order([&second, &third, &paused]);
}

#[test]
fn try_lock_neither_joins_nor_overtakes_a_queue() {
    let server = Server::start();
    let client = server.client();
    server.run(&["SET", KEY, "foreign", "PX", "60000"]);
    let [waiter] = queue_up(&server, "2m");
    assert_taken(&client);
    assert_eq!(client.status(KEY).unwrap().queued, 1);
    waiter.pause();
    server.run(&["DEL", KEY]);
    assert_taken(&client);
    waiter.resume();
    assert_served_in_order([&waiter]);
}

#[test]
fn threads_that_never_rest_starve_neither_a_sibling_nor_another_process() {
    let server = Server::start();
    let (greedy, other) = (server.client(), server.client());
    let stop = AtomicBool::new(false);
    let enters = |client: &Client| client.mutex(KEY).wait(PROMPTLY).lock().map(drop);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !stop.load(SeqCst) {
                    drop(greedy.mutex(KEY).lock().unwrap());
                }
            });
        }
        until("they are at it", || greedy.stats().acquired > 100);
        let served = [&greedy, &other].repeat(5).into_iter().try_for_each(enters);
        stop.store(true, SeqCst);
        served.unwrap();
    });
}

#[test]
fn three_hundred_waiting_threads_fit_in_fifty_connections() {
    let server = Server::start_with(["--maxclients", "50"]);
    let (holder, client) = (server.client(), server.client());
    let keys: Vec<_> = (0..300).map(|index| format!("lock:{index}")).collect();
    let guard = holder.mutex_all(&keys).lock().unwrap();
    let waiters: Vec<_> = keys.iter().map(|key| wait_for(client.mutex(key))).collect();
    until("all wait", || client.stats().waiting == 300);
    guard.unlock().unwrap();
    for waiter in waiters {
        outcome(waiter).unwrap().unlock().unwrap();
    }
    assert_eq!(server.info("rejected_connections").unwrap(), "0");
}

#[test]
fn cancel_ends_waits_in_redis_and_behind_a_sibling() {
    let fixture = Fixture::start();
    let guard = hold(&fixture.theirs);
    let cancel = Cancel::new();
    let mutex = fixture.ours.mutex(KEY).ttl(LONG).cancel(&cancel);
    let waiters = [(); 3].map(|()| wait_for(mutex.clone()));
    until("all wait", || fixture.ours.stats().waiting == 3);
    cancel.cancel();
    for waiter in waiters {
        assert!(!assert_fails(outcome(waiter), ErrorKind::Cancelled, KEY).body_ran());
    }
    guard.unlock().unwrap();
    assert_eq!(fixture.server.keys(), [""; 0]);
    assert_fails(mutex.lock(), ErrorKind::Cancelled, KEY);
}

#[test]
fn cancel_leaves_holders_and_other_waiters_alone() {
    let server = Server::start();
    let (client, cancel) = (server.client(), Cancel::new());
    let guard = server.client().mutex(KEY).cancel(&cancel).lock().unwrap();
    let cancelled = wait_for(client.mutex(KEY).cancel(&cancel));
    until_queued(&client, 1);
    let uncancelled = wait_for(client.mutex(KEY));
    until("both wait", || client.stats().waiting == 2);
    cancel.cancel();
    assert_fails(outcome(cancelled), ErrorKind::Cancelled, KEY);
    guard.unlock().unwrap();
    outcome(uncancelled).unwrap().unlock().unwrap();
}

/// More waiters than one script serves.
const CROWD: usize = 250;

#[test]
fn a_crowd_of_readers_enters_together() {
    let (_server, client) = server_and_client();
    let (writer, lock) = (hold(&client), client.rwlock(KEY).fair(true));
    let guards: Vec<_> = thread::scope(|scope| {
        let readers = Vec::from_iter((0..CROWD).map(|_| scope.spawn(|| lock.read_owned())));
        until_queued(&client, CROWD);
        writer.unlock().unwrap();
        readers.into_iter().map(|reader| reader.join().unwrap().unwrap()).collect()
    });
    assert_eq!(client.status(KEY).unwrap().holders.len(), guards.len());
}

/// Whether `take` gets a lock that is free, and has a crowd of dead waiters in its queue.
fn gets_past_dead_crowd(fixture: &Fixture, take: impl FnOnce() -> bool) -> bool {
    let Fixture { ours, theirs, relay, server } = fixture;
    // No script runs when another kind of client lets go.
    server.run(&["SET", KEY, "foreign", "PX", "120000"]);
    let cancel = Cancel::new();
    let lock = ours.mutex(KEY).fair(true).cancel(&cancel);
    thread::scope(|scope| {
        for _ in 0..CROWD {
            scope.spawn(|| lock.lock().unwrap_err());
        }
        until_queued(theirs, CROWD);
        relay.block();
        until_queued(theirs, 0);
        server.run(&["DEL", KEY]);
        let got_it = take();
        cancel.cancel();
        got_it
    })
}

#[test]
fn a_try_gets_a_free_lock_behind_a_crowd_of_dead_waiters() {
    let fixture = Fixture::start();
    let lock = fixture.theirs.mutex(KEY);
    assert!(gets_past_dead_crowd(&fixture, || matches!(lock.try_lock(), Ok(Some(_)))));
}

#[test]
fn a_wait_that_runs_out_while_dead_waiters_are_dropped_gets_the_free_lock() {
    let fixture = Fixture::start();
    let relay = Relay::to(fixture.server.port());
    let lock = Client::connect(&relay.url()).unwrap().mutex(KEY);
    relay.once(is::join, Fault::Delay(ms(100)));
    assert!(gets_past_dead_crowd(&fixture, || matches!(lock.try_lock_for(ms(100)), Ok(Some(_)))));
}

//! A lock over several keys holds all of them or none.

use std::thread;
use std::time::Duration;

use kit::{Admin, Fault, Relay, Server, until};
use redis_synchronized::ErrorKind::{Busy, Lost, Usage};
use redis_synchronized::{Client, State};

use crate::support::*;

#[test]
fn a_failure_gives_back_what_was_taken() {
    let (server, client) = server_and_client();
    let _holder = holding_worker(&server, "lock k");
    let error =
        client.mutex_all(["z", "k", "a"]).wait(Duration::from_millis(100)).lock().unwrap_err();
    assert_eq!((error.kind(), error.key()), (Busy, Some("k")));
    assert_eq!(server.keys(), ["k"]);
}

#[test]
fn later_keys_are_not_kept_during_a_wait() {
    let (server, client) = server_and_client();
    let holder = holding_worker(&server, "lock k");
    let all = client.mutex_all(["z", "k", "a"]);
    let waiter = thread::spawn(move || all.lock_owned());
    until_status(&client, "k", |status| status.queued == 1);
    assert_eq!(holder.ask("try a"), "busy");
    holder.ok("try z");
    holder.ok("unlock");
    holder.ok("unlock");
    waiter.join().unwrap().unwrap().unlock().unwrap();
}

#[test]
fn opposite_orders_both_finish() {
    let (server, client) = server_and_client();
    thread::scope(|scope| {
        for (client, keys) in [(client, ["x", "y", "x"]), (server.client(), ["y", "x", "y"])] {
            let both = client.mutex_all(keys);
            scope.spawn(move || (0..200).for_each(|_| both.lock().unwrap().unlock().unwrap()));
        }
    });
}

#[test]
fn losing_one_loses_all() {
    let (server, client) = server_and_client();
    let guard = client.mutex_all(["a", "b"]).ttl(Duration::from_secs(1)).lock().unwrap();
    server.run(&["DEL", "b"]);
    guard.watch().wait();
    assert_eq!(guard.unlock().unwrap_err().key(), Some("b"));
    until("the other key is released", || server.keys().is_empty());
}

#[test]
fn the_body_does_not_start_if_a_key_was_lost_during_the_wait() {
    let (server, client) = server_and_client();
    let holder = holding_worker(&server, "lock k");
    let all = client.mutex_all(["a", "k"]).ttl(Duration::from_secs(1));
    let waiter = thread::spawn(move || all.lock_owned());
    until_status(&client, "k", |status| status.queued == 1);
    server.run(&["DEL", "a"]);
    until("the loss is seen", || client.stats().lost == 1);
    holder.ok("unlock");
    let error = waiter.join().unwrap().unwrap_err();
    assert_eq!((error.kind(), error.body_ran()), (Lost, false));
    until_status(&client, "k", |status| status.state == State::Free);
}

#[test]
fn the_largest_fence_is_recorded_for_each_key() {
    let (server, client) = server_and_client();
    let fence = |keys: &[&str]| client.mutex_all(keys).lock().unwrap().fence().unwrap();
    let far_ahead = fence(&["a"]) + 3_600_000_000;
    server.run(&["SET", &server.keys()[0], &far_ahead.to_string(), "KEEPTTL"]);
    assert_eq!(fence(&["a", "b"]), far_ahead + 1);
    assert_eq!(fence(&["b"]), far_ahead + 2);
}

#[test]
fn keys_that_the_thread_holds_are_reentered() {
    let (server, client) = server_and_client();
    let outer = client.mutex("a").lock().unwrap();
    client.mutex_all(["a", "b"]).lock().unwrap().unlock().unwrap();
    assert_eq!(server.keys(), ["a"]);
    outer.unlock().unwrap();
}

#[test]
fn free_keys_cost_one_command_each_way() {
    let (server, _) = server_and_client();
    let relay = Relay::to(server.port());
    let keys = Vec::from_iter((0..20).map(|key| format!("key:{key}")));
    let all = Client::connect(&relay.url()).unwrap().mutex_all(&keys);
    drop(all.lock().unwrap());
    relay.take_requests();
    all.lock().unwrap().unlock().unwrap();
    // The stamp is read too, and the topology may be at any time.
    let names_a_key = |request: &&kit::Request| keys.iter().any(|key| request.has(key));
    assert_eq!(relay.requests().iter().filter(names_a_key).count(), 2);
}

#[test]
fn the_list_has_limits() {
    let (server, client) = server_and_client();
    let keys = |count: usize| client.mutex_all((0..count).map(|it| it.to_string())).lock();
    assert_fails(keys(0), Usage, "empty");
    assert_fails(keys(10_001), Usage, "10000");
    assert_fails(client.mutex_all(["a", ""]).lock(), Usage, "empty");
    let guard = keys(10_000).unwrap();
    assert_eq!(server.keys().len(), 10_000);
    guard.unlock().unwrap();
}

#[test]
fn a_list_that_re_enters_a_fenced_key_records_its_fence_there() {
    let server = Server::start();
    let client = server.client();
    let fence = |key| client.mutex(key).run(|guard| guard.fence()).unwrap();
    // As if "b" were on a shard whose clock is a minute ahead.
    let ahead = fence("b") + 60_000_000;
    server.run(&["SET", &server.keys()[0], &ahead.to_string(), "KEEPTTL"]);

    let outer = client.mutex("a").lock().unwrap();
    outer.fence().unwrap();
    let both = client.mutex_all(["a", "b"]).run(|it| it.fence()).unwrap();
    outer.unlock().unwrap();
    let next = fence("a");
    assert!(next > both, "{next} came after {both}");
}

#[test]
fn a_list_that_cannot_have_its_first_key_keeps_nobody_from_its_second() {
    let fixture = Fixture::start();
    // Stands for a list that has reached the first key's shard, and not yet the second's.
    let _first = fixture.theirs.mutex("a").lock().unwrap();
    let trap = fixture.relay.always(is::release, Fault::HoldRequest);
    let ours = fixture.ours.mutex_all(["a", "b"]);
    let ours = thread::spawn(move || ours.try_lock_owned());
    until("it has tried", || trap.hits() > 0 || ours.is_finished());
    let theirs = fixture.theirs.mutex_all(["a", "b"]).try_lock().unwrap();
    trap.lift();
    assert!(outcome(ours).unwrap().is_none());
    assert!(theirs.is_some(), "both were told that it is busy");
}

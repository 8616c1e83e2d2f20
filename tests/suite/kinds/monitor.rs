//! `wait` gives up the lock and returns with it, and no notification is lost.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use kit::{Admin, Fault, Relay, Server, Trap, Worker, until};
use redis_synchronized::{Cancel, Client, Error, ErrorKind};

use crate::support::*;

/// A process that is in `command`, behind the other sleepers.
fn sleeper(server: &Server, client: &Client, options: &str, command: &str) -> Worker {
    let worker = holding_worker(server, &format!("lock k {options}"));
    let before = client.status("k").unwrap().sleeping;
    worker.send(command);
    until_status(client, "k", |status| status.sleeping == before + 1);
    worker
}

fn notify_one(client: &Client) {
    client.mutex("k").run(|guard| guard.notify_one()).unwrap();
}

#[test]
fn one_wakes_the_oldest_and_all_wakes_the_rest() {
    let (server, client) = server_and_client();
    let sleepers = [(); 3].map(|()| sleeper(&server, &client, "", "wait"));
    notify_one(&client);
    assert_eq!(sleepers[0].reply(), "ok");
    assert_eq!(client.status("k").unwrap().sleeping, 2);
    sleepers[0].ok("notify_all");
    assert_eq!(client.status("k").unwrap().queued, 2);
    for pair in sleepers.windows(2) {
        pair[0].ok("unlock");
        assert_eq!(pair[1].reply(), "ok");
    }
}

#[test]
fn wait_frees_every_level_and_returns_at_the_same_depth() {
    let (server, client) = server_and_client();
    let nested = holding_worker(&server, "lock k");
    nested.ok("lock k");
    nested.send("wait");
    notify_one(&client);
    assert_eq!(nested.reply(), "ok");
    nested.ok("unlock");
    assert!(client.mutex("k").try_lock().unwrap().is_none());
    nested.ok("unlock");
    assert_eq!(server.keys(), [""; 0]);
}

#[test]
fn a_timeout_returns_with_the_lock() {
    let (server, client) = server_and_client();
    let guard = client.mutex("k").lock().unwrap();
    let earlier = guard.watch();
    assert!(!guard.wait_for(Duration::from_millis(50)).unwrap());
    assert!(guard.is_held() && !earlier.is_held());
    assert_eq!(server.keys(), ["k"]);
}

#[test]
fn a_notification_is_not_lost_to_a_timeout() {
    let fixture = Fixture::start();
    // The sleeper's time runs out, and a notification reaches Redis before the news of that does.
    let timeout = fixture.relay.always(is::wake, Fault::HoldRequest);
    let sleeper = sleeping_thread(&fixture, ms(50));
    timeout.wait();
    let guard = fixture.theirs.mutex(KEY).lock().unwrap();
    guard.notify_one().unwrap();
    assert_eq!(fixture.theirs.status(KEY).unwrap().queued, 1, "the notification went to nobody");

    timeout.lift();
    timeout.wait_answered();
    guard.unlock().unwrap();
    assert!(outcome(sleeper).unwrap(), "it reported a timeout");
}

#[test]
fn a_sleeper_that_is_killed_before_or_after_a_notification_passes_it_on() {
    let (server, client) = server_and_client();
    let [before, after, live] = [(); 3].map(|()| sleeper(&server, &client, "", "wait"));
    until_subscribed(&server, 3);
    let waiters = server.keys().into_iter().find(|key| key.contains(":~waiters:")).unwrap();
    let records: Vec<(String, String)> = server.query(&["HGETALL", &waiters]);
    let kill = |sleeper: Worker| {
        let pid = sleeper.pid().to_string();
        let its = records.iter().find(|(token, _)| token.split(' ').nth(4) == Some(&pid));
        let channel = its.unwrap().1.rsplit(' ').next().unwrap();
        sleeper.kill();
        let subscribed = || server.query::<Vec<String>>(&["PUBSUB", "CHANNELS", channel]);
        until("Redis has noticed", || subscribed().is_empty());
    };
    kill(before);
    let guard = client.mutex("k").lock().unwrap();
    guard.notify_one().unwrap();
    kill(after);
    guard.unlock().unwrap();
    assert_eq!(live.reply(), "ok");
}

#[test]
fn a_frozen_sleeper_passes_it_on_and_wakes_by_itself() {
    let (server, client) = server_and_client();
    let [frozen, live] = [(); 2].map(|()| sleeper(&server, &client, "ttl=1.5", "wait"));
    frozen.pause();
    notify_one(&client);
    assert_eq!(live.reply(), "ok");
    live.ok("unlock");
    frozen.resume();
    assert_eq!(frozen.reply(), "ok");
}

#[test]
fn a_lost_request_or_reply_is_a_spurious_wake_up() {
    let (server, _) = server_and_client();
    let relay = Relay::to(server.port());
    let guard = Client::connect(&relay.url()).unwrap().mutex("k").lock().unwrap();
    assert!(!guard.wait_for(Duration::ZERO).unwrap());
    for fault in [Fault::CutBefore, Fault::CutAfter] {
        relay.once(|request| request.is_script(), fault);
        guard.wait().unwrap();
        assert!(guard.is_held());
        assert_eq!(server.keys(), ["k"]);
    }
}

#[test]
fn every_nested_guard_is_lost_if_the_lock_does_not_come_back() {
    let (server, client) = server_and_client();
    let cancel = Cancel::new();
    let mutex = client.mutex("k").cancel(&cancel);
    let (outer, inner) = (mutex.lock().unwrap(), mutex.lock().unwrap());
    thread::scope(|scope| {
        scope.spawn(|| {
            until_status(&client, "k", |status| status.sleeping == 1);
            cancel.cancel();
        });
        assert_kind(inner.wait(), ErrorKind::Cancelled);
    });
    assert!(!inner.is_held());
    drop(inner);
    assert_eq!(outer.unlock().unwrap_err().kind(), ErrorKind::Lost);
    until("nothing is left", || server.keys().is_empty());
}

#[test]
fn only_the_holder_of_one_whole_key_may_wait() {
    let (server, client) = server_and_client();
    assert_fails(client.mutex_all(["a", "b"]).lock().unwrap().wait(), ErrorKind::Usage, "one key");
    let guard = client.mutex("k").lock().unwrap();
    server.run(&["DEL", "k"]);
    assert_lost(guard.notify_all(), LossCause::KeyGone);
    assert_lost(guard.wait(), LossCause::KeyGone);
}

fn sleeping_thread(fixture: &Fixture, limit: Duration) -> JoinHandle<Result<bool, Error>> {
    let mutex = fixture.ours.mutex(KEY).ttl(LONG);
    thread::spawn(move || mutex.lock()?.wait_for(limit))
}

fn has_helper(fixture: &Fixture, role: &str) -> bool {
    fixture.server.keys().iter().any(|key| key.contains(role))
}

/// Leaves a sleeper whose polls have failed for so long that the queue of sleepers has expired,
/// while a notification for another has kept the records alive.
fn sleeper_whose_queue_expired(
    fixture: &Fixture,
    limit: Duration,
) -> (JoinHandle<Result<bool, Error>>, Trap) {
    let first = sleeping_thread(fixture, LONG);
    until_subscribed(&fixture.server, 1);
    let second = sleeping_thread(fixture, limit);
    until_subscribed(&fixture.server, 2);
    let outage = fixture.relay.always(is::poll, Fault::Error("LOADING not yet"));
    let keys = fixture.server.keys();
    let sleepers = keys.iter().find(|key| key.contains(":~sleepers:")).unwrap();
    until("a second has gone", || fixture.server.pttl(sleepers) < 2900);
    let notifier = fixture.theirs.mutex(KEY);
    notifier.run(|guard| guard.notify_one()).unwrap();
    assert!(outcome(first).unwrap());
    until("the queue of sleepers expires", || !has_helper(fixture, ":~sleepers:"));
    (second, outage)
}

#[test]
fn a_sleeper_whose_queue_expired_is_woken() {
    let fixture = Fixture::start();
    let (sleeper, outage) = sleeper_whose_queue_expired(&fixture, LONG);
    outage.lift();
    let notifier = fixture.theirs.mutex(KEY);
    notifier.run(|guard| guard.notify_all()).unwrap();
    outcome(sleeper).unwrap();
}

#[test]
fn a_sleeper_whose_queue_expired_returns_when_its_time_is_up() {
    let fixture = Fixture::start();
    let (sleeper, outage) = sleeper_whose_queue_expired(&fixture, TTL * 5);
    outage.lift();
    outcome(sleeper).unwrap();
}

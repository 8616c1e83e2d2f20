//! The defaults are safe on one server: eviction of any key is refused, and a restart pauses grants.

use kit::{Admin, Server, until};
use redis_synchronized::{Cancel, Client, ErrorKind};

use crate::support::*;

#[test]
fn a_server_that_may_evict_any_key_is_refused_unless_that_is_allowed() {
    let server = Server::start();
    for (limit, policy, safe) in [
        ("0", "allkeys-lru", true),
        ("1gb", "noeviction", true),
        ("1gb", "allkeys-lru", false),
        ("1gb", "volatile-ttl", true),
        ("1gb", "allkeys-random", false),
    ] {
        server.run(&["CONFIG", "SET", "maxmemory", limit]);
        server.run(&["CONFIG", "SET", "maxmemory-policy", policy]);
        if safe {
            assert_free(&server.client());
        } else {
            let error = assert_fails(Client::connect(&server.url()), ErrorKind::Config, policy);
            assert!(error.to_string().contains("allow_eviction"), "{error}");
            assert_free(&connect(&server.url(), "allow_eviction=true"));
        }
    }
}

#[test]
fn a_new_connection_finds_a_changed_policy_and_holders_carry_on() {
    let server = Server::start_with(["--maxmemory", "1gb"]);
    let client = server.client();
    let guard = hold(&client);
    server.run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    server.run(&["CLIENT", "KILL", "TYPE", "normal"]);
    assert_fails(client.mutex("lock:b").lock(), ErrorKind::Config, "allkeys-lru");
    guard.unlock().unwrap();
    assert_eq!(server.keys(), [""; 0]);

    server.run(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
    until("it looks again", || client.mutex(KEY).lock().is_ok());
}

/// The holder is cut off, so only its own deadline tells it of the loss.
fn assert_no_overlap_across_a_restart(fixture: &Fixture, rival: impl FnOnce() -> Client) {
    let ttl = TTL * 2;
    let guard = fixture.ours.mutex(KEY).ttl(ttl).lock().unwrap();
    let fence = guard.fence().unwrap();
    fixture.relay.swallow();
    fixture.server.restart();

    let mutex = rival().mutex(KEY).ttl(ttl);
    assert_fails(mutex.try_lock(), ErrorKind::Unavailable, "restart_grace");
    let next = within(ttl + SLACK, || mutex.lock().unwrap());
    assert!(!guard.is_held(), "two holders");
    assert!(next.fence().unwrap() > fence);
}

#[test]
fn a_client_that_sees_a_restart_waits_for_earlier_leases_to_end() {
    let fixture = Fixture::start();
    assert_no_overlap_across_a_restart(&fixture, || fixture.theirs.clone());
}

#[test]
fn restart_grace_makes_a_new_client_wait_too() {
    let fixture = Fixture::start();
    assert_no_overlap_across_a_restart(&fixture, || {
        connect(&fixture.server.url(), "restart_grace=2s")
    });
}

#[test]
fn a_new_client_enters_after_a_restart_only_when_the_holder_of_a_long_lock_has_been_told() {
    let server = Server::start();
    let held = hold(&server.client());
    server.restart();
    let mutex = server.client().mutex(KEY);
    assert_fails(mutex.try_lock(), ErrorKind::Unavailable, cause::JUST_STARTED);
    let _next = mutex.lock().unwrap();
    assert_lost(held.check(), LossCause::KeyGone);
}

#[test]
fn an_old_client_pauses_though_the_server_that_it_finds_has_long_been_up() {
    let (fixture, new) = (Fixture::start(), Server::start());
    let (held, rival) = (hold(&fixture.ours), connect(&fixture.relay.url(), ""));
    until("it is old enough", || new.info("uptime_in_seconds").as_deref() == Some("4"));
    fixture.relay.retarget(new.port());
    fixture.relay.cut_all();
    let _next = rival.mutex(KEY).ttl(TTL).lock().unwrap();
    assert!(!held.is_held(), "two holders");
}

#[test]
fn a_restart_with_an_append_only_file_does_not_pause_for_a_long_ttl() {
    let server = Server::start_with(["--appendonly", "yes"]);
    let client = server.client();
    server.restart();
    client.mutex(KEY).ttl(LONG * 30).wait(PROMPTLY * 3).lock().unwrap().unlock().unwrap();
}

#[test]
fn the_pause_outlasts_a_slow_load() {
    // A server that loads answers its clients once for every 2 MB, so the file must be large.
    let server = Server::start_with(["--rdbcompression", "no"]);
    let fill = "for i = 1, 4000 do redis.call('SETRANGE', i, 8000, 'x') end";
    server.run(&["EVAL", fill, "0"]);
    server.run(&["SAVE"]);
    let (held, rival) = (hold(&server.client()), server.client().mutex(KEY).ttl(TTL));
    let waiter = wait_for(server.client().mutex(KEY).ttl(TTL));
    server.reconfigure("key-load-delay 1000");
    assert_fails(rival.try_lock(), ErrorKind::Unavailable, cause::JUST_STARTED);
    let _next = outcome(waiter).unwrap();
    assert!(!held.is_held(), "two holders");
}

#[test]
fn a_new_test_server_does_not_pause_for_any_client() {
    let server = Server::start();
    assert!(Client::connect(&server.url()).unwrap().mutex(KEY).try_lock().unwrap().is_some());
}

#[test]
fn a_restart_is_seen_without_info() {
    let server = Server::start();
    server.reconfigure("user app on >secret ~* +@all -info");
    let mutex = connect(&url_as(&server, "app:secret"), "allow_eviction=true").mutex(KEY);
    server.restart();
    assert_fails(mutex.try_lock(), ErrorKind::Unavailable, "restart_grace");
}

#[test]
fn a_waiter_that_was_queued_before_the_restart_pauses_too() {
    let fixture = Fixture::start();
    let guard = fixture.ours.mutex(KEY).ttl(TTL).lock().unwrap();
    let waiter = wait_for(fixture.theirs.mutex(KEY).ttl(TTL));
    until_subscribed(&fixture.server, 1);
    fixture.relay.swallow();
    fixture.server.restart();
    let _next = outcome(waiter).unwrap();
    assert!(!guard.is_held(), "two holders");
}

#[test]
fn there_is_no_pause_with_a_grace_of_zero_or_for_a_mere_reconnection() {
    let fixture = Fixture::start();
    fixture.relay.cut_all();
    assert_free(&fixture.ours);
    let client = connect(&fixture.server.url(), "restart_grace=0");
    fixture.server.restart();
    assert_free(&client);
}

#[test]
fn a_holder_survives_a_restart_that_keeps_the_data_and_hears_of_one_that_does_not() {
    let server = Server::start();
    let client = server.client();
    let guard = client.mutex(KEY).ttl(TTL * 3).lock().unwrap();
    server.run(&["SAVE"]);
    server.restart();
    let renewals = client.stats().renewals;
    until("it is renewed", || client.stats().renewals > renewals);
    guard.check().unwrap();

    std::fs::remove_file(server.dir().join("dump.rdb")).unwrap();
    server.restart();
    guard.watch().wait_for(PROMPTLY);
    assert_lost(guard.unlock(), LossCause::KeyGone);
}

#[test]
fn the_pause_after_a_restart_is_not_busy_behind_another_thread() {
    let server = Server::start();
    let (client, cancel) = (connect(&server.url(), "restart_grace=1h"), Cancel::new());
    let _first = wait_for(client.mutex(KEY).cancel(&cancel));
    until("it waits", || client.stats().waiting == 1);
    let second = client.mutex(KEY).try_lock();
    cancel.cancel();
    assert_fails(second, ErrorKind::Unavailable, cause::JUST_STARTED);
}

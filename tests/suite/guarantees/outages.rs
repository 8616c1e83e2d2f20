//! No call hangs on the network, and a server that does not answer is never reported as `Busy`.

use std::time::Duration;

use kit::{Admin, Relay, Server, until};
use redis_synchronized::{Cancel, Client, ErrorKind};

use crate::support::*;

const WAIT: Duration = ms(500);

/// A wait ends near its own deadline, however long a request may take, and a later one succeeds.
fn assert_times_out_and_recovers(url: &str, start: impl FnOnce(), end: impl FnOnce()) {
    let mutex = connect(url, "timeout=1m").mutex(KEY).ttl(TTL);
    start();
    // The first call has an open connection, and the second must open one.
    for _ in 0..2 {
        let result = between(WAIT, WAIT + TTL, || mutex.try_lock_for(WAIT));
        assert!(!assert_fails(result, ErrorKind::Unavailable, "127.0.0.1").body_ran());
    }
    end();
    mutex.wait(PROMPTLY).lock().unwrap().unlock().unwrap();
}

#[test]
fn a_closed_port_is_unavailable() {
    let server = Server::start();
    assert_times_out_and_recovers(&server.url(), || server.stop(), || server.restart());
}

#[test]
fn a_paused_server_is_unavailable() {
    let server = Server::start();
    assert_times_out_and_recovers(&server.url(), || server.pause(), || server.resume());
}

#[test]
fn a_network_that_never_answers_is_unavailable() {
    let server = Server::start();
    let relay = Relay::to(server.port());
    let heal = || {
        relay.heal();
        // A swallowed connection stays silent, and would be waited on for the whole `timeout`.
        relay.cut_all();
    };
    assert_times_out_and_recovers(&relay.url(), || relay.swallow(), heal);
}

#[test]
fn connecting_to_a_silent_server_ends_at_the_timeout() {
    let server = Server::start();
    server.pause();
    let builder = Client::builder(&server.url()).timeout(WAIT);
    let result = between(WAIT, WAIT + SLACK, || builder.connect());
    assert_fails(result, ErrorKind::Unavailable, cause::NO_ANSWER);
}

#[test]
fn silence_is_not_busy_for_a_queued_thread_nor_for_one_behind_it() {
    let fixture = Fixture::start();
    let _held = hold(&fixture.theirs);
    let waiters = [(); 2].map(|()| wait_for(fixture.ours.mutex(KEY).wait(TTL * 2)));
    until("both wait", || fixture.ours.stats().waiting == 2);
    fixture.relay.swallow();
    for waiter in waiters {
        assert_fails(waiter.join().unwrap(), ErrorKind::Unavailable, cause::NO_ANSWER);
    }
}

#[test]
fn an_endless_wait_rides_out_an_outage() {
    let fixture = Fixture::start();
    let guard = hold(&fixture.theirs);
    let waiter = wait_for(fixture.ours.mutex(KEY).ttl(TTL));
    until_queued(&fixture.theirs, 1);
    fixture.relay.swallow();
    until_queued(&fixture.theirs, 0);
    guard.unlock().unwrap();
    fixture.relay.heal();
    outcome(waiter).unwrap().unlock().unwrap();
}

#[test]
fn endless_waits_give_up_together_after_max_outage() {
    let server = Server::start();
    let mutex = connect(&server.url(), "max_outage=1s").mutex(KEY);
    server.stop();
    between(TTL, TTL + SLACK, || {
        for waiter in [(); 5].map(|()| wait_for(mutex.clone())) {
            assert_fails(outcome(waiter), ErrorKind::Unavailable, cause::CANNOT_CONNECT);
        }
    });
}

#[test]
fn cancel_ends_a_wait_for_a_server_that_is_down() {
    let server = Server::start();
    let (client, cancel) = (server.client(), Cancel::new());
    server.stop();
    let waiter = wait_for(client.mutex(KEY).cancel(&cancel));
    until("it waits", || client.stats().waiting == 1);
    cancel.cancel();
    assert_fails(outcome(waiter), ErrorKind::Cancelled, KEY);
}

#[test]
fn a_fence_and_an_unlock_return_while_the_server_is_paused() {
    let server = Server::start();
    let client = connect(&server.url(), "timeout=1s&max_outage=500ms");
    let guard = hold(&client);
    server.pause();
    let error = assert_fails(within(PROMPTLY, || guard.fence()), ErrorKind::Unavailable, KEY);
    assert!(error.body_ran());
    within(TTL + SLACK, || guard.unlock().unwrap());
    server.resume();
    assert_free(&client);
}

#[cfg(target_os = "linux")]
#[test]
fn a_subscriber_that_is_cut_again_and_again_does_not_spin() {
    let fixture = Fixture::start();
    let _held = hold(&fixture.theirs);
    let waiter = kit::Worker::start(&fixture.relay.url());
    waiter.send(&format!("lock {KEY} wait=5"));
    let mut cuts = 0;
    let answer = kit::until_some("the wait ends", || {
        cuts += fixture.relay.cut_subscribers();
        waiter.try_reply()
    });
    assert!(answer.starts_with("Busy: "), "{answer}");
    let requests = fixture.relay.requests().len();
    assert!(cuts >= 3 && requests < 200, "{requests} requests for {cuts} cuts");

    let stat = std::fs::read_to_string(format!("/proc/{}/stat", waiter.pid())).unwrap();
    let user_and_system = stat.split(' ').skip(13).take(2);
    let centiseconds: u32 = user_and_system.map(|it| it.parse::<u32>().unwrap()).sum();
    assert!(centiseconds < 50, "it used {centiseconds}% of a CPU second");
}

#[test]
fn an_endless_wait_gives_up_when_every_grant_is_too_slow() {
    let fixture = Fixture::start();
    let client = connect(&fixture.relay.url(), "max_outage=500ms");
    fixture.relay.delay(ms(80));
    let waiter = wait_for(client.mutex(KEY).ttl(ms(100)));

    assert_fails(outcome(waiter), ErrorKind::Unavailable, "raise the ttl");
}

#[test]
fn an_endless_wait_gives_up_behind_a_thread_with_a_long_wait() {
    let fixture = Fixture::start();
    let (client, cancel) = (connect(&fixture.server.url(), "max_outage=300ms"), Cancel::new());
    let _held = hold(&fixture.theirs);
    let _long_wait = wait_for(client.mutex(KEY).wait(LONG).cancel(&cancel));
    until_queued(&fixture.theirs, 1);
    let endless = wait_for(client.mutex(KEY));
    until("both wait", || client.stats().waiting == 2);
    fixture.server.stop();
    assert_kind(outcome(endless), ErrorKind::Unavailable);
    cancel.cancel();
}

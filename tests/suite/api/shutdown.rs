//! `Client::shutdown` ends waits, lets holders finish, and sees releases through.

use std::thread;

use kit::{Fault, until};
use redis_synchronized::ErrorKind::Cancelled;

use crate::support::*;

#[test]
fn waits_end_and_new_calls_are_refused_while_a_holder_goes_on() {
    let (server, client) = server_and_client();
    let _theirs = hold(&server.client());
    let ours = client.mutex("ours").lock().unwrap();
    let waiters = [KEY, KEY, "ours"].map(|key| wait_for(client.mutex(key)));
    until("all wait", || client.stats().waiting == 3);

    assert!(!client.shutdown(ms(50)), "a lock is still held");
    for waiter in waiters {
        assert_fails(outcome(waiter), Cancelled, cause::SHUT_DOWN);
    }
    assert_fails(client.mutex("free").try_lock(), Cancelled, cause::SHUT_DOWN);
    assert_eq!(client.status(KEY).unwrap().queued, 0);
    client.mutex("ours").lock().unwrap().unlock().unwrap();
    ours.unlock().unwrap();
    assert!(client.shutdown(PROMPTLY));
}

#[test]
fn it_returns_once_a_release_that_failed_has_got_through() {
    let fixture = Fixture::start();
    let guard = hold(&fixture.ours);
    let outage = fixture.relay.always(is::release, Fault::Error("LOADING not yet"));
    guard.unlock().unwrap();
    let client = fixture.ours.clone();
    let shutdown = thread::spawn(move || client.shutdown(LONG));
    let tries = outage.hits();
    until("it is retried", || outage.hits() > tries + 1);
    assert!(!shutdown.is_finished());
    outage.lift();
    assert!(outcome(shutdown));
    assert_eq!(token(&fixture.server), None);
}

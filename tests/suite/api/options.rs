//! One value of options serves every kind of lock.

use kit::{Admin, Server};
use redis_synchronized::{ErrorKind, LockOptions};

use crate::support::*;

#[test]
fn every_kind_takes_the_same_options() {
    let server = Server::start();
    let (client, options) = (server.client(), LockOptions::new().ttl(LONG).wait(ms(0)));
    let _guards = [
        client.mutex("a").with_options(options.clone()).lock().unwrap(),
        client.rwlock("b").with_options(options.clone()).read().unwrap(),
        client.semaphore("c", 1).with_options(options.clone()).acquire().unwrap(),
    ];
    for key in ["a", "b", "c"] {
        assert!(server.pttl(key) > 60_000, "{key} has the default ttl");
    }
    let second = server.client().semaphore("c", 1).with_options(options).acquire();
    assert_fails(second, ErrorKind::Busy, "permits = 1");
}

#[test]
fn they_replace_earlier_options_and_later_ones_change_them() {
    let server = Server::start();
    let mutex =
        server.client().mutex(KEY).reentrant(false).with_options(LockOptions::new()).ttl(LONG);
    let _guards = [mutex.lock().unwrap(), mutex.lock().unwrap()];
    assert!(server.pttl(KEY) > 60_000);
}

#[test]
fn a_semaphore_refuses_min_hold() {
    let server = Server::start();
    let semaphore =
        server.client().semaphore(KEY, 2).with_options(LockOptions::new().min_hold(LONG));
    assert_fails(semaphore.try_acquire(), ErrorKind::Usage, "exclusive");
}

//! What is particular to each deployment, above all its failovers.

mod cluster;
mod documented_acl;
mod quorum;
mod replicas;
mod sentinel;
mod tls;

use std::time::Duration;

use kit::{Deployment, until};
use redis_synchronized::{Client, ErrorKind};

use crate::support::assert_fails;

#[track_caller]
fn refused(url: &str, phrase: &str) {
    assert_fails(Client::connect(url), ErrorKind::Config, phrase);
}

/// A lock that is held, and a thread that waits for it, both come through `failover`.
fn survives(deployment: &Deployment, failover: impl FnOnce()) {
    let (client, other) = (deployment.client(), deployment.client());
    let guard = client.mutex("k").ttl(Duration::from_secs(12)).lock().unwrap();
    let fence = guard.fence().unwrap();
    let mutex = other.mutex("k");
    let waiter = std::thread::spawn(move || mutex.run(|guard| guard.fence()));
    until("it waits", || client.status("k").unwrap().queued == 1);

    failover();
    let renewals = client.stats().renewals;
    until("the lock is renewed or lost", || client.stats().renewals > renewals || !guard.is_held());
    assert!(!waiter.is_finished());
    guard.unlock().unwrap();
    assert!(waiter.join().unwrap().unwrap() > fence);
}

//! What is particular to each deployment, above all its failovers.

mod cluster;
mod cluster_elections;
mod documented_acl;
mod hosted;
mod moving_name;
mod quorum;
mod replicas;
mod restarts;
mod sentinel;
mod sentinel_witnesses;
mod tls;

use std::time::Duration;

use kit::{Deployment, Server, until};
use redis_synchronized::{Client, ErrorKind, OwnedGuard};

use crate::support::*;

/// The longest that a lease is trusted while a replica is missing.
const TRUSTED: Duration = Duration::from_secs(10);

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

/// Waits until the lease of `guard` rests on an excuse for a missing replica.
#[track_caller]
fn until_excused(guard: &OwnedGuard) {
    until("the replica is excused", || guard.watch().lease_length() <= TRUSTED);
    guard.check().unwrap();
}

/// Long locks are kept and new ones granted while `replica` is dead, and are trusted in full once it is back.
fn outlasts_a_dead_replica(deployment: &Deployment, replica: &Server) {
    let client = deployment.client();
    let held = hold(&client);
    replica.stop();
    until_excused(&held);
    for client in [&client, &deployment.client()] {
        let new = client.mutex(format!("{{{KEY}}}new")).ttl(LONG).try_lock().unwrap().unwrap();
        assert!(new.remaining() <= TRUSTED, "it is trusted for {:?}", new.remaining());
        new.unlock().unwrap();
    }
    replica.restart();
    until("it is trusted in full", || held.check().is_ok_and(|()| held.remaining() > TRUSTED));
    held.unlock().unwrap();
}

/// An excused lock ends within [`TRUSTED`] once the witnesses are gone, though its primary answers.
fn ends_without_witnesses(deployment: &Deployment, silence_witnesses: impl FnOnce()) {
    let (client, other) = (deployment.client(), deployment.client());
    deployment.cut_off(KEY);
    let held = hold(&client);
    silence_witnesses();
    assert!(held.watch().wait_for(TRUSTED + SLACK), "it outlasted its excuse");
    assert_fails(other.mutex(format!("{{{KEY}}}new")).try_lock(), ErrorKind::Unavailable, "Redis");
}

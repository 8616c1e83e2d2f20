//! Restarts that lose a lock on one server: when the holder is told, and what keeps others out until then.

use std::time::{Duration, Instant};

use kit::{Admin, Deployment, Relay, Server, Topology, until};
use redis_synchronized::{Client, OwnedGuard};

use crate::support::*;

#[test]
fn a_client_that_starts_as_a_slow_load_ends_overlaps_briefly_unless_restart_grace_is_longer() {
    let server = Server::start_with(["--rdbcompression", "no"]);
    server.run(&["EVAL", "for i = 1, 4000 do redis.call('SETRANGE', i, 8000, 'x') end", "0"]);
    server.run(&["SAVE"]);
    let client = server.client();
    let [first, second] = ["a", "b"].map(|key| client.mutex(key).ttl(LONG).lock().unwrap());
    let start = Instant::now();
    server.reconfigure("key-load-delay 1000");
    let (ended, grace) = (Instant::now(), start.elapsed() + Duration::from_secs(2));

    let _next = server.client().mutex("a").try_lock().unwrap().unwrap();
    let careful = Client::builder(&server.url()).restart_grace(grace).connect().unwrap();
    let (mutex, watch) = (careful.mutex("b"), second.watch());
    let waiter = std::thread::spawn(move || mutex.lock().map(|_| watch.is_held()));
    assert!(first.watch().wait_for((TTL + SLACK).saturating_sub(ended.elapsed())), "not told");
    assert!(!waiter.join().unwrap().unwrap(), "two holders");
}

#[test]
fn a_replica_that_restarts_empty_and_is_promoted_overlaps_for_the_ttl_unless_restart_grace_is_that()
{
    let ttl = Duration::from_secs(10);
    let deployment = Deployment::start(Topology::Replicated);
    let [primary, replica, _] = deployment.servers() else { unreachable!() };
    let name = Relay::to(primary.port());
    let client = connect(&name.url(), "");
    let [first, second] = ["a", "b"].map(|key| client.mutex(key).ttl(ttl).lock().unwrap());
    name.swallow();
    let cut = Instant::now();
    primary.stop();
    replica.restart();
    deployment.promote(KEY, replica);

    let careful = Client::builder(&deployment.url()).restart_grace(ttl).connect().unwrap();
    let (mutex, watch) = (careful.mutex("b"), second.watch());
    let waiter = std::thread::spawn(move || mutex.lock().map(|_| watch.is_held()));
    let _next = deployment.client().mutex("a").lock().unwrap();
    assert!(first.is_held(), "the pause was as long as the ttl");
    assert!(first.watch().wait_for((ttl + SLACK).saturating_sub(cut.elapsed())), "not told");
    assert!(!waiter.join().unwrap().unwrap(), "two holders");
}

/// The lock reaches `member` long before its first regular renewal, and so outlasts the restart of `next`.
fn assert_outlasts_restart(held: &OwnedGuard, member: &Server, next: &Server) {
    within(PROMPTLY, || until("the member has the lock", || member.pttl(KEY) > 0));
    next.restart();
    until("it is restored or lost", || next.pttl(KEY) > 0 || !held.is_held());
    held.check().unwrap();
}

#[test]
fn a_lock_that_is_granted_while_a_member_of_a_quorum_pauses_outlasts_the_next_restart() {
    let deployment = Deployment::start(Topology::Quorum(3));
    let [next, _, member] = deployment.servers() else { unreachable!() };
    let client = deployment.client();
    let earlier = client.mutex("earlier").ttl(LONG).lock().unwrap();
    member.restart();
    until("the client has seen the restart", || member.pttl("earlier") > 0);
    earlier.unlock().unwrap();
    assert_outlasts_restart(&hold(&client), member, next);
}

#[test]
fn a_lock_of_a_client_that_started_while_a_member_of_a_quorum_was_down_outlasts_the_next_restart() {
    let deployment = Deployment::start(Topology::Quorum(3));
    let [next, _, member] = deployment.servers() else { unreachable!() };
    member.stop();
    let held = hold(&deployment.client());
    member.restart();
    assert_outlasts_restart(&held, member, next);
}

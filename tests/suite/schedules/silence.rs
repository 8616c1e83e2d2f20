//! Those in which a connection or a shard falls silent for a while.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use kit::{Admin, Deployment, Fault, Topology, Trap, until};
use redis_synchronized::{Cancel, Error, ErrorKind};

use crate::support::*;

fn sleeper(rig: &Rig, limit: Duration) -> JoinHandle<Result<bool, Error>> {
    let mutex = rig.ours.mutex(KEY).ttl(LONG);
    thread::spawn(move || mutex.lock()?.wait_for(limit))
}

fn has_helper(rig: &Rig, role: &str) -> bool {
    rig.server.keys().iter().any(|key| key.contains(role))
}

/// Leaves a sleeper whose polls have failed for so long that its line has expired, while a
/// notification for another has kept the records alive.
fn sleeper_without_a_line(rig: &Rig, limit: Duration) -> (JoinHandle<Result<bool, Error>>, Trap) {
    let first = sleeper(rig, LONG);
    until_subscribed(&rig.server, 1);
    let second = sleeper(rig, limit);
    until_subscribed(&rig.server, 2);
    let outage = rig.relay.always(is::poll, Fault::Error("LOADING not yet"));
    let keys = rig.server.keys();
    let line = keys.iter().find(|key| key.contains(":~sleepers:")).unwrap();
    until("a second has gone", || rig.server.pttl(line) < 2900);
    let notifier = rig.theirs.mutex(KEY);
    notifier.run(|guard| guard.notify_one()).unwrap();
    assert!(outcome(first).unwrap());
    until("the line expires", || !has_helper(rig, ":~sleepers:"));
    (second, outage)
}

#[test]
fn a_sleeper_whose_line_expired_is_woken() {
    let rig = Rig::start();
    let (sleeper, outage) = sleeper_without_a_line(&rig, LONG);
    outage.lift();
    let notifier = rig.theirs.mutex(KEY);
    notifier.run(|guard| guard.notify_all()).unwrap();
    outcome(sleeper).unwrap();
}

#[test]
fn a_sleeper_whose_line_expired_returns_when_its_time_is_up() {
    let rig = Rig::start();
    let (sleeper, outage) = sleeper_without_a_line(&rig, TTL * 5);
    outage.lift();
    outcome(sleeper).unwrap();
}

#[test]
fn an_endless_wait_gives_up_behind_a_thread_with_a_long_wait() {
    let rig = Rig::start();
    let (client, cancel) = (connect(&rig.server.url(), "max_outage=300ms"), Cancel::new());
    let _held = hold(&rig.theirs);
    let _patient = wait_for(client.mutex(KEY).wait(LONG).cancel(&cancel));
    until_queued(&rig.theirs, 1);
    let endless = wait_for(client.mutex(KEY));
    until("both wait", || client.stats().waiting == 2);
    rig.server.stop();
    assert_fails(outcome(endless), ErrorKind::Unavailable, "Redis");
    cancel.cancel();
}

#[test]
fn a_second_renewal_does_not_go_on_an_old_connection() {
    let rig = Rig::start();
    let client = connect(&rig.relay.url(), "");
    let guard = client.mutex(KEY).ttl(TTL * 2).lock().unwrap();
    // A slow spell opens all of the keeper's connections.
    let slow = rig.relay.always(is::renewal, Fault::HoldReply);
    until("three are under way", || slow.hits() == 3);
    slow.lift();
    until("all are answered", || client.stats().renewals >= 3);
    // A gateway forgets the connections that it has. New ones work.
    let known = rig.relay.connections();
    rig.relay.always(move |it| it.connection < known, Fault::DropRequest);
    guard.watch().wait_for(TTL * 3);
    let dialled = rig.relay.connections() - known;
    assert!(guard.is_held(), "lost, after {dialled} new connections");
}

#[test]
fn a_silent_shard_does_not_cost_a_waiter_its_place_on_another() {
    let deployment = Deployment::start(Topology::ClusterWithoutReplicas);
    let (ours, theirs) = (deployment.client(), deployment.client());
    let port = |key| deployment.primary_of(key).port();
    let mut keys = ["a", "b", "c"].into_iter();
    let other = keys.find(|key| port(key) != port(KEY)).unwrap();
    let _held = hold(&theirs);
    let _waiter = thread::spawn(move || {
        let _outer = ours.mutex(other).ttl(LONG).lock()?;
        ours.mutex(KEY).ttl(TTL).lock().map(drop)
    });
    until_queued(&theirs, 1);
    let silent = deployment.primary_of(other);
    silent.run(&["CLIENT", "PAUSE", "5000"]);
    throughout(TTL * 4, || {
        assert_eq!(theirs.status(KEY).unwrap().queued, 1, "it counts as dead");
    });
}

#[test]
fn a_silent_shard_does_not_hold_up_the_release_of_a_list_on_another() {
    let deployment = Deployment::start(Topology::ClusterWithoutReplicas);
    let client = deployment.client();
    let silent = deployment.primary_of("a");
    let healthy = deployment.primary_of("b");
    assert_ne!(silent.port(), healthy.port());
    // Several lists, since one could pass by the luck of which shard is asked first.
    let lists: Vec<_> = (0..5)
        .map(|n| client.mutex_all([format!("{{a}}{n}"), format!("{{b}}{n}")]))
        .map(|list| list.ttl(LONG).lock_owned().unwrap())
        .collect();
    silent.run(&["CLIENT", "PAUSE", "4000"]);
    for list in lists {
        thread::spawn(move || list.unlock());
    }
    within(SLACK, || until("its keys are free", || healthy.keys().is_empty()));
}

//! Cluster.

use std::thread;
use std::time::Duration;

use kit::{Admin, Deployment, Server, Topology, until};
use redis_synchronized::{Client, ErrorKind};

use super::{refused, survives};

const TTL: Duration = Duration::from_millis(1200);

fn start() -> Deployment {
    Deployment::start(Topology::ClusterWithoutReplicas)
}

fn await_renewals(client: &Client, count: u64) {
    let goal = client.stats().renewals + count;
    until("renewals go on", || client.stats().renewals >= goal || client.stats().lost > 0);
}

#[test]
fn locks_survive_a_killed_primary() {
    let deployment = Deployment::start(Topology::Cluster);
    survives(&deployment, || deployment.kill_primary("k"));
}

#[test]
fn locks_survive_a_planned_failover() {
    let deployment = Deployment::start(Topology::Cluster);
    survives(&deployment, || deployment.fail_over("k"));
}

#[test]
fn a_primary_that_is_cut_off_from_its_replica_grants_nothing() {
    let deployment = Deployment::start(Topology::Cluster);
    deployment.cut_off("k");
    let error = deployment.client().mutex("k").try_lock_for(Duration::from_secs(1)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
}

#[test]
fn keys_with_any_braces_stay_distinct_and_in_one_slot() {
    let deployment = start();
    // A plain URL finds the cluster too.
    let (client, other) = (deployment.servers()[0].client(), deployment.client());
    let keys = ["a", "{a}b", "{}x", "}x", "a{b", "a{a}"];
    let guards = keys.map(|key| client.mutex(key).ttl(TTL).lock().unwrap());
    thread::scope(|scope| {
        for key in keys {
            let other = &other;
            scope.spawn(move || other.mutex(key).run(|guard| guard.fence()).unwrap());
            until("it waits", || client.status(key).unwrap().queued == 1);
        }
        await_renewals(&client, 9 * keys.len() as u64);
        guards.into_iter().for_each(|guard| guard.unlock().unwrap());
    });
}

#[test]
fn a_lock_is_renewed_and_released_while_its_slot_moves() {
    let deployment = start();
    let (client, other) = (deployment.client(), deployment.client());
    let [stays, moves] =
        ["{k}stays", "{k}moves"].map(|key| client.mutex(key).ttl(TTL).lock().unwrap());
    let readers = [(); 2].map(|()| client.rwlock("{k}shared").ttl(TTL).read_owned().unwrap());
    let source = deployment.primary_of("k");
    let migration = deployment.move_slot("k");
    let mut moving = migration.keys();
    moving.retain(|key| key != "{k}stays");
    migration.migrate(&moving);

    await_renewals(&client, 16);
    assert!(!matches!(other.mutex("{k}moves").try_lock(), Ok(Some(_))));
    stays.unlock().unwrap();
    assert_eq!(source.keys(), [""; 0]);
    migration.finish();
    assert!(other.mutex("{k}moves").try_lock().unwrap().is_none());
    moves.unlock().unwrap();
    readers.into_iter().for_each(|reader| reader.unlock().unwrap());
}

#[test]
fn a_waiter_keeps_waiting_through_a_resharding() {
    let deployment = start();
    let (client, other) = (deployment.client(), deployment.client());
    let guard = client.mutex("k").lock().unwrap();
    let waiter = thread::spawn(move || other.mutex("k").lock_owned());
    until("it waits", || client.status("k").unwrap().queued == 1);
    deployment.move_slot("k").finish();
    assert!(!waiter.is_finished());
    guard.unlock().unwrap();
    waiter.join().unwrap().unwrap().unlock().unwrap();
}

#[test]
fn a_silent_shard_neither_delays_nor_loses_locks_on_the_others() {
    let deployment = start();
    // Longer than the test, so that anything that waited for the silent shard would fail it.
    let client = Client::connect(&deployment.url_with("timeout=1h")).unwrap();
    let silent: &Server = deployment.primary_of("k");
    let mut elsewhere = (0..).map(|it: u32| it.to_string());
    let elsewhere =
        elsewhere.find(|key| deployment.primary_of(key).port() != silent.port()).unwrap();
    let [doomed, safe] = ["k", &elsewhere].map(|key| client.mutex(key).ttl(TTL).lock().unwrap());

    silent.pause();
    for index in 0..12 {
        let stuck = client.mutex(format!("{{k}}{index}"));
        thread::spawn(move || drop(stuck.try_lock_for(Duration::from_secs(4))));
    }
    let neighbour = client.mutex(format!("{{{elsewhere}}}neighbour"));
    let goal = client.stats().renewals + 6;
    until("the other shard goes on", || {
        neighbour.try_lock().unwrap().unwrap().unlock().unwrap();
        safe.check().unwrap();
        client.stats().renewals >= goal
    });
    assert!(!doomed.is_held());
}

#[test]
fn a_wrong_url_is_refused() {
    let server = Server::start();
    refused(&server.url().replace("redis:", "redis+cluster:"), "outside a cluster");
}

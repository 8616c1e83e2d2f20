//! Cluster: locks survive failovers and resharding, and one shard holds up no other.

use std::thread;
use std::time::Duration;

use kit::{Admin, Deployment, Relay, Server, Topology, until, until_some};
use redis_synchronized::{Client, ErrorKind};

use super::{ends_without_sources, outlasts_a_dead_replica, refused, survives};
use crate::support::*;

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

/// With replicas, and the stock time to detect a failure.
fn start_with_stock_timeout() -> Deployment {
    Deployment::start_with(Topology::Cluster, &["--cluster-node-timeout", "15000"])
}

#[test]
fn locks_outlast_a_dead_replica() {
    let deployment = start_with_stock_timeout();
    outlasts_a_dead_replica(&deployment, deployment.replicas_of(deployment.primary_of(KEY))[0]);
}

#[test]
fn a_primary_that_is_cut_off_from_its_replica_and_its_peers_keeps_no_lock() {
    let deployment = start_with_stock_timeout();
    let (own, primaries) = (deployment.primary_of(KEY).port(), deployment.primaries());
    ends_without_sources(&deployment, || {
        primaries.into_iter().filter(|primary| primary.port() != own).for_each(Server::stop);
    });
}

#[test]
fn a_primary_proof_is_shorter_than_the_time_to_detect_a_failure() {
    let deployment = Deployment::start_with(Topology::Cluster, &["--cluster-node-timeout", "3000"]);
    deployment.cut_off(KEY);
    assert!(hold(&deployment.client()).remaining() < Duration::from_secs(3));
}

#[test]
fn a_node_that_has_not_heard_of_a_replica_does_not_lower_the_confirmations() {
    let deployment = start_with_stock_timeout();
    let primary = deployment.primary_of(KEY);
    let replica: String = deployment.replicas_of(primary)[0].query(&["CLUSTER", "MYID"]);
    let others = deployment.primaries().into_iter().filter(|other| other.port() != primary.port());
    let others: Vec<_> =
        others.inspect(|other| other.run(&["CLUSTER", "FORGET", &replica])).collect();
    let (client, mut guards) = (others[0].client(), Vec::new());
    throughout(PROMPTLY * 2, || {
        guards.push(client.mutex(format!("{{{KEY}}}{}", guards.len())).ttl(LONG).lock().unwrap());
    });
    // On a busy machine the replica can be slow, and be left out for a while.
    let grants = guards.iter().filter(|guard| guard.watch().lease_length() == LONG).count() as u32;
    let waits = primary.calls("wait");
    assert!(grants > 0 && waits >= grants, "{grants} grants, and {waits} confirmations");
}

#[test]
fn a_holder_is_told_before_a_primary_that_restarted_empty_grants_to_a_new_client() {
    let deployment = Deployment::start_stock(Topology::Cluster, 0);
    for _ in 0..3 {
        let held = hold(&deployment.client());
        deployment.primary_of(KEY).restart();
        let rival = until_some("it connects", || Client::connect(&deployment.url()).ok());
        let mutex = rival.mutex(KEY);
        let _next = until_some("it is granted", || mutex.try_lock().ok().flatten());
        assert!(!held.is_held(), "two holders");
    }
}

#[test]
fn a_node_that_returns_empty_at_a_new_address_is_known_to_have_restarted() {
    let deployment = start();
    let (client, other) = (deployment.client(), deployment.client());
    let held = hold(&client);
    assert_taken(&other);
    let primary = deployment.primary_of(KEY);
    let new_address = Relay::to(primary.port());
    let (port, bus) = (new_address.port(), primary.port() + 10_000);
    primary.reconfigure(&format!("cluster-announce-port {port}\ncluster-announce-bus-port {bus}"));

    // A new client would wait 2 s. One that knew the node waits out the ttl that it asks for.
    let long = other.mutex(KEY).ttl(LONG);
    until("it has been there", || {
        long.try_lock().unwrap_err().to_string().contains(&format!("{port} has just"))
    });
    let _next = other.mutex(KEY).ttl(TTL).lock().unwrap();
    assert!(!held.is_held(), "two holders");
    assert_fails(
        other.mutex(format!("{{{KEY}}}new")).ttl(LONG).try_lock(),
        ErrorKind::Unavailable,
        cause::JUST_STARTED,
    );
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
    let readers =
        [(); 2].map(|()| client.rwlock("{k}shared").fair(true).ttl(TTL).read_owned().unwrap());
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
fn a_group_is_renewed_while_its_keys_are_on_two_nodes() {
    let deployment = start();
    let (client, other) = (deployment.client(), deployment.client());
    let read = || client.rwlock("{k}read").fair(true).ttl(TTL).read_owned().unwrap();
    let permit = || client.semaphore("{k}permit", 2).fair(true).ttl(TTL).acquire_owned().unwrap();
    let guards = [read(), read(), permit(), permit()];
    let migration = deployment.move_slot("k");
    let mut moving = migration.keys();
    moving.retain(|key| key == "{k}read" || key.starts_with("{k}permit:~group:"));
    assert_eq!(moving.len(), 2);
    migration.migrate(&moving);

    throughout(TTL * 2, || guards.iter().for_each(|guard| guard.check().unwrap()));
    migration.finish();
    assert!(other.mutex("{k}read").try_lock().unwrap().is_none());
    assert!(other.semaphore("{k}permit", 2).try_acquire().unwrap().is_none());
    guards.into_iter().for_each(|guard| guard.unlock().unwrap());
}

#[test]
fn a_moving_marker_alone_keeps_no_member() {
    let deployment = start();
    let (client, source) = (deployment.client(), deployment.primary_of("k"));
    let readers = [(); 2].map(|()| client.rwlock("k").fair(true).ttl(TTL).read_owned().unwrap());
    let migration = deployment.move_slot("k");
    migration.migrate(&["k"]);
    let group = migration.keys().into_iter().find(|key| key.starts_with("k:~group:")).unwrap();
    source.run(&["ZPOPMIN", &group]);
    let held = || readers.iter().filter(|reader| reader.is_held()).count();
    until("the member that was taken out is told", || held() < 2);
    throughout(TTL, || assert_eq!(held(), 1));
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

#[test]
fn a_moving_lock_is_renewed_in_a_cluster_that_announces_host_names() {
    let names = ["--cluster-announce-hostname", "localhost"];
    // Redis 6.2 has no host names, and there this tests plain addresses.
    let has_names =
        !Server::start().query::<Vec<String>>(&["CONFIG", "GET", &names[0][2..]]).is_empty();
    let deployment = Deployment::start_with(
        Topology::ClusterWithoutReplicas,
        if has_names { &names } else { &[] },
    );
    let client = deployment.client();
    let guard = client.mutex("k").ttl(ms(2000)).lock().unwrap();
    let migration = deployment.move_slot("k");
    migration.migrate(&["k"]);
    let goal = client.stats().renewals + 3;
    until("it is renewed or lost", || client.stats().renewals > goal || !guard.is_held());
    guard.check().unwrap();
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
        ours.mutex(KEY).ttl(ms(1000)).lock().map(drop)
    });
    until_queued(&theirs, 1);
    let silent = deployment.primary_of(other);
    silent.run(&["CLIENT", "PAUSE", "5000"]);
    throughout(ms(4000), || {
        assert_eq!(theirs.status(KEY).unwrap().queued, 1, "it counts as dead");
    });
}

#[test]
fn a_silent_shard_does_not_hold_up_the_release_of_a_list_on_another() {
    let deployment = Deployment::start(Topology::ClusterWithoutReplicas);
    // The timeout, the leases and the pause all outlast the test, so a release that waited for the
    // silent shard would fail it.
    let client = Client::connect(&deployment.url_with("timeout=1h")).unwrap();
    let silent = deployment.primary_of("a");
    let healthy = deployment.primary_of("b");
    assert_ne!(silent.port(), healthy.port());
    // Several lists, since one could pass by the luck of which shard is asked first.
    let lists: Vec<_> = (0..5)
        .map(|n| client.mutex_all([format!("{{a}}{n}"), format!("{{b}}{n}")]))
        .map(|list| list.ttl(LONG).lock_owned().unwrap())
        .collect();
    silent.run(&["CLIENT", "PAUSE", "120000"]);
    for list in lists {
        thread::spawn(move || list.unlock());
    }
    until("its keys are free", || healthy.keys().is_empty());
}

#[test]
fn a_new_client_that_only_tries_gets_a_lock_while_the_replicas_are_frozen() {
    let deployment = Deployment::start_stock(Topology::Cluster, 1);
    let primaries = deployment.primaries();
    let owner = deployment.primary_of(KEY);
    let replicas: Vec<_> = primaries.iter().flat_map(|it| deployment.replicas_of(it)).collect();
    replicas.iter().for_each(|replica| replica.pause());
    until("the primary sees its replica lag", || {
        let line = owner.info("slave0").unwrap();
        let lag = line.split(',').find_map(|field| field.strip_prefix("lag="));
        lag.unwrap().parse::<u32>().unwrap() > 3
    });
    // Each node lists the others in an order of its own.
    for first in &primaries {
        let client = Client::connect(&deployment.url_through(&[first.port()], "")).unwrap();
        client.mutex(KEY).try_lock().unwrap().unwrap().unlock().unwrap();
    }
}

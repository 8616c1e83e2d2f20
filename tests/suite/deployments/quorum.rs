//! A quorum of independent servers: a majority decides, and a minority may fail.

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use kit::{Admin, Deployment, Fault, Relay, Server, Topology, until};
use redis_synchronized::{Client, ErrorKind};

use super::refused;
use crate::support::*;

fn start() -> Deployment {
    Deployment::start(Topology::Quorum(5))
}

#[test]
fn a_silent_minority_costs_no_timeout() {
    let deployment = start();
    deployment.servers()[0].pause();
    deployment.servers()[3].stop();
    // Longer than the test, so that waiting for the silent one would fail it.
    let connect = || Client::connect(&deployment.url_with("timeout=1h")).unwrap();
    let (client, other) = (connect(), connect());
    let guard = client.mutex("k").ttl(Duration::from_secs(1)).lock().unwrap();
    let fence = guard.fence().unwrap();
    until("it is renewed", || client.stats().renewals >= 4 || !guard.is_held());
    assert!(other.mutex("k").try_lock().unwrap().is_none());
    guard.unlock().unwrap();
    assert!(other.mutex("k").lock().unwrap().fence().unwrap() > fence);
}

#[test]
fn without_a_majority_nothing_is_granted_or_kept() {
    let deployment = start();
    let client = deployment.client();
    let guard = client.mutex("held").ttl(Duration::from_secs(1)).lock().unwrap();
    deployment.servers()[..3].iter().for_each(Server::stop);
    assert_eq!(client.mutex("k").try_lock().unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(Client::connect(&deployment.url()).unwrap_err().kind(), ErrorKind::Unavailable);
    guard.watch().wait();
    assert_eq!(guard.unlock().unwrap_err().kind(), ErrorKind::Lost);
}

#[test]
fn a_minority_of_grants_is_given_back() {
    let deployment = start();
    let (theirs, free) = deployment.servers().split_at(3);
    theirs.iter().for_each(|server| server.run(&["SET", "k", "theirs", "PX", "60000"]));
    assert!(
        deployment.client().mutex("k").ttl(Duration::from_secs(600)).try_lock().unwrap().is_none()
    );
    until("they are given back", || free.iter().all(|server| server.keys().is_empty()));
}

#[test]
fn a_grant_is_given_back_on_a_member_that_answers_it_late() {
    let deployment = start();
    let (servers, mut ports) = (deployment.servers(), deployment.ports());
    let relay = Relay::to(ports[4]);
    ports[4] = relay.port();
    let client = Client::connect(&deployment.url_through(&ports, "")).unwrap();
    // The release may share a write with the grant, and nobody would hear that its script is unknown.
    servers[4].run(&["SCRIPT", "LOAD", &script::Script::named("release").source]);
    until("it knows the script for a grant", || {
        client.mutex("other").lock().unwrap().unlock().unwrap();
        servers[4].calls("del") > 0
    });
    servers[..3].iter().for_each(|server| server.run(&["SET", "k", "theirs", "PX", "60000"]));
    let late = relay.once(|request| request.has("k"), Fault::HoldReply);
    assert!(client.mutex("k").ttl(Duration::from_secs(600)).try_lock().unwrap().is_none());
    late.wait_answered();
    until("it is given back", || servers[4].pttl("k") == -2);
}

#[test]
fn a_fence_from_one_fast_clock_reaches_the_next_majority() {
    let deployment = start();
    let (servers, client) = (deployment.servers(), deployment.client());
    let fence = || client.mutex("k").run(|guard| guard.fence()).unwrap();
    servers[3..].iter().for_each(Admin::pause);
    let far_ahead = fence() + 3_600_000_000;
    let record = servers[0].keys().into_iter().find(|key| key.contains("fence")).unwrap();
    servers[0].run(&["SET", &record, &far_ahead.to_string(), "KEEPTTL"]);
    assert!(fence() > far_ahead);
    servers[3..].iter().for_each(Admin::resume);
    servers[..2].iter().for_each(Server::stop);
    assert!(fence() > far_ahead + 1);
}

#[test]
fn a_lock_is_seen_and_forced_though_the_nearest_members_differ() {
    let deployment = start();
    let (servers, relays) =
        (deployment.servers(), Vec::from_iter(deployment.ports().into_iter().map(Relay::to)));
    let ports: Vec<_> = relays.iter().map(Relay::port).collect();
    let client = Client::connect(&deployment.url_through(&ports, "")).unwrap();
    let token = "rs1 x 10000 id-1 7 host ";
    servers[1].run(&["SET", "k", token, "PX", "60000"]);
    for (server, relay) in servers.iter().zip(&relays).skip(2) {
        server.run(&["SET", "k", &format!("rs1 kept {token}"), "PX", "60000"]);
        relay.delay(Duration::from_millis(20));
    }
    let seen = client.status("k").unwrap();
    assert_eq!(seen.holders[0].party.pid, 7);
    assert!(client.force_unlock(&seen).unwrap());
    until("no member has it", || servers.iter().all(|server| server.keys().is_empty()));
}

#[test]
fn what_needs_a_queue_is_refused() {
    let deployment = Deployment::start(Topology::Quorum(3));
    let client = deployment.client();
    let guard = client.mutex("held").lock().unwrap();
    let errors = [
        client.mutex("k").fair(true).lock().err(),
        client.rwlock("k").read().err(),
        client.semaphore("k", 2).acquire().err(),
        guard.wait().err(),
        guard.notify_one().err(),
        guard.downgrade().err(),
        client.rwlock("other").upgradable_read().err(),
        client.semaphore("other", 3).weight(2).acquire().err(),
        client.barrier("other", 2).join().err(),
        client.latch("other", 2).count_down("east").err(),
        client.latch("other", 2).wait().err(),
        client.latch("other", 2).count().err(),
    ];
    assert_eq!(errors.map(|error| error.unwrap().kind()), [ErrorKind::Config; 12]);
}

#[test]
fn members_must_be_distinct_safe_and_at_least_three() {
    let deployment = Deployment::start(Topology::Quorum(3));
    let [a, b, _] = deployment.ports()[..] else { unreachable!() };
    refused(&deployment.url_through(&[a, b], ""), "at least 3");
    refused(&deployment.url_through(&[a, b, a], ""), "listed twice");

    // Only a majority is sure to be heard while a client connects, so the faulty member must be one of it.
    deployment.servers()[1].stop();
    let alias = kit::Relay::to(a);
    refused(&deployment.url_through(&[a, b, alias.port()], ""), "listed twice");

    deployment.servers()[2].run(&["CONFIG", "SET", "maxmemory", "1gb"]);
    deployment.servers()[2].run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    refused(&deployment.url(), "evict");
}

#[test]
fn a_server_has_one_vote_though_its_second_address_was_silent_at_first() {
    let deployment = Deployment::start(Topology::Quorum(3));
    let [a, b, _] = deployment.servers() else { unreachable!() };
    let alias = Relay::to(a.port());
    alias.swallow();
    let url = deployment.url_through(&[a.port(), b.port(), alias.port()], "");
    let client = Client::connect(&url).unwrap();
    alias.heal();
    until("both addresses are in use", || {
        client.mutex(KEY).lock().unwrap().unlock().unwrap();
        alias.requests().iter().any(|request| request.has(KEY))
    });

    b.stop();
    assert_kind(client.mutex("other").try_lock(), ErrorKind::Unavailable);
    assert_kind(client.status("other"), ErrorKind::Unavailable);
}

/// A quorum of three, each member behind a relay.
fn three_behind_relays() -> (Deployment, Vec<Relay>, Client) {
    let deployment = Deployment::start(Topology::Quorum(3));
    let relays: Vec<_> = deployment.ports().into_iter().map(Relay::to).collect();
    let ports: Vec<_> = relays.iter().map(Relay::port).collect();
    let client = Client::connect(&deployment.url_through(&ports, "")).unwrap();
    (deployment, relays, client)
}

fn forget(member: &Server, key: &str) {
    until("the member had it", || member.query::<u32>(&["DEL", key]) == 1);
}

#[test]
fn a_quorum_renewal_waits_for_the_distant_member_that_decides_it() {
    let (deployment, relays, client) = three_behind_relays();
    let guard = client.mutex(KEY).ttl(TTL * 3).lock().unwrap();
    forget(&deployment.servers()[0], KEY);
    relays[2].delay(ms(150));
    until("it is renewed or lost", || client.stats().renewals > 2 || !guard.is_held());
    guard.check().unwrap();
}

#[test]
fn a_deadlock_is_found_though_the_nearest_member_lacks_a_lock() {
    let (deployment, relays, client) = three_behind_relays();
    let barrier = Arc::new(Barrier::new(3));
    let threads = [("a", "b"), ("b", "a")].map(|(first, second)| {
        let (first, second) = (client.mutex(first).ttl(LONG), client.mutex(second).ttl(LONG));
        let barrier = Arc::clone(&barrier);
        thread::spawn(move || {
            let _first = first.lock().unwrap();
            barrier.wait();
            barrier.wait();
            second.lock().err().map(|error| error.kind())
        })
    });
    barrier.wait();
    forget(&deployment.servers()[0], "a");
    relays[1..].iter().for_each(|relay| relay.delay(ms(30)));
    barrier.wait();
    until("both finish", || threads.iter().all(|thread| thread.is_finished()));
    assert!(threads.map(|thread| thread.join().unwrap()).contains(&Some(ErrorKind::Deadlock)));
}

#[test]
fn a_lock_outlasts_members_that_restart_empty_one_after_another() {
    let deployment = Deployment::start(Topology::Quorum(3));
    let held = hold(&deployment.client());
    for member in deployment.servers() {
        until("every member has it", || {
            deployment.servers().iter().all(|member| member.pttl(KEY) > 0)
        });
        member.restart();
    }
    let rival = deployment.client().mutex(KEY);
    until("the pauses are over", || {
        rival.try_lock().inspect(|guard| assert!(guard.is_none(), "two holders")).is_ok()
    });
    held.unlock().unwrap();
}

#[test]
fn a_member_that_missed_the_grant_gets_it_with_the_next_renewal() {
    let (deployment, relays, client) = three_behind_relays();
    let [missed, stops, _] = deployment.servers() else { unreachable!() };
    let held = client.mutex(KEY).ttl(TTL * 2).lock().unwrap();
    forget(missed, KEY);
    // Its answer comes after the vote is decided.
    relays[0].delay(ms(100));
    until("it has the lock again", || missed.pttl(KEY) > 0);
    stops.stop();
    assert!(!held.watch().wait_for(TTL * 3), "{:?}", held.check());
}

#[test]
fn a_distant_member_of_a_busy_client_gets_a_missing_lock_too() {
    let (deployment, relays, client) = three_behind_relays();
    let distant = &deployment.servers()[0];
    let _held = client.mutex(KEY).ttl(TTL * 4).lock().unwrap();
    forget(distant, KEY);
    relays[0].delay(ms(150));
    // Its thread is always in a call, so a renewal and what follows it pile up together.
    until("it has the lock again", || {
        (0..20).for_each(|_| drop(client.mutex("busy").lock().unwrap()));
        distant.pttl(KEY) > 0
    });
    assert!(client.stats().renewals <= 3, "only a renewal that came in a lull restored it");
}

#[test]
fn a_lock_that_a_majority_has_lost_is_not_restored() {
    let deployment = Deployment::start(Topology::Quorum(3));
    let held = deployment.client().mutex(KEY).ttl(TTL * 2).lock().unwrap();
    deployment.servers()[..2].iter().for_each(|member| forget(member, KEY));
    held.watch().wait();
    assert!(deployment.servers()[..2].iter().all(|member| member.pttl(KEY) == -2));
}

#[test]
fn of_three_hosts_that_try_at_the_same_instant_one_runs() {
    let deployment = Deployment::start(Topology::Quorum(3));
    let hosts = [0, 1, 2].map(|near| {
        let relays: Vec<_> = deployment.ports().into_iter().map(Relay::to).collect();
        let client = Client::connect(
            &deployment.url_through(&Vec::from_iter(relays.iter().map(Relay::port)), ""),
        )
        .unwrap();
        for (_, relay) in relays.iter().enumerate().filter(|(member, _)| *member != near) {
            relay.always(kit::Request::is_script, Fault::Delay(ms(5)));
        }
        (client, relays)
    });
    for round in 0..20 {
        let barrier = &Barrier::new(3);
        let guards = thread::scope(|scope| {
            let tries = hosts.each_ref().map(|(client, _)| {
                scope.spawn(move || {
                    barrier.wait();
                    client.mutex(format!("job:{round}")).try_lock_owned()
                })
            });
            tries.map(|attempt| attempt.join().unwrap())
        });
        assert_eq!(guards.iter().flatten().flatten().count(), 1, "{guards:?}");
    }
}

#[test]
fn a_vote_that_stays_split_is_not_busy() {
    let deployment = Deployment::start(Topology::Quorum(3));
    for (member, holder) in deployment.servers().iter().zip(["a", "b"]) {
        member.run(&["SET", KEY, &format!("rs1 x 10000 {holder} 7 host "), "PX", "60000"]);
    }
    assert_fails(deployment.client().mutex(KEY).try_lock(), ErrorKind::Unavailable, "no majority");
}

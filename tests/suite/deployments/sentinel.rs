//! Sentinel: locks survive failovers, and a deposed primary grants nothing.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kit::{Admin, Deployment, Relay, Topology, until};
use redis_synchronized::{Client, ErrorKind};

use super::{
    TRUSTED, ends_without_sources, outlasts_a_dead_replica, refused, survives, until_left_out,
};
use crate::support::*;

fn start() -> Deployment {
    Deployment::start(Topology::Sentinel)
}

#[test]
fn locks_survive_a_killed_primary() {
    let deployment = start();
    survives(&deployment, || deployment.kill_primary("k"));
}

#[test]
fn locks_survive_a_planned_failover() {
    let deployment = start();
    survives(&deployment, || deployment.fail_over("k"));
}

/// After `SENTINEL FAILOVER` the old primary takes writes for some seconds more.
#[test]
fn a_planned_failover_grants_twice_without_confirmation_and_once_with_it() {
    let deployment = start();
    let relays: Vec<_> = deployment.sentinels().iter().map(|it| Relay::to(it.port())).collect();
    let ports: Vec<_> = relays.iter().map(Relay::port).collect();
    let careless = Client::connect(&deployment.url_through(&ports, "replicas=0")).unwrap();
    let careful = deployment.client();
    let old = deployment.primary_of("k");
    // A client goes to the primary that it knew until a sentinel tells it of another.
    relays.iter().for_each(Relay::swallow);
    deployment.fail_over("k");
    let new = deployment.primary_of("k");
    let fresh = Client::builder(&new.url()).replicas(0).connect().unwrap();
    let _held = fresh.mutex_all(["a", "b"]).lock().unwrap();

    let second_holder = careless.mutex("a").try_lock().unwrap();
    assert!(second_holder.is_some() && old.pttl("a") > 0 && new.pttl("a") > 0);
    assert!(!matches!(careful.mutex("b").try_lock(), Ok(Some(_))));
    until("it finds the real holder", || matches!(careful.mutex("b").try_lock(), Ok(None)));
}

#[test]
fn locks_outlast_a_dead_replica() {
    let deployment = start();
    outlasts_a_dead_replica(&deployment, &deployment.servers()[1]);
}

#[test]
fn a_primary_that_is_cut_off_with_one_sentinel_keeps_no_lock() {
    let deployment = start();
    ends_without_sources(&deployment, || deployment.sentinels()[1..].iter().for_each(Admin::pause));
}

#[test]
fn a_replica_that_lacks_a_lock_grants_nothing_after_its_promotion_until_the_lease_has_ended() {
    let deployment = start();
    let (client, old_client) = (deployment.client(), deployment.client());
    deployment.cut_off(KEY);
    let held = client.mutex_all(["a", "b"]).ttl(LONG).lock().unwrap();
    let fence = held.fence().unwrap();
    // A holder that froze now would count on the lock until then.
    let trusted_until = Instant::now() + held.remaining();
    deployment.fail_over(KEY);
    assert_eq!(deployment.primary_of(KEY).pttl("a"), -2);

    let rivals = [(old_client, "a"), (deployment.client(), "b")].map(|(client, key)| {
        std::thread::spawn(move || {
            client.mutex(key).run(|next| Ok::<_, String>((Instant::now(), next.fence()?)))
        })
    });
    for rival in rivals {
        let (entered, next_fence) = rival.join().unwrap().unwrap();
        assert!(entered >= trusted_until, "two holders for {:?}", trusted_until - entered);
        assert!(next_fence > fence);
    }
    assert_kind(held.unlock(), ErrorKind::Lost);
}

#[test]
fn a_long_lock_that_is_released_on_the_deposed_primary_is_released_on_its_successor() {
    let deployment = start();
    let held = hold(&deployment.client());
    deployment.fail_over(KEY);
    let new = deployment.primary_of(KEY);
    held.unlock().unwrap();
    until("it is free there", || new.pttl(KEY) == -2);
}

#[test]
fn sentinels_that_are_not_in_the_url_are_sources_for_the_user_that_redis_recommends() {
    let deployment = start();
    let user = "ACL SETUSER app on >secret -@all +auth +hello +ping +role +sentinel|get-master-addr-by-name \
                +sentinel|master +sentinel|myid +sentinel|replicas +sentinel|sentinels";
    for sentinel in deployment.sentinels() {
        sentinel.run(&Vec::from_iter(user.split_whitespace()));
    }
    let url = deployment
        .url_through(&deployment.ports()[..1], "sentinel_user=app&sentinel_password=secret");
    let held = hold(&Client::connect(&url).unwrap());
    deployment.servers()[1].stop();
    until_left_out(&held);
}

#[test]
fn a_failover_that_is_stuck_on_a_frozen_replica_costs_no_lock() {
    let deployment = Deployment::start_stock(Topology::Sentinel, 1);
    let held = deployment.client().mutex(KEY).lock_owned().unwrap();
    deployment.servers()[1].pause();
    deployment.sentinels()[0].run(&["SENTINEL", "FAILOVER", Deployment::SERVICE]);
    assert!(!held.watch().wait_for(TRUSTED + TTL), "{:?}", held.check());
}

#[test]
fn a_frozen_replica_costs_no_lock_on_a_primary_that_takes_no_more_logins() {
    let deployment = start();
    let [primary, replica, _] = deployment.servers() else { unreachable!() };
    let user = ["ACL", "SETUSER", "app", "on", ">secret", "~*", "&*", "+@all"];
    deployment.servers().iter().for_each(|server| server.run(&user));
    let client = Client::connect(&deployment.url().replace("://", "://app:secret@")).unwrap();
    let held = client.mutex(KEY).ttl(TTL * 6).lock().unwrap();
    let failures = client.stats().failed_renewals;
    until("its connections are open", || client.stats().renewals > 1);
    primary.run(&["ACL", "SETUSER", "app", "resetpass", ">rotated"]);
    replica.pause();
    until("a renewal goes unconfirmed", || client.stats().failed_renewals > failures);
    assert!(!held.watch().wait_for(TTL * 8), "{:?}", held.check());
}

#[test]
fn a_replica_that_the_sentinels_do_not_list_is_missed_too() {
    let deployment = start();
    let hidden = &deployment.servers()[1];
    hidden.run(&["CONFIG", "SET", "replica-announced", "no"]);
    until("no sentinel lists it", || {
        deployment.sentinels().iter().all(|sentinel| {
            let listed: Vec<HashMap<String, String>> =
                sentinel.query(&["SENTINEL", "REPLICAS", Deployment::SERVICE]);
            listed.len() == 1
        })
    });
    hidden.stop();
    until("it has left", || {
        deployment.servers()[0].info("connected_slaves").as_deref() == Some("1")
    });
    assert!(hold(&deployment.client()).watch().lease_length() <= TRUSTED);
}

#[test]
fn a_replica_that_is_listed_twice_counts_once() {
    let deployment = start();
    let (sentinel, replica) = (&deployment.sentinels()[0], &deployment.servers()[1]);
    for setting in ["resolve-hostnames", "announce-hostnames"] {
        sentinel.run(&["SENTINEL", "CONFIG", "SET", setting, "yes"]);
    }
    replica.run(&["CONFIG", "SET", "replica-announce-ip", "localhost"]);
    replica.run(&["CLIENT", "KILL", "TYPE", "master"]);
    until("it is listed twice", || {
        let listed: Vec<HashMap<String, String>> =
            sentinel.query(&["SENTINEL", "REPLICAS", Deployment::SERVICE]);
        listed.iter().filter(|replica| !replica["runid"].is_empty()).count() == 3
    });
    assert_eq!(hold(&deployment.client()).watch().lease_length(), LONG);
}

/// The sentinels learn only some seconds later whom it follows, and can promote it at once then.
#[test]
fn a_deposed_primary_counts_as_soon_as_it_follows() {
    let deployment = start();
    let old = deployment.primary_of("k");
    deployment.fail_over("k");
    deployment.heal();
    let held = deployment.client().mutex(KEY).ttl(LONG).lock_owned().unwrap();
    assert_eq!(held.watch().lease_length(), LONG);
    old.pause();
    until_left_out(&held);
}

#[test]
fn a_dead_replica_is_left_out_only_on_the_word_of_a_majority() {
    let deployment = start();
    let client = deployment.client();
    let replicas = deployment.replicas_of(deployment.primary_of("k"));
    replicas[0].stop();
    client.mutex("k").lock().unwrap().unlock().unwrap();

    // As one sentinel sees a partition that leaves it alone with the primary.
    deployment.sentinels()[1..].iter().chain([replicas[1]]).for_each(kit::Server::stop);
    let error = client.mutex("k").try_lock_for(Duration::from_secs(5)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
}

#[test]
fn discovery_passes_silent_sentinels_and_has_its_own_login() {
    let deployment = start();
    let url = deployment.url();
    refused(&url.replace(Deployment::SERVICE, "other"), "no primary named \"other\"");
    refused(&deployment.sentinels()[0].url(), "redis+sentinel://");
    refused(
        &format!("redis+sentinel://127.0.0.1:{}/x", deployment.servers()[0].port()),
        "sentinel",
    );

    for (servers, user) in [(deployment.servers(), "data"), (deployment.sentinels(), "watch")] {
        let password = format!(">{user}-secret");
        servers
            .iter()
            .for_each(|it| it.run(&["ACL", "SETUSER", user, "on", &password, "~*", "&*", "+@all"]));
    }
    let url =
        url.replace("://", "://data:data-secret@") + "?sentinel_user=watch&sentinel_password=";
    refused(&format!("{url}wrong"), "sentinel_password");
    deployment.sentinels()[0].pause();
    let client = Client::connect(&format!("{url}watch-secret")).unwrap();
    client.mutex("k").lock().unwrap().unlock().unwrap();
}

//! Sentinel: locks survive failovers, and a deposed primary grants nothing.

use std::time::Duration;

use kit::{Admin, Deployment, Topology, until};
use redis_synchronized::{Client, ErrorKind};

use super::{refused, survives};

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
    let connect = |query| Client::connect(&deployment.url_with(query)).unwrap();
    let (careless, careful) = (connect("replicas=0"), connect(""));
    let old = deployment.primary_of("k");
    deployment.fail_over("k");
    let new = deployment.primary_of("k");
    let fresh = Client::builder(&new.url()).replicas(0).connect().unwrap();
    let _held = fresh.mutex_all(["a", "b"]).lock().unwrap();

    // A client's first request after the failover still goes to the primary that it knew.
    let second_holder = careless.mutex("a").try_lock().unwrap();
    assert!(second_holder.is_some() && old.pttl("a") > 0 && new.pttl("a") > 0);
    assert!(!matches!(careful.mutex("b").try_lock(), Ok(Some(_))));
    until("it finds the real holder", || matches!(careful.mutex("b").try_lock(), Ok(None)));
}

#[test]
fn a_primary_that_is_cut_off_from_its_replicas_grants_nothing() {
    let deployment = start();
    deployment.cut_off("k");
    let client = deployment.client();
    let error = client.mutex("k").try_lock_for(Duration::from_secs(3)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    deployment.primary_of("k").run(&["ACL", "SETUSER", "default", "+psync"]);
    client.mutex("k").lock().unwrap().unlock().unwrap();
}

/// The sentinels learn only some seconds later whom it follows, and can promote it at once then.
#[test]
fn a_deposed_primary_counts_as_soon_as_it_follows() {
    let deployment = start();
    let old = deployment.primary_of("k");
    deployment.fail_over("k");
    deployment.heal();
    let client = deployment.client();
    old.pause();
    assert_eq!(client.mutex("k").try_lock().unwrap_err().kind(), ErrorKind::Unavailable);
}

#[test]
fn a_dead_replica_stops_counting_only_on_the_word_of_a_majority() {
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

//! Sentinels that are stuck, reset or cut off: whose word proves the primary, and ends a pause.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use kit::{Admin, Deployment, Fault, Network, Relay, Server, Topology, until};
use redis_synchronized::{Client, ErrorKind};

use super::{TRUSTED, ends_without_sources, until_left_out};
use crate::support::*;

const SERVICE: &str = Deployment::SERVICE;

type Fields = HashMap<String, String>;

fn primary_field(sentinel: &Server, field: &str) -> String {
    sentinel.query::<Fields>(&["SENTINEL", "MASTER", SERVICE]).remove(field).unwrap_or_default()
}

#[test]
fn a_failover_that_is_stuck_on_a_loading_replica_costs_no_lock() {
    let deployment = Deployment::start_stock(Topology::Sentinel, 1);
    let [primary, replica] = deployment.servers() else { unreachable!() };
    // Redis 6.2 cannot be made to answer often during a load that is slowed down.
    if replica.info("redis_version").unwrap().starts_with("6.") {
        return;
    }
    replica.run(&["CONFIG", "SET", "loading-process-events-interval-bytes", "1024"]);
    primary.run(&["CONFIG", "SET", "rdbcompression", "no"]);
    primary.run(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
    let held = deployment.client().mutex(KEY).lock_owned().unwrap();

    // It misses more than the backlog holds, and so must load everything, which outlasts the test.
    deployment.cut_off(KEY);
    replica.run(&["CONFIG", "SET", "key-load-delay", "1000"]);
    primary.run(&["CONFIG", "SET", "repl-backlog-size", "16384"]);
    let fill = "for i = 1, 30000 do redis.call('SET', i, string.rep('x', 100)) end";
    primary.run(&["EVAL", fill, "0"]);
    deployment.mend_replica(replica);
    until("it loads", || replica.info("loading").as_deref() == Some("1"));
    let leader = &deployment.sentinels()[0];
    leader.run(&["SENTINEL", "FAILOVER", SERVICE]);

    assert!(!held.watch().wait_for(TRUSTED + TTL), "{:?}", held.check());
    assert_eq!(primary_field(leader, "failover-state"), "wait_promotion");
}

#[test]
fn a_sentinel_that_is_reset_while_it_is_cut_off_with_the_primary_is_no_majority() {
    let deployment = Deployment::start(Topology::Sentinel);
    let [alone, others @ ..] = deployment.sentinels() else { unreachable!() };
    let knows_one = Client::connect(&deployment.url_through(&[alone.port()], "")).unwrap();
    ends_without_sources(&deployment, || {
        others.iter().for_each(Server::stop);
        alone.run(&["SENTINEL", "RESET", SERVICE]);
    });

    assert_eq!(primary_field(alone, "num-other-sentinels"), "0");
    assert_eq!(primary_field(alone, "num-slaves"), "0");
    for client in [knows_one, deployment.client()] {
        assert_kind(client.mutex("new").try_lock_for(TTL * 2), ErrorKind::Unavailable);
    }
}

#[test]
fn a_reset_of_every_sentinel_forgets_a_dead_replica_and_a_dead_sentinel() {
    let deployment = Deployment::start(Topology::Sentinel);
    let [living @ .., dead] = deployment.sentinels() else { unreachable!() };
    let held = hold(&deployment.client());
    dead.stop();
    deployment.servers()[1].stop();
    until_left_out(&held);

    for sentinel in living {
        sentinel.run(&["SENTINEL", "RESET", SERVICE]);
        until("it has found the others", || {
            ["num-slaves", "num-other-sentinels"].map(|it| primary_field(sentinel, it)) == ["1"; 2]
        });
    }
    until("it is trusted in full", || held.check().is_ok_and(|()| held.remaining() > TRUSTED));
    held.unlock().unwrap();
    let client = deployment.client();
    until("a new client trusts in full", || hold(&client).watch().lease_length() == LONG);
}

#[test]
fn the_pause_after_a_promotion_that_one_sentinel_made_long_ago_counts_from_the_majority() {
    let deployment = Deployment::start(Topology::Sentinel);
    let network = Network::prepare(&deployment);
    let [old, replicas @ ..] = deployment.servers() else { unreachable!() };
    let [leader, second, third] = deployment.sentinels() else { unreachable!() };
    for sentinel in deployment.sentinels() {
        sentinel.run(&["SENTINEL", "SET", SERVICE, "down-after-milliseconds", "10000"]);
    }
    deployment.cut_off(KEY);
    network.split(&deployment, &[leader.port(), replicas[0].port(), replicas[1].port()]);
    deployment.fail_over(KEY);
    // By the leader's word alone, the pause is then over.
    thread::sleep(Duration::from_secs(12));
    assert_eq!(primary_field(second, "port"), old.port().to_string());

    // The holder is on the side of the old primary, which the majority still names.
    let relays = [second, third, leader].map(|sentinel| Relay::to(sentinel.port()));
    relays[2].always(|_| true, Fault::CutBefore);
    let url = deployment.url_through(&relays.each_ref().map(Relay::port), "");
    let keys = ["early:k", "fixed:k", "late:k", "cut-off:k", "cut-off:next"];
    let held = Client::connect(&url).unwrap().mutex_all(keys).ttl(LONG).lock().unwrap();
    // Only rivals with the same prefix share a note of when the pause ends.
    let enter = |url: String, key| {
        let mutex = Client::connect(&url).unwrap().mutex(key);
        (url, thread::spawn(move || mutex.lock().map(|_| Instant::now())))
    };
    let early = enter(deployment.url_with("prefix=early:"), "k");
    let fixed = enter(deployment.url_with("prefix=fixed:&replicas=1"), "k");
    // A rival that reaches the leader alone never sees the sentinels disagree.
    let to_leader = [leader, second, third].map(|sentinel| Relay::to(sentinel.port()));
    for relay in &to_leader[1..] {
        relay.always(|_| true, Fault::CutBefore);
    }
    let cut_off = deployment.url_through(&to_leader.each_ref().map(Relay::port), "prefix=cut-off:");
    // A holder that froze now would count on the lock until then.
    let trusted_until = Instant::now() + held.remaining();
    network.rejoin(&deployment);
    until("the leader has found the old primary", || {
        let seen: Vec<Fields> = leader.query(&["SENTINEL", "REPLICAS", SERVICE]);
        seen.iter().any(|server| server["role-reported"] == "master")
    });
    // Once the old primary follows, a grant needs no primary proof.
    deployment.mend();
    let late = enter(deployment.url_with("prefix=late:"), "k");
    let [first, next] = ["k", "next"].map(|key| enter(cut_off.clone(), key));

    for (rival, thread) in [early, fixed, late, first, next] {
        let entered = thread.join().unwrap().unwrap();
        let overlap = trusted_until.saturating_duration_since(entered);
        assert!(overlap.is_zero(), "{rival} was a second holder for {overlap:?}");
    }
    // The pause is made once, and not by each new client.
    assert!(Client::connect(&cut_off).unwrap().mutex("free").try_lock().unwrap().is_some());
}

//! Cluster: elections that a replica wins without a lock.

use std::time::{Duration, Instant};

use kit::{Admin, Deployment, Network, Server, Topology, until};

use super::{ends_without_sources, until_left_out};
use crate::support::*;

const NODE_TIMEOUT: Duration = Duration::from_secs(5);

fn start() -> Deployment {
    let millis = NODE_TIMEOUT.as_millis().to_string();
    Deployment::start_with(Topology::Cluster, &["--cluster-node-timeout", &millis])
}

fn id(node: &Server) -> String {
    node.query(&["CLUSTER", "MYID"])
}

/// The flags that `observer` has for `node`, such as `master,fail?`.
fn flags(observer: &Server, node: &Server) -> String {
    field(observer, node, 2)
}

/// One field of the line for `node` in the `CLUSTER NODES` of `observer`.
fn field(observer: &Server, node: &Server, index: usize) -> String {
    let (nodes, id) = (observer.query::<String>(&["CLUSTER", "NODES"]), id(node));
    let line = nodes.lines().find(|line| line.starts_with(&id)).unwrap();
    line.split(' ').nth(index).unwrap().to_owned()
}

fn other_primaries<'a>(deployment: &'a Deployment, primary: &Server) -> Vec<&'a Server> {
    deployment.primaries().into_iter().filter(|other| other.port() != primary.port()).collect()
}

#[test]
fn a_lease_ends_before_a_replica_that_came_from_another_primary_is_elected() {
    let deployment = start();
    let primary = deployment.primary_of(KEY);
    let moved = deployment.replicas_of(other_primaries(&deployment, primary)[0])[0];
    deployment.replicas_of(primary)[0].run(&[
        "CONFIG",
        "SET",
        "cluster-replica-no-failover",
        "yes",
    ]);
    let held = hold(&deployment.client());
    until("it is trusted in full", || held.remaining() > NODE_TIMEOUT);

    // The replica that has the lock stays in step, and the new one never syncs.
    primary.run(&["ACL", "SETUSER", "default", "-psync", "-sync"]);
    moved.run(&["CLUSTER", "REPLICATE", &id(primary)]);
    until_left_out(&held);
    for voter in other_primaries(&deployment, primary) {
        until("the voter knows of the move", || {
            voter.query::<Vec<String>>(&["CLUSTER", "REPLICAS", &id(primary)]).len() == 2
        });
    }
    primary.stop();
    // A holder that froze now would count on the lock until then.
    let trusted_until = Instant::now() + held.remaining();

    until("it is elected", || moved.is_primary());
    let _next = moved.client().mutex(KEY).lock().unwrap();
    let overlap = trusted_until.saturating_duration_since(Instant::now());
    assert!(overlap.is_zero(), "two holders for {overlap:?}");
}

#[test]
fn a_primary_that_its_peers_cannot_reach_keeps_no_lock_though_the_holder_reaches_all() {
    let deployment =
        Deployment::start_with(Topology::Cluster, &["--cluster-node-timeout", "60000"]);
    let network = Network::prepare(&deployment);
    let (primary, mut links) = (deployment.primary_of(KEY), Vec::new());
    ends_without_sources(&deployment, || {
        let peers = other_primaries(&deployment, primary).into_iter();
        links.extend(peers.map(|peer| network.stall(&deployment, primary, peer)));
        let is_pinged = |peer: &&Server| field(peer, primary, 4) != "0";
        until("its peers wait for it", || {
            other_primaries(&deployment, primary).iter().all(is_pinged)
        });
    });
}

/// A node counts a failure report for twice the node timeout, and a primary votes on that node's
/// verdict even while it can reach the one that is said to have failed.
#[test]
fn a_holder_is_told_when_its_source_votes_on_a_stale_failure_report() {
    let deployment = start();
    let network = Network::prepare(&deployment);
    let primary = deployment.primary_of(KEY);
    let replica = deployment.replicas_of(primary)[0];
    let [source, other] = other_primaries(&deployment, primary)[..] else { unreachable!() };
    deployment.cut_off(KEY);
    let _replica_link = network.stall(&deployment, primary, replica);
    until("the replica suspects it", || flags(replica, primary) == "master,fail?");
    let source_link = network.stall(&deployment, primary, source);
    until("the source has reported it", || {
        replica.query::<u32>(&["CLUSTER", "COUNT-FAILURE-REPORTS", &id(primary)]) == 1
    });

    // The source finds the primary again, and the replica does not hear of that.
    let retraction = network.stall(&deployment, source, replica);
    drop(source_link);
    let other_link = network.stall(&deployment, primary, other);
    until("the source has found it", || flags(source, primary) == "master");
    let held = hold(&primary.client());
    let fence = held.fence().unwrap();
    until("the replica has a majority of reports", || flags(replica, primary) == "master,fail");
    assert_eq!(flags(source, primary), "master");
    held.check().unwrap();
    drop((retraction, other_link));

    until("it is elected", || replica.is_primary());
    assert!(held.remaining() < NODE_TIMEOUT && held.watch().wait_for(NODE_TIMEOUT));
    assert!(replica.client().mutex(KEY).lock().unwrap().fence().unwrap() > fence);
}

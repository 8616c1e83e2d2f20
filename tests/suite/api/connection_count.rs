//! A client is frugal with connections, of which a small hosted plan allows 30.

use std::thread;
use std::time::Duration;

use kit::{Admin, Deployment, Fault, Relay, Server, Topology, until};
use redis_synchronized::Client;

use crate::support::*;

const MOST: usize = 4;

/// Has a client at `url` hold one lock and wait for another, which `theirs` holds, during `check`.
fn while_holding_and_waiting(url: &str, theirs: &Client, check: impl FnOnce(&Client)) {
    let client = Client::connect(url).unwrap();
    let held = client.mutex(format!("{{{KEY}}}held")).ttl(TTL * 3).lock().unwrap();
    let taken = hold(theirs);
    let waiter = wait_for(client.mutex(KEY));
    until("it is renewed", || client.stats().renewals > 1);
    check(&client);
    held.unlock().unwrap();
    taken.unlock().unwrap();
    outcome(waiter).unwrap().unlock().unwrap();
}

/// The connections of the user `app` that are open on `server`.
fn connections(server: &Server) -> Vec<String> {
    let list: String = server.query(&["CLIENT", "LIST"]);
    list.lines().filter(|line| line.contains(" user=app ")).map(str::to_owned).collect()
}

fn open(server: &Server) -> usize {
    connections(server).len()
}

#[track_caller]
fn assert_few(server: &Server) {
    let open = connections(server);
    assert!(open.len() <= MOST, "{open:#?}");
}

fn add_user(deployment: &Deployment) {
    for server in deployment.servers() {
        server.run(&["ACL", "SETUSER", "app", "on", ">pw", "~*", "&*", "+@all"]);
    }
}

fn shrinks_after_a_burst(topology: Topology) {
    let deployment = Deployment::start(topology);
    add_user(&deployment);
    let primary = deployment.primary_of(KEY);
    let relay = Relay::opaque(primary.port());
    let url = deployment.url_through(&[relay.port()], "user=app&pass=pw");
    while_holding_and_waiting(&url, &deployment.client(), |client| {
        relay.delay(ms(40));
        until("the client is busy", || {
            thread::scope(|scope| {
                for index in 0..16 {
                    scope.spawn(move || client.mutex(index.to_string()).lock().map(drop).unwrap());
                }
            });
            open(primary) > MOST + 1
        });
        relay.heal();
        until("it has shrunk", || open(primary) <= MOST);
    });
}

#[test]
fn a_burst_leaves_few_connections_behind() {
    shrinks_after_a_burst(Topology::Single);
}

#[test]
fn a_burst_leaves_few_connections_behind_with_replicas() {
    shrinks_after_a_burst(Topology::Replicated);
}

fn never_needs_more(topology: Topology, host: &str) {
    let deployment = Deployment::start(topology);
    add_user(&deployment);
    let primary = deployment.primary_of(KEY);
    let url = deployment.url_with("user=app&pass=pw").replace("127.0.0.1", host);
    while_holding_and_waiting(&url, &deployment.client(), |_| {
        until("it has settled", || open(primary) <= MOST);
        throughout(Duration::from_secs(8), || assert_few(primary));
    });
}

#[test]
fn a_client_that_holds_and_waits_has_four_connections_at_most() {
    thread::scope(|scope| {
        for topology in [Topology::Single, Topology::Replicated, Topology::Sentinel] {
            scope.spawn(move || never_needs_more(topology, "127.0.0.1"));
        }
    });
}

#[test]
fn the_name_of_a_cluster_node_costs_no_connection_beside_those_to_its_address() {
    never_needs_more(Topology::Cluster, "localhost");
}

/// That connection is brief. Here its `INFO` is held up, so that it can be counted.
#[test]
fn the_check_of_a_plain_url_is_one_of_the_four() {
    let deployment = Deployment::start(Topology::Replicated);
    add_user(&deployment);
    let primary = deployment.primary_of(KEY);
    let relay = Relay::to(primary.port());
    let url = deployment.url_through(&[relay.port()], "user=app&pass=pw");
    while_holding_and_waiting(&url, &deployment.client(), |_| {
        until_subscribed(primary, 1);
        until("it has settled", || open(primary) == MOST);
        let check = relay.once(|request| request.words == ["INFO"], Fault::HoldReply);
        check.wait_answered();
        assert_few(primary);
        check.lift();
    });
}

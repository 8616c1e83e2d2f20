//! What is particular to a hosted service, on its stand-in. The contract runs on each as well.

use kit::{Admin, Fault, Relay, Server, Service, StandIn, until};
use redis_synchronized::{Client, ErrorKind};

use super::{TRUSTED, refused};
use crate::support::*;

#[test]
fn a_listed_replica_without_wait_is_an_error_that_names_the_setting() {
    let stand_in = StandIn::start(Service::ElastiCacheServerless);
    let client = Client::connect(&stand_in.url()).unwrap();
    assert_fails(outcome(wait_for(client.mutex(KEY))), ErrorKind::Config, "replicas=0");
    assert_free(&connect(&stand_in.url(), "replicas=0"));
}

#[test]
fn a_hidden_replica_confirms_each_grant_and_is_left_out_while_it_is_away() {
    let stand_in = StandIn::start(Service::AzureCache);
    let replica = &stand_in.deployment().servers()[1];
    let client = Client::connect(&stand_in.url()).unwrap();
    let guard = hold(&client);
    assert!(replica.keys().iter().any(|key| key.starts_with(&format!("{KEY}:~record:"))));
    replica.stop();
    until("the lease rests on a primary proof", || guard.watch().lease_length() <= TRUSTED);
    client.mutex("other").wait(PROMPTLY).lock().unwrap().unlock().unwrap();
    guard.unlock().unwrap();
}

/// A relay whose server has only these lines in its `INFO`.
macro_rules! showing {
    ($server:expr, $lines:literal) => {{
        let relay = Relay::to($server.port());
        relay.always(|it| it.is("INFO"), Fault::instead(&["ECHO", $lines]));
        relay
    }};
}

#[test]
fn a_server_that_shows_no_policy_is_refused_and_gets_records_if_it_is_allowed() {
    let server = Server::start();
    let relay = showing!(server, "role:master\nconnected_slaves:0");
    refused(&relay.url(), "allow_eviction=true");
    let _guard = hold(&connect(&relay.url(), "allow_eviction=true"));
    server.run(&["DEL", KEY]);
    assert_taken(&server.client());
}

#[test]
fn a_server_that_shows_no_replicas_and_has_no_wait_is_refused_until_that_is_accepted() {
    let server = Server::start();
    let relay = showing!(server, "maxmemory_policy:noeviction");
    assert_free(&connect(&relay.url(), ""));
    relay.always(|it| it.is("WAIT"), Fault::Error("ERR unknown command 'WAIT'"));
    refused(&relay.url(), "replicas=0");
    assert_free(&connect(&relay.url(), "replicas=0"));
}

//! The faults and failovers of the kit really happen, so the tests that rely on them test something.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use kit::{Admin, Deployment, Fault, Relay, Request, Server, Topology, WAIT_LIMIT, Worker, until};

use crate::support::*;

/// Sends `INCR` for each one-letter key in one write.
fn increment(relay: &Relay, keys: &str) -> BufReader<TcpStream> {
    let mut stream = TcpStream::connect(("127.0.0.1", relay.port())).unwrap();
    stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
    let request = |key| format!("*2\r\n$4\r\nINCR\r\n$1\r\n{key}\r\n");
    let pipeline: String = keys.chars().map(request).collect();
    stream.write_all(pipeline.as_bytes()).unwrap();
    BufReader::new(stream)
}

#[test]
fn the_relay_puts_an_error_in_its_place_in_a_pipeline() {
    let server = Server::start();
    let relay = Relay::to(server.port());
    relay.once(|request| request.has("b"), Fault::Error("BUSY now"));
    let replies = increment(&relay, "aba").lines().take(3);
    let replies: Vec<_> = replies.map(Result::unwrap).collect();
    assert_eq!(replies, [":1", "-BUSY now", ":2"]);
    assert_eq!(server.keys(), ["a"]);
    assert_eq!((relay.requests().len(), relay.connections()), (3, 1));
}

#[test]
fn the_relay_cuts_before_or_after_the_nth_request() {
    for (fault, ran) in [(Fault::CutBefore, 1), (Fault::CutAfter, 2)] {
        let server = Server::start();
        let relay = Relay::to(server.port());
        relay.nth(2, fault);
        let mut replies = String::new();
        increment(&relay, "abc").read_to_string(&mut replies).unwrap();
        assert_eq!((&*replies, server.keys().len()), (":1\r\n", ran));
    }
}

#[test]
fn a_held_request_arrives_after_its_client_has_gone() {
    let server = Server::start();
    let relay = Relay::to(server.port());
    let trap = relay.nth(1, Fault::HoldRequest);
    drop(increment(&relay, "a"));
    trap.wait();
    assert!(server.keys().is_empty());
    trap.lift();
    trap.wait_answered();
    assert_eq!(server.keys(), ["a"]);
    until("the connection is gone", || relay.open_connections() == 0);
}

#[test]
fn a_failover_after_a_cut_loses_what_was_not_replicated() {
    for topology in [Topology::Sentinel, Topology::Cluster] {
        let deployment = Deployment::start(topology);
        deployment.cut_off("key");
        deployment.primary_of("key").run(&["SET", "key", "value"]);
        deployment.fail_over("key");
        deployment.heal();
        assert_eq!(deployment.primary_of("key").pttl("key"), -2);
    }
}

#[test]
fn a_slot_moves_with_its_keys() {
    let cluster = Deployment::start(Topology::ClusterWithoutReplicas);
    cluster.primary_of("key").run(&["SET", "key", "value"]);
    let slot = cluster.move_slot("key");
    let to = slot.to;
    slot.finish();
    assert_eq!(to.query::<String>(&["GET", "key"]), "value");
}

#[test]
fn a_worker_locks_on_command() {
    let server = Server::start();
    let (first, second) = (Worker::start(&server.url()), Worker::start(&server.url()));
    first.ok("lock key mode=read ttl=30s");
    assert_eq!(second.ask("try key"), "busy");
    assert!(second.ask("lock key other wait=1ms").starts_with("Busy: "));
    first.ok("unlock");
    second.ok("try key");
}

/// A trap or a count that matches nothing could let its test pass without testing anything.
#[test]
fn each_kind_of_request_is_recognised() {
    let fixture = Fixture::start();
    let hint = "does support/script.rs still find the library's scripts?";
    let assert_sent = |kind: fn(&Request) -> bool, other: fn(&Request) -> bool| {
        let requests = fixture.relay.take_requests();
        assert!(requests.iter().any(kind) && !requests.iter().any(other), "{hint} {requests:?}");
    };
    let guard = hold(&fixture.ours);
    assert_sent(is::take, is::release);
    guard.unlock().unwrap();
    assert_sent(is::release, is::take);

    let guard = fixture.ours.mutex(KEY).ttl(TTL * 3).lock().unwrap();
    until("it is renewed", || fixture.ours.stats().renewals > 0);
    assert_sent(is::renewal, is::release);
    assert!(!guard.wait_for(ms(0)).unwrap());
    assert_sent(is::wake, is::release);
    guard.unlock().unwrap();
    assert_sent(is::release, is::take);

    let held = hold(&fixture.theirs);
    let waiter = wait_for(fixture.ours.mutex(KEY).ttl(LONG));
    until_queued(&fixture.theirs, 1);
    assert_sent(is::join, is::release);
    until("it polls", || fixture.count(is::poll) > 0);
    held.unlock().unwrap();

    // The release falls back on the script for one key, which frees the lock unless it is trapped.
    fixture.relay.always(is::release, Fault::Error("BUSY not now"));
    outcome(waiter).unwrap().unlock().unwrap();
    assert_sent(is::single_key_release, is::renewal);
    assert_taken(&fixture.theirs);
}

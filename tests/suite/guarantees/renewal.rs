//! A live holder keeps its lock, and a dead one frees it.

use kit::{Admin, Fault, Request, Server, Worker, until};

use crate::support::*;

#[test]
fn a_body_five_times_longer_than_its_ttl_keeps_the_lock() {
    let server = Server::start();
    let (holder, rival) = (Worker::start(&server.url()), server.client());
    holder.ok(&format!("lock {KEY} ttl=1"));
    throughout(TTL * 5, || {
        assert_taken(&rival);
        assert!(server.pttl(KEY) <= 1000);
    });
    holder.ok("unlock");
}

#[test]
fn a_killed_holder_frees_the_lock_within_its_ttl() {
    let server = Server::start();
    let (holder, client) = (Worker::start(&server.url()), server.client());
    holder.ok(&format!("lock {KEY} ttl=1"));
    let waiter = wait_for(client.mutex(KEY));
    until_queued(&client, 1);
    holder.kill();
    within(TTL + SLACK, || drop(outcome(waiter).unwrap()));
}

#[test]
fn a_short_outage_is_no_loss() {
    let faults = [
        Fault::CutBefore,
        Fault::DropReply,
        Fault::Error("BUSY Redis is busy running a script"),
        Fault::Error("LOADING Redis is loading the dataset in memory"),
    ];
    let holders = faults.map(|fault| {
        let fixture = Fixture::start();
        let guard = fixture.ours.mutex(KEY).ttl(TTL * 3).lock().unwrap();
        let trap = fixture.relay.always(Request::is_script, fault);
        (guard, trap, fixture)
    });
    let all_hold = || holders.iter().for_each(|(guard, ..)| guard.check().unwrap());
    // The worst time for it: from the moment that a renewal is due.
    holders[0].1.wait();
    throughout(ms(1200), all_hold);
    holders.iter().for_each(|(_, trap, _)| trap.lift());
    throughout(ms(7800), all_hold);
    for (guard, _, fixture) in holders {
        guard.unlock().unwrap();
        let stats = fixture.ours.stats();
        assert!(stats.failed_renewals > 0 && stats.lost == 0, "{stats:?}");
    }
}

#[test]
fn two_broken_keys_among_a_thousand_harm_no_other() {
    let server = Server::start();
    let client = server.client();
    let lock = |index| client.mutex(format!("lock:{index}")).ttl(TTL).lock().unwrap();
    let mut guards: Vec<_> = (0..1000).map(lock).collect();
    server.run(&["DEL", "lock:500", "lock:501"]);
    server.run(&["HSET", "lock:501", "field", "value"]);
    let broken: Vec<_> = guards.drain(500..502).collect();

    throughout(TTL * 5, || assert!(client.stats().lost <= 2));
    for guard in broken {
        assert_lost(guard.unlock(), LossCause::KeyGone);
    }
    guards.into_iter().for_each(|guard| guard.unlock().unwrap());
    assert_eq!(server.keys(), ["lock:501"]);
    assert_eq!(server.pttl("lock:501"), -1);
}

#[test]
fn a_renewal_that_arrives_after_the_release_changes_nothing() {
    let fixture = Fixture::start();
    let guard = fixture.ours.mutex(KEY).ttl(TTL * 3).lock().unwrap();
    until("its script is cached", || fixture.ours.stats().renewals > 0);
    let trap = fixture.relay.once(is::renewal, Fault::HoldRequest);
    trap.wait();
    guard.unlock().unwrap();
    trap.lift();
    trap.wait_answered();
    throughout(ms(200), || {
        assert_eq!((token(&fixture.server), fixture.ours.stats().lost), (None, 0));
    });
}

#[test]
fn a_guard_is_renewed_after_its_client_has_gone() {
    let server = Server::start();
    let guard = server.client().mutex(KEY).ttl(TTL).lock().unwrap();
    assert!(!guard.watch().wait_for(TTL * 2));
    guard.unlock().unwrap();
}

#[test]
fn a_short_lease_is_renewed_beside_a_long_one_taken_earlier() {
    let server = Server::start();
    let client = server.client();
    let _long = hold(&client);
    let short = client.mutex("lock:short").ttl(TTL).lock().unwrap();
    assert!(!short.watch().wait_for(TTL * 2));
}

#[test]
fn a_lease_is_renewed_while_another_renewal_hangs() {
    let fixture = Fixture::start();
    let client = connect(&fixture.relay.url(), "timeout=1h");
    // The first renewal hangs until its lease ends, which is 6 s later and past the other's end.
    let trap = fixture.relay.once(is::renewal, Fault::DropRequest);
    let _long = client.mutex("long").ttl(TTL * 9).lock().unwrap();
    trap.wait();
    let short = client.mutex(KEY).ttl(TTL * 2).lock().unwrap();
    assert!(!short.watch().wait_for(TTL * 3), "it was lost");
}

#[test]
fn a_second_renewal_does_not_go_on_an_old_connection() {
    let fixture = Fixture::start();
    let client = connect(&fixture.relay.url(), "");
    let guard = client.mutex(KEY).ttl(TTL * 2).lock().unwrap();
    // A slow spell opens all of the renewer's connections.
    let slow = fixture.relay.always(is::renewal, Fault::HoldReply);
    until("three are under way", || slow.hits() == 3);
    slow.lift();
    until("all are answered", || client.stats().renewals >= 3);
    // A gateway forgets the connections that it has. New ones work.
    let known = fixture.relay.connections();
    fixture.relay.always(move |it| it.connection < known, Fault::DropRequest);
    guard.watch().wait_for(TTL * 3);
    let dialled = fixture.relay.connections() - known;
    assert!(guard.is_held(), "lost, after {dialled} new connections");
}

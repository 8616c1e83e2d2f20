//! A latch opens when enough distinct names have counted it down, and no sooner.

use std::thread::{self, JoinHandle};

use kit::{Admin, CacheLoad, Fault, Server, until};
use redis_synchronized::ErrorKind::{Broken, Busy, Cancelled, Unavailable, Usage};
use redis_synchronized::{Cancel, Client, Error, Latch};

use crate::support::*;

fn wait_elsewhere(latch: &Latch) -> JoinHandle<Result<(), Error>> {
    let latch = latch.clone();
    thread::spawn(move || latch.wait())
}

#[test]
fn a_name_counts_once_and_an_open_latch_stays_open() {
    let (server, client) = server_and_client();
    let latch = client.latch(KEY, 2);
    assert_eq!((latch.count(), server.keys().len()), (Ok(2), 0));
    assert_eq!(["east", "east"].map(|name| latch.count_down(name)), [Ok(1), Ok(1)]);
    for limit in [ms(0), ms(50)] {
        assert_fails(latch.wait_for(limit), Busy, "1 to go");
    }
    assert_eq!(client.status(KEY).unwrap().sleeping, 0);
    assert_eq!(["west", "north"].map(|name| latch.count_down(name)), [Ok(0), Ok(0)]);
    assert_eq!((latch.wait_for(ms(0)), latch.count()), (Ok(()), Ok(0)));
    assert_every_key_expires(&server);
}

#[test]
fn a_count_whose_reply_is_lost_counts_once() {
    let fixture = Fixture::start();
    fixture.theirs.latch(KEY, 3).count_down("east").unwrap();
    let trap = fixture.relay.once(is::latch, Fault::CutAfter);
    assert_eq!((fixture.ours.latch(KEY, 3).count_down("west"), trap.hits()), (Ok(1), 1));
}

#[test]
fn a_crowd_leaves_it_and_nothing_of_the_wait_stays() {
    let (server, client) = server_and_client();
    let latch = client.latch(KEY, 1);
    let crowd = Vec::from_iter((0..CROWD).map(|_| wait_elsewhere(&latch)));
    until_sleeping(&client, CROWD);
    latch.count_down("last").unwrap();
    crowd.into_iter().for_each(|waiter| outcome(waiter).unwrap());
    assert_eq!(server.keys().len(), 3, "more than it, its names and its id: {:?}", server.keys());
}

#[test]
fn it_expires_after_its_last_use() {
    let (server, client) = server_and_client();
    let latch = client.latch(KEY, 2).keep(ms(50));
    assert_eq!(latch.count_down("east"), Ok(1));
    until("it expires", || server.keys().is_empty());
    assert_eq!(latch.count_down("west"), Ok(1));
}

#[test]
fn a_waiter_is_told_when_counts_that_it_has_seen_are_lost() {
    let (_server, client) = server_and_client();
    let latch = client.latch(KEY, 2);
    latch.count_down("east").unwrap();
    let waiter = wait_elsewhere(&latch);
    until_sleeping(&client, 1);
    assert!(client.force_unlock(&client.status(KEY).unwrap()).unwrap());
    assert_fails(outcome(waiter), Broken, "lost counts");
}

#[test]
fn a_waiter_is_told_of_lost_counts_though_as_many_have_come_before_its_next_poll() {
    let fixture = Fixture::start();
    let latch = fixture.theirs.latch(KEY, 2);
    latch.count_down("east").unwrap();
    let waiter = wait_elsewhere(&fixture.ours.latch(KEY, 2));
    until_sleeping(&fixture.theirs, 1);
    // Redis lists the waiter before that has had the reply, which is what tells it of this latch.
    fixture.relay.take_requests();
    kit::until("it polls", || fixture.count(is::latch) > 0);
    fixture.relay.block();
    fixture.relay.cut_all();
    fixture.server.run(&["FLUSHALL"]);
    assert_eq!(latch.count_down("west"), Ok(1));
    fixture.relay.unblock();
    assert_fails(outcome(waiter), Broken, "lost counts");
}

#[test]
fn an_open_latch_lasts_for_half_a_day_and_no_use_prolongs_it() {
    let (server, client) = server_and_client();
    let (latch, hours) =
        (client.latch(KEY, 2), |key: &str| (server.pttl(key) + 60_000) / 3_600_000);
    latch.count_down("east").unwrap();
    assert_eq!(hours(KEY), 24);
    latch.count_down("west").unwrap();
    assert_eq!(Vec::from_iter(server.keys().iter().map(|key| hours(key))), [12; 3]);

    let brief = client.latch("brief", 2).keep(TTL);
    assert_eq!(["east", "west"].map(|name| brief.count_down(name)), [Ok(1), Ok(0)]);
    until("it starts anew", || brief.count_down("east") == Ok(1));
}

#[test]
fn a_latch_of_zero_is_open() {
    let (_server, client) = server_and_client();
    let latch = client.latch(KEY, 0);
    assert_eq!((latch.count(), latch.wait(), latch.count_down("east")), (Ok(0), Ok(()), Ok(0)));
}

#[test]
fn a_name_does_not_count_twice_when_redis_has_lost_only_the_names() {
    let (server, client) = server_and_client();
    let latch = client.latch(KEY, 2);
    latch.count_down("east").unwrap();
    let [_, names, _] = &server.keys()[..] else { panic!("a latch has three keys") };
    server.run(&["DEL", names]);
    assert_eq!(latch.count_down("east"), Ok(1));
}

#[test]
fn a_forced_unlock_leaves_none_of_its_names_behind() {
    for server in [Server::start(), Server::start_with(CacheLoad::server_args("volatile-lru"))] {
        let client = server.client();
        client.latch(KEY, 2).count_down("east").unwrap();
        assert!(client.force_unlock(&client.status(KEY).unwrap()).unwrap());
        assert_eq!(server.keys(), [""; 0]);
    }
}

#[test]
fn it_is_not_open_until_the_replicas_have_the_last_count() {
    let (deployment, client) = replicated_and_client();
    let latch = client.latch(KEY, 1);
    assert_fails(latch.wait_for(ms(0)), Busy, "1 to go");
    let hasty = Client::connect(&deployment.url_with("replicas=2&max_outage=100ms")).unwrap();
    deployment.servers()[1].pause();
    assert_fails(hasty.latch(KEY, 1).count_down("last"), Unavailable, "replicas");
    assert_eq!(latch.count(), Ok(0));
    assert_fails(latch.wait_for(ms(0)), Unavailable, "replicas");
}

#[test]
fn a_cancellation_or_a_shutdown_ends_a_wait_and_stops_no_count() {
    let (_server, client) = server_and_client();
    let cancel = Cancel::new();
    let (cancellable, latch) = (client.latch(KEY, 3).cancel(&cancel), client.latch(KEY, 3));
    let [first, second] = [&cancellable, &latch].map(wait_elsewhere);
    until_sleeping(&client, 2);
    cancel.cancel();
    assert_eq!(outcome(first).unwrap_err().kind(), Cancelled);
    assert_eq!(cancellable.count_down("east"), Ok(2));
    assert!(client.shutdown(PROMPTLY));
    assert_eq!(outcome(second).unwrap_err().kind(), Cancelled);
    assert_eq!(latch.count_down("west"), Ok(1));
}

#[test]
fn a_client_that_is_shut_down_before_it_has_connected_still_counts() {
    let server = Server::start();
    let client = Client::builder(&server.url()).connect_lazy().unwrap();
    assert!(client.shutdown(PROMPTLY));
    assert_eq!(client.latch(KEY, 3).count_down("east"), Ok(2));
}

#[test]
fn misuse_is_refused() {
    let (server, client) = server_and_client();
    assert_fails(client.latch(KEY, 100_001).count(), Usage, "count");
    assert_fails(client.latch(KEY, 2).keep(ms(0)).count(), Usage, "keep");
    assert_fails(client.latch(KEY, 2).count_down(""), Usage, "0 bytes");

    client.latch(KEY, 2).count_down("east").unwrap();
    let other = client.latch(KEY, 3);
    for result in [other.count_down("west"), other.count(), other.wait_for(PROMPTLY).map(|()| 0)] {
        assert_fails(result, Usage, "a count of 3, but it is a latch with a count of 2");
    }
    assert_fails(client.mutex(KEY).lock(), Usage, "latch");
    assert_eq!(client.latch(KEY, 2).count(), Ok(1));

    let guard = client.mutex("held").lock().unwrap();
    assert_fails(client.latch("held", 1).count_down("east"), Usage, "held by");
    guard.unlock().unwrap();
    server.run(&["SET", "data", "precious"]);
    assert_fails(client.latch("data", 1).count_down("east"), Usage, "no expiry");
    assert_eq!(server.query::<String>(&["GET", "data"]), "precious");
}

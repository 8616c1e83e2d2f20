//! A plain URL whose name moves to another server. A relay stands for the name, and where clients
//! see the move at different times each has its own.

use std::thread;
use std::time::Duration;

use kit::{Admin, Relay, Request, Server, WAIT_LIMIT, Wait, is_linked, until};
use redis_synchronized::{Client, OwnedGuard};

use super::{TRUSTED, until_left_out};
use crate::support::*;

/// A primary behind a name, and its replica at an address that clients cannot reach.
struct Named {
    name: Relay,
    old: Server,
    new: Server,
}

impl Named {
    fn start() -> Self {
        let old = Server::start_with(["--repl-diskless-sync-delay", "0"]);
        let new = Server::start_with(["--replica-announce-port", "1"]);
        new.run(&["REPLICAOF", "127.0.0.1", &old.port().to_string()]);
        until("it follows", || is_linked(&new));
        Self { name: Relay::to(old.port()), old, new }
    }

    fn client(&self) -> Client {
        connect(&self.name.url(), "")
    }
}

#[test]
fn a_holder_follows_its_name_to_a_promoted_replica_while_the_old_primary_stays_writable() {
    let named = Named::start();
    let held = named.client().mutex(KEY).ttl(TTL * 4).lock_owned().unwrap();
    until("the replica has it", || named.new.pttl(KEY) > 0);
    named.new.run(&["REPLICAOF", "NO", "ONE"]);
    named.name.retarget(named.new.port());

    until("it runs out on the old primary", || named.old.pttl(KEY) == -2);
    assert_taken(&named.client());
    held.unlock().unwrap();
}

#[test]
fn a_holder_is_told_when_its_name_moves_to_a_replica_that_lacks_the_lock() {
    let named = Named::start();
    let (client, other) = (named.client(), named.client());
    named.new.run(&["REPLICAOF", "NO", "ONE"]);
    let held = hold(&client);
    until("the other finds it taken", || matches!(other.mutex(KEY).try_lock(), Ok(None)));
    named.name.retarget(named.new.port());

    let _next = other.mutex(KEY).lock().unwrap();
    assert_lost(held.check(), LossCause::KeyGone);
    assert!(named.new.pttl(KEY) > 0);
}

#[test]
fn a_lock_ends_when_its_name_moves_to_a_server_that_is_out_of_reach() {
    let named = Named::start();
    let held = hold(&named.client());
    named.new.stop();
    until_left_out(&held);
    named.name.retarget(named.new.port());
    assert!(held.watch().wait_for(TRUSTED * 2), "it is held on a server that nobody else finds");
}

#[test]
fn a_lock_ends_when_its_name_moves_to_a_server_that_turns_the_holder_away() {
    let named = Named::start();
    let held = hold(&named.client());
    named.new.run(&["REPLICAOF", "NO", "ONE"]);
    named.new.run(&["CONFIG", "SET", "requirepass", "rotated"]);
    until_left_out(&held);
    named.name.retarget(named.new.port());
    assert!(held.watch().wait_for(TRUSTED * 2), "it is held on a server that nobody else finds");
}

/// A client that has known `old` by the name, and is the first to find that it leads to `new`.
fn early_rival(old: &Server, new: &Server, query: &str) -> (Client, Relay) {
    let name = Relay::to(old.port());
    let client = connect(&name.url(), query);
    name.retarget(new.port());
    name.cut_all();
    (client, name)
}

#[test]
fn a_deposed_primary_that_restarts_empty_grants_only_on_a_primary_proof() {
    let named = Named::start();
    // The pause after the restart would otherwise be as long as the lock.
    let client = connect(&named.name.url(), "restart_grace=1s");
    named.new.run(&["REPLICAOF", "NO", "ONE"]);
    named.old.restart_empty();
    let held = client.mutex(KEY).ttl(LONG).lock().unwrap();

    named.name.swallow();
    let (rival, _name) = early_rival(&named.old, &named.new, "");
    let _next = rival.mutex(KEY).lock().unwrap();
    assert!(!held.is_held(), "two holders");
}

#[test]
fn between_servers_without_replicas_a_holder_is_told_before_an_old_rival_enters() {
    let (old, new) = (Server::start(), Server::start());
    let name = Relay::to(old.port());
    // It has just dialed the name, so its next check is as far off as can be.
    let held = hold(&connect(&name.url(), ""));
    name.retarget(new.port());
    let (rival, _name) = early_rival(&old, &new, "");

    let _next = rival.mutex(KEY).lock().unwrap();
    assert!(!held.is_held(), "two holders");
}

#[test]
fn between_servers_without_replicas_a_new_rival_overlaps_until_the_name_is_checked() {
    let (old, new) = (Server::start(), Server::start());
    let name = Relay::to(old.port());
    let held = hold(&connect(&name.url(), ""));
    name.retarget(new.port());

    let _next = hold(&connect(&name.url(), ""));
    assert!(held.watch().wait_for(Duration::from_secs(8) + SLACK), "it was not told");
}

#[test]
fn the_first_locks_after_idling_wait_for_a_check_of_the_name() {
    let (old, new) = (Server::start(), Server::start());
    let name = Relay::to(old.port());
    let client = connect(&name.url(), "");
    // So that a grant from the old server would take one round trip, which is less than a check.
    assert_free(&client);
    let minute = Wait::up_to(Duration::from_secs(60) + WAIT_LIMIT);
    minute.until("it is idle", || name.open_connections() == 0);
    name.retarget(new.port());

    // The check takes long enough for every thread to come before its end.
    name.delay(ms(100));
    thread::scope(|scope| {
        for key in ["a", "b", "c", "d"] {
            let (mutex, new) = (client.mutex(key).wait(PROMPTLY), &new);
            scope.spawn(move || {
                let _held = mutex.lock().unwrap();
                assert!(new.pttl(key) > 0, "the old server has granted it");
            });
        }
    });
}

/// A lock on the old primary that its promoted replica lacks, while the holder's name has yet to move.
fn held_behind_lagging_dns() -> (Named, OwnedGuard) {
    let named = Named::start();
    let client = named.client();
    named.new.run(&["REPLICAOF", "NO", "ONE"]);
    let held = hold(&client);
    until_left_out(&held);
    (named, held)
}

#[test]
fn a_holder_whose_dns_lags_is_told_once_that_follows() {
    let (named, held) = held_behind_lagging_dns();
    let fence = held.fence().unwrap();
    let (rival, _name) = early_rival(&named.old, &named.new, "");
    let next = rival.mutex(KEY).lock().unwrap();
    assert!(held.is_held() && next.fence().unwrap() > fence);

    named.name.take_requests();
    named.name.retarget(named.new.port());
    assert!(held.watch().wait_for(ms(1500) + SLACK), "it was not told");
    let is_wait = |request: &Request| request.is("WAIT") && request.has("500");
    assert!(!named.name.requests().iter().any(is_wait), "it waited for the old server's replica");
}

#[test]
fn dns_that_lags_gives_no_second_holder_if_the_old_primary_is_stopped() {
    let (named, held) = held_behind_lagging_dns();
    let (rival, _name) = early_rival(&named.old, &named.new, "");
    named.old.stop();
    let _next = rival.mutex(KEY).lock().unwrap();
    assert!(!held.is_held(), "two holders");
}

#[test]
fn dns_that_lags_gives_no_second_holder_if_restart_grace_outlasts_it() {
    let (named, held) = held_behind_lagging_dns();
    let (rival, _name) = early_rival(&named.old, &named.new, "restart_grace=16s");
    let waiter = wait_for(rival.mutex(KEY));
    throughout(TRUSTED + TTL * 2, || assert!(!waiter.is_finished(), "two holders"));

    named.name.retarget(named.new.port());
    let _next = waiter.join().unwrap().unwrap();
    assert!(!held.is_held(), "two holders");
}

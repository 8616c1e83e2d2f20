//! A server that denies commands, is full or hangs up causes a clear error or no harm.

use kit::{Admin, Deployment, Server, Topology, until};
use redis_synchronized::{Client, Error, ErrorKind};

use crate::support::*;

/// The URL of a user who may do everything but what `rules` take away.
fn restrict(server: &Server, rules: &str) -> String {
    let everything = "ACL SETUSER app reset on >secret ~* &* +@all";
    server.run(&Vec::from_iter(everything.split(' ').chain(rules.split(' '))));
    url_as(server, "app:secret")
}

/// A hand-over between two clients, then a fence.
fn contend(url: &str) -> Result<u64, Error> {
    let (holder, client) = (Client::connect(url)?, Client::connect(url)?);
    let guard = holder.mutex(KEY).ttl(LONG).lock()?;
    // Long enough to try to subscribe.
    assert!(client.mutex(KEY).try_lock_for(ms(200))?.is_none());
    let waiter = wait_for(client.mutex(KEY).ttl(LONG));
    until_queued(&holder, 1);
    guard.unlock()?;
    outcome(waiter)?.fence()
}

#[test]
fn locks_work_without_what_they_can_do_without() {
    let server = Server::start();
    for rules in
        ["resetchannels", "-subscribe", "-publish", "-pubsub", "-wait", "-@dangerous +info"]
    {
        contend(&restrict(&server, rules)).unwrap_or_else(|error| panic!("{rules}: {error}"));
        assert_eq!(token(&server), None, "{rules}");
    }
    contend(&(restrict(&server, "-@dangerous") + "?allow_eviction=true")).unwrap();
}

#[test]
fn a_denied_command_that_is_needed_is_named_at_once_and_leaves_no_key() {
    for (rules, command) in [
        ("-time", "time"),
        ("-info", "+info"),
        ("-@dangerous", "+info"),
        ("-eval", "'eval'"),
        ("-evalsha", "'evalsha'"),
        ("-set", "ACL LOG"),
        ("-zadd", "zadd"),
        ("-pexpire", "pexpire"),
    ] {
        let server = Server::start();
        let url = restrict(&server, rules);
        assert_fails(within(PROMPTLY, || contend(&url)), ErrorKind::Config, command);
        assert_eq!(server.keys(), [""; 0], "{rules}");
    }
}

#[test]
fn wait_is_needed_where_there_are_replicas() {
    let deployment = Deployment::start(Topology::Replicated);
    let primary = deployment.primary_of(KEY);
    let url = restrict(primary, "-wait");
    assert_fails(within(PROMPTLY, || contend(&url)), ErrorKind::Config, "'wait'");
    assert_eq!(primary.keys(), [""; 0]);
}

#[test]
fn a_key_outside_the_users_pattern_is_refused() {
    let server = Server::start();
    let url = restrict(&server, "resetkeys ~lock:*");
    contend(&url).unwrap();
    let outside = Client::connect(&url).unwrap().mutex("other");
    assert_fails(outcome(wait_for(outside)), ErrorKind::Config, "key");
}

#[test]
fn flushed_scripts_come_back_for_a_user_denied_script() {
    let server = Server::start();
    let client = Client::connect(&restrict(&server, "-script")).unwrap();
    let flush = || server.run(&["SCRIPT", "FLUSH"]);
    for renewals in 1..=2 {
        flush();
        let guard = client.mutex(KEY).ttl(TTL).lock().unwrap();
        flush();
        until("it is renewed", || client.stats().renewals >= renewals);
        flush();
        guard.unlock().unwrap();
        assert_eq!(token(&server), None);
    }
    assert_eq!(client.stats().failed_renewals, 0);
}

#[test]
fn a_full_server_refuses_new_locks_and_still_renews_and_releases() {
    let server = Server::start();
    let client = server.client();
    let alone = client.mutex(KEY).ttl(TTL).lock().unwrap();
    let read = |client: &Client| client.rwlock("lock:shared").ttl(TTL).read().unwrap();
    let readers = [read(&client), read(&server.client())];
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);

    assert_fails(outcome(wait_for(client.mutex("lock:b"))), ErrorKind::Server, "maxmemory");
    assert!(!alone.watch().wait_for(TTL * 2));
    alone.unlock().unwrap();
    readers.into_iter().for_each(|it| it.unlock().unwrap());
    assert_eq!(server.keys(), [""; 0]);
    server.run(&["CONFIG", "SET", "maxmemory", "0"]);
    assert_free(&client);
}

#[test]
fn connections_that_the_server_closed_for_being_idle_go_unnoticed() {
    let server = Server::start_with(["--timeout", "1"]);
    let client = server.client();
    // The client's own questions keep one connection open, but not the one that renews.
    let renewal_is_connected = || server.query::<String>(&["CLIENT", "LIST"]).contains("cmd=eval");
    let until_closed = || until("it hangs up", || !renewal_is_connected());
    let guard = client.mutex(KEY).ttl(TTL * 8).lock().unwrap();
    for renewals in 1..=2 {
        until_closed();
        until("it is renewed", || client.stats().renewals >= renewals);
    }
    guard.unlock().unwrap();
    assert_eq!((token(&server), client.stats().failed_renewals), (None, 0));
}

#[test]
fn a_server_with_no_room_for_a_connection_is_unavailable() {
    let server = Server::start_with(["--maxclients", "1"]);
    let _first = server.client();
    assert_fails(Client::connect(&server.url()), ErrorKind::Unavailable, "max number of clients");
}

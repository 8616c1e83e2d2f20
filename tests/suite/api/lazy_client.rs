//! A client that connects on first use.

use std::thread;

use kit::{Relay, Server, until};
use redis_synchronized::ErrorKind::{Cancelled, Config, Unavailable, Usage};
use redis_synchronized::{Cancel, Client, Error, redis_synchronized};

use crate::support::*;

#[redis_synchronized(key = KEY, client = client)]
fn enter(client: Client) -> Result<(), Error> {
    Ok(())
}

fn lazy(url: &str) -> Client {
    Client::builder(url).connect_lazy().unwrap()
}

#[test]
fn a_bad_url_or_setting_is_an_error_at_once() {
    let server = Server::start();
    let builder = |query| Client::builder(&format!("{}?{query}", server.url()));
    assert_fails(Client::builder("nonsense").connect_lazy(), Config, "URL");
    assert_fails(builder("prefx=a").connect_lazy(), Config, "prefix");
    assert_fails(builder("timeout=0").connect_lazy(), Config, "timeout");
}

#[test]
fn calls_wait_for_redis_to_come_up() {
    let server = Server::start();
    server.stop();
    let client = lazy(&server.url());
    assert_fails(client.mutex(KEY).try_lock(), Unavailable, KEY);
    assert_kind(client.status(KEY), Unavailable);
    assert_fails(client.mutex(KEY).ttl(ms(1)).lock(), Usage, "ttl");
    assert_eq!(client.stats().unavailable, 1);

    let waiters = [client.clone(), client.clone()].map(|it| thread::spawn(move || enter(it)));
    until("both wait", || client.stats().waiting == 2);
    server.restart();
    for waiter in waiters {
        waiter.join().unwrap().unwrap();
    }
    assert_eq!((client.stats().acquired, client.stats().waiting), (2, 0));
}

#[test]
fn a_call_gives_up_after_its_wait_or_max_outage() {
    let server = Server::start();
    let relay = Relay::to(server.port());
    relay.swallow();
    let silent = Client::builder(&relay.url()).timeout(LONG).default_wait(ms(500));
    server.stop();
    let refused = Client::builder(&server.url()).max_outage(ms(500));
    for builder in [silent, refused] {
        let client = builder.connect_lazy().unwrap();
        assert_fails(between(ms(500), PROMPTLY, || enter(client)), Unavailable, KEY);
    }
}

#[test]
fn a_wrong_password_is_not_waited_out() {
    let server = Server::start_with(["--requirepass", "right"]);
    let client = lazy(&url_as(&server, "default:wrong"));
    assert_fails(within(PROMPTLY, || enter(client)), Config, "password");
}

#[test]
fn cancel_and_shutdown_reach_calls_while_it_connects() {
    for shuts_down in [false, true] {
        let (server, stop) = (Server::start(), Cancel::new());
        let relay = Relay::to(server.port());
        relay.swallow();
        let builder = Client::builder(&relay.url()).timeout(LONG).cancel(&stop);
        let client = builder.connect_lazy().unwrap();
        let waiters = [client.clone(), client.clone()].map(|it| thread::spawn(move || enter(it)));
        until("both wait for a dial", || client.stats().waiting == 2 && relay.connections() > 0);
        if shuts_down {
            assert!(within(PROMPTLY, || client.shutdown(LONG)));
        } else {
            stop.cancel();
        }
        for waiter in waiters {
            assert_fails(outcome(waiter), Cancelled, KEY);
        }
    }
}

#[test]
fn a_client_that_was_never_used_shuts_down_without_connecting() {
    let server = Server::start();
    let relay = Relay::to(server.port());
    let client = lazy(&relay.url());
    assert!(client.shutdown(LONG));
    assert_fails(enter(client.clone()), Cancelled, cause::SHUT_DOWN);
    assert_eq!(relay.connections(), 0);
    client.status(KEY).unwrap();
    assert_fails(enter(client), Cancelled, cause::SHUT_DOWN);
}

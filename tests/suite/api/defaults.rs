//! A client's `ttl`, `wait` and `cancel`, for the locks that set none.

use std::thread;
use std::time::Duration;

use kit::{Admin, Server, until};
use redis_synchronized::ErrorKind::{Busy, Cancelled, Config};
use redis_synchronized::{Cancel, Client, Error, redis_synchronized};

use crate::support::*;

#[redis_synchronized(key = key, client = client)]
fn enter(client: &Client, key: &str) -> Result<(), Error> {
    Ok(())
}

#[test]
fn the_default_ttl_gives_way_to_an_explicit_one() {
    let server = Server::start();
    let built = Client::builder(&server.url()).default_ttl(LONG).connect().unwrap();
    for client in [built, connect(&server.url(), "ttl=1m+60s")] {
        let _default = client.mutex("default").lock().unwrap();
        let _explicit = client.mutex("explicit").ttl(Duration::from_secs(10)).lock().unwrap();
        assert!(server.pttl("default") > 60_000 && server.pttl("explicit") <= 10_000);
    }
}

#[test]
fn a_bad_default_ttl_is_refused() {
    let server = Server::start();
    let with = |query| Client::connect(&format!("{}?{query}", server.url()));
    assert_fails(with("ttl=0"), Config, "default ttl");
    assert_fails(with("ttl=soon"), Config, "ttl");
    assert_fails(with("tttl=5"), Config, "did you mean ttl?");
}

#[test]
fn the_default_wait_gives_way_to_none() {
    #[redis_synchronized(key = KEY, client = client, wait = None)]
    fn patient(client: &Client) -> Result<(), Error> {
        Ok(())
    }
    let server = Server::start();
    let client = Client::builder(&server.url()).default_wait(ms(0)).connect().unwrap();
    let guard = hold(&server.client());
    assert!(assert_kind(enter(&client, KEY), Busy).holder().is_some());
    assert!(assert_kind(client.mutex(KEY).lock(), Busy).holder().is_some());

    let ours = client.clone();
    let waiter = thread::spawn(move || patient(&ours));
    until_queued(&client, 1);
    guard.unlock().unwrap();
    outcome(waiter).unwrap();
}

#[test]
fn the_default_wait_counts_as_a_limit() {
    let server = Server::start();
    let client = Client::builder(&server.url()).default_wait(ms(0)).connect().unwrap();
    let job = client.mutex("job").min_hold(LONG);
    let _nested = [job.lock().unwrap(), job.lock().unwrap()];
    assert_eq!(client.stats().acquired, 1);

    let semaphore = client.semaphore(KEY, 1);
    let _only_permit = semaphore.acquire().unwrap();
    assert_fails(semaphore.acquire(), Busy, "permits = 1");
}

#[test]
fn the_clients_cancel_and_its_shutdown_reach_every_kind_of_wait() {
    #[redis_synchronized(key = "monitor", client = client, guard = monitor)]
    fn sleep(client: &Client) -> Result<(), Error> {
        loop {
            monitor.wait()?;
        }
    }
    for phrase in ["every wait of its client", "shut down"] {
        let (server, stop) = (Server::start(), Cancel::new());
        let client = Client::builder(&server.url()).cancel(&stop).connect().unwrap();
        let _theirs = hold(&server.client());
        let _ours = (phrase != "shut down").then(|| client.mutex("ours").lock().unwrap());
        type Wait = fn(&Client) -> Result<(), Error>;
        let waits: [Wait; 4] = [
            |client| enter(client, KEY),
            |client| enter(client, KEY),
            |client| client.mutex(KEY).cancel(&Cancel::new()).lock().map(drop),
            sleep,
        ];
        let waiters = waits.map(|wait| {
            let client = client.clone();
            thread::spawn(move || wait(&client))
        });
        until("all wait", || client.stats().waiting == 4);

        if phrase == "shut down" {
            assert!(client.shutdown(PROMPTLY));
        } else {
            stop.cancel();
            enter(&client, "ours").expect("a holder still re-enters");
        }
        for waiter in waiters {
            assert_fails(outcome(waiter), Cancelled, phrase);
        }
        assert_fails(enter(&client, "free"), Cancelled, phrase);
        assert_eq!(client.status(KEY).unwrap().queued, 0);
        assert_eq!(client.status("monitor").unwrap().sleeping, 0);
    }
}

//! `ClientBuilder::credentials`, with callbacks that behave and with those that do not.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use kit::{Admin, Server, until};
use parking_lot::Mutex;
use redis_synchronized::{Client, ClientBuilder, Credentials, ErrorKind};

use super::credentials::{SECRET, assert_renewed, cut_connections, hold_renewed, set_password};
use crate::support::*;

/// What the callback does when it is called.
#[derive(Clone, Copy, PartialEq)]
enum Behaviour {
    Give(&'static str, &'static str),
    Fail,
    Panic,
    Block,
}

/// A callback that a test steers. Its tokens last a second.
#[derive(Clone)]
struct TokenService(Arc<Mutex<Behaviour>>);

impl TokenService {
    fn new(behaviour: Behaviour) -> Self {
        Self(Arc::new(Mutex::new(behaviour)))
    }

    fn set(&self, behaviour: Behaviour) {
        *self.0.lock() = behaviour;
    }

    fn builder(&self, server: &Server) -> ClientBuilder {
        let service = self.clone();
        Client::builder(&server.url()).credentials(move || {
            let behaviour = *service.0.lock();
            match behaviour {
                Behaviour::Give(user, token) => {
                    Ok(Credentials::new(token).user(user).valid_for(TTL))
                }
                Behaviour::Fail => Err("the token service is down"),
                Behaviour::Panic => panic!("{SECRET}"),
                Behaviour::Block => loop {
                    thread::park();
                },
            }
        })
    }
}

/// The ids of the connections that are logged in as `user`.
fn connections_of(server: &Server, user: &str) -> BTreeSet<String> {
    let list: String = server.query(&["CLIENT", "LIST"]);
    let own = list.lines().filter(|line| line.contains(&format!(" user={user} ")));
    own.map(|line| line.split(' ').next().unwrap().to_owned()).collect()
}

/// The user changes with the token, because that is what Redis shows of a connection's login.
#[test]
fn open_connections_log_in_again_before_their_token_ends() {
    let server = Server::start();
    set_password(&server, "app", "first");
    let service = TokenService::new(Behaviour::Give("app", "first"));
    let (client, theirs) = (service.builder(&server).connect().unwrap(), server.client());
    // After the renewal of a short lock, the connection for renewals is idle while a long one is held.
    let (long, short) = (client.mutex("long").ttl(LONG).lock().unwrap(), hold_renewed(&client));
    assert_renewed(&client, &short);
    short.unlock().unwrap();
    let taken = hold(&theirs);
    let waiter = wait_for(client.mutex(KEY));
    until_subscribed(&server, 1);
    until("it has one connection of each kind", || connections_of(&server, "app").len() == 3);
    let open = connections_of(&server, "app");

    // The server learns of the new token later than the client, and refuses it at first.
    service.set(Behaviour::Give("next", SECRET));
    until("the token is refused", || {
        !server.query::<Vec<redis::Value>>(&["ACL", "LOG"]).is_empty()
    });
    set_password(&server, "next", SECRET);
    until("all have logged in again", || connections_of(&server, "app").is_empty());
    let kept = connections_of(&server, "next");
    // The pool may have had two for a moment, and kept the other.
    assert!(kept.intersection(&open).count() >= 2, "{open:?} became {kept:?}");

    until_subscribed(&server, 1);
    taken.unlock().unwrap();
    outcome(waiter).unwrap().unlock().unwrap();
    long.unlock().unwrap();
}

#[test]
fn a_subscriber_that_may_not_unsubscribe_is_replaced() {
    let server = Server::start();
    for user in ["app", "next"] {
        set_password(&server, user, SECRET);
        server.run(&["ACL", "SETUSER", user, "-unsubscribe"]);
    }
    let service = TokenService::new(Behaviour::Give("app", SECRET));
    let taken = hold(&server.client());
    let waiter = wait_for(service.builder(&server).connect().unwrap().mutex(KEY));
    until_subscribed(&server, 1);
    service.set(Behaviour::Give("next", SECRET));
    until("none has the old login", || connections_of(&server, "app").is_empty());
    until_subscribed(&server, 1);
    taken.unlock().unwrap();
    outcome(waiter).unwrap().unlock().unwrap();
}

#[test]
fn each_new_connection_asks_the_callback() {
    let (server, calls) = (Server::start(), Arc::new(AtomicU32::new(0)));
    let counted = Arc::clone(&calls);
    let callback =
        move || Ok::<_, String>(Credentials::new(counted.fetch_add(1, SeqCst).to_string()));
    set_password(&server, "app", "0");
    let client =
        Client::builder(&server.url()).user("app").credentials(callback).connect().unwrap();
    assert_eq!(calls.load(SeqCst), 1);
    set_password(&server, "app", "1");
    cut_connections(&server);
    assert_free(&client);
}

fn costs_no_lock_and_hangs_no_call(behaviour: Behaviour, phrase: &str) {
    let server = Server::start();
    set_password(&server, "app", SECRET);
    let service = TokenService::new(behaviour);
    let builder = service.builder(&server).timeout(TTL);
    let first = within(TTL + SLACK, || builder.clone().connect());
    let error = assert_fails(first, ErrorKind::Unavailable, phrase);
    let shown = format!("{:?}", (error, builder.clone().doctor("")));

    service.set(Behaviour::Give("app", SECRET));
    let client = builder.connect().unwrap();
    let guard = hold_renewed(&client);
    service.set(behaviour);
    // New connections use the last token.
    cut_connections(&server);
    assert_renewed(&client, &guard);
    // Once that has ended, those that are open still work.
    set_password(&server, "app", "later");
    assert_renewed(&client, &guard);
    guard.unlock().unwrap();

    cut_connections(&server);
    let refused = within(TTL + SLACK, || client.mutex(KEY).try_lock());
    let error = assert_fails(refused, ErrorKind::Unavailable, phrase);
    assert!(!format!("{shown} {error:?} {client:?}").contains(SECRET));
    service.set(Behaviour::Give("app", "later"));
    client.mutex(KEY).try_lock_for(kit::WAIT_LIMIT).unwrap().unwrap().unlock().unwrap();
}

#[test]
fn a_callback_that_fails_costs_no_lock() {
    costs_no_lock_and_hangs_no_call(Behaviour::Fail, "the token service is down");
}

#[test]
fn a_callback_that_panics_costs_no_lock() {
    costs_no_lock_and_hangs_no_call(Behaviour::Panic, "callback panicked");
}

#[test]
fn a_callback_that_blocks_costs_no_lock() {
    costs_no_lock_and_hangs_no_call(Behaviour::Block, "callback has given no answer");
}

#[test]
fn the_callback_goes_with_the_client() {
    let server = Server::start();
    set_password(&server, "app", SECRET);
    let service = TokenService::new(Behaviour::Give("app", SECRET));
    assert_free(&service.builder(&server).connect().unwrap());
    until("nothing has the callback", || Arc::strong_count(&service.0) == 1);
}

//! Many threads share a few connections, and each gets its own answer.

use std::thread;

use kit::{Admin, Relay, Server, until};
use redis_synchronized::{Client, ErrorKind};

use crate::support::*;

const THREADS: usize = 32;

fn on_many_threads(work: impl Fn(usize) + Sync) {
    let work = &work;
    thread::scope(|scope| (0..THREADS).for_each(|index| drop(scope.spawn(move || work(index)))));
}

#[test]
fn many_threads_share_few_connections_and_calls() {
    let server = Server::start();
    let relay = Relay::to(server.port());
    let client = connect(&relay.url(), "");
    relay.delay(ms(2));
    on_many_threads(|index| {
        let mutex = client.mutex(format!("lock:{index}"));
        (0..50).for_each(|_| mutex.lock().unwrap().unlock().unwrap());
    });
    assert!(relay.connections() <= 10, "{}", relay.connections());
    let calls = relay.requests().iter().filter(|it| it.is_script()).count();
    assert!(calls < THREADS * 50, "{calls}");
    assert_eq!(server.keys(), [""; 0]);
}

#[test]
fn each_thread_in_a_shared_call_gets_its_own_answer() {
    let server = Server::start();
    server.run(&["ACL", "SETUSER", "app", "on", ">pw", "~lock:*", "+@all"]);
    server.run(&["SET", "lock:busy", "theirs", "PX", "600000"]);
    let relay = Relay::to(server.port());
    let client = Client::connect(&relay.url().replace("://", "://app:pw@")).unwrap();
    relay.delay(ms(2));
    let merged = |it: &kit::Request| it.has("forbidden") && it.has("lock:busy") && it.has("lock:2");
    until("all three kinds have shared a call", || {
        on_many_threads(|index| {
            let take = |key: &str| client.mutex(key).fair(true).try_lock();
            for _ in 0..5 {
                match index % 3 {
                    0 => drop(assert_fails(take("forbidden"), ErrorKind::Config, "NOPERM")),
                    1 => assert!(take("lock:busy").unwrap().is_none()),
                    _ => take(&format!("lock:{index}")).unwrap().unwrap().unlock().unwrap(),
                }
            }
        });
        relay.take_requests().iter().any(merged)
    });
}

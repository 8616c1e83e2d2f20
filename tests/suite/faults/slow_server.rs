//! A server that is slow is not a server that is gone.

use std::time::Duration;

use kit::{Relay, Server, until};
use redis_synchronized::Client;

#[test]
fn renewals_that_are_slow_but_in_time_keep_the_lock() {
    let server = Server::start();
    let relay = Relay::to(server.port());
    let client = Client::connect(&relay.url()).unwrap();
    let guard = client.mutex("k").ttl(Duration::from_millis(2400)).lock().unwrap();
    // The first renewal borrows a connection, and has one opened for the next.
    until("renewals have their own connection", || client.stats().renewals > 1);

    // Over half of the time that is left when a renewal is due.
    relay.delay(Duration::from_millis(850));
    until("it is renewed or lost", || client.stats().renewals > 6 || !guard.is_held());
    guard.check().unwrap();
}

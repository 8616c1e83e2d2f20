//! What is particular to each kind of lock, on one server.

mod deadlock;
mod min_hold;
mod monitor;
mod passing;
mod several_keys;
mod shared;

use kit::{Server, Worker, until};
use redis_synchronized::{Client, Status};

fn start() -> (Server, Client) {
    let server = Server::start();
    let client = server.client();
    (server, client)
}

/// A new process that has run `command`.
#[track_caller]
fn worker(server: &Server, command: &str) -> Worker {
    let worker = Worker::start(&server.url());
    worker.ok(command);
    worker
}

/// A new process that is the last in the queue of the key `k`, with `command`.
#[track_caller]
fn waiter(server: &Server, client: &Client, command: &str) -> Worker {
    let worker = Worker::start(&server.url());
    worker.send(command);
    await_status(client, |it| it.waiters.last().is_some_and(|last| last.pid == worker.pid()));
    worker
}

#[track_caller]
fn await_status(client: &Client, condition: impl Fn(Status) -> bool) {
    until("the lock's status is as expected", || condition(client.status("k").unwrap()));
}

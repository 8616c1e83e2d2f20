//! Nothing is left behind, and a lock uses no more keys, requests, threads or connections than it
//! needs.

use std::thread;
use std::time::Duration;

use kit::{Admin, Fault, Server, until};
use redis_synchronized::{Client, Error};

use crate::support::*;

#[test]
fn a_free_lock_costs_two_commands_and_re_entry_none() {
    let fixture = Fixture::start();
    let (mutex, connections) = (fixture.ours.mutex(KEY).ttl(LONG), fixture.relay.connections());
    let commands = || fixture.relay.take_requests().iter().filter(|it| !it.is_for_stamp()).count();
    for _ in 0..10 {
        let outer = mutex.lock().unwrap();
        assert_eq!(commands(), 1);
        mutex.run(|inner| inner.check()).unwrap();
        assert_eq!(commands(), 0);
        outer.unlock().unwrap();
        assert_eq!(commands(), 1);
        assert_eq!(fixture.server.keys(), [""; 0]);
    }
    assert_eq!(fixture.relay.connections(), connections);
}

#[test]
fn waits_that_time_out_as_the_lock_is_handed_over_leave_nothing() {
    let server = Server::start();
    let (holder, client) = (server.client(), server.client());
    let wait = ms(4);
    let race = |round: u64| {
        let key = format!("lock:{round}");
        let guard = holder.mutex(&key).ttl(LONG).lock().unwrap();
        let mutex = client.mutex(&key).ttl(LONG);
        let waiter = thread::spawn(move || mutex.try_lock_for(wait).map(drop));
        // The release sweeps across the end of the wait.
        thread::sleep(wait / 2 + Duration::from_micros(round * 5));
        guard.unlock().unwrap();
        waiter.join().unwrap().unwrap();
    };
    thread::scope(|scope| {
        for first in 0..4 {
            scope.spawn(move || (first..1000).step_by(4).for_each(race));
        }
    });
    assert_eq!(server.keys(), [""; 0]);
    let stats = client.stats();
    assert!(stats.busy > 0 && stats.acquired > 0, "{stats:?}");
    assert_eq!((stats.held, stats.waiting), (0, 0));
}

/// Connects, takes a free lock and fences it, then waits for a busy one.
fn use_every_step(fixture: &Fixture) -> Result<(), Error> {
    let Ok(client) = Client::connect(&fixture.relay.url()) else {
        return Ok(());
    };
    let mutex = client.mutex(KEY).ttl(LONG);
    mutex.run(|guard| guard.fence())?;
    let guard = hold(&fixture.theirs);
    let waiter = wait_for(mutex);
    until_queued(&fixture.theirs, 1);
    assert_every_key_expires(&fixture.server);
    guard.unlock()?;
    outcome(waiter)?.unlock()
}

#[test]
fn a_cut_at_any_command_strands_no_lock_and_leaves_only_keys_that_expire() {
    for fault in [Fault::CutBefore, Fault::CutAfter] {
        let fixture = Fixture::start();
        let cuts = (1..).take_while(|&nth| {
            fixture.server.run(&["SCRIPT", "FLUSH"]);
            let trap = fixture.relay.nth(nth, fault.clone());
            use_every_step(&fixture).unwrap_or_else(|error| panic!("{fault:?} {nth}: {error}"));
            assert_every_key_expires(&fixture.server);
            assert_free(&fixture.theirs);
            trap.hits() == 1
        });
        assert!(cuts.count() > 10);
    }
}

#[test]
fn ten_thousand_fenced_names_leave_only_keys_that_expire() {
    let server = Server::start();
    let client = server.client();
    let fence = |name| client.mutex(format!("lock:{name}")).run(|it| it.fence().map(drop));
    thread::scope(|scope| {
        for first in 0..4 {
            scope.spawn(move || (first..10_000).step_by(4).try_for_each(fence).unwrap());
        }
    });
    assert_eq!(server.query::<u32>(&["DBSIZE"]), 10_000 + 1, "the fences and the stamp");
    assert_every_key_expires(&server);
}

#[test]
fn the_keys_of_a_killed_holder_and_a_killed_waiter_run_out() {
    let server = Server::start();
    let workers = [(); 2].map(|()| kit::Worker::start(&server.url()));
    workers[0].ok(&format!("lock {KEY} ttl=1"));
    workers[1].send(&format!("lock {KEY}"));
    until_subscribed(&server, 1);
    drop(workers);
    until("no key is left", || server.keys().is_empty());
}

#[cfg(target_os = "linux")]
#[test]
fn threads_and_connections_go_with_the_last_client() {
    let server = Server::start();
    let guard = hold(&server.client());
    let program = probe(&[]);
    let count =
        |what| std::fs::read_dir(format!("/proc/{}/{what}", program.pid())).unwrap().count();
    assert_eq!(program.ask("ping"), "ok");
    let before = (count("task"), count("fd"));

    program.send(&format!("visit {} {KEY}", server.url()));
    until_subscribed(&server, 1);
    assert!(count("task") > before.0 && count("fd") > before.1);
    guard.unlock().unwrap();
    assert_eq!(program.reply(), "ok");
    within(PROMPTLY, || until("they are gone", || (count("task"), count("fd")) == before));
}

#[test]
fn waiters_that_are_killed_behind_a_long_holder_leave_the_queue() {
    let (server, client) = server_and_client();
    let _held = hold(&client);
    let join = || queued_worker(&server, &client, &format!("lock {KEY}"));
    let ahead: Vec<_> = (0..20).map(|_| join()).collect();
    let _live = join();
    let behind: Vec<_> = (0..20).map(|_| join()).collect();
    drop((ahead, behind));
    let only = |pattern| server.query::<Vec<String>>(&["KEYS", pattern]).remove(0);
    let (queue, records) = (only("*:~queue:*"), only("*:~waiters:*"));
    until("one entry is left", || {
        (server.query(&["ZCARD", &queue]), server.query(&["HLEN", &records])) == (1_u32, 1_u32)
    });
}

//! Fences rise from each holder to the next.

use kit::{Admin, Fault, Server, Worker};

use crate::support::*;

#[test]
fn they_rise_across_processes_and_keep_their_value_on_re_entry() {
    let server = Server::start();
    let workers = [(); 2].map(|()| Worker::start(&server.url()));
    let mut last = 0;
    for worker in workers.iter().cycle().take(20) {
        worker.ok(&format!("lock {KEY}"));
        let fence = worker.fence();
        assert!(fence > last);
        worker.ok(&format!("lock {KEY}"));
        assert_eq!(worker.fence(), fence);
        worker.ok("unlock");
        worker.ok("unlock");
        last = fence;
    }
}

#[test]
fn they_rise_exactly_while_the_servers_clock_is_behind_the_last_one() {
    let server = Server::start();
    let client = server.client();
    let an_hour_ahead = hold(&client).fence().unwrap() + 3_600_000_000;
    let record = server.keys().remove(0);
    server.run(&["SET", &record, &an_hour_ahead.to_string(), "KEEPTTL"]);
    for step in 1..=3 {
        assert_eq!(hold(&client).fence().unwrap(), an_hour_ahead + step);
    }
    assert!(server.pttl(&record) > 3_600_000, "the record must last until the clock catches up");
}

#[test]
fn a_holder_whose_key_was_taken_gets_none() {
    let fixture = Fixture::start();
    let first = hold(&fixture.ours);
    fixture.server.run(&["DEL", KEY]);
    let _second = hold(&fixture.theirs);
    assert_lost(first.fence(), LossCause::KeyGone);
    assert!(!first.is_held());
}

#[test]
fn one_whose_reply_is_lost_is_asked_for_again() {
    let fixture = Fixture::start();
    let earlier = hold(&fixture.theirs).fence().unwrap();
    let guard = hold(&fixture.ours);
    let trap = fixture.relay.nth(1, Fault::CutAfter);
    let fence = guard.fence().unwrap();
    assert_eq!(trap.hits(), 1);
    guard.unlock().unwrap();
    assert!(earlier < fence && fence < hold(&fixture.theirs).fence().unwrap());
}

#[test]
fn a_lock_that_has_asked_for_one_gets_the_next_with_its_grant_and_no_other_lock_does() {
    let fixture = Fixture::start();
    let lock = |key: &str, name| fixture.ours.mutex(key).name(name).lock().unwrap();
    lock("a:0", "a").fence().unwrap();
    fixture.relay.take_requests();
    for key in ["a:1", "a:2", "a:3"] {
        lock(key, "a").fence().unwrap();
    }
    assert_eq!(fixture.count(is::fence), 0);

    // The last fence that was asked for pays for one more.
    for key in ["a:4", "a:5", "a:6"] {
        lock(key, "a").unlock().unwrap();
    }
    assert_eq!(fixture.server.keys().iter().filter(|key| key.contains(":~fence:")).count(), 5);
}

#[test]
fn a_grant_that_comes_with_its_fence_overtakes_no_waiter() {
    let (server, client) = server_and_client();
    hold(&client).fence().unwrap();
    // No script runs when another kind of client lets go, so the key is free while the waiter is still queued.
    server.run(&["SET", KEY, "foreign", "PX", "120000"]);
    let waiter = queued_worker(&server, &client, &format!("lock {KEY}"));
    waiter.pause();
    server.run(&["DEL", KEY]);
    assert_taken(&client);
}

#[test]
fn no_range_is_ahead_of_the_clock_so_they_rise_across_lost_data() {
    let (server, client) = server_and_client();
    let mut last = 0;
    for round in 0..300 {
        let fence = hold(&client).fence().unwrap();
        assert!(fence > last);
        last = fence;
        if round % 3 == 0 {
            let record = server.keys().remove(0);
            let script =
                "return {redis.call('GET', KEYS[1]), redis.call('TIME'), redis.call('FLUSHALL')}";
            let (top, (seconds, micros), _): (u64, (u64, u64), String) =
                server.query(&["EVAL", script, "1", &record]);
            assert!(top <= seconds * 1_000_000 + micros);
        }
    }
}

//! Fences rise from each holder to the next.

use kit::{Admin, Fault, Server, Worker};
use redis_synchronized::ErrorKind;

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
    assert_fails(first.fence(), ErrorKind::Lost, "deleted");
    assert!(!first.is_held());
}

#[test]
fn one_whose_reply_is_lost_is_asked_for_again() {
    let fixture = Fixture::start();
    let earlier = hold(&fixture.ours).fence().unwrap();
    let guard = hold(&fixture.ours);
    let trap = fixture.relay.nth(1, Fault::CutAfter);
    let fence = guard.fence().unwrap();
    assert_eq!(trap.hits(), 1);
    guard.unlock().unwrap();
    assert!(earlier < fence && fence < hold(&fixture.theirs).fence().unwrap());
}

//! `extend` moves `max_hold` on, so that a job keeps its lock only while it makes progress.

use kit::{Admin, until};

use crate::support::*;

#[test]
fn a_job_keeps_its_lock_while_it_extends_and_loses_it_when_it_stops() {
    let (server, client) = server_and_client();
    let (guard, other) = (client.mutex(KEY).max_hold(TTL).lock().unwrap(), server.client());
    throughout(TTL * 3 / 2, || {
        guard.extend(TTL).unwrap();
        assert_taken(&other);
    });
    let _successor = hold(&other);
    assert_lost(guard.check(), LossCause::MaxHold);
    assert_lost(guard.extend(LONG), LossCause::MaxHold);
}

#[test]
fn a_watch_tells_whether_max_hold_is_what_ends_the_lock() {
    let (_server, client) = server_and_client();
    let far = client.mutex("lock:b").ttl(TTL).max_hold(LONG).lock().unwrap();
    let near = client.mutex(KEY).ttl(LONG).max_hold(TTL).lock().unwrap();
    assert!(near.watch().ends_at_max_hold() && !far.watch().ends_at_max_hold());
    assert!(near.watch().wait_for(PROMPTLY) && near.watch().ends_at_max_hold());
}

#[test]
fn it_never_shortens_a_hold_and_gives_no_limit_to_one_that_has_none() {
    let (_server, client) = server_and_client();
    let limited = client.mutex(KEY).ttl(TTL).max_hold(LONG).lock().unwrap();
    let unlimited = client.mutex("lock:b").ttl(TTL).lock().unwrap();
    let guards = [limited, unlimited];
    guards.iter().for_each(|guard| guard.extend(ms(0)).unwrap());
    throughout(TTL * 5 / 4, || guards.iter().for_each(|guard| guard.check().unwrap()));
}

#[test]
fn the_holder_counts_on_no_more_time_than_redis_has_confirmed() {
    let fixture = Fixture::start();
    let guard = fixture.ours.mutex(KEY).max_hold(TTL).lock().unwrap();
    fixture.relay.swallow();
    guard.extend(LONG).unwrap();
    until("the key runs out", || fixture.server.pttl(KEY) == -2);
    assert!(!guard.is_held());
}

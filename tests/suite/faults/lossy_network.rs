//! Requests, replies and grants that are lost or late neither strand a lock nor give it twice.

use kit::{Admin, Fault, WAIT_LIMIT, until};
use redis_synchronized::ErrorKind;

use crate::support::*;

#[test]
fn a_late_grant_is_not_taken_for_the_answer_to_the_next_request() {
    let fixture = Fixture::start();
    let _held = hold(&fixture.theirs);
    let trap = fixture.relay.once(is::take, Fault::HoldReply);
    let free = fixture.ours.mutex("lock:free").ttl(LONG).try_lock();
    assert_fails(free, ErrorKind::Unavailable, cause::NO_ANSWER);
    trap.lift();
    assert_taken(&fixture.ours);
    until("the unused grant is given back", || fixture.server.keys() == [KEY]);
}

#[test]
fn an_acquire_whose_reply_is_lost_needs_one_unlock() {
    for fault in [Fault::DropReply, Fault::CutAfter] {
        let fixture = Fixture::start();
        let trap = fixture.relay.once(is::take, fault);
        let guard = hold(&fixture.ours);
        trap.wait_answered();
        assert_taken(&fixture.theirs);
        guard.unlock().unwrap();
        assert_eq!(token(&fixture.server), None);
    }
}

#[test]
fn a_release_that_is_lost_is_retried_and_is_no_loss() {
    for fault in [Fault::DropRequest, Fault::DropReply, Fault::CutBefore, Fault::CutAfter] {
        let fixture = Fixture::start();
        let guard = hold(&fixture.ours);
        let trap = fixture.relay.once(is::release, fault);
        guard.unlock().unwrap();
        assert_eq!(trap.hits(), 1);
        assert_free(&fixture.theirs);
        let stats = fixture.ours.stats();
        assert_eq!((stats.held, stats.lost), (0, 0));
    }
}

#[test]
fn renewal_stops_though_no_release_gets_through() {
    let fixture = Fixture::start();
    let guard = fixture.ours.mutex(KEY).ttl(TTL).lock().unwrap();
    fixture.relay.always(is::release, Fault::Error("BUSY Redis is busy running a script"));
    guard.unlock().unwrap();
    assert_runs_out(&fixture.server);
    assert_free(&fixture.theirs);
    assert_eq!(fixture.ours.stats().lost, 0);
}

#[test]
fn a_release_is_retried_after_its_client_has_gone() {
    let fixture = Fixture::start();
    let guard = hold(&fixture.ours);
    let outage = fixture.relay.always(|_| true, Fault::CutBefore);
    guard.unlock().unwrap();
    drop(fixture.ours);
    assert_taken(&fixture.theirs);
    outage.lift();
    assert_free(&fixture.theirs);
}

#[test]
fn a_waiter_whose_message_is_lost_finds_out_by_polling() {
    let fixture = Fixture::start();
    let guard = hold(&fixture.theirs);
    fixture.relay.drop_messages();
    let waiter = wait_for(fixture.ours.mutex(KEY).ttl(LONG));
    until_subscribed(&fixture.server, 1);
    guard.unlock().unwrap();
    within(ms(300) + SLACK, || drop(outcome(waiter).unwrap()));
}

#[test]
fn a_release_just_after_a_failed_try_is_not_missed() {
    for step in [is::take, is::join] {
        let fixture = Fixture::start();
        let guard = hold(&fixture.theirs);
        let trap = fixture.relay.once(step, Fault::HoldReply);
        let waiter = wait_for(fixture.ours.mutex(KEY).ttl(LONG));
        trap.wait_answered();
        guard.unlock().unwrap();
        trap.lift();
        within(ms(300) + SLACK, || drop(outcome(waiter).unwrap()));
    }
}

/// The waiter is handed the lock but hears nothing until that grant has run out and the lock is
/// another's. The message comes once while it still has that token, and once when it has joined
/// again. Had it kept its token, the second would look fresh.
#[test]
fn a_grant_that_is_announced_after_it_ran_out_lets_nobody_in() {
    let fixture = Fixture::start();
    let mut connection = fixture.server.connect().unwrap();
    let mut observer = connection.as_pubsub();
    observer.psubscribe("*").unwrap();
    let first = hold(&fixture.theirs);
    let waiter = wait_for(fixture.ours.mutex(KEY).ttl(TTL * 2));
    until_subscribed(&fixture.server, 1);

    fixture.relay.drop_messages();
    fixture.relay.always(is::poll, Fault::Error("BUSY not now")).wait();
    first.unlock().unwrap();
    let message = observer.get_message().unwrap();
    let second = fixture.theirs.mutex(KEY).ttl(LONG).wait(WAIT_LIMIT).lock().unwrap();

    let announce_in_vain = || {
        let (channel, grant) = (message.get_channel_name(), message.get_payload::<String>());
        let heard: u32 = fixture.server.query(&["PUBLISH", channel, &grant.unwrap()]);
        assert_eq!(heard, 2, "the waiter's client and the observer");
        fixture.relay.take_requests();
        until("it has polled on", || {
            assert!(!waiter.is_finished(), "two holders");
            fixture.count(is::poll) >= 3
        });
    };
    fixture.relay.pass_messages();
    announce_in_vain();
    fixture.relay.heal();
    until_subscribed(&fixture.server, 1);
    announce_in_vain();
    second.unlock().unwrap();
    outcome(waiter).unwrap().unlock().unwrap();
}

/// A join of unknown outcome is cancelled, and one copy of that arrives after the waiter has entered.
#[test]
fn a_late_cancellation_does_not_free_the_lock_that_was_won_since() {
    let fixture = Fixture::start();
    let first = hold(&fixture.theirs);
    fixture.relay.once(is::join, Fault::CutAfter);
    let cancellation = fixture.relay.once(is::release, Fault::HoldRequest);
    let waiter = wait_for(fixture.ours.mutex(KEY).ttl(LONG));
    cancellation.wait();
    first.unlock().unwrap();
    let guard = outcome(waiter).unwrap();

    cancellation.lift();
    cancellation.wait_answered();
    assert_taken(&fixture.theirs);
    guard.unlock().unwrap();
}

#[test]
fn a_join_that_arrives_after_its_wait_has_ended_does_not_strand_the_lock() {
    let fixture = Fixture::start();
    let guard = hold(&fixture.theirs);
    let mutex = fixture.ours.mutex(KEY).ttl(LONG);
    let starts_the_subscriber = wait_for(mutex.clone());
    until_subscribed(&fixture.server, 1);
    guard.unlock().unwrap();
    drop(outcome(starts_the_subscriber));

    let guard = hold(&fixture.theirs);
    let trap = fixture.relay.once(is::join, Fault::HoldRequest);
    let cancelled = fixture.relay.once(is::release, Fault::Delay(ms(0)));
    assert_fails(mutex.try_lock_for(ms(500)), ErrorKind::Unavailable, KEY);
    cancelled.wait_answered();

    trap.lift();
    until_subscribed(&fixture.server, 1);
    guard.unlock().unwrap();
    assert_free(&fixture.theirs);
}

#[test]
fn a_grant_that_took_most_of_its_ttl_is_given_back() {
    let fixture = Fixture::start();
    fixture.relay.delay(ms(250));
    let mutex = fixture.ours.mutex(KEY).ttl(ms(200));
    assert_fails(mutex.try_lock(), ErrorKind::Unavailable, "raise the ttl");
}

#[test]
fn a_take_that_arrives_after_its_own_clean_up_is_given_back() {
    let fixture = Fixture::start();
    let take = fixture.relay.once(is::take, Fault::HoldRequest);
    let clean_up = fixture.relay.once(is::release, Fault::Delay(ms(0)));
    let later_releases = fixture.relay.always(is::release, Fault::HoldRequest);
    assert_fails(
        fixture.ours.mutex(KEY).ttl(LONG).try_lock(),
        ErrorKind::Unavailable,
        cause::NO_ANSWER,
    );
    clean_up.wait_answered();

    take.lift();
    take.wait_answered();
    assert!(token(&fixture.server).is_some());
    later_releases.wait();
    later_releases.lift();
    assert_free(&fixture.theirs);
}

//! Requests, replies and grants that are lost or late neither strand a lock nor give it twice.

use kit::{Admin, Fault, PATIENCE, until};
use redis_synchronized::ErrorKind;

use crate::support::*;

#[test]
fn a_late_grant_is_not_taken_for_the_answer_to_the_next_request() {
    let rig = Rig::start();
    let _held = hold(&rig.theirs);
    let trap = rig.relay.once(is::take, Fault::HoldReply);
    let free = rig.ours.mutex("lock:free").ttl(LONG).try_lock();
    assert_fails(free, ErrorKind::Unavailable, "no answer");
    trap.lift();
    assert_taken(&rig.ours);
    until("the unused grant is given back", || rig.server.keys() == [KEY]);
}

#[test]
fn an_acquire_whose_reply_is_lost_needs_one_unlock() {
    for fault in [Fault::DropReply, Fault::CutAfter] {
        let rig = Rig::start();
        let trap = rig.relay.once(is::take, fault);
        let guard = hold(&rig.ours);
        trap.wait_answered();
        assert_taken(&rig.theirs);
        guard.unlock().unwrap();
        assert_eq!(token(&rig.server), None);
    }
}

#[test]
fn a_release_that_is_lost_is_retried_and_is_no_loss() {
    for fault in [Fault::DropRequest, Fault::DropReply, Fault::CutBefore, Fault::CutAfter] {
        let rig = Rig::start();
        let guard = hold(&rig.ours);
        let trap = rig.relay.once(is::release, fault);
        guard.unlock().unwrap();
        assert_eq!(trap.hits(), 1);
        assert_free(&rig.theirs);
        let stats = rig.ours.stats();
        assert_eq!((stats.held, stats.lost), (0, 0));
    }
}

#[test]
fn renewal_stops_though_no_release_gets_through() {
    let rig = Rig::start();
    let guard = rig.ours.mutex(KEY).ttl(TTL).lock().unwrap();
    rig.relay.always(is::release, Fault::Error("BUSY Redis is busy running a script"));
    guard.unlock().unwrap();
    assert_runs_out(&rig.server);
    assert_free(&rig.theirs);
    assert_eq!(rig.ours.stats().lost, 0);
}

#[test]
fn a_release_is_retried_after_its_client_has_gone() {
    let rig = Rig::start();
    let guard = hold(&rig.ours);
    let outage = rig.relay.always(|_| true, Fault::CutBefore);
    guard.unlock().unwrap();
    drop(rig.ours);
    assert_taken(&rig.theirs);
    outage.lift();
    assert_free(&rig.theirs);
}

#[test]
fn a_waiter_whose_message_is_lost_finds_out_by_polling() {
    let rig = Rig::start();
    let guard = hold(&rig.theirs);
    rig.relay.drop_messages();
    let waiter = wait_for(rig.ours.mutex(KEY).ttl(LONG));
    until_subscribed(&rig.server, 1);
    guard.unlock().unwrap();
    within(ms(300) + SLACK, || drop(outcome(waiter).unwrap()));
}

#[test]
fn a_release_just_after_a_failed_try_is_not_missed() {
    for step in [is::take, is::join] {
        let rig = Rig::start();
        let guard = hold(&rig.theirs);
        let trap = rig.relay.once(step, Fault::HoldReply);
        let waiter = wait_for(rig.ours.mutex(KEY).ttl(LONG));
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
    let rig = Rig::start();
    let mut connection = rig.server.connect().unwrap();
    let mut eavesdropper = connection.as_pubsub();
    eavesdropper.psubscribe("*").unwrap();
    let first = hold(&rig.theirs);
    let waiter = wait_for(rig.ours.mutex(KEY).ttl(TTL * 2));
    until_subscribed(&rig.server, 1);

    rig.relay.drop_messages();
    rig.relay.always(is::poll, Fault::Error("BUSY not now")).wait();
    first.unlock().unwrap();
    let message = eavesdropper.get_message().unwrap();
    let second = rig.theirs.mutex(KEY).ttl(LONG).wait(PATIENCE).lock().unwrap();

    let announce_in_vain = || {
        let (channel, grant) = (message.get_channel_name(), message.get_payload::<String>());
        let heard: u32 = rig.server.query(&["PUBLISH", channel, &grant.unwrap()]);
        assert_eq!(heard, 2, "the waiter's client and the eavesdropper");
        rig.relay.take_requests();
        until("it has polled on", || {
            assert!(!waiter.is_finished(), "two holders");
            rig.count(is::poll) >= 3
        });
    };
    rig.relay.pass_messages();
    announce_in_vain();
    rig.relay.heal();
    until_subscribed(&rig.server, 1);
    announce_in_vain();
    second.unlock().unwrap();
    outcome(waiter).unwrap().unlock().unwrap();
}

/// A join of unknown outcome is cancelled, and one copy of that arrives after the waiter has entered.
#[test]
fn a_late_cancellation_does_not_free_the_lock_that_was_won_since() {
    let rig = Rig::start();
    let first = hold(&rig.theirs);
    rig.relay.once(is::join, Fault::CutAfter);
    let cancellation = rig.relay.once(is::release, Fault::HoldRequest);
    let waiter = wait_for(rig.ours.mutex(KEY).ttl(LONG));
    cancellation.wait();
    first.unlock().unwrap();
    let guard = outcome(waiter).unwrap();

    cancellation.lift();
    cancellation.wait_answered();
    assert_taken(&rig.theirs);
    guard.unlock().unwrap();
}

#[test]
fn a_join_that_arrives_after_its_wait_has_ended_does_not_strand_the_lock() {
    let rig = Rig::start();
    let guard = hold(&rig.theirs);
    let mutex = rig.ours.mutex(KEY).ttl(LONG);
    let starts_the_listener = wait_for(mutex.clone());
    until_subscribed(&rig.server, 1);
    guard.unlock().unwrap();
    drop(outcome(starts_the_listener));

    let guard = hold(&rig.theirs);
    let trap = rig.relay.once(is::join, Fault::HoldRequest);
    let cancelled = rig.relay.once(is::release, Fault::Delay(ms(0)));
    assert_fails(mutex.try_lock_for(ms(500)), ErrorKind::Unavailable, KEY);
    cancelled.wait_answered();

    trap.lift();
    until_subscribed(&rig.server, 1);
    guard.unlock().unwrap();
    assert_free(&rig.theirs);
}

#[test]
fn a_grant_that_took_most_of_its_ttl_is_given_back() {
    let rig = Rig::start();
    rig.relay.delay(ms(250));
    let mutex = rig.ours.mutex(KEY).ttl(ms(200));
    assert_fails(mutex.try_lock(), ErrorKind::Unavailable, "raise the ttl");
}

#[test]
fn a_take_that_arrives_after_its_own_clean_up_is_given_back() {
    let rig = Rig::start();
    let take = rig.relay.once(is::take, Fault::HoldRequest);
    let clean_up = rig.relay.once(is::release, Fault::Delay(ms(0)));
    let later_releases = rig.relay.always(is::release, Fault::HoldRequest);
    let job = rig.ours.mutex(KEY).min_hold(LONG).try_lock();
    assert_fails(job, ErrorKind::Unavailable, "no answer");
    clean_up.wait_answered();

    take.lift();
    take.wait_answered();
    assert!(token(&rig.server).is_some());
    later_releases.wait();
    later_releases.lift();
    assert_free(&rig.theirs);
}

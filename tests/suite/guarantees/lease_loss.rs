//! A holder learns of a lost lease before anyone else can enter, and the loss is final.

use std::thread;

use kit::{Admin, Fault, Server, WAIT_LIMIT, Worker, until};
use redis_synchronized::{Error, ErrorKind};

use crate::support::*;

#[test]
fn a_holder_that_is_cut_off_knows_before_the_next_one_enters() {
    let fixture = Fixture::start();
    let guard = fixture.ours.mutex(KEY).ttl(TTL).lock().unwrap();
    let watch = guard.watch();
    let watcher = thread::spawn(move || watch.wait());
    fixture.relay.swallow();

    let _next = hold(&fixture.theirs);
    assert!(!guard.is_held());
    assert!(guard.remaining().is_zero());
    outcome(watcher);
    assert_fails(guard.unlock(), ErrorKind::Lost, "no renewal got through");
}

#[test]
fn a_lease_counts_from_when_its_request_was_sent() {
    let fixture = Fixture::start();
    let delay = ms(400);
    fixture.relay.delay(delay);
    let guard = fixture.ours.mutex(KEY).ttl(TTL * 3).lock().unwrap();
    let check = || {
        let in_redis = ms(fixture.server.pttl(KEY).try_into().unwrap());
        assert!(guard.remaining() <= in_redis, "{guard:?} outlasts {in_redis:?}");
    };
    while fixture.ours.stats().renewals == 0 {
        throughout(delay, check);
    }
    check();
}

#[test]
fn a_renewal_confirmed_after_the_deadline_does_not_bring_the_lock_back() {
    let fixture = Fixture::start();
    let guard = fixture.ours.mutex(KEY).ttl(TTL).lock().unwrap();
    until("it is renewed", || fixture.ours.stats().renewals > 0);
    fixture.relay.always(is::renewal, Fault::HoldReply);
    assert!(guard.watch().wait_for(WAIT_LIMIT));
    fixture.relay.heal();

    until("the key runs out", || {
        assert!(!guard.is_held());
        token(&fixture.server).is_none()
    });
    assert_eq!(fixture.ours.stats().lost, 1);
}

#[test]
fn a_holder_paused_past_its_ttl_wakes_to_a_loss_and_a_stale_fence() {
    let server = Server::start();
    let write = |fence: u64| {
        let store =
            "if tonumber(ARGV[1]) < tonumber(redis.call('GET', KEYS[1]) or 0) then return 0 end
            redis.call('SET', KEYS[1], ARGV[1]) return 1";
        server.query::<bool>(&["EVAL", store, "1", "store", &fence.to_string()])
    };
    let sleeper = Worker::start(&server.url());
    sleeper.ok(&format!("lock {KEY} ttl=1"));
    let stale = sleeper.fence();
    assert!(write(stale));
    sleeper.pause();

    let next = hold(&server.client());
    assert!(write(next.fence().unwrap()));
    sleeper.send("is_held");
    sleeper.resume();
    assert_eq!(sleeper.reply(), "false");
    assert!(!write(stale));
    for command in ["check", "fence", &format!("lock {KEY}"), "unlock"] {
        let answer = sleeper.ask(command);
        assert!(answer.starts_with("Lost: "), "{command}: {answer}");
    }
    next.unlock().unwrap();
}

#[test]
fn overrunning_a_fixed_lease_leaves_the_next_holder_alone() {
    let fixture = Fixture::start();
    let late = fixture.ours.mutex(KEY).ttl(ms(500)).max_hold(ms(500)).lock().unwrap();
    let next = hold(&fixture.theirs);
    let theirs = token(&fixture.server);

    assert_fails(late.unlock(), ErrorKind::Lost, "max_hold");
    drop(fixture.ours);
    until("its clean-up is done", || fixture.relay.open_connections() == 0);
    assert_eq!(token(&fixture.server), theirs);
    assert!(fixture.server.pttl(KEY) > 60_000);
    next.unlock().unwrap();
}

#[test]
fn max_hold_ends_a_hung_holder_at_the_limit() {
    let fixture = Fixture::start();
    let limit = TTL * 2;
    let mutex = fixture.ours.mutex(KEY).ttl(TTL).max_hold(limit);
    let hung = between(limit - ms(50), limit + SLACK, || {
        mutex.run(|guard| {
            let _next = hold(&fixture.theirs);
            assert!(!guard.is_held());
            Ok(())
        })
    });
    assert!(assert_lost(hung, LossCause::MaxHold).body_ran());
}

#[test]
fn the_next_renewal_finds_a_flush_and_the_next_fence_is_still_higher() {
    let fixture = Fixture::start();
    let guard = fixture.ours.mutex(KEY).ttl(TTL * 3).lock().unwrap();
    let fence = guard.fence().unwrap();
    fixture.server.run(&["FLUSHDB"]);
    fixture.relay.take_requests();
    let next = fixture.theirs.mutex(KEY).ttl(LONG).lock().unwrap();

    assert!(guard.watch().wait_for(WAIT_LIMIT));
    // A renewal whose script is not cached yet is sent again as `EVAL`.
    assert!(fixture.count(|it| is::renewal(it) && it.is("EVALSHA")) <= 1, "a renewal missed it");
    assert_lost(guard.check(), LossCause::KeyGone);
    assert!(next.fence().unwrap() > fence);
    next.unlock().unwrap();
    let nested = assert_lost(fixture.ours.mutex(KEY).lock(), LossCause::KeyGone);
    assert!(!nested.body_ran());
    drop(guard);
    assert_free(&fixture.ours);
}

#[test]
fn a_release_finds_that_the_key_is_another_holders_and_leaves_it() {
    let fixture = Fixture::start();
    let first = hold(&fixture.ours);
    fixture.server.run(&["DEL", KEY]);
    let second = hold(&fixture.theirs);
    assert_fails(first.unlock(), ErrorKind::Lost, "deleted or overwritten");
    second.unlock().unwrap();
}

#[test]
fn run_reports_a_loss_unless_the_body_has_its_own_error() {
    let server = Server::start();
    let mutex = server.client().mutex(KEY);
    let lose_then = |result: Result<(), Error>| {
        mutex.run(|_| {
            server.run(&["DEL", KEY]);
            result
        })
    };
    assert!(assert_fails(lose_then(Ok(())), ErrorKind::Lost, KEY).body_ran());
    let own = Error::new(ErrorKind::Usage, "other", "the body's own");
    assert_eq!(lose_then(Err(own.clone())), Err(own));
}

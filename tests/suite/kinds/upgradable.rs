//! An upgradable read shares the lock with readers, and becomes the writer with nobody in between.

use std::thread;

use kit::{Admin, Fault, until};
use redis_synchronized::ErrorKind::{Deadlock, Unavailable, Usage};
use redis_synchronized::{Client, Mode, State};

use crate::support::*;

fn can_read(client: &Client) -> bool {
    client.rwlock(KEY).try_read_owned().unwrap().is_some()
}

#[test]
fn two_upgraders_cannot_deadlock() {
    let (server, client) = server_and_client();
    let command = format!("lock {KEY} mode=upgradable");
    let (first, reader) = (holding_worker(&server, &command), client.rwlock(KEY).read().unwrap());
    let second = queued_worker(&server, &client, &command);
    first.send("upgrade");
    second.send("upgrade");
    until_queued(&client, 2);
    reader.unlock().unwrap();
    assert_eq!((&*first.reply(), second.try_reply()), ("ok", None));
    first.ok("unlock");
    assert_eq!([second.reply(), second.reply()], ["ok", "ok"]);
    second.ok("unlock");
    assert_eq!(server.keys(), [""; 0]);
}

#[test]
fn an_upgrade_keeps_new_readers_out_and_goes_before_a_waiting_writer() {
    let (server, client) = server_and_client();
    let upgrader = holding_worker(&server, &format!("lock {KEY} mode=upgradable"));
    let reader = holding_worker(&server, &format!("lock {KEY} mode=read"));
    upgrader.send("upgrade");
    until_queued(&client, 1);
    assert!(!can_read(&client));
    let writer = queued_worker(&server, &client, &format!("lock {KEY}"));
    assert_eq!(upgrader.try_reply(), None);
    reader.ok("unlock");
    assert_eq!((&*upgrader.reply(), writer.try_reply()), ("ok", None));
    let fence = upgrader.fence();
    upgrader.ok("unlock");
    assert!(writer.reply() == "ok" && writer.fence() > fence);
}

#[test]
fn an_upgrade_that_times_out_leaves_an_upgradable_read() {
    let (server, client) = server_and_client();
    let (guard, other) = (client.rwlock(KEY).upgradable_read().unwrap(), server.client());
    let reader = holding_worker(&server, &format!("lock {KEY} mode=read"));
    assert_eq!([ms(0), ms(50)].map(|limit| guard.try_upgrade_for(limit)), [Ok(false), Ok(false)]);
    assert!(can_read(&other) && other.rwlock(KEY).try_upgradable_read().unwrap().is_none());
    reader.ok("unlock");
    assert_eq!(guard.try_upgrade_for(ms(0)), Ok(true));
    assert!(!can_read(&other));
}

#[test]
fn it_is_renewed_before_and_after_an_upgrade_and_a_downgrade() {
    let (server, client) = server_and_client();
    let (guard, other) = (client.rwlock(KEY).ttl(TTL).upgradable_read().unwrap(), server.client());
    let await_renewal = || {
        let before = client.stats().renewals;
        until("it is renewed", || client.stats().renewals > before || !guard.is_held());
        guard.check().unwrap();
    };
    assert!(can_read(&other));
    await_renewal();
    guard.upgrade().unwrap();
    await_renewal();
    assert_eq!(client.status(KEY).unwrap().state, State::Held(Mode::Exclusive));
    guard.downgrade().unwrap();
    await_renewal();
    assert!(other.rwlock(KEY).try_upgradable_read().unwrap().is_some());
    assert_fails(guard.upgrade(), Usage, "held as read");
    guard.unlock().unwrap();
    assert_eq!(server.keys(), [""; 0]);
}

#[test]
fn an_upgrade_whose_replies_are_lost_can_be_repeated_or_released() {
    let fixture = Fixture::start();
    let upgradable = |client: &Client| client.rwlock(KEY).upgradable_read().unwrap();
    // This has the server learn the script.
    upgradable(&fixture.theirs).upgrade().unwrap();
    for is_repeated in [true, false] {
        let guard = upgradable(&fixture.ours);
        let trap = fixture.relay.always(is::upgrade, Fault::CutAfter);
        assert_eq!(guard.try_upgrade_for(ms(0)).unwrap_err().kind(), Unavailable);
        trap.wait_answered();
        trap.lift();
        assert!(!can_read(&fixture.theirs));
        if is_repeated {
            guard.upgrade().unwrap();
        }
        guard.unlock().unwrap();
        assert_eq!(token(&fixture.server), None);
    }
}

#[test]
fn an_upgrade_that_a_replica_does_not_confirm_fails() {
    let (deployment, client) = replicated_and_client();
    let guard = client.rwlock(KEY).ttl(LONG).upgradable_read().unwrap();
    deployment.servers()[1].pause();
    assert_fails(guard.try_upgrade_for(ms(0)), Unavailable, "replicas");
    assert_fails(guard.fence(), Usage, "shared");
}

#[test]
fn an_upgrader_that_loses_its_read_while_it_waits_is_told_and_blocks_nobody() {
    let (server, client) = server_and_client();
    let guard = client.rwlock(KEY).ttl(LONG).upgradable_read_owned().unwrap();
    let _reader = holding_worker(&server, &format!("lock {KEY} mode=read ttl=2m"));
    let upgrader = thread::spawn(move || guard.upgrade());
    until_queued(&client, 1);
    assert!(client.force_unlock(&client.status(KEY).unwrap()).unwrap());
    assert_lost(outcome(upgrader), LossCause::KeyGone);
    assert_free(&client);
}

#[test]
fn misuse_is_refused() {
    let (_server, client) = server_and_client();
    let rwlock = client.rwlock(KEY);
    let reader = rwlock.read().unwrap();
    assert_fails(reader.upgrade(), Usage, "upgradable");
    assert_fails(rwlock.upgradable_read(), Usage, "held as read");
    reader.unlock().unwrap();
    let _upgradable = rwlock.upgradable_read().unwrap();
    assert_fails(rwlock.write(), Deadlock, "upgrade");
}

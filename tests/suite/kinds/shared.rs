//! Read-write locks and semaphores admit several holders, within their limits.

use std::time::{Duration, Instant};

use kit::{Admin, Server, until};
use redis_synchronized::ErrorKind::{Deadlock, Usage};
use redis_synchronized::{Mode, State};

use crate::support::*;

#[test]
fn a_waiting_writer_holds_back_new_readers_but_not_nested_ones() {
    let (server, client) = server_and_client();
    let reader = holding_worker(&server, "lock k mode=read");
    let writer = queued_worker(&server, &client, "lock k mode=write");
    assert!(client.rwlock("k").try_read().unwrap().is_none());
    let late = [(); 2].map(|()| queued_worker(&server, &client, "lock k mode=read"));

    reader.ok("lock k mode=read");
    reader.ok("unlock");
    reader.ok("unlock");
    assert_eq!(writer.reply(), "ok");
    assert_eq!(client.status("k").unwrap().queued, 2);
    writer.ok("unlock");
    late.iter().for_each(|reader| assert_eq!(reader.reply(), "ok"));
    assert_eq!(client.status("k").unwrap().holders.len(), 2);
}

#[test]
fn downgrade_lets_in_readers_up_to_the_next_writer() {
    let (server, client) = server_and_client();
    let guard = client.rwlock("k").ttl(Duration::from_secs(1)).write().unwrap();
    let reader = queued_worker(&server, &client, "lock k mode=read");
    let writer = queued_worker(&server, &client, "lock k");
    guard.downgrade().unwrap();
    assert_eq!(reader.reply(), "ok");
    assert_eq!(client.status("k").unwrap().state, State::Held(Mode::Read));
    assert_fails(guard.fence(), Usage, "shared");
    assert_kind(client.mutex("k").lock(), Deadlock);

    reader.ok("unlock");
    let renewals = client.stats().renewals;
    until("it has been renewed as a reader", || client.stats().renewals >= renewals + 4);
    assert!(writer.try_reply().is_none());
    guard.unlock().unwrap();
    assert_eq!(writer.reply(), "ok");
}

#[test]
fn an_owned_guard_downgrades_on_another_thread() {
    let (server, client) = server_and_client();
    let guard = client.rwlock("k").write_owned().unwrap();
    let reader = queued_worker(&server, &client, "lock k mode=read");
    let guard =
        std::thread::spawn(move || guard.downgrade().map(|()| guard)).join().unwrap().unwrap();
    assert_eq!(reader.reply(), "ok");
    assert_fails(guard.downgrade(), Usage, "exclusive");
    guard.unlock().unwrap();
}

#[test]
fn a_downgrade_sends_the_other_writers_to_the_queue() {
    let (server, client) = server_and_client();
    let mutex = client.mutex("k");
    let guard = mutex.lock().unwrap();
    let sibling = std::thread::spawn(move || mutex.lock_owned().unwrap());
    until("the sibling waits", || client.stats().waiting == 1);
    let reader = queued_worker(&server, &client, "lock k mode=read");
    guard.downgrade().unwrap();
    assert_eq!(reader.reply(), "ok");
    until_status(&client, "k", |status| status.queued == 1);
    guard.unlock().unwrap();
    assert!(!sibling.is_finished());
    reader.ok("unlock");
    sibling.join().unwrap().unlock().unwrap();
}

#[test]
fn modes_nest_by_the_rules() {
    let (server, client) = server_and_client();
    let (rwlock, semaphore) = (client.rwlock("k"), client.semaphore("k", 1));
    let (write, read) = (rwlock.write().unwrap(), rwlock.read().unwrap());
    assert_fails(write.downgrade(), Usage, "nested");
    drop(write);
    assert_eq!(client.status("k").unwrap().state, State::Held(Mode::Exclusive));
    drop(read);

    let read = rwlock.read().unwrap();
    assert_kind(rwlock.write(), Deadlock);
    assert_fails(semaphore.acquire(), Usage, "held as read");
    assert_fails(read.downgrade(), Usage, "exclusive");
    assert_fails(read.wait(), Usage, "exclusive");
    drop(read);

    let permit = semaphore.acquire().unwrap();
    semaphore.run(|nested| nested.check()).unwrap();
    assert_fails(client.rwlock("k").read(), Usage, "permits = 1");
    drop(permit);
    assert_eq!(server.keys(), [""; 0]);
}

#[test]
fn each_acquire_takes_a_permit_of_its_own() {
    let (server, client) = server_and_client();
    let semaphore = client.semaphore("k", 2);
    let mut permits: Vec<_> = (0..5).filter_map(|_| semaphore.try_acquire().unwrap()).collect();
    assert_eq!(permits.len(), 2);
    assert_fails(semaphore.acquire(), Deadlock, "2 of the 2");

    permits.remove(0).unlock().unwrap();
    let owned = semaphore.acquire_owned().unwrap();
    assert_eq!(client.status("k").unwrap().holders.len(), 2);
    semaphore.run(|reentered| reentered.check()).unwrap();
    drop((owned, permits));
    assert_eq!(server.keys(), [""; 0]);
}

#[test]
fn users_must_agree_on_the_mode_while_holders_remain() {
    let (server, client) = server_and_client();
    assert_fails(client.semaphore("k", 0).acquire(), Usage, "0 permits");
    let holders = [(); 2].map(|()| holding_worker(&server, "lock k permits=3"));
    for holder in holders {
        assert_fails(client.rwlock("k").read(), Usage, "permits = 3");
        holder.ok("unlock");
    }
    client.rwlock("k").read().unwrap().unlock().unwrap();
}

#[test]
fn exactly_a_killed_holders_permit_returns() {
    let (server, client) = server_and_client();
    let [killed, survivor] = [(); 2].map(|()| holding_worker(&server, "lock k permits=2 ttl=1"));
    let start = Instant::now();
    killed.kill();
    let semaphore = client.semaphore("k", 2);
    let _returned = semaphore.acquire_owned().unwrap();
    assert!(start.elapsed() < Duration::from_secs(3));
    assert!(semaphore.try_acquire_for(Duration::from_secs(4)).unwrap().is_none());
    survivor.ok("unlock");
}

#[test]
fn readers_keep_plain_clients_out_for_as_long_as_the_last_lasts() {
    let (server, client) = server_and_client();
    let read = |seconds| {
        client.rwlock("k").fair(true).ttl(Duration::from_secs(seconds)).read_owned().unwrap()
    };
    let (long, short) = (read(600), read(20));
    assert_eq!(server.query::<Option<String>>(&["SET", "k", "x", "NX", "PX", "1000"]), None);
    assert!(server.pttl("k") > 500_000);
    drop(long);
    assert!((1..=20_000).contains(&server.pttl("k")));
    drop(short);
    assert_eq!(server.keys(), [""; 0]);
}

#[test]
fn members_of_a_deleted_group_are_not_members_of_the_next() {
    let (server, client) = server_and_client();
    let read = || client.rwlock("k").fair(true).read_owned().unwrap();
    let old = [read(), read()];
    server.run(&["DEL", "k"]);
    let new = [read(), read()];
    assert!(old.into_iter().all(|guard| guard.unlock().is_err()));
    assert!(new.into_iter().all(|guard| guard.unlock().is_ok()));
}

#[test]
fn a_share_that_is_claimed_in_its_last_millisecond_keeps_the_key() {
    // The members that ran out only make the script slow enough to cross the expiry.
    let offer = "for n = 1, 200000 do redis.call('ZADD', 'group', n, n) end
        redis.call('SET', 'k', 'rs1 r group', 'PX', 60000)
        local time = redis.call('TIME')
        redis.call('ZADD', 'group', time[1] * 1000 + math.floor(time[2] / 1000) + 12, ARGV[1])";
    let (server, token) = (Server::start(), "rs1 r 10000 id 1 host ");
    let mut steps = redis::pipe();
    steps.cmd("EVAL").arg(&[offer, "0", token]).ignore();
    let acquire = &*script::Script::named("acquire").source;
    steps.cmd("EVAL").arg(&[acquire, "7", "k", "k", "k", "group", "w", "q", "s"]);
    steps.arg(&[token, "10000", "", "poll"]).exists("k");
    let (answer, exists): (redis::Value, bool) =
        steps.query(&mut server.connect().unwrap()).unwrap();
    assert!(exists || answer != redis::Value::Int(1), "granted with no key");
}

#[test]
fn a_group_that_its_marker_has_outlasted_is_made_anew_with_an_expiry() {
    let (server, client) = server_and_client();
    server.run(&["SET", KEY, "rs1 r group", "PX", "60000"]);
    let _reader = client.rwlock(KEY).read().unwrap();
    let group = server.keys().into_iter().find(|key| key.contains(":~group:")).unwrap();
    assert!(server.pttl(&group) > 0);
}

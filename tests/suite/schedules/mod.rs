//! Orders of events that are rare, each made to happen.

mod silence;

use std::sync::{Arc, Barrier};
use std::thread;

use kit::{Admin, Deployment, Fault, Relay, Server, Topology, until};
use redis_synchronized::{Cancel, Client, ErrorKind};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

#[test]
fn the_pause_after_a_restart_is_not_busy_behind_another_thread() {
    let server = Server::start();
    let (client, cancel) = (connect(&server.url(), "restart_grace=1h"), Cancel::new());
    let _first = wait_for(client.mutex(KEY).cancel(&cancel));
    until("it waits", || client.stats().waiting == 1);
    let second = client.mutex(KEY).try_lock();
    cancel.cancel();
    assert_fails(second, ErrorKind::Unavailable, "just started");
}

#[test]
fn an_endless_wait_gives_up_when_every_grant_is_too_slow() {
    let rig = Rig::start();
    let client = connect(&rig.relay.url(), "max_outage=500ms");
    rig.relay.delay(ms(80));
    let waiter = wait_for(client.mutex(KEY).ttl(ms(100)));

    assert_fails(outcome(waiter), ErrorKind::Unavailable, "raise the ttl");
}

/// A quorum of three, each member behind a relay.
fn quorum() -> (Deployment, Vec<Relay>, Client) {
    let deployment = Deployment::start(Topology::Quorum(3));
    let relays: Vec<_> = deployment.ports().into_iter().map(Relay::to).collect();
    let ports: Vec<_> = relays.iter().map(Relay::port).collect();
    let client = Client::connect(&deployment.url_through(&ports, "")).unwrap();
    (deployment, relays, client)
}

fn forget(member: &Server, key: &str) {
    until("the member had it", || member.query::<u32>(&["DEL", key]) == 1);
}

#[test]
fn a_quorum_renewal_waits_for_the_distant_member_that_decides_it() {
    let (deployment, relays, client) = quorum();
    let guard = client.mutex(KEY).ttl(TTL * 3).lock().unwrap();
    forget(&deployment.servers()[0], KEY);
    relays[2].delay(ms(150));
    until("it is renewed or lost", || client.stats().renewals > 2 || !guard.is_held());
    guard.check().unwrap();
}

#[test]
fn a_deadlock_is_found_though_the_nearest_member_lacks_a_lock() {
    let (deployment, relays, client) = quorum();
    let barrier = Arc::new(Barrier::new(3));
    let threads = [("a", "b"), ("b", "a")].map(|(first, second)| {
        let (first, second) = (client.mutex(first).ttl(LONG), client.mutex(second).ttl(LONG));
        let barrier = Arc::clone(&barrier);
        thread::spawn(move || {
            let _first = first.lock().unwrap();
            barrier.wait();
            barrier.wait();
            second.lock().err().map(|error| error.kind())
        })
    });
    barrier.wait();
    forget(&deployment.servers()[0], "a");
    relays[1..].iter().for_each(|relay| relay.delay(ms(30)));
    barrier.wait();
    until("both finish", || threads.iter().all(|thread| thread.is_finished()));
    assert!(threads.map(|thread| thread.join().unwrap()).contains(&Some(ErrorKind::Deadlock)));
}

#[test]
fn a_list_that_re_enters_a_fenced_key_records_its_fence_there() {
    let server = Server::start();
    let client = server.client();
    let fence = |key| client.mutex(key).run(|guard| guard.fence()).unwrap();
    // As if "b" were on a shard whose clock is a minute ahead.
    let ahead = fence("b") + 60_000_000;
    server.run(&["SET", &server.keys()[0], &ahead.to_string(), "KEEPTTL"]);

    let outer = client.mutex("a").lock().unwrap();
    outer.fence().unwrap();
    let both = client.mutex_all(["a", "b"]).run(|it| it.fence()).unwrap();
    outer.unlock().unwrap();
    let next = fence("a");
    assert!(next > both, "{next} came after {both}");
}

#[test]
fn a_waiter_keeps_its_place_after_its_host_name_moves_to_a_new_primary() {
    let (rig, new) = (Rig::start(), Server::start());
    let ours = connect(&rig.relay.url(), "restart_grace=0s");
    let held = hold(&rig.theirs);
    let waiter = wait_for(ours.mutex(KEY));
    until_subscribed(&rig.server, 1);
    held.unlock().unwrap();
    outcome(waiter).unwrap().unlock().unwrap();

    rig.relay.retarget(new.port());
    let port = new.port().to_string();
    rig.server.run(&["REPLICAOF", "127.0.0.1", &port]);
    let theirs = new.client();
    let held = hold(&theirs);
    let first = wait_for(ours.mutex(KEY));
    until_subscribed(&new, 1);
    let second = wait_for(new.client().mutex(KEY));
    until_subscribed(&new, 2);
    // Time for the listener to notice.
    throughout(PROMPTLY, || {});
    held.unlock().unwrap();
    until("one enters", || first.is_finished() || second.is_finished());
    assert!(first.is_finished(), "the later waiter went first");
}

#[test]
fn a_short_lease_is_renewed_while_another_renewal_hangs() {
    let rig = Rig::start();
    let trap = rig.relay.once(is::renewal, Fault::DropRequest);
    let _long = rig.ours.mutex("long").ttl(TTL * 3).lock().unwrap();
    trap.wait();
    let short = rig.ours.mutex(KEY).ttl(ms(180)).lock().unwrap();
    short.watch().wait_for(ms(400));
    let sent = rig.count(|it| is::renewal(it) && it.has(KEY));
    assert!(short.is_held(), "lost, with {sent} renewals sent");
}

#[test]
fn a_list_that_cannot_have_its_first_key_keeps_nobody_from_its_second() {
    let rig = Rig::start();
    // Stands for a list that has reached the first key's shard, and not yet the second's.
    let _first = rig.theirs.mutex("a").lock().unwrap();
    let trap = rig.relay.always(is::release, Fault::HoldRequest);
    let ours = rig.ours.mutex_all(["a", "b"]);
    let ours = thread::spawn(move || ours.try_lock_owned());
    until("it has tried", || trap.hits() > 0 || ours.is_finished());
    let theirs = rig.theirs.mutex_all(["a", "b"]).try_lock().unwrap();
    trap.lift();
    assert!(outcome(ours).unwrap().is_none());
    assert!(theirs.is_some(), "both were told that it is busy");
}

#[test]
fn a_client_that_was_idle_waits_for_a_replica_that_came_meanwhile() {
    let deployment = Deployment::start(Topology::Replicated);
    let (primary, replica) = (&deployment.servers()[0], Server::start());
    let relay = Relay::to(primary.port());
    let client = connect(&relay.url(), "");
    replica.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
    until("it is linked", || replica.info("master_link_status").as_deref() == Some("up"));
    until("it is online", || primary.info("slave2").is_some_and(|it| it.contains("online")));
    relay.take_requests();
    until("the idle client has looked twice", || {
        relay.requests().iter().filter(|it| it.has("replication")).count() >= 2
    });
    replica.pause();
    assert_fails(client.mutex(KEY).try_lock(), ErrorKind::Unavailable, "Redis");
}

#[test]
fn a_take_that_arrives_after_its_own_clean_up_is_given_back() {
    let rig = Rig::start();
    let take = rig.relay.once(is::take, Fault::HoldRequest);
    let release = rig.relay.once(is::release, Fault::Delay(ms(0)));
    let job = rig.ours.mutex(KEY).min_hold(LONG).try_lock();
    assert_fails(job, ErrorKind::Unavailable, "no answer");
    until("it has cleaned up", || release.hits() > 0);
    thread::sleep(ms(300));
    take.lift();
    until("the take runs", || token(&rig.server).is_some());
    assert_free(&rig.theirs);
}

#[test]
fn a_moving_lock_is_renewed_in_a_cluster_that_announces_host_names() {
    let names = ["--cluster-announce-hostname", "localhost"];
    // Redis 6.2 has no host names, and there this tests plain addresses.
    let has_names =
        !Server::start().query::<Vec<String>>(&["CONFIG", "GET", &names[0][2..]]).is_empty();
    let deployment = Deployment::start_with(
        Topology::ClusterWithoutReplicas,
        if has_names { &names } else { &[] },
    );
    let client = deployment.client();
    let guard = client.mutex("k").ttl(TTL * 2).lock().unwrap();
    let migration = deployment.move_slot("k");
    migration.migrate(&["k"]);
    let goal = client.stats().renewals + 3;
    until("it is renewed or lost", || client.stats().renewals > goal || !guard.is_held());
    guard.check().unwrap();
}

#[test]
fn a_share_that_is_claimed_in_its_last_millisecond_keeps_the_key() {
    let acquire = concat!(
        include_str!("../../../lock/src/protocol/lua/shared/base.lua"),
        include_str!("../../../lock/src/protocol/lua/shared/holders.lua"),
        include_str!("../../../lock/src/protocol/lua/shared/queue.lua"),
        include_str!("../../../lock/src/protocol/lua/acquire.lua"),
    );
    // The members that ran out only make the script slow enough to cross the expiry.
    let offer = "for n = 1, 200000 do redis.call('ZADD', 'group', n, n) end
        redis.call('SET', 'k', 'rs1 r group', 'PX', 60000)
        local time = redis.call('TIME')
        redis.call('ZADD', 'group', time[1] * 1000 + math.floor(time[2] / 1000) + 12, ARGV[1])";
    let (server, token) = (Server::start(), "rs1 r 10000 id 1 host ");
    let mut steps = redis::pipe();
    steps.cmd("EVAL").arg(&[offer, "0", token]).ignore();
    steps.cmd("EVAL").arg(&[acquire, "5", "k", "group", "w", "q", "s"]);
    steps.arg(&[token, "10000", "", "poll"]).exists("k");
    let (answer, exists): (redis::Value, bool) =
        steps.query(&mut server.connect().unwrap()).unwrap();
    assert!(exists || answer != redis::Value::Int(1), "granted with no key");
}

/// Runs in a child of the next test: threads pass one short lease around, until none can.
#[test]
#[ignore = "a part of another test"]
fn passes_a_lease_around() {
    let client = Client::connect(&std::env::var("QUORUM").unwrap()).unwrap();
    for _ in 0..3 {
        let (mutex, client) = (client.mutex(KEY).ttl(ms(60)), client.clone());
        thread::spawn(move || {
            loop {
                let Ok(guard) = mutex.lock() else { continue };
                drop(guard);
                // Passed on and not released, so it is now between two threads.
                if client.stats().held == 1 {
                    kill_process(rustix::process::getpid(), Signal::STOP).unwrap();
                }
            }
        });
    }
    for _ in 0..40 {
        let before = client.stats().acquired;
        until("the line moves", || client.stats().acquired > before);
    }
}

#[test]
fn a_lease_that_runs_out_between_two_threads_does_not_stop_the_line() {
    let deployment = Deployment::start(Topology::Quorum(3));
    let mut child = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["passes_a_lease_around", "--ignored"])
        .env("QUORUM", deployment.url())
        .spawn()
        .unwrap();
    while child.try_wait().unwrap().is_none() {
        thread::sleep(ms(100));
        kill_process(Pid::from_child(&child), Signal::CONT).unwrap();
    }
    assert!(child.wait().unwrap().success());
}

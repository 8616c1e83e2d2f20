//! What stands in for an evicted key on a cache, and how it is swept. Release 0.1 has neither.

use std::process::Command;
use std::time::UNIX_EPOCH;

use kit::{Admin, Deployment, Server, Topology, Worker, until};
use redis_synchronized::{Mode, State};

use crate::fleet::{CACHE_ARGS, Fleet, KEY, helpers};
use crate::release::Release;

/// Has the server evict every key that it may. Meanwhile it refuses the polls of any waiter.
fn evict(server: &Server) {
    let [_, limit, ..] = CACHE_ARGS;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    until("no key has an expiry", || server.keys().iter().all(|key| server.pttl(key) < 0));
    server.run(&["CONFIG", "SET", "maxmemory", limit]);
}

pub(crate) fn every_state_outlasts_the_eviction_of_its_key(
    fleet: &Fleet,
    first: Release,
    second: Release,
) {
    // With a `ttl` of an hour, no renewal puts a key back.
    let states: [(&str, &[&str]); 9] = [
        ("lock:alone", &["try lock:alone ttl=1h"]),
        ("lock:read", &["try lock:read mode=read ttl=1h"]),
        ("lock:read", &["try lock:read mode=upgradable ttl=1h"]),
        ("lock:permits", &["try lock:permits permits=3 ttl=1h"]),
        ("lock:permits", &["try lock:permits permits=3 weight=2 ttl=1h"]),
        ("lock:kept", &["try lock:kept min_hold=1h", "unlock"]),
        ("lock:done", &["once lock:done 1h"]),
        ("lock:latch", &["count_down lock:latch 2 east"]),
        ("lock:barrier", &["join lock:barrier 1 1h", "arrive"]),
    ];
    let writers = states.map(|(_, commands)| {
        let writer = fleet.worker(first);
        for command in commands {
            let answer = writer.ask(command);
            assert!(["ok", "ran", "1", "true"].contains(&&*answer), "{command}: {answer}");
        }
        writer
    });
    let mut keys = states.map(|(key, _)| key).to_vec();
    keys.dedup();
    let statuses = |worker: &Worker| -> Vec<_> {
        keys.iter().map(|key| worker.ask(&format!("status {key}"))).collect()
    };
    let (before, reader) = (statuses(&writers[0]), fleet.worker(second));

    evict(&fleet.server);
    assert_eq!(statuses(&reader), before);
    for (command, answer) in [
        ("try lock:alone", "busy"),
        ("try lock:read mode=upgradable", "busy"),
        ("try lock:permits permits=3", "busy"),
        ("try lock:kept min_hold=1h", "busy"),
        ("once lock:done 1h", "done"),
        ("count lock:latch 2", "1"),
    ] {
        assert_eq!(reader.ask(command), answer, "{command}");
    }

    for key in &keys {
        assert_eq!(reader.ask(&format!("force_unlock {key}")), "true", "{key}");
    }
    // Release 0.2 does not know a latch's id, and leaves that to a sweep.
    let is_id =
        |key: &String| second != Release::Current && key.starts_with("lock:latch:~blocked:");
    assert!(fleet.keys().iter().all(is_id), "{:?}", fleet.keys());
}

pub(crate) fn an_evicted_lock_is_joined_and_handed_over(
    fleet: &Fleet,
    first: Release,
    second: Release,
) {
    let readers = [first, second, first].map(|release| {
        let reader = fleet.holder(release, "mode=read ttl=1h");
        evict(&fleet.server);
        reader
    });
    fleet.assert_holders(State::Held(Mode::Read), &readers);

    let writer = fleet.waiter(second, "ttl=1h");
    readers.iter().for_each(|reader| reader.ok("unlock"));
    assert_eq!(writer.reply(), "ok");
    evict(&fleet.server);
    assert_eq!(readers[0].ask(&format!("try {KEY}")), "busy");
    writer.ok("unlock");
    assert_eq!(fleet.keys(), [""; 0]);
}

pub(crate) fn a_record_lasts_as_long_as_it_is_renewed(
    fleet: &Fleet,
    first: Release,
    second: Release,
) {
    let (holder, rival) = (fleet.holder(first, "ttl=3"), fleet.worker(second));
    let [record] = &helpers(&fleet.server, "record")[..] else { panic!("a lock has one record") };
    let content = || fleet.server.query::<String>(&["GET", record]);
    let granted = content();
    until("it has been renewed", || content() != granted);

    evict(&fleet.server);
    assert_eq!(rival.ask(&format!("try {KEY}")), "busy");
    holder.kill();
    rival.ok(&format!("lock {KEY}"));
}

/// It never calls [`Fleet::client`], so that only `second` is left to sweep.
pub(crate) fn what_the_dead_leave_is_swept(fleet: &Fleet, first: Release, second: Release) {
    let server = &fleet.server;
    let start = UNIX_EPOCH.elapsed().unwrap().as_millis().to_string();
    let read = |key, ttl| fleet.worker_after(first, &format!("try {key} mode=read ttl={ttl}"));
    let lasting = [(); 2].map(|()| read("lock:lasting", "1h"));
    let fencer = fleet.worker_after(first, "try lock:fenced");
    fencer.fence();
    fencer.ok("unlock");
    let to_stay = server.keys();

    let readers = [(); 2].map(|()| read("lock:read", "2"));
    let sleeper = fleet.holder(first, "ttl=2");
    sleeper.send("wait");
    let holder = fleet.worker_after(first, &format!("lock {KEY} ttl=2"));
    let blocked = fleet.worker_after(first, "try lock:blocked ttl=2");
    blocked.send(&format!("lock {KEY}"));
    let roles = ["queue", "sleepers", "waiters", "blocked"];
    until("there is a helper in every role", || {
        roles.iter().all(|it| !helpers(server, it).is_empty())
    });
    // The holder goes last, or the waiter could be handed the lock.
    drop((blocked, sleeper, holder, readers, fencer, lasting));
    let [index] = &helpers(server, "index")[..] else { panic!("a server has one index") };
    assert_eq!(server.query::<usize>(&["ZCOUNT", index, "-inf", &start]), 0);

    // A new client sweeps at once. The records and the group are due as the leases end.
    let leases = [KEY, "lock:read", "lock:blocked"];
    until("the leases have ended", || leases.iter().all(|key| server.pttl(key) == -2));
    let sweeper = fleet.worker(second);
    until("only the lasting lock has a record and a group", || {
        ["record", "group"].iter().all(|role| helpers(server, role).len() == 1)
    });
    drop(sweeper);

    // With everything due in the index, what is kept is kept for its own content.
    let members: Vec<String> = server.query(&["ZRANGE", index, "0", "-1"]);
    for helper in members.iter().filter(|member| member.contains(":~")) {
        server.run(&["ZADD", index, "1", helper]);
    }
    let _sweeper = fleet.worker(second);
    until("all is swept", || server.query::<usize>(&["ZCOUNT", index, "1", "1"]) == 0);
    assert_eq!(server.keys(), to_stay);
}

/// Where each slot has its own index, an entry is removed only by a client that finds the same one.
pub(crate) fn a_cluster_has_the_same_indexes(first: Release, second: Release) {
    let cluster = Deployment::start_with(Topology::ClusterWithoutReplicas, &CACHE_ARGS);
    let [holder, operator] = [first, second]
        .map(|release| Worker::start_as(&mut Command::new(release.worker()), &cluster.url()));
    let count = |role| cluster.servers().iter().map(|it| helpers(it, role).len()).sum::<usize>();
    let keys = [KEY, "lock:b", "{tag}lock"];
    holder.ok(&format!("try {} ttl=1h", keys.join(" ")));
    assert_eq!(["record", "index"].map(count), [keys.len(); 2]);

    cluster.servers().iter().for_each(evict);
    for key in keys {
        assert_eq!(operator.ask(&format!("try {key}")), "busy");
        assert_eq!(operator.ask(&format!("force_unlock {key}")), "true");
    }
    assert_eq!(["record", "index"].map(count), [0; 2]);
}

//! A cache's default eviction takes no lock away, and what is kept against it does not stay.

use std::time::Duration;

use kit::{Admin, CacheLoad, Deployment, Server, Topology, Worker, until};
use redis_synchronized::ErrorKind::Busy;
use redis_synchronized::{Client, LockOptions, State};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

/// Has the server evict every key that it may.
fn evict_all(server: &Server) {
    let (_, limit): (String, String) = server.query(&["CONFIG", "GET", "maxmemory"]);
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    let volatile = "for _, key in ipairs(redis.call('KEYS', '*')) do
        if redis.call('PTTL', key) > 0 then return 1 end end";
    until("they are evicted", || !server.query::<bool>(&["EVAL", volatile, "0"]));
    server.run(&["CONFIG", "SET", "maxmemory", &limit]);
}

fn helper(server: &Server, role: &str) -> Option<String> {
    server.keys().into_iter().find(|key| key.contains(&format!(":~{role}:")))
}

#[test]
fn every_kind_of_hold_outlasts_the_eviction_of_its_key() {
    let server = cache();
    let (client, rival) = (server.client(), server.client());
    let alone = hold(&client);
    let readers =
        [(); 2].map(|()| client.rwlock("read").fair(true).ttl(LONG).read_owned().unwrap());
    let permits =
        [(); 2].map(|()| client.semaphore("permit", 2).ttl(LONG).acquire_owned().unwrap());
    client.mutex("job").min_hold(HOUR).try_lock().unwrap().unwrap().unlock().unwrap();
    evict_all(&server);

    for key in [KEY, "read", "permit", "job"] {
        assert_eq!(server.pttl(key), -2);
        assert!(assert_kind(rival.mutex(key).wait(ms(0)).lock(), Busy).holder().is_some());
    }
    assert!(rival.semaphore("permit", 2).try_acquire().unwrap().is_none());
    assert_eq!(rival.status("job").unwrap().state, State::MinHold);
    assert_eq!(rival.list("").unwrap().flat_map(|page| page.unwrap().locks).count(), 4);

    readers.into_iter().chain(permits).chain([alone]).for_each(|it| it.unlock().unwrap());
    assert!(rival.force_unlock(&rival.status("job").unwrap()).unwrap());
    for key in [KEY, "read", "permit", "job"] {
        assert!(rival.mutex(key).try_lock().unwrap().is_some(), "{key}");
    }
    assert_eq!(helper(&server, "record"), None);
}

#[test]
fn a_renewal_puts_the_key_back_but_not_over_another_clients() {
    let server = cache();
    let guard = server.client().mutex(KEY).ttl(TTL * 2).lock().unwrap();
    let own = token(&server);
    evict_all(&server);
    until("it is back", || token(&server) == own);

    server.run(&["SET", KEY, "theirs", "EX", "60"]);
    assert!(guard.watch().wait_for(PROMPTLY));
    assert!(guard.unlock().is_err());
    assert_eq!(token(&server).as_deref(), Some("theirs"));
}

#[test]
fn a_fence_that_is_ahead_of_the_clock_and_the_order_of_waiters_outlast_eviction() {
    let server = cache();
    let client = server.client();
    let ahead = hold(&client).fence().unwrap() + 60_000_000;
    server.run(&["SET", &helper(&server, "fence").unwrap(), &ahead.to_string()]);
    let guard = hold(&client);
    let mut last = guard.fence().unwrap();
    let waiters = [(); 3].map(|()| queued_worker(&server, &client, &format!("lock {KEY}")));
    // A server with nothing left to evict would refuse their polls.
    waiters.iter().for_each(|waiter| waiter.pause());
    evict_all(&server);
    waiters.iter().for_each(|waiter| waiter.resume());
    assert_eq!(client.status(KEY).unwrap().queued, 3);
    guard.unlock().unwrap();
    for waiter in waiters {
        assert_eq!(waiter.reply(), "ok");
        assert!(ahead < last && std::mem::replace(&mut last, waiter.fence()) < last);
        waiter.ok("unlock");
    }
}

#[test]
fn renewal_and_release_run_on_a_server_that_has_nothing_left_to_evict() {
    let server = cache();
    let client = server.client();
    let alone = client.mutex(KEY).ttl(TTL).lock_owned().unwrap();
    let readers = [(); 2].map(|()| client.rwlock("read").fair(true).ttl(TTL).read_owned().unwrap());
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert!(!alone.watch().wait_for(TTL * 2));
    readers.into_iter().chain([alone]).for_each(|it| it.unlock().unwrap());
    assert_eq!(helper(&server, "record"), None);
}

#[test]
fn a_lock_that_is_held_when_the_policy_changes_gets_a_record_which_every_client_heeds() {
    let server = Server::start_with(CacheLoad::server_args("noeviction"));
    let _guard = server.client().mutex(KEY).ttl(HOUR).lock().unwrap();
    server.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-ttl"]);
    until("it has a record", || helper(&server, "record").is_some());
    evict_all(&server);
    server.run(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
    assert_taken(&server.client());
}

#[test]
fn a_client_that_finds_a_new_policy_takes_its_next_lock_with_a_record() {
    let server = Server::start_with(CacheLoad::server_args("noeviction"));
    let client = server.client();
    server.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lfu"]);
    server.run(&["CLIENT", "KILL", "TYPE", "normal"]);
    let _guard = hold(&client);
    assert!(helper(&server, "record").is_some());
}

#[test]
fn what_dead_processes_leave_is_swept_by_a_client_of_other_keys() {
    let server = cache();
    let keys: Vec<_> = (0..600).map(|number| format!("many:{number}")).collect();
    let holders = [&*keys.join(" "), KEY, "shared mode=read", "shared mode=read"]
        .map(|lock| holding_worker(&server, &format!("lock {lock} ttl=2")));
    let client = server.client();
    let waiter = queued_worker(&server, &client, &format!("lock {KEY}"));
    // Whatever is in the index, only a lock's helpers are deleted.
    server.run(&["SET", "precious", "data"]);
    server.run(&["ZADD", &helper(&server, "index").unwrap(), "1", "precious"]);
    drop((waiter, holders));
    let live = client.mutex("live").ttl(TTL).lock().unwrap();
    until("only these are left", || {
        let left = ["live", "precious", "redis-synchronized:~index:"];
        server.keys().iter().all(|key| left.iter().any(|start| key.starts_with(start)))
    });
    assert_eq!(server.query::<String>(&["GET", "precious"]), "data");
    live.unlock().unwrap();
}

#[test]
fn a_sweep_spares_a_live_lock_and_a_fence_whatever_the_index_says() {
    let server = cache();
    let client = server.client();
    hold(&client).fence().unwrap();
    let _readers = [(); 2].map(|()| client.rwlock(KEY).fair(true).ttl(LONG).read_owned().unwrap());
    let [index, record, group, fence] =
        ["index", "record", "group", "fence"].map(|it| helper(&server, it).unwrap());
    // As release 0.2 leaves a fence.
    server.run(&["PERSIST", &fence]);
    server.run(&["ZADD", &index, "1", &record, "1", &group, "1", &fence]);
    until("it has been swept", || server.query::<u32>(&["ZCOUNT", &index, "0", "1"]) == 0);
    evict_all(&server);
    assert_eq!(client.status(KEY).unwrap().holders.len(), 2);
    assert_eq!(helper(&server, "fence"), Some(fence));
}

#[test]
fn new_clients_of_a_cluster_sweep_every_slot_between_them() {
    let args = CacheLoad::server_args("volatile-lru");
    let cluster = Deployment::start_with(Topology::ClusterWithoutReplicas, &args);
    let holder = Worker::start(&cluster.url());
    let keys: Vec<_> = (0..500).map(|number| format!("many:{number}")).collect();
    holder.ok(&format!("lock {} ttl=2", keys.join(" ")));
    holder.kill();
    let count = |part: &str| {
        let keys = cluster.servers().iter().flat_map(Admin::keys);
        keys.filter(|key| key.contains(part)).count()
    };
    until("only the records are left", || (count("many:"), count(":~record:")) == (500, 500));
    // The holder's claim on its first step would keep the others from that for minutes.
    cluster.servers().iter().for_each(evict_all);
    // One client's round takes minutes. Each new one takes its first step at once, and anywhere. It takes
    // some 300 of them to hit all 64 steps, and 2,000 miss one less than once in 10^11 runs.
    let mut clients: Vec<Client> = Vec::new();
    let is_swept = (0..200).any(|_| {
        clients.truncate(10);
        clients.splice(..0, [(); 10].map(|()| cluster.client()));
        count("many:") + count(":~index:") == 0
    });
    assert!(is_swept, "{} records are left", count("many:"));
}

#[test]
fn locks_with_records_are_renewed_while_their_slot_moves() {
    let args = CacheLoad::server_args("volatile-lru");
    let cluster = Deployment::start_with(Topology::ClusterWithoutReplicas, &args);
    let (client, source) = (cluster.client(), cluster.primary_of("k"));
    let read = || client.rwlock("{k}read").fair(true).ttl(TTL).read_owned().unwrap();
    let starting = LockOptions::new().ttl(TTL).min_hold(HOUR).explicit_start(true);
    let job = client.mutex("{k}job").with_options(starting).try_lock_owned().unwrap().unwrap();
    let guards = [job, client.mutex("{k}alone").ttl(TTL).lock_owned().unwrap(), read(), read()];
    let assert_kept = || throughout(TTL * 2, || guards.iter().for_each(|it| it.check().unwrap()));

    let migration = cluster.move_slot("k");
    guards[0].mark_started().unwrap();
    evict_all(source);
    assert_kept();
    migration.migrate(&[helper(source, "record").unwrap(), helper(source, "group").unwrap()]);
    assert_kept();
    migration.finish();
    evict_all(cluster.primary_of("k"));
    for key in ["{k}job", "{k}alone", "{k}read"] {
        assert!(cluster.client().mutex(key).try_lock().unwrap().is_none(), "{key}");
    }
    guards.into_iter().for_each(|guard| guard.unlock().unwrap());
}

#[test]
fn a_group_on_a_cache_keeps_its_key_and_its_members_while_its_slot_moves() {
    let args = CacheLoad::server_args("volatile-lru");
    let cluster = Deployment::start_with(Topology::ClusterWithoutReplicas, &args);
    for server in cluster.servers() {
        server.run(&["ACL", "SETUSER", "blind", "on", ">secret", "~*", "+@all", "-info"]);
    }
    let blind = cluster.url_with("allow_eviction=true").replace("://", "://blind:secret@");
    let (client, blind) = (cluster.client(), Client::connect(&blind).unwrap());
    let read = |client: &Client, key| client.rwlock(key).fair(true).ttl(TTL).read_owned().unwrap();
    // The blind client keeps no records, so the record of "{k}mixed" goes on naming its first reader.
    let guards = [
        read(&client, "{k}read"),
        read(&client, "{k}read"),
        read(&client, "{k}mixed"),
        read(&blind, "{k}mixed"),
    ];
    let (source, migration) = (cluster.primary_of("k"), cluster.move_slot("k"));
    let mut keys = migration.keys();
    let group = keys.iter().find(|key| key.starts_with("{k}mixed:~group:")).unwrap().clone();
    keys.retain(|key| key.contains(":~record:"));
    migration.migrate(&keys);

    throughout(TTL * 2, || guards.iter().for_each(|guard| guard.check().unwrap()));
    assert!(source.pttl("{k}read") > 0);
    assert_eq!(source.query::<u32>(&["ZCARD", &group]), 2);
}

#[test]
fn a_client_that_keeps_no_records_leaves_a_group_safe_from_eviction() {
    let server = cache();
    server.run(&["ACL", "SETUSER", "blind", "on", ">secret", "~*", "+@all", "-info"]);
    let blind = connect(&url_as(&server, "blind:secret"), "allow_eviction=true");
    let client = server.client();
    let _readers = [(); 2].map(|()| client.rwlock(KEY).fair(true).ttl(LONG).read_owned().unwrap());
    blind.rwlock(KEY).read().unwrap().unlock().unwrap();
    evict_all(&server);
    assert_taken(&server.client());
}

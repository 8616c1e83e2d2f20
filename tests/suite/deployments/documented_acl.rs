//! The permissions that `docs/acl.md` lists are enough, and none of the required ones is idle.

use std::collections::HashMap;
use std::thread;

use kit::{AclPage, Admin, CacheLoad, Deployment, Server, Topology, until};
use redis_synchronized::{Client, Error, ErrorKind};

use crate::support::*;

const PAGE: AclPage = AclPage(include_str!("../../../docs/acl.md"));

fn login(url: &str) -> [Client; 2] {
    [(); 2].map(|()| Client::connect(&AclPage::login(url)).unwrap())
}

fn use_every_kind_of_lock([a, b]: &[Client; 2]) -> Result<(), Error> {
    let guard = a.mutex_all([KEY, "lock:b"]).ttl(TTL).lock()?;
    guard.fence()?;
    let waiter = wait_for(b.mutex(KEY));
    until_queued(a, 1);
    until("it is renewed", || a.stats().renewals > 0);
    guard.unlock()?;
    outcome(waiter)?.unlock()?;

    let writer = a.rwlock(KEY).write()?;
    writer.downgrade()?;
    let reader = b.rwlock(KEY).read()?;
    assert_eq!(a.status(KEY)?.holders.len(), 2);
    writer.unlock().and(reader.unlock())?;

    let permits = [a, b, a].map(|it| it.semaphore(KEY, 2).try_acquire_owned());
    assert!(matches!(permits, [Ok(Some(_)), Ok(Some(_)), Ok(None)]), "{permits:?}");
    drop(permits);

    let guard = a.mutex(KEY).lock()?;
    let mutex = b.mutex(KEY);
    let notifier = thread::spawn(move || mutex.run(|it| it.notify_all()));
    assert!(guard.wait_for(PROMPTLY)?);
    guard.unlock().and(outcome(notifier))?;

    a.mutex(KEY).min_hold(LONG).wait(ms(0)).lock()?.unlock()?;
    assert!(b.force_unlock(&b.status(KEY)?)?);
    coordinate(a, b)
}

/// Uses a weight, an upgrade, a barrier, a job and a latch, each with a waiter where it can have one.
fn coordinate(a: &Client, b: &Client) -> Result<(), Error> {
    let permits = [2, 1, 1].map(|weight| a.semaphore(KEY, 3).weight(weight).try_acquire());
    assert!(matches!(permits, [Ok(Some(_)), Ok(Some(_)), Ok(None)]), "{permits:?}");
    drop(permits);

    let (upgradable, reader) = (a.rwlock(KEY).upgradable_read()?, b.rwlock(KEY).read()?);
    assert!(!upgradable.try_upgrade_for(ms(50))?);
    reader.unlock().and(upgradable.upgrade()).and(upgradable.unlock())?;

    let (mut first, mut last) = (a.barrier(KEY, 2).join()?, b.barrier(KEY, 2).join()?);
    let waiter = thread::spawn(move || first.wait());
    assert_ne!(last.wait()?, outcome(waiter)?);
    drop(last);

    let job = b.once(KEY, LONG);
    let waiter = a.once(KEY, LONG).run(|_| {
        let waiter = thread::spawn(move || job.run(|_| Ok::<_, Error>(())));
        until_queued(a, 1);
        Ok::<_, Error>(waiter)
    })?;
    assert_eq!(outcome(waiter.unwrap())?, None);
    assert!(b.force_unlock(&b.status(KEY)?)?);

    let latch = b.latch(KEY, 1);
    let waiter = thread::spawn(move || latch.wait());
    until_sleeping(a, 1);
    a.latch(KEY, 1).count_down("last").and(outcome(waiter))?;
    assert!(b.force_unlock(&b.status(KEY)?)?);
    Ok(())
}

/// The commands, keys and channels that the server has refused.
fn denials(server: &Server) -> Vec<String> {
    let log: Vec<HashMap<String, redis::Value>> = server.query(&["ACL", "LOG"]);
    let object = |mut entry: HashMap<_, _>| entry.remove("object");
    let objects = log.into_iter().filter_map(object);
    objects.map(|it| redis::from_redis_value(it).unwrap()).collect()
}

#[test]
fn the_smallest_line_serves_every_kind_of_lock_and_has_nothing_to_spare() {
    let server = Server::start();
    PAGE.create_user(&server, &[]);
    let clients = login(&server.url());
    use_every_kind_of_lock(&clients).unwrap();
    assert_eq!(denials(&server), ["subscribe"]);
    assert_fails(clients[0].list("").unwrap().next().unwrap(), ErrorKind::Config, "scan");

    let used: String = server.query(&["INFO", "commandstats"]);
    for command in PAGE.smallest_line().iter().filter_map(|it| it.strip_prefix('+')) {
        assert!(used.contains(&format!("cmdstat_{command}:")), "{command} is never used");
    }
}

#[test]
fn the_optional_permissions_buy_messages_a_listing_and_a_database() {
    let server = Server::start();
    PAGE.create_user(&server, &["Hand-over", "`list`", "A database"]);
    use_every_kind_of_lock(&login(&server.url())).unwrap();
    let used: String = server.query(&["INFO", "commandstats"]);
    assert!(used.contains("cmdstat_publish:"));

    let [client, _] = login(&(server.url() + "/1"));
    let _guard = hold(&client);
    assert_eq!(client.list("lock:").unwrap().next().unwrap().unwrap().locks.len(), 1);
    assert_eq!(denials(&server), [""; 0]);
}

#[test]
fn the_permissions_for_a_server_that_evicts_are_enough() {
    let server = Server::start_with(CacheLoad::server_args("volatile-lru"));
    PAGE.create_user(&server, &["Hand-over", "A server that evicts"]);
    let clients = login(&server.url());
    use_every_kind_of_lock(&clients).unwrap();
    until("the queue's keys are swept", || {
        let index = server.keys().into_iter().find(|key| key.contains(":~index:")).unwrap();
        let listed: Vec<String> = server.query(&["ZRANGE", &index, "0", "-1"]);
        listed == ["fence"]
    });
    assert_eq!(denials(&server), [""; 0]);
}

#[test]
fn the_permissions_for_replicas_and_for_a_cluster_are_enough() {
    let deployment = Deployment::start(Topology::Cluster);
    for server in deployment.servers() {
        PAGE.create_user(server, &["Hand-over", "Replicas", "Cluster"]);
    }
    use_every_kind_of_lock(&login(&deployment.url())).unwrap();
    assert_eq!(Vec::from_iter(deployment.servers().iter().flat_map(denials)), [""; 0]);
}

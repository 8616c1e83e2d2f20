//! The rights that `docs/acl.md` lists are enough, and none of the required ones is idle.

use std::collections::HashMap;
use std::thread;

use kit::{Admin, Deployment, Server, Topology, until};
use redis_synchronized::{Client, Error, ErrorKind};

use crate::support::*;

const PAGE: &str = include_str!("../../docs/acl.md");

fn smallest_line() -> Vec<&'static str> {
    let line = PAGE.lines().find(|line| line.starts_with("ACL SETUSER"));
    line.unwrap().split(' ').collect()
}

/// Makes the page's user, with the rights in the table rows that start with `extras`.
fn grant(server: &Server, extras: &[&str]) {
    let rights = extras.iter().flat_map(|purpose| {
        let row = PAGE.lines().find(|it| it.starts_with(&format!("| {purpose}")));
        let cell = row.unwrap().split(" | ").nth(1).unwrap();
        cell.trim_matches('`').split(' ').map(|it| it.replace("\\|", "|"))
    });
    server.run(&smallest_line());
    rights.for_each(|right| server.run(&["ACL", "SETUSER", "locker", &right]));
}

fn login(url: &str) -> [Client; 2] {
    [(); 2].map(|()| Client::connect(&url.replace("://", "://locker:secret@")).unwrap())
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
    grant(&server, &[]);
    let clients = login(&server.url());
    use_every_kind_of_lock(&clients).unwrap();
    assert_eq!(denials(&server), ["subscribe"]);
    assert_fails(clients[0].list("").unwrap().next().unwrap(), ErrorKind::Config, "scan");

    let used: String = server.query(&["INFO", "commandstats"]);
    for command in smallest_line().iter().filter_map(|it| it.strip_prefix('+')) {
        assert!(used.contains(&format!("cmdstat_{command}:")), "{command} is never used");
    }
}

#[test]
fn the_optional_rights_buy_messages_a_listing_and_a_database() {
    let server = Server::start();
    grant(&server, &["Hand-over", "`list`", "A database"]);
    use_every_kind_of_lock(&login(&server.url())).unwrap();
    let used: String = server.query(&["INFO", "commandstats"]);
    assert!(used.contains("cmdstat_publish:"));

    let [client, _] = login(&(server.url() + "/1"));
    let _guard = hold(&client);
    assert_eq!(client.list("lock:").unwrap().next().unwrap().unwrap().locks.len(), 1);
    assert_eq!(denials(&server), [""; 0]);
}

#[test]
fn the_rights_for_replicas_and_for_a_cluster_are_enough() {
    let deployment = Deployment::start(Topology::Cluster);
    for server in deployment.servers() {
        grant(server, &["Hand-over", "Replicas", "Cluster"]);
    }
    use_every_kind_of_lock(&login(&deployment.url())).unwrap();
    assert_eq!(Vec::from_iter(deployment.servers().iter().flat_map(denials)), [""; 0]);
}

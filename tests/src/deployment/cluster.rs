//! A cluster of three shards, and moving a slot between them.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use redis::Value;

use super::{Settings, replication};
use crate::{Admin, Server, Wait, until, until_some};

pub(super) const QUICK: &str = "--cluster-node-timeout 1000 \
    --cluster-replica-validity-factor 0 --cluster-allow-replica-migration no \
    --cluster-require-full-coverage no";

/// A node that stands again this soon after a win counts its old votes, and promotes itself with an
/// epoch that the others reject for good. No command shows when that time is over.
pub(super) fn election_timeout(settings: Settings) -> Duration {
    match settings {
        Settings::Quick => Duration::from_secs(2),
        Settings::Stock => Duration::from_secs(30),
    }
}

/// A node's bus listens this far above its port.
pub(super) const BUS_OFFSET: u16 = 10_000;

const SHARDS: usize = 3;
const SLOTS: usize = 16_384;

/// The first three servers share the slots, and any others each follow one of them.
pub(super) fn form(servers: &[Server]) {
    let (primaries, replicas) = servers.split_at(SHARDS);
    for (index, server) in servers.iter().enumerate() {
        server.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
    }
    for (shard, primary) in primaries.iter().enumerate() {
        let slots = shard * SLOTS / SHARDS..(shard + 1) * SLOTS / SHARDS;
        let slots: Vec<_> = slots.map(|slot| slot.to_string()).collect();
        let mut words = vec!["CLUSTER", "ADDSLOTS"];
        words.extend(slots.iter().map(String::as_str));
        primary.run(&words);
    }
    for (index, server) in servers.iter().enumerate() {
        for peer in &servers[..index] {
            server.run(&["CLUSTER", "MEET", "127.0.0.1", &peer.port().to_string()]);
        }
    }
    for (replica, primary) in replicas.iter().zip(primaries.iter().cycle()) {
        replicate(replica, primary);
    }
}

/// Makes a new node a replica of `primary`.
pub(super) fn add_replica(replica: &Server, primary: &Server) {
    replica.run(&["CLUSTER", "MEET", "127.0.0.1", &primary.port().to_string()]);
    replicate(replica, primary);
}

fn replicate(replica: &Server, primary: &Server) {
    let id = id(primary);
    until("the replica knows its primary", || {
        replica.try_query::<()>(&["CLUSTER", "REPLICATE", &id]).is_ok()
    });
}

/// Waits until every node is up, in step, and has the same map with every other node on it.
pub(super) fn settle(servers: &[Server], wait: Wait) {
    wait.until("the cluster is whole", || {
        let first = full_map(servers);
        let copies = servers.len() / SHARDS;
        let is_ready = |server: &Server| {
            let info: String = server.query(&["CLUSTER", "INFO"]);
            let nodes: String = server.query(&["CLUSTER", "NODES"]);
            info.contains("cluster_state:ok")
                && !nodes.contains("fail")
                && map(server).as_ref() == Some(&first)
                && (server.info("master_port").is_none() || replication::is_linked(server))
        };
        first.iter().all(|range| range.ports.len() == copies) && servers.iter().all(is_ready)
    });
}

pub(super) fn primaries(servers: &[Server]) -> Vec<u16> {
    let mut ports: Vec<_> = full_map(servers).iter().map(|own| own.ports[0]).collect();
    ports.sort_unstable();
    ports.dedup();
    ports
}

pub(super) fn owner(servers: &[Server], key: &str) -> u16 {
    let slot = servers.iter().find_map(|server| slot(server, key));
    let slot = slot.expect("no node answers");
    let mut ranges = full_map(servers).into_iter();
    let range = ranges.find(|range| range.slots.contains(&slot));
    range.expect("the map is full").ports[0]
}

pub(super) fn fail_over(primary: &Server, replica: &Server, wait: Wait) {
    let command: &[&str] = match replication::is_linked(replica) {
        true => &["CLUSTER", "FAILOVER"],
        false => &["CLUSTER", "FAILOVER", "FORCE"],
    };
    // An election fails if it comes too soon after the last one, and is not held again unasked.
    let mut asked = None::<Instant>;
    wait.until("the replica wins its election", || {
        if asked.is_none_or(|at| at.elapsed().as_secs() >= 6) {
            asked = Some(Instant::now());
            let _ = replica.try_query::<()>(command);
        }
        replica.is_primary()
    });
    // Redis 6.2.6 leaves the old primary paused for ten seconds, in which it confirms no write.
    wait.until("the old primary steps down", || primary.info("master_port").is_some());
    primary.run(&["CLIENT", "UNPAUSE"]);
}

/// A slot on its way from one primary to another.
#[derive(Debug)]
#[must_use = "the slot stays half moved until `finish`"]
pub struct SlotMove<'a> {
    slot: String,
    primaries: Vec<&'a Server>,
    /// The slot's old owner.
    pub from: &'a Server,
    /// The slot's new owner.
    pub to: &'a Server,
}

impl<'a> SlotMove<'a> {
    pub(super) fn begin(primaries: Vec<&'a Server>, from: &'a Server, key: &str) -> Self {
        let slot = slot(from, key).expect("not a cluster").to_string();
        let others = primaries.iter().find(|other| other.port() != from.port());
        let to = *others.expect("there are three primaries");
        to.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(from)]);
        from.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(to)]);
        Self { slot, primaries, from, to }
    }

    /// The slot's keys that have not moved yet.
    pub fn keys(&self) -> Vec<String> {
        self.from.query(&["CLUSTER", "GETKEYSINSLOT", &self.slot, "1000"])
    }

    /// Moves these keys in one step.
    pub fn migrate(&self, keys: &[impl AsRef<str>]) {
        let port = self.to.port().to_string();
        let mut words = vec!["MIGRATE", "127.0.0.1", &port, "", "0", "10000", "REPLACE", "KEYS"];
        words.extend(keys.iter().map(AsRef::as_ref));
        self.from.run(&words);
    }

    /// Moves the remaining keys and hands the slot over.
    pub fn finish(self) {
        while let keys @ [_, ..] = &self.keys()[..] {
            self.migrate(keys);
        }
        let owner = id(self.to);
        for primary in [self.to, self.from].into_iter().chain(self.primaries) {
            primary.run(&["CLUSTER", "SETSLOT", &self.slot, "NODE", &owner]);
        }
    }
}

/// Slots, and the ports that serve them, the primary's first.
#[derive(PartialEq)]
struct SlotRange {
    slots: RangeInclusive<u16>,
    ports: Vec<u16>,
}

/// `None` from a node that is down, or that has heard only half of a change of owner.
fn map(server: &Server) -> Option<Vec<SlotRange>> {
    let number = |value: &Value| redis::from_redis_value_ref::<u16>(value).ok();
    let port = |node: &Value| number(&node.as_sequence()?[1]);
    let rows: Value = server.try_query(&["CLUSTER", "SLOTS"]).ok()?;
    let ranges = rows.as_sequence()?.iter().map(|row| {
        let row = row.as_sequence()?;
        let mut ports: Vec<_> = row[2..].iter().map(port).collect::<Option<_>>()?;
        // Each node lists the replicas in the order in which it heard of them.
        ports[1..].sort_unstable();
        Some(SlotRange { slots: number(&row[0])?..=number(&row[1])?, ports })
    });
    let mut ranges: Vec<_> = ranges.collect::<Option<_>>()?;
    ranges.sort_by_key(|range| *range.slots.start());
    let slots: usize = ranges.iter().map(|range| range.slots.len()).sum();
    (slots == SLOTS).then_some(ranges)
}

fn full_map(servers: &[Server]) -> Vec<SlotRange> {
    until_some("a node has a full map", || servers.iter().find_map(map))
}

fn slot(server: &Server, key: &str) -> Option<u16> {
    server.try_query(&["CLUSTER", "KEYSLOT", key]).ok()
}

pub(super) fn id(server: &Server) -> String {
    server.query(&["CLUSTER", "MYID"])
}

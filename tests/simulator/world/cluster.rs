//! A cluster of three shards, after `cluster.c` of Redis 7.0. Only the first shard has replicas.

use std::fmt::Write;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::reply::{CommandReply, CommandResult};
use super::{Health, Host, LONG_AGO, SECOND, World, since};
use crate::base::Key;
use crate::history::Promoter;
use crate::runtime;
use crate::setup::Setup;

/// The lock's key is in the first shard.
const SLOTS: [RangeInclusive<u16>; 3] = [0..=16_381, 16_382..=16_382, 16_383..=16_383];
const MAJORITY: usize = 2;
/// For how long a primary that has started refuses requests for keys.
const WRITABLE_DELAY: Duration = Duration::from_secs(2);

/// One node's view.
pub(super) struct ClusterNode {
    /// Who has the first shard, and since which epoch.
    owner: (usize, u64),
    /// One for each node.
    peers: Vec<Peer>,
    last_vote: Duration,
    /// When a replica asks for votes next.
    election: Option<Duration>,
    last_in_minority: Duration,
}

#[derive(Clone)]
struct Peer {
    follows: Option<usize>,
    next_ping: Duration,
    last_pong: Duration,
    /// Since when a ping has had no answer.
    pinged: Option<Duration>,
    failed: Option<Duration>,
    /// For each node, when it last said that it suspects this one.
    reports: Vec<Duration>,
}

/// The options of `CLUSTER FAILOVER`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ClusterFailover {
    Plain,
    Force,
    Takeover,
}

impl ClusterNode {
    pub(super) fn new(setup: &Setup) -> Self {
        let peer = |id| Peer {
            follows: (1..=setup.replicas).contains(&id).then_some(0),
            next_ping: runtime::now(),
            last_pong: runtime::now(),
            pinged: None,
            failed: None,
            reports: vec![LONG_AGO; setup.servers()],
        };
        let peers = (0..setup.servers()).map(peer).collect();
        Self {
            owner: (0, 0),
            peers,
            last_vote: LONG_AGO,
            election: None,
            last_in_minority: LONG_AGO,
        }
    }

    /// The primaries that have slots, in the order of their shards.
    fn voters(&self) -> [usize; 3] {
        [self.owner.0, self.peers.len() - 2, self.peers.len() - 1]
    }
}

impl World {
    pub(super) fn tick_cluster(&mut self) {
        for id in 0..self.cluster.len() {
            if self.health(Host::Server(id)) != Health::Running {
                continue;
            }
            for other in (0..self.cluster.len()).filter(|other| *other != id) {
                self.ping_if_due(id, other);
                self.mark_failed_if_agreed(id, other);
            }
            let voters = self.cluster[id].voters();
            if voters.iter().filter(|&&voter| !self.suspects(id, voter)).count() < MAJORITY {
                self.cluster[id].last_in_minority = runtime::now();
            }
            self.hold_election_if_due(id);
        }
    }

    /// Whether `id` has `other` as `fail?` or `fail`.
    fn suspects(&self, id: usize, other: usize) -> bool {
        let peer = &self.cluster[id].peers[other];
        peer.failed.is_some()
            || peer.pinged.is_some_and(|pinged| since(pinged) > self.setup.node_timeout)
    }

    fn ping_if_due(&mut self, id: usize, other: usize) {
        // A link that breaks is opened again at once, and that counts as a ping.
        let is_closed = self.health(Host::Server(other)) == Health::Down;
        if runtime::now() < self.cluster[id].peers[other].next_ping && !is_closed {
            return;
        }
        if self.can_talk(Host::Server(id), Host::Server(other)) {
            self.gossip(id, other);
            self.gossip(other, id);
            let longest = (self.setup.node_timeout / 2).as_secs_f64().min(4.0);
            let next_ping = runtime::now() + self.random_time(0.5, longest);
            let undo_after = self.setup.node_timeout * 2;
            let has_slots = self.cluster[id].voters().contains(&other);
            let peer = &mut self.cluster[id].peers[other];
            (peer.next_ping, peer.last_pong, peer.pinged) = (next_ping, runtime::now(), None);
            peer.failed.take_if(|failed| !has_slots || since(*failed) > undo_after);
        } else {
            self.cluster[id].peers[other].pinged.get_or_insert(runtime::now());
        }
    }

    /// One packet: the sender's role, whom it suspects, and its slots or an update on the receiver's.
    fn gossip(&mut self, sender: usize, receiver: usize) {
        let (owner, follows) = (self.cluster[sender].owner, self.follows(sender));
        self.cluster[receiver].peers[sender].follows = follows;
        if follows.is_none() {
            for other in 0..self.cluster.len() {
                let report = if self.suspects(sender, other) { runtime::now() } else { LONG_AGO };
                self.cluster[receiver].peers[other].reports[sender] = report;
            }
        }
        let stale = self.cluster[receiver].owner;
        let claims_slots =
            owner.0 == sender || stale.0 == receiver || self.follows(receiver) == Some(stale.0);
        if owner.1 > stale.1 && claims_slots {
            self.cluster[receiver].owner = owner;
            self.cluster[receiver].peers[owner.0].follows = None;
            if receiver <= self.setup.replicas {
                self.follow(receiver, owner.0);
            }
        }
    }

    fn mark_failed_if_agreed(&mut self, id: usize, other: usize) {
        let peer = &self.cluster[id].peers[other];
        if peer.failed.is_some() || !self.suspects(id, other) {
            return;
        }
        let reports = peer.reports.iter().filter(|&&at| since(at) < self.setup.node_timeout * 2);
        if reports.count() + usize::from(self.follows(id).is_none()) >= MAJORITY {
            self.history.note(format!("server{id} marks server{other} as failed"));
            for told in (0..self.cluster.len()).filter(|told| *told != other) {
                if self.can_talk(Host::Server(id), Host::Server(told)) {
                    self.cluster[told].peers[other].failed.get_or_insert(runtime::now());
                }
            }
        }
    }

    /// A replica that has not synced in this run counts as too far behind.
    fn hold_election_if_due(&mut self, id: usize) {
        let has_failed = |primary: usize| self.cluster[id].peers[primary].failed.is_some();
        if !self.follows(id).is_some_and(has_failed) || !self.servers[id].has_synced {
            self.cluster[id].election = None;
            return;
        }
        let delay = self.random_time(0.5, 1.0);
        if *self.cluster[id].election.get_or_insert(runtime::now() + delay) <= runtime::now() {
            self.cluster[id].election = Some(runtime::now() + self.setup.node_timeout * 4);
            if self.wins_votes(id, true) {
                self.take_slots(id, Promoter::Election);
            }
        }
    }

    fn wins_votes(&mut self, id: usize, needs_failure: bool) -> bool {
        let (primary, epoch) = self.cluster[id].owner;
        let mut votes = 0;
        for voter in self.cluster[id].voters() {
            let view = &self.cluster[voter];
            if self.can_talk(Host::Server(id), Host::Server(voter))
                && view.owner.1 <= epoch
                && (!needs_failure || view.peers[primary].failed.is_some())
                && since(view.last_vote) > self.setup.node_timeout * 2
            {
                self.cluster[voter].last_vote = runtime::now();
                votes += 1;
            }
        }
        votes >= MAJORITY
    }

    fn take_slots(&mut self, id: usize, by: Promoter) {
        let epoch = self.cluster.iter().map(|node| node.owner.1).max().unwrap_or(0) + 1;
        self.promote(id, by);
        self.cluster[id].owner = (id, epoch);
        for other in (0..self.cluster.len()).filter(|other| *other != id) {
            if self.can_talk(Host::Server(id), Host::Server(other)) {
                self.gossip(id, other);
            }
        }
    }

    /// `CLUSTER FAILOVER` on the replica `id`.
    pub(crate) fn cluster_failover(&mut self, id: usize, option: ClusterFailover) {
        let Some(primary) = self.follows(id) else {
            return;
        };
        match option {
            _ if self.health(Host::Server(id)) != Health::Running => {}
            // The primary holds its clients back until the replica has every write.
            ClusterFailover::Plain if self.is_in_step(id) && self.wins_votes(id, false) => {
                self.replicate(primary);
                self.take_slots(id, Promoter::ClusterFailover);
            }
            ClusterFailover::Force if self.wins_votes(id, false) => {
                self.take_slots(id, Promoter::Force)
            }
            ClusterFailover::Takeover => self.take_slots(id, Promoter::Force),
            ClusterFailover::Plain | ClusterFailover::Force => {}
        }
    }

    /// With the stock `cluster-require-full-coverage`, one shard that has failed stops all.
    pub(super) fn is_cluster_up(&self, id: usize) -> bool {
        let node = &self.cluster[id];
        let rejoin_delay = self.setup.node_timeout.clamp(SECOND / 2, SECOND * 5);
        node.voters().iter().all(|&voter| node.peers[voter].failed.is_none())
            && since(node.last_in_minority) > rejoin_delay
            && (self.follows(id).is_some() || self.age(id) > WRITABLE_DELAY)
    }

    pub(super) fn check_slot(&self, id: usize, key: &[u8]) -> CommandResult<()> {
        if !self.is_cluster_up(id) {
            return Err("CLUSTERDOWN The cluster is down".to_owned());
        }
        let slot = Key::new("", &String::from_utf8_lossy(key)).expect("it is a key").slot();
        let shard = SLOTS.iter().position(|range| range.contains(&slot)).expect("all are covered");
        match self.cluster[id].voters()[shard] {
            owner if owner == id => Ok(()),
            owner => Err(format!("MOVED {slot} server{owner}:6379")),
        }
    }

    pub(super) fn cluster_nodes(&self, id: usize) -> CommandReply {
        let (node, mut text) = (&self.cluster[id], String::new());
        for (other, peer) in node.peers.iter().enumerate() {
            let follows = if other == id { self.follows(id) } else { peer.follows };
            let myself = if other == id { "myself," } else { "" };
            let _ = write!(text, "node{other} server{other}:6379@16379 {myself}");
            let suspicion = match peer.failed {
                Some(_) => ",fail",
                None if self.suspects(id, other) => ",fail?",
                None => "",
            };
            let _ = match follows {
                Some(primary) => write!(text, "slave{suspicion} node{primary}"),
                None => write!(text, "master{suspicion} -"),
            };
            let _ = write!(
                text,
                " {} {} 0 connected",
                peer.pinged.unwrap_or_default().as_millis(),
                peer.last_pong.as_millis()
            );
            if let Some(shard) = node.voters().iter().position(|voter| *voter == other)
                && follows.is_none()
            {
                let _ = write!(text, " {}-{}", SLOTS[shard].start(), SLOTS[shard].end());
            }
            text.push('\n');
        }
        CommandReply::Bulk(text.into_bytes())
    }

    pub(super) fn cluster_slots(&self, id: usize) -> CommandReply {
        let shards = SLOTS.iter().zip(self.cluster[id].voters()).map(|(slots, owner)| {
            let [first, last, port] =
                [*slots.start(), *slots.end(), 6379].map(|it| CommandReply::Integer(it.into()));
            let (host, id) = (
                CommandReply::text(Host::Server(owner)),
                CommandReply::text(format_args!("node{owner}")),
            );
            CommandReply::Array(vec![first, last, CommandReply::Array(vec![host, port, id])])
        });
        CommandReply::Array(shards.collect())
    }
}

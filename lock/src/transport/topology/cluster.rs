//! Reads a cluster's slots and replicas from `CLUSTER NODES`.

use std::ops::RangeInclusive;

use super::registry::{NodeRegistry, more_useful};
use super::slot_map::{REFRESH_INTERVAL, REFRESH_INTERVAL_DEGRADED, SlotMap};
use crate::config::Address;
use crate::error::{Error, ErrorKind};
use crate::sys::clock::BootInstant;

/// Follows a cluster by asking its nodes in turn.
pub(super) struct ClusterSource {
    /// The seeds and every node that was last seen up. The first is asked next.
    known: Vec<Address>,
}

impl ClusterSource {
    pub(super) fn new(seeds: &[Address]) -> Self {
        Self { known: seeds.to_vec() }
    }

    pub(super) fn refresh(
        &mut self,
        registry: &mut NodeRegistry,
        deadline: BootInstant,
    ) -> Result<SlotMap, Error> {
        let mut failure = None;
        for candidates in (1..=self.known.len()).rev() {
            match self.ask_next(registry, registry.deadline_for_one_of(candidates, deadline)) {
                Ok(map) => return Ok(map),
                Err(error) => failure = Some(more_useful(failure, error)),
            }
        }
        Err(failure.expect("a URL has at least one address"))
    }

    fn ask_next(
        &mut self,
        registry: &mut NodeRegistry,
        deadline: BootInstant,
    ) -> Result<SlotMap, Error> {
        let node = registry.node(&self.known[0]);
        // Each refresh asks another node, so that one that is cut off cannot mislead for long.
        self.known.rotate_left(1);
        let text: String =
            node.query(&["CLUSTER", "NODES"], deadline).map_err(|error| match error.kind() {
                ErrorKind::Server => {
                    Error::config(format!("{error}; outside a cluster, use redis://"))
                }
                _ => error,
            })?;
        let asked = node.address();
        let members: Vec<_> = text.lines().filter_map(|line| Member::parse(line, asked)).collect();
        let map = slot_map(registry, &members).ok_or_else(|| {
            Error::unavailable(format!("the cluster node at {asked} knows of no slots yet"))
        })?;
        self.remember(&members, registry.seeds());
        Ok(map)
    }

    fn remember(&mut self, members: &[Member], seeds: &[Address]) {
        let up = members.iter().filter(|member| !member.has_failed());
        let up: Vec<_> = up.map(|member| &member.address).collect();
        self.known.retain(|address| up.contains(&address) || seeds.contains(address));
        for address in up {
            if !self.known.contains(address) {
                self.known.push(address.clone());
            }
        }
    }
}

/// Also gives each primary's node its number of replicas.
fn slot_map(registry: &mut NodeRegistry, members: &[Member]) -> Option<SlotMap> {
    let is_gone = |member: &Member| member.has_failed() && member.slots.is_empty();
    let primaries = members.iter().filter(|member| member.is_primary() && !is_gone(member));
    let shards = primaries.map(|primary| {
        let node = registry.node(&primary.address);
        let replicas =
            members.iter().filter(|other| other.follows == primary.id && !other.has_failed());
        // A primary without slots may be a deposed one, which must keep its number.
        let at_least = if primary.slots.is_empty() { node.replicas() } else { 0 };
        node.set_replicas(at_least.max(replicas.count() as u32));
        (node, &primary.ip, &primary.slots[..])
    });
    let is_out =
        |member: &Member| member.has_failed() || (member.is_primary() && member.slots.is_empty());
    let interval =
        if members.iter().any(is_out) { REFRESH_INTERVAL_DEGRADED } else { REFRESH_INTERVAL };
    SlotMap::cluster(shards, interval)
}

/// One line of `CLUSTER NODES`: `id ip:port@bus[,hostname] flags primary-id ping pong epoch link slot...`.
struct Member<'a> {
    id: &'a str,
    /// By its host name, if it announces one.
    address: Address,
    ip: Address,
    flags: Vec<&'a str>,
    follows: &'a str,
    slots: Vec<RangeInclusive<u16>>,
}

impl<'a> Member<'a> {
    fn parse(line: &'a str, asked: &Address) -> Option<Self> {
        let words: Vec<&str> = line.split(' ').collect();
        let [id, endpoint, flags, follows, _, _, _, _, slots @ ..] = &words[..] else {
            return None;
        };
        let (ip_and_port, names) = endpoint.split_once('@')?;
        let ip = asked.parse_peer(ip_and_port)?;
        let address = match (ip.clone(), names.split(',').nth(1)) {
            (Address::Tcp(_, port), Some(name)) if !name.is_empty() => {
                Address::Tcp(name.into(), port)
            }
            (address, _) => address,
        };
        // Slots on the move are in brackets, and do not parse.
        let range = |text: &&str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        let slots = slots.iter().filter_map(range).collect();
        Some(Self { id, address, ip, flags: flags.split(',').collect(), follows, slots })
    }

    fn is_primary(&self) -> bool {
        self.flags.contains(&"master")
    }

    /// `fail` is a majority's verdict. One node's suspicion, `fail?`, does not count.
    fn has_failed(&self) -> bool {
        self.flags.iter().any(|flag| matches!(*flag, "fail" | "noaddr" | "handshake"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Member<'_> {
        Member::parse(line, &Address::Tcp("asked".into(), 1)).unwrap()
    }

    #[test]
    fn a_primary_has_its_name_and_its_settled_slots() {
        let member =
            parse("id 10.0.0.1:7000@17000,db-1 myself,master - 0 0 1 connected 0-9 12 [13->-x]");
        assert!(member.is_primary() && !member.has_failed());
        assert_eq!(member.address, Address::Tcp("db-1".into(), 7000));
        assert_eq!(member.ip, Address::Tcp("10.0.0.1".into(), 7000));
        assert_eq!(member.slots, [0..=9, 12..=12]);
    }

    #[test]
    fn a_node_that_does_not_know_its_address_is_where_it_was_asked() {
        let member = parse("id :7000@17000, myself,master - 0 0 1 connected");
        assert_eq!(member.address, Address::Tcp("asked".into(), 7000));
    }

    #[test]
    fn a_suspicion_is_no_failure() {
        assert!(!parse("id a:1@2 slave,fail? p 0 0 1 connected").has_failed());
        assert!(parse("id a:1@2 slave,fail p 0 0 1 disconnected").has_failed());
    }
}

//! Reads a cluster's slots and replicas from `CLUSTER NODES`.

use std::ops::RangeInclusive;

use super::{NodeRegistry, REFRESH_INTERVAL, REFRESH_INTERVAL_DEGRADED, SlotMap, worse};
use crate::clock::BootInstant;
use crate::config::{Address, invalid};
use crate::error::{Error, ErrorKind};
use crate::transport::request::unavailable;

/// One line: `id ip:port@bus[,hostname] flags primary-id ping pong epoch connection slot...`.
struct Member<'a> {
    id: &'a str,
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
        let ip = asked.sibling(ip_and_port)?;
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

    /// `fail` is a majority's verdict. One node's suspicion, `fail?`, does not count.
    fn has_failed(&self) -> bool {
        self.flags.iter().any(|flag| matches!(*flag, "fail" | "noaddr" | "handshake"))
    }
}

pub(super) fn refresh(
    registry: &mut NodeRegistry,
    known: &mut Vec<Address>,
    deadline: BootInstant,
) -> Result<SlotMap, Error> {
    let mut failure = None;
    for left in (1..=known.len()).rev() {
        let node = registry.node(&known[0]);
        let text = node.ask::<String>(&["CLUSTER", "NODES"], registry.share(deadline, left));
        // The next look starts elsewhere, so that one node that is cut off cannot mislead for long.
        known.rotate_left(1);
        let text = text.map_err(|error| match error.kind() {
            ErrorKind::Server => invalid(format!("{error}; outside a cluster, use redis://")),
            _ => error,
        });
        match text.and_then(|text| read(registry, known, &node.dialer.address, &text)) {
            Ok(map) => return Ok(map),
            Err(error) => failure = Some(worse(failure, error)),
        }
    }
    Err(failure.expect("a URL has at least one address"))
}

fn read(
    registry: &mut NodeRegistry,
    known: &mut Vec<Address>,
    asked: &Address,
    text: &str,
) -> Result<SlotMap, Error> {
    let members: Vec<_> = text.lines().filter_map(|line| Member::parse(line, asked)).collect();
    let mut map = SlotMap {
        primaries: Vec::new(),
        slots: Vec::new(),
        ips: Vec::new(),
        refresh_interval: REFRESH_INTERVAL,
    };
    for member in members.iter().filter(|member| member.flags.contains(&"master")) {
        if member.has_failed() && member.slots.is_empty() {
            continue;
        }
        let node = registry.node(&member.address);
        // A primary without slots may be a deposed one, which must keep its number.
        let replicas = members.iter().filter(|it| it.follows == member.id && !it.has_failed());
        let kept = if member.slots.is_empty() { node.replicas() } else { 0 };
        node.set_replicas(kept.max(replicas.count() as u32));
        map.slots.extend(member.slots.iter().map(|range| (range.clone(), map.primaries.len())));
        map.primaries.push(node);
        map.ips.push(member.ip.clone());
    }
    if map.slots.is_empty() {
        return Err(unavailable(format!("the cluster node at {asked} knows of no slots yet")));
    }
    let is_out =
        |it: &Member| it.has_failed() || (it.flags.contains(&"master") && it.slots.is_empty());
    if members.iter().any(is_out) {
        map.refresh_interval = REFRESH_INTERVAL_DEGRADED;
    }
    map.slots.sort_unstable_by_key(|(range, _)| *range.start());

    let up: Vec<_> = members.iter().filter(|it| !it.has_failed()).map(|it| &it.address).collect();
    known.retain(|address| up.contains(&address) || registry.seeds.contains(address));
    let new: Vec<_> = up.into_iter().filter(|address| !known.contains(address)).cloned().collect();
    known.extend(new);
    Ok(map)
}

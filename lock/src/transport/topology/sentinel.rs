//! Asks the sentinels for the primary and its replicas.

use std::collections::HashMap;

use super::{
    NodeRegistry, PROBE, REFRESH_INTERVAL, REFRESH_INTERVAL_DEGRADED, SlotMap, plain, worse,
};
use crate::clock::BootInstant;
use crate::config::{Address, invalid};
use crate::error::{Error, ErrorKind};
use crate::transport::node::{Node, Route};
use crate::transport::request::{Request, decode};

/// A sentinel that is cut off finds the replicas and its peers down within one ping of each other.
const SETTLED_MILLIS: u64 = 1000;

type Fields = HashMap<String, String>;

struct Report {
    primary: Address,
    /// Its replicas: all, those that have not failed, and those of them seen to follow it.
    listed: usize,
    alive: usize,
    following: usize,
    /// Whether the sentinel reaches enough of its peers for its word on failures to count.
    in_majority: bool,
}

/// A primary, and how many replicas it was given.
pub(super) struct Counted(Address, usize);

pub(super) fn refresh(
    registry: &mut NodeRegistry,
    name: &str,
    last: &mut Option<Counted>,
    by: BootInstant,
) -> Result<SlotMap, Error> {
    let (mut best, mut failure) = (None, None);
    for left in (1..=registry.seeds.len()).rev() {
        let sentinel = registry.node(&registry.seeds[0].clone());
        match ask(&sentinel, name, registry.share(by, left)) {
            Ok(report) if report.in_majority => {
                best = Some(report);
                break;
            }
            Ok(report) => best = best.or(Some(report)),
            Err(error) => failure = Some(worse(failure, error)),
        }
        registry.seeds.rotate_left(1);
    }
    let report = best.ok_or_else(|| failure.expect("a URL has at least one address"))?;
    let primary = registry.node(&report.primary);
    let own = primary.ask(&["INFO", "replication"], by.min(BootInstant::after(PROBE)));
    let attached = own.map_or(0, |info| plain::live_replicas(&info).len());
    let before = last.take().filter(|last| last.0 == report.primary).map_or(0, |last| last.1);
    // A deposed primary is listed before it follows, and must not stall its successor. Once it
    // follows it can be promoted, though a sentinel may be slow to see that. So the primary's own
    // word raises the number, and only a failure lowers it. Right after a switch the sentinel has
    // seen nobody follow, so one always counts.
    let replicas = report.following.max(before).max(1).min(report.alive).max(attached);
    primary.set_replicas(replicas as u32);
    *last = Some(Counted(report.primary, replicas));
    Ok(SlotMap::single(
        primary,
        if replicas < report.listed { REFRESH_INTERVAL_DEGRADED } else { REFRESH_INTERVAL },
    ))
}

fn ask(sentinel: &Node, name: &str, deadline: BootInstant) -> Result<Report, Error> {
    let requests = ["get-master-addr-by-name", "replicas", "ckquorum"]
        .map(|question| Request::plain(&["SENTINEL", question, name]));
    let mut replies = sentinel.send(&requests, &mut Route::Pool, deadline);
    let in_majority = replies.remove(2).is_ok();
    let address = &sentinel.dialer.address;
    let primary = replies.remove(0).map_err(|failure| match failure.error.kind() {
        ErrorKind::Config => invalid(format!(
            "{}; if {address} is a sentinel, its login is sentinel_user and sentinel_password",
            failure.error
        )),
        _ => failure.error,
    })?;
    let (host, port) = decode::<Option<(String, u16)>>(primary)?.ok_or_else(|| {
        invalid(format!("the sentinel at {address} watches no primary named {name:?}"))
    })?;

    let listed: Vec<Fields> = decode(replies.remove(0)?)?;
    let has_failed = |replica: &Fields| {
        let down = replica.get("s-down-time").and_then(|millis| millis.parse::<u64>().ok());
        in_majority && down.is_some_and(|millis| millis >= SETTLED_MILLIS)
    };
    // Late in a failover the new primary is still listed among the replicas.
    let is_primary = |replica: &Fields| {
        replica.get("ip") == Some(&host) && replica.get("port") == Some(&port.to_string())
    };
    let alive = listed.iter().filter(|it| !has_failed(it) && !is_primary(it)).collect::<Vec<_>>();
    let following = alive.iter().filter(|it| it.get("master-host").is_some_and(|host| host != "?"));
    let (listed, alive, following) = (listed.len(), alive.len(), following.count());
    Ok(Report { primary: Address::Tcp(host, port), listed, alive, following, in_majority })
}

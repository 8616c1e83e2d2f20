//! Asks the sentinels for the primary and its replicas.

use std::collections::HashMap;

use super::{Directory, Map, SHELF_LIFE, worse};
use crate::clock::Moment;
use crate::config::{Address, invalid};
use crate::error::{Error, ErrorKind};
use crate::wire::node::{Node, Via};
use crate::wire::request::{Request, decode};

/// A sentinel that is cut off finds the replicas and its peers down within one ping of each other.
const SETTLED_MILLIS: u64 = 1000;

type Fields = HashMap<String, String>;

struct Report {
    primary: Address,
    replicas: u32,
    /// Whether the sentinel reaches enough of its peers for its word on failures to count.
    in_majority: bool,
}

pub(super) fn look(directory: &mut Directory, name: &str, by: Moment) -> Result<Map, Error> {
    let (mut best, mut failure) = (None, None);
    for left in (1..=directory.seeds.len()).rev() {
        let sentinel = directory.node(&directory.seeds[0].clone());
        match ask(&sentinel, name, directory.share(by, left)) {
            Ok(report) if report.in_majority => {
                best = Some(report);
                break;
            }
            Ok(report) => best = best.or(Some(report)),
            Err(error) => failure = Some(worse(failure, error)),
        }
        directory.seeds.rotate_left(1);
    }
    let report = best.ok_or_else(|| failure.expect("a URL has at least one address"))?;
    let primary = directory.node(&report.primary);
    primary.set_replicas(report.replicas);
    Ok(Map::single(primary, SHELF_LIFE))
}

fn ask(sentinel: &Node, name: &str, deadline: Moment) -> Result<Report, Error> {
    let requests = ["get-master-addr-by-name", "replicas", "ckquorum"]
        .map(|question| Request::plain(&["SENTINEL", question, name]));
    let mut replies = sentinel.send(&requests, &mut Via::Pool, deadline);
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
    // A deposed primary is listed before it has followed anyone, and cannot be promoted until then.
    // Right after a switch every replica looks like that, so at least one always counts.
    let following = alive.iter().filter(|it| it.get("master-host").is_some_and(|host| host != "?"));
    let replicas = following.count().max(alive.len().min(1)) as u32;
    Ok(Report { primary: Address::Tcp(host, port), replicas, in_majority })
}

//! Asks the sentinels for the primary and its replicas.

use std::collections::HashMap;

use super::registry::{NodeRegistry, more_useful};
use super::replication_info::{OPTIONAL_QUERY_TIMEOUT, ReplicationInfo};
use super::slot_map::{REFRESH_INTERVAL, REFRESH_INTERVAL_DEGRADED, SlotMap};
use crate::config::Address;
use crate::error::{Error, ErrorKind};
use crate::sys::clock::BootInstant;
use crate::transport::node::{Node, Route};
use crate::transport::request::{Request, decode};

/// A sentinel that is cut off finds the replicas and its peers down within one ping of each other.
/// So a replica counts as failed only once it has been down for this long, with the peers still up.
const MIN_DOWN_MILLIS: u64 = 1000;

/// What a sentinel says of one replica.
type Fields = HashMap<String, String>;

/// Follows the primary that the sentinels know by one name.
pub(super) struct SentinelSource {
    name: String,
    /// The one that last gave a good answer is first.
    sentinels: Vec<Address>,
    /// The last primary, and how many replicas it was given.
    last: Option<(Address, usize)>,
}

/// One sentinel's view.
struct Report {
    primary: Address,
    /// How many replicas it knows.
    listed: usize,
    /// How many of those have not failed.
    alive: usize,
    /// How many of those it has seen to follow a primary.
    following: usize,
    /// Whether it reaches enough of its peers for its word on failures to count.
    in_majority: bool,
}

impl SentinelSource {
    pub(super) fn new(name: &str, sentinels: &[Address]) -> Self {
        Self { name: name.to_owned(), sentinels: sentinels.to_vec(), last: None }
    }

    pub(super) fn refresh(
        &mut self,
        registry: &mut NodeRegistry,
        deadline: BootInstant,
    ) -> Result<SlotMap, Error> {
        let report = self.best_report(registry, deadline)?;
        let primary = registry.node(&report.primary);
        let deadline = deadline.min(BootInstant::after(OPTIONAL_QUERY_TIMEOUT));
        let attached =
            ReplicationInfo::query(&primary, deadline).map_or(0, |info| info.live_replicas().len());
        let before = match &self.last {
            Some((address, replicas)) if *address == report.primary => *replicas,
            _ => 0,
        };
        let replicas = report.required_replicas(before, attached);
        primary.set_replicas(replicas as u32);
        self.last = Some((report.primary, replicas));
        let interval =
            if replicas < report.listed { REFRESH_INTERVAL_DEGRADED } else { REFRESH_INTERVAL };
        Ok(SlotMap::single(primary, interval))
    }

    /// The report of the first sentinel that is in the majority, or else of the first that answers.
    fn best_report(
        &mut self,
        registry: &mut NodeRegistry,
        deadline: BootInstant,
    ) -> Result<Report, Error> {
        let (mut fallback, mut failure) = (None, None);
        for candidates in (1..=self.sentinels.len()).rev() {
            let sentinel = registry.node(&self.sentinels[0]);
            match ask(&sentinel, &self.name, registry.deadline_for_one_of(candidates, deadline)) {
                Ok(report) if report.in_majority => return Ok(report),
                Ok(report) => fallback = fallback.or(Some(report)),
                Err(error) => failure = Some(more_useful(failure, error)),
            }
            self.sentinels.rotate_left(1);
        }
        fallback.ok_or_else(|| failure.expect("a URL has at least one address"))
    }
}

impl Report {
    fn new(host: String, port: u16, replicas: &[Fields], in_majority: bool) -> Self {
        let has_failed = |replica: &Fields| {
            let down = replica.get("s-down-time").and_then(|millis| millis.parse::<u64>().ok());
            in_majority && down.is_some_and(|millis| millis >= MIN_DOWN_MILLIS)
        };
        // Late in a failover the new primary is still listed among the replicas.
        let is_primary = |replica: &Fields| {
            replica.get("ip") == Some(&host) && replica.get("port") == Some(&port.to_string())
        };
        let follows =
            |replica: &&Fields| replica.get("master-host").is_some_and(|host| host != "?");
        let alive =
            || replicas.iter().filter(|replica| !has_failed(replica) && !is_primary(replica));
        let (alive, following) = (alive().count(), alive().filter(follows).count());
        Self {
            primary: Address::Tcp(host, port),
            listed: replicas.len(),
            alive,
            following,
            in_majority,
        }
    }

    /// How many replicas must acknowledge a write, given the number `before` for the same primary
    /// and how many that primary says are `attached`.
    fn required_replicas(&self, before: usize, attached: usize) -> usize {
        // A deposed primary is listed as a replica before it follows. It cannot acknowledge yet, and
        // counting it would stall its successor. But right after a switch the sentinel has seen
        // nobody follow, so one always counts.
        let seen = self.following.max(1);
        // Only a failure lowers the number.
        let counted = seen.max(before).min(self.alive);
        // Once a replica follows it can be promoted, though a sentinel may be slow to see it. So the
        // primary's own word raises the number.
        counted.max(attached)
    }
}

fn ask(sentinel: &Node, name: &str, deadline: BootInstant) -> Result<Report, Error> {
    let requests = ["get-master-addr-by-name", "replicas", "ckquorum"]
        .map(|question| Request::plain(&["SENTINEL", question, name]));
    let replies = sentinel.send(&requests, Route::Shared, deadline);
    let [primary, replicas, quorum] = replies.try_into().expect("one outcome for each request");
    let address = sentinel.address();
    let primary = primary.map_err(Error::from).map_err(|error| match error.kind() {
        ErrorKind::Config => Error::config(format!(
            "{error}; if {address} is a sentinel, its login is sentinel_user and sentinel_password"
        )),
        _ => error,
    })?;
    let (host, port) = decode::<Option<(String, u16)>>(primary)?.ok_or_else(|| {
        Error::config(format!("the sentinel at {address} watches no primary named {name:?}"))
    })?;
    let replicas: Vec<Fields> = decode(replicas?)?;
    Ok(Report::new(host, port, &replicas, quorum.is_ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOLLOWS: &str = "ip=r master-host=p";
    const DEPOSED: &str = "ip=old master-host=?";
    const DOWN: &str = "ip=r master-host=p s-down-time=1000";

    fn report(replicas: &[&str], in_majority: bool) -> Report {
        let fields = |text: &&str| {
            let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
        };
        Report::new("p".into(), 1, &Vec::from_iter(replicas.iter().map(fields)), in_majority)
    }

    #[test]
    fn a_failure_counts_only_after_a_second_and_from_a_sentinel_in_the_majority() {
        assert_eq!(report(&[FOLLOWS, DOWN], true).required_replicas(2, 1), 1);
        assert_eq!(report(&[FOLLOWS, DOWN], false).required_replicas(2, 1), 2);
        let just_down = "ip=r master-host=p s-down-time=999";
        assert_eq!(report(&[FOLLOWS, just_down], true).required_replicas(2, 1), 2);
    }

    #[test]
    fn a_deposed_primary_counts_from_when_it_is_attached() {
        let report = report(&[FOLLOWS, DEPOSED], true);
        assert_eq!(report.required_replicas(0, 1), 1);
        assert_eq!(report.required_replicas(1, 2), 2);
        assert_eq!(report.required_replicas(2, 1), 2, "only a failure lowers the number");
    }

    #[test]
    fn right_after_a_switch_one_replica_counts_but_never_the_primary_itself() {
        assert_eq!(report(&[DEPOSED, DEPOSED], true).required_replicas(0, 0), 1);
        assert_eq!(report(&["ip=p port=1 master-host=old"], true).required_replicas(0, 0), 0);
    }
}

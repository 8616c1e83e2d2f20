//! What a server says of its role and its replicas.

use std::collections::HashMap;

use redis::InfoDict;

use crate::base::{Error, ErrorKind};
use crate::config::Address;
use crate::connection::{Node, without_wait};
use crate::safety::{Eviction, Loading};
use crate::sys::BootInstant;

/// Replicas report to their primary once a second. One that has not for longer than this is missing.
const MAX_LAG_SECONDS: u64 = 3;

/// A server's own view of its replication.
pub(super) enum ReplicationInfo {
    /// The reply to `INFO replication`.
    Full(InfoDict),
    /// How many replicas are online, where `INFO` is denied or does not show them.
    Online(u32),
}

impl ReplicationInfo {
    pub(super) fn query(node: &Node, deadline: BootInstant) -> Result<Self, Error> {
        if node.dialer.server_info().loading == Loading::UnderWay {
            let info = node.query_aside(&["INFO", "persistence"], deadline)?;
            node.dialer.server_info().record_persistence(&info, BootInstant::now());
        }
        let is_policy_due = node.dialer.server_info().is_policy_due(BootInstant::now());
        let words: &[&str] = if is_policy_due { &["INFO"] } else { &["INFO", "replication"] };
        let info: InfoDict = match node.query_aside(words, deadline) {
            Ok(info) => info,
            Err(denied) if denied.kind() == ErrorKind::Config => {
                return Self::count(node, deadline).map_err(|_| denied);
            }
            Err(error) => return Err(error),
        };
        let mut server = node.dialer.server_info();
        server.record_replication(&info);
        if is_policy_due {
            server.record_eviction(Eviction::parse(&info), BootInstant::now());
        }
        let is_replica = server.is_replica;
        drop(server);
        if is_replica {
            node.dialer.stamp.distrust();
        }
        let is_hidden = !info.contains_key(&"connected_slaves");
        if is_hidden && !is_replica && node.dialer.config.replicas.is_none() {
            return Self::count(node, deadline).map_err(without_wait);
        }
        Ok(Self::Full(info))
    }

    fn count(node: &Node, deadline: BootInstant) -> Result<Self, Error> {
        // Before Redis 7.2, `WAIT` counts only replicas that have acknowledged everybody's writes so far.
        // On a busy server none has yet, so it must wait for them.
        node.count_replicas(node.replicas.state().known.max(1), deadline).map(Self::Online)
    }

    pub(super) fn is_primary(&self) -> bool {
        self.field::<String>("role").is_none_or(|role| role == "master")
    }

    /// Whether this server was a replica of `primary`, and has been promoted.
    pub(super) fn is_successor_of(&self, primary: &Self) -> bool {
        let former_id = self.field::<String>("master_replid2");
        self.is_primary() && former_id.is_some() && former_id == primary.field("master_replid")
    }

    /// Whether it has a replica, or had one within `repl-backlog-ttl`, which is an hour by default.
    pub(super) fn has_had_replicas(&self) -> bool {
        self.field("repl_backlog_active").unwrap_or(false)
    }

    /// How many replicas are connected, in whatever state.
    pub(super) fn attached(&self) -> u32 {
        match self {
            Self::Full(_) => self.replica_lines().count() as u32,
            Self::Online(count) => *count,
        }
    }

    /// How many of those can acknowledge a write.
    pub(super) fn in_step(&self) -> u32 {
        let has_written = self.field::<u64>("master_repl_offset").is_some_and(|offset| offset > 0);
        // A replica is called online once it has been sent the data, and has an offset once it has loaded it.
        let is_in_step = |line: &String| {
            let fields = fields(line);
            let number = |name| fields.get(name).and_then(|text| text.parse::<u64>().ok());
            // Kvrocks lists only replicas that are online, with no state, and its lag is not in seconds.
            let Some(&state) = fields.get("state") else { return true };
            state == "online"
                && number("lag").is_some_and(|lag| lag <= MAX_LAG_SECONDS)
                && !(has_written && number("offset") == Some(0))
        };
        match self {
            Self::Full(_) => self.replica_lines().filter(is_in_step).count() as u32,
            Self::Online(count) => *count,
        }
    }

    /// The addresses of the attached replicas. Behind NAT, several can have the same.
    pub(super) fn addresses(&self) -> Vec<Address> {
        let address = |line: String| {
            let fields = fields(&line);
            Some(Address::Tcp((*fields.get("ip")?).to_owned(), fields.get("port")?.parse().ok()?))
        };
        self.replica_lines().filter_map(address).collect()
    }

    fn replica_lines(&self) -> impl Iterator<Item = String> {
        (0..).map_while(|index| self.field(&format!("slave{index}")))
    }

    fn field<T: redis::FromRedisValue>(&self, name: &str) -> Option<T> {
        match self {
            Self::Full(info) => info.get(name),
            Self::Online(_) => None,
        }
    }
}

/// Reads `ip=10.0.0.2,port=6379,state=online,offset=42,lag=0`.
fn fields(line: &str) -> HashMap<&str, &str> {
    line.split(',').filter_map(|field| field.split_once('=')).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn info(text: &str) -> ReplicationInfo {
        ReplicationInfo::Full(InfoDict::new(text))
    }

    #[test]
    fn a_replica_that_syncs_loads_or_lags_is_attached_but_not_in_step() {
        let info = info(
            "role:master\nmaster_repl_offset:50\n\
             slave0:ip=a,port=1,state=wait_bgsave,offset=0,lag=0\n\
             slave1:ip=b,port=2,state=online,offset=0,lag=0\n\
             slave2:ip=c,port=3,state=online,offset=42,lag=3\n\
             slave3:ip=d,port=4,state=online,offset=42,lag=4\n",
        );
        assert_eq!((info.attached(), info.in_step()), (4, 1));
        assert_eq!(info.addresses()[2], Address::Tcp("c".into(), 3));
    }

    #[test]
    fn a_successor_is_a_primary_that_goes_on_from_this_ones_data() {
        let primary = info("role:master\nmaster_replid:abc");
        assert!(info("role:master\nmaster_replid2:abc").is_successor_of(&primary));
        assert!(!info("role:master\nmaster_replid2:000").is_successor_of(&primary));
        assert!(!info("role:slave\nmaster_replid2:abc").is_successor_of(&primary));
    }
}

//! What a server says in `INFO replication`.

use std::collections::HashMap;
use std::time::Duration;

use redis::InfoDict;

use crate::config::Address;
use crate::error::Error;
use crate::sys::clock::BootInstant;
use crate::transport::node::Node;

/// How long a server gets to answer, where the refresh can do without the answer.
pub(super) const OPTIONAL_QUERY_TIMEOUT: Duration = Duration::from_millis(300);
/// Replicas report to their primary once a second. One that has not for longer than this has failed.
const MAX_LAG_SECONDS: u64 = 3;

/// A server's own view of its role and its replicas.
pub(super) struct ReplicationInfo(InfoDict);

impl ReplicationInfo {
    pub(super) fn query(node: &Node, deadline: BootInstant) -> Result<Self, Error> {
        node.query(&["INFO", "replication"], deadline).map(Self)
    }

    pub(super) fn is_primary(&self) -> bool {
        self.0.get::<String>("role").is_none_or(|role| role == "master")
    }

    /// The replicas that are keeping up. Behind NAT, several can have the same address.
    pub(super) fn live_replicas(&self) -> Vec<Address> {
        let lines = (0..).map_while(|index| self.0.get::<String>(&format!("slave{index}")));
        lines.filter_map(|line| live_replica(&line)).collect()
    }
}

/// Reads `ip=10.0.0.2,port=6379,state=online,offset=42,lag=0`.
fn live_replica(line: &str) -> Option<Address> {
    let fields: HashMap<_, _> = line.split(',').filter_map(|field| field.split_once('=')).collect();
    let lag: u64 = fields.get("lag")?.parse().ok()?;
    let address = Address::Tcp((*fields.get("ip")?).to_owned(), fields.get("port")?.parse().ok()?);
    (*fields.get("state")? == "online" && lag <= MAX_LAG_SECONDS).then_some(address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_that_syncs_or_lags_is_not_live() {
        let info = ReplicationInfo(InfoDict::new(
            "role:master\n\
             slave0:ip=a,port=1,state=wait_bgsave,offset=0,lag=0\n\
             slave1:ip=b,port=2,state=online,offset=42,lag=3\n\
             slave2:ip=c,port=3,state=online,offset=42,lag=4\n",
        ));
        assert!(info.is_primary());
        assert_eq!(info.live_replicas(), [Address::Tcp("b".into(), 2)]);
    }
}

//! A server behind a plain URL, where no third party says which replicas have failed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use redis::InfoDict;

use super::{NodeRegistry, PROBE, REFRESH_INTERVAL, SlotMap};
use crate::clock::BootInstant;
use crate::config::Address;
use crate::error::{Error, ErrorKind};
use crate::transport::node::Node;
use crate::transport::request::unavailable;

/// Replicas report once a second. One that has not for longer than this has failed.
const MAX_LAG_SECONDS: u64 = 3;
/// How long a replica that became a primary still counts. A failover demotes the old primary
/// sooner; after this, the replica is taken to have been detached on purpose.
const FAILOVER: Duration = Duration::from_secs(30);

const REFRESH_INTERVAL_NO_REPLICAS: Duration = Duration::from_secs(10);

/// The replicas that count, each with the last time that its primary listed it.
#[derive(Default)]
pub(super) struct Replicas {
    primary_run_id: String,
    listed: HashMap<Address, BootInstant>,
}

pub(super) fn refresh(
    registry: &mut NodeRegistry,
    node: &Arc<Node>,
    replicas: &mut Replicas,
    deadline: BootInstant,
) -> Result<SlotMap, Error> {
    let count = match node.ask::<InfoDict>(&["INFO", "replication"], deadline) {
        Ok(info) if !is_primary(&info) => {
            let address = &node.dialer.address;
            return Err(unavailable(format!("Redis at {address} is a replica; use the primary")));
        }
        Ok(info) => replicas.update(registry, node, &info),
        // Without INFO, all that can be had is the number of replicas that are attached.
        Err(error) if error.kind() == ErrorKind::Config => {
            node.ask::<u32>(&["WAIT", "0", "1"], deadline).map_err(|_| error)?.max(node.replicas())
        }
        Err(error) => return Err(error),
    };
    node.set_replicas(count);
    Ok(SlotMap::single(
        Arc::clone(node),
        if count == 0 { REFRESH_INTERVAL_NO_REPLICAS } else { REFRESH_INTERVAL },
    ))
}

impl Replicas {
    /// A deposed primary lists no replicas, so one that drops out is asked what it has become.
    fn update(&mut self, registry: &mut NodeRegistry, node: &Node, info: &InfoDict) -> u32 {
        let run_id = node.dialer.server_info.lock().run_id.clone();
        if self.primary_run_id != run_id {
            *self = Self { primary_run_id: run_id, listed: HashMap::new() };
        }
        let live = live_replicas(info);
        self.listed.retain(|address, listed| {
            !live.contains(address) && listed.elapsed() < FAILOVER && {
                let info =
                    registry.node(address).ask(&["INFO", "replication"], BootInstant::after(PROBE));
                info.is_ok_and(|info| is_primary(&info))
            }
        });
        // Counted by line: behind NAT, several replicas can show one address.
        let count = self.listed.len() + live.len();
        self.listed.extend(live.into_iter().map(|address| (address, BootInstant::now())));
        count as u32
    }
}

fn is_primary(info: &InfoDict) -> bool {
    info.get::<String>("role").is_none_or(|role| role == "master")
}

/// The replicas that a primary says are keeping up.
pub(super) fn live_replicas(info: &InfoDict) -> Vec<Address> {
    let lines = (0..).map_while(|index| info.get::<String>(&format!("slave{index}")));
    lines.filter_map(|line| live_replica(&line)).collect()
}

/// Reads `ip=10.0.0.2,port=6379,state=online,offset=42,lag=0`.
fn live_replica(line: &str) -> Option<Address> {
    let fields: HashMap<_, _> = line.split(',').filter_map(|it| it.split_once('=')).collect();
    let lag: u64 = fields.get("lag")?.parse().ok()?;
    let address = Address::Tcp((*fields.get("ip")?).to_owned(), fields.get("port")?.parse().ok()?);
    (*fields.get("state")? == "online" && lag <= MAX_LAG_SECONDS).then_some(address)
}

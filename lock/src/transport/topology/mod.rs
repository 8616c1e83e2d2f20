//! Finds the primaries, counts the replicas that could take each one's place, and asks the witnesses
//! when one is missing. It only gathers: `safety` decides what follows.
//!
//! A count that is too low lets a replica be promoted without a lease. One that is too high only makes
//! leases rest on an excuse. So each way of counting errs on the high side.

mod cluster;
mod cluster_routes;
pub(super) mod cluster_view;
mod examination;
mod plain;
mod refresher;
mod registry;
mod replication_info;
mod sentinel;
mod sentinel_view;
mod slot_map;

pub(super) use self::refresher::TopologyRefresher;
pub(super) use self::registry::NodeRegistry;
pub(super) use self::slot_map::SlotMap;

//! Finds the primaries, and how many replicas each has that could take its place.
//!
//! That number is how many must acknowledge a write. If it is too low, a replica can be promoted
//! without a lease, and grant it again. So each way of finding it errs on the high side.

mod cluster;
mod plain;
mod refresher;
mod registry;
mod replication_info;
mod sentinel;
mod slot_map;

pub(super) use self::refresher::TopologyRefresher;
pub(super) use self::registry::NodeRegistry;
pub(super) use self::slot_map::SlotMap;

//! Finds the primaries, and sends each request to the right ones.
//!
//! | Module | Job |
//! |---|---|
//! | `servers` | All the servers of one client: a `router`, or a `quorum` of them. |
//! | `router` | Sends a request to the primary that owns its slot, by a `slot_map` that `refresher` keeps current. |
//! | `plain`, `sentinel/`, `cluster/` | One for each kind of URL. Each finds its primaries, counts the replicas that could take their place, and asks its sources when one is missing. |
//! | `replica_check` | The steps of that which they have in common. |
//!
//! They only gather, and `safety` decides what follows. A count of replicas that is too low lets one be
//! promoted without a lease. One that is too high only makes leases rest on a primary proof. So each way
//! of counting errs on the high side.

mod cluster;
mod parallel;
mod plain;
mod quorum;
mod refresher;
mod registry;
mod replica_check;
mod replication_info;
mod router;
mod sentinel;
mod servers;
mod slot_map;

pub(crate) use self::quorum::{GRACE_AFTER_MAJORITY, Quorum, QuorumCall, QuorumSize};
pub(crate) use self::servers::Servers;

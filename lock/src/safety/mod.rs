//! What is known of one server, and the rules that follow from that. Nothing here does I/O.

mod eviction;
mod replication;
pub(crate) mod rules;
mod server_info;

pub(crate) use self::eviction::Eviction;
pub(crate) use self::replication::Replication;
pub(crate) use self::rules::{
    Confirmation, MAX_TRUST, Pause, PrimaryProof, PrimaryStatus, ReplicaCount,
};
#[cfg(all(feature = "testing", unix))]
pub(crate) use self::server_info::NEW_TEST_SERVER;
pub(crate) use self::server_info::{Distance, Loading, Run, ServerInfo, ServerMode, ServerOrigin};

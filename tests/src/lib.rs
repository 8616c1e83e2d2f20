//! What the tests share: servers, child processes and faults.
//!
//! Everything here panics when it cannot do its job, and ends with the test that started it.

mod acl;
mod admin;
mod cache;
mod deployment;
mod hosted;
mod limits;
mod manual;
mod memory;
mod nights;
mod options;
mod process;
mod relay;
mod wait;
mod worker;

pub use acl::AclPage;
pub use admin::Admin;
pub use cache::CacheLoad;
pub use deployment::{Certificates, Deployment, Network, SlotMove, Stall, Topology, is_linked};
pub use hosted::{Service, StandIn};
pub use limits::{forbid_new_descriptors, forbid_new_threads};
pub use memory::query_memory;
pub use nights::Night;
pub use options::or_all;
pub use process::Process;
pub use redis_synchronized::testing::Server;
pub use relay::{Fault, Relay, Request, Trap};
pub use wait::{WAIT_LIMIT, Wait, until, until_some};
pub use worker::{Worker, obey_worker_commands};

/// Polls until this many waiters have told `server` of a channel that they are subscribed to there.
#[track_caller]
pub fn until_subscribed(server: &Server, waiters: usize) {
    until("the waiters have subscribed", || {
        let channels: Vec<String> = server.query(&["PUBSUB", "CHANNELS"]);
        let hashes: Vec<String> = server.query(&["KEYS", "*:~waiters:*"]);
        let records = hashes.iter().flat_map(|hash| server.query::<Vec<String>>(&["HVALS", hash]));
        let is_subscribed = |record: &String| channels.iter().any(|name| record.ends_with(name));
        records.filter(is_subscribed).count() == waiters
    });
}

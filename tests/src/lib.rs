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
mod process;
mod relay;
mod worker;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

pub use acl::AclPage;
pub use admin::Admin;
pub use cache::CacheLoad;
pub use deployment::{Certificates, Deployment, Network, SlotMove, Stall, Topology, is_linked};
pub use hosted::{Service, StandIn};
pub use limits::{forbid_new_descriptors, forbid_new_threads};
pub use memory::query_memory;
pub use process::Process;
pub use redis_synchronized::testing::Server;
pub use relay::{Fault, Relay, Request, Trap};
pub use worker::{Worker, obey_worker_commands};

/// How long the kit waits for anything. Only a failing test waits this long.
pub const WAIT_LIMIT: Duration = Duration::from_secs(30);

/// The limit of [`until`] in a process that has started a deployment with stock settings. After a
/// split vote, stock sentinels hold their next election six minutes later.
const STOCK_WAIT_LIMIT: Duration = Duration::from_secs(450);
static HAS_STOCK_DEPLOYMENT: AtomicBool = AtomicBool::new(false);

/// Polls until `condition` holds, and panics with `what` if it never does.
#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    until_some(what, || condition().then_some(()));
}

/// Polls until `probe` gives a value, and panics with `what` if it never does.
#[track_caller]
pub fn until_some<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    let limit = if HAS_STOCK_DEPLOYMENT.load(SeqCst) { STOCK_WAIT_LIMIT } else { WAIT_LIMIT };
    loop {
        if let Some(value) = probe() {
            return value;
        }
        let waited = start.elapsed();
        assert!(waited < limit, "gave up waiting until {what}");
        thread::sleep((waited / 10).clamp(Duration::from_millis(1), Duration::from_millis(25)));
    }
}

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

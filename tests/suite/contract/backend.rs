//! What the cases do to a lock's key behind the library's back.

use kit::{Admin, Deployment, Server, Topology, query_memory};
use redis_synchronized::testing::MemoryStore;

/// Where the locks of a contract live.
#[derive(Clone, Copy)]
pub(super) enum Backend<'a> {
    Redis(&'a Deployment),
    Memory(&'a MemoryStore),
}

impl Backend<'_> {
    pub(super) fn is_quorum(self) -> bool {
        matches!(self, Self::Redis(deployment) if is_quorum(deployment))
    }

    pub(super) fn on_key(self, command: &str, key: &str, arguments: &[&str]) {
        let words = [&[command, key], arguments].concat();
        match self {
            Self::Redis(deployment) => {
                owners(deployment, key).iter().for_each(|server| server.run(&words));
            }
            Self::Memory(store) => drop(query_memory(store, &words).extract_error().unwrap()),
        }
    }

    pub(super) fn delete_lock(self, key: &str) {
        match self {
            Self::Redis(deployment) => {
                owners(deployment, key).iter().for_each(|server| server.delete_lock(key));
            }
            Self::Memory(_) => self.on_key("DEL", key, &[]),
        }
    }

    pub(super) fn may_evict(self, key: &str) -> bool {
        let Self::Redis(deployment) = self else { return false };
        owners(deployment, key)[0].info("evicted_keys").is_some_and(|count| count != "0")
    }
}

fn is_quorum(deployment: &Deployment) -> bool {
    matches!(deployment.topology(), Topology::Quorum(_))
}

/// The servers that have `key`.
fn owners<'a>(deployment: &'a Deployment, key: &str) -> Vec<&'a Server> {
    match is_quorum(deployment) {
        true => deployment.primaries(),
        false => vec![deployment.primary_of(key)],
    }
}

//! The library's background threads, and the one way to start them.

use std::thread;

use crate::error::Error;

/// What a background thread is for.
#[derive(Clone, Copy)]
pub(crate) enum Background {
    /// Keeps the timers for one primary's renewals and retried releases.
    Renewer,
    /// Sends one batch of those, and ends.
    RenewalBatch,
    /// Reads one primary's messages about hand-overs.
    Subscriber,
    /// Follows Sentinel, Cluster and the replicas.
    Topology,
    /// Opens the connections of one server's pool. r2d2's thread pool starts this one itself.
    Dialer,
    /// Carries the requests for one member of a quorum.
    QuorumMember,
    /// Asks one of several servers that are asked at the same time, and ends.
    Query,
}

impl Background {
    /// The name in `ps` and in a debugger. Linux keeps 15 bytes of it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Renewer => "lock-renewer",
            Self::RenewalBatch => "lock-batch",
            Self::Subscriber => "lock-subscriber",
            Self::Topology => "lock-topology",
            Self::Dialer => "lock-dialer",
            Self::QuorumMember => "lock-quorum",
            Self::Query => "lock-query",
        }
    }

    /// Starts the thread. Nobody joins it, so a process never waits for it to exit.
    pub(crate) fn spawn(self, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let name = self.name();
        match thread::Builder::new().name(name.to_owned()).spawn(work) {
            Ok(_detached) => Ok(()),
            Err(cause) => {
                Err(Error::unavailable(format!("cannot start the thread {name}: {cause}")))
            }
        }
    }
}

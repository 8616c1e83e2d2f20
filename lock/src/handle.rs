//! What a client and its locks point to, and how they get past a fork.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use crate::config::Config;
use crate::deadline::LazyDeadline;
use crate::error::Error;
use crate::lazy::Lazy;
use crate::leases::ClientShared;
use crate::stats::Stats;
use crate::sys::clock::BootInstant;

/// A client in whichever process uses it. A forked child must not use its parent's sockets, threads
/// or tokens, so there the handle leads on to a client of the child's own.
#[derive(Clone)]
pub(crate) struct ClientHandle(Arc<Generation>);

/// The client of one process, and of its child.
struct Generation {
    client: ClientShared,
    after_fork: Lazy<ClientHandle>,
}

impl ClientHandle {
    pub(crate) fn connect(config: Arc<Config>, deadline: BootInstant) -> Result<Self, Error> {
        let client = ClientShared::connect(config, deadline)?;
        Ok(Self(Arc::new(Generation { client, after_fork: Lazy::new() })))
    }

    /// The client of this process. In a forked child the first call connects, within `deadline`.
    #[inline]
    pub(crate) fn current(&self, deadline: &mut LazyDeadline) -> Result<&ClientShared, Error> {
        let mut generation = &*self.0;
        while generation.client.is_forked() {
            let connect = |deadline| Self::connect(Arc::clone(self.config()), deadline);
            generation = &generation.after_fork.get_or_connect(deadline, connect)?.0;
        }
        Ok(&generation.client)
    }

    pub(crate) fn config(&self) -> &Arc<Config> {
        self.0.client.store().config()
    }

    /// The counters of the newest client. It never connects.
    pub(crate) fn stats(&self) -> Stats {
        match self.0.after_fork.get() {
            Some(child) => child.stats(),
            None => self.0.client.stats().read(),
        }
    }
}

// A body never runs under one of the library's own mutexes, so its panic leaves nothing half changed.
impl UnwindSafe for ClientHandle {}
impl RefUnwindSafe for ClientHandle {}

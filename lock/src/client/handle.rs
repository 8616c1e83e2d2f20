//! What a client and its locks point to, and how they get past a fork.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::connector::Connector;
use crate::config::Config;
use crate::sys::ForkGuard;

/// A client in whichever process uses it. A forked child must not use its parent's sockets, threads
/// or tokens, so there the handle leads on to a client of the child's own.
#[derive(Clone)]
pub(crate) struct ClientHandle(Arc<ProcessClient>);

/// The client of one process, and of its child.
struct ProcessClient {
    connector: Arc<Connector>,
    fork_guard: ForkGuard,
    after_fork: OnceLock<ClientHandle>,
}

impl ClientHandle {
    pub(crate) fn new(config: Arc<Config>, max_first_outage: Duration) -> Self {
        let connector = Arc::new(Connector::new(config, max_first_outage));
        let (fork_guard, after_fork) = (ForkGuard::new(), OnceLock::new());
        Self(Arc::new(ProcessClient { connector, fork_guard, after_fork }))
    }

    /// The client of this process. In a forked child it starts out unconnected.
    #[inline]
    pub(crate) fn current(&self) -> &Arc<Connector> {
        if self.0.fork_guard.is_forked() { self.of_child() } else { &self.0.connector }
    }

    #[cold]
    fn of_child(&self) -> &Arc<Connector> {
        let config = self.config();
        self.0.after_fork.get_or_init(|| Self::new(Arc::clone(config), config.max_outage)).current()
    }

    pub(crate) fn config(&self) -> &Arc<Config> {
        &self.0.connector.config
    }
}

// A body never runs under one of the library's own mutexes, so its panic leaves nothing half changed.
impl UnwindSafe for ClientHandle {}
impl RefUnwindSafe for ClientHandle {}

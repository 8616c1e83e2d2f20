//! The client and its builder.

use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use crate::clock::BootInstant;
use crate::config::{Config, invalid};
use crate::error::Error;
use crate::lazy::{Lazy, WaitLimit};
use crate::lease::ClientShared;
use crate::reentrant::LockManager;
use crate::stats::Stats;

/// Connections to one Redis deployment, and the source of its locks.
///
/// Make one for the process and clone it: clones share connections, and re-entry works across
/// them. Its threads and connections go with the last clone, guard and watch. In a forked child it
/// connects anew, and holds nothing that the parent held.
///
/// ```
/// # let server = redis_synchronized::testing::Server::start();
/// # let url = server.url();
/// let client = redis_synchronized::Client::connect(&url)?;
/// client.mutex("lock:report").run(|_guard| Ok::<_, redis_synchronized::Error>(()))?;
/// assert_eq!(client.stats().acquired, 1);
/// # Ok::<(), redis_synchronized::Error>(())
/// ```
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    manager: Arc<LockManager>,
    /// What takes its place after a fork.
    after_fork: Lazy<Client>,
}

impl Client {
    /// Connects with the settings in `url`, and checks that the server is safe to lock on.
    ///
    /// # Errors
    /// [`Config`](crate::ErrorKind::Config) for a bad URL or password or a server that may evict
    /// keys, and [`Unavailable`](crate::ErrorKind::Unavailable) if it does not answer.
    pub fn connect(url: &str) -> Result<Self, Error> {
        Self::builder(url).connect()
    }

    /// Starts from the settings in `url`, which the builder's methods override.
    pub fn builder(url: &str) -> ClientBuilder {
        ClientBuilder(Config::parse(url))
    }

    /// This client's counters. It asks nothing of Redis.
    pub fn stats(&self) -> Stats {
        self.0
            .after_fork
            .value
            .get()
            .map_or_else(|| self.0.manager.client_shared.stats.read(), Self::stats)
    }

    fn open(config: Arc<Config>, deadline: BootInstant) -> Result<Self, Error> {
        let manager = Arc::new(LockManager::new(ClientShared::connect(config, deadline)?));
        Ok(Self(Arc::new(Shared { manager, after_fork: Lazy::new() })))
    }

    #[inline]
    pub(crate) fn manager(&self, limit: &mut WaitLimit) -> Result<&Arc<LockManager>, Error> {
        let mut shared = &*self.0;
        while shared.manager.client_shared.is_forked() {
            let config = &shared.manager.client_shared.transport.config;
            shared = &shared.after_fork.get(limit, |by| Self::open(Arc::clone(config), by))?.0;
        }
        Ok(&shared.manager)
    }

    pub(crate) fn client_shared(&self) -> Result<&Arc<ClientShared>, Error> {
        Ok(&self.manager(&mut WaitLimit::new(None))?.client_shared)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Config { topology, seeds, .. } = &*self.0.manager.client_shared.transport.config;
        let mut debug = f.debug_struct("Client");
        debug.field("topology", topology).field("addresses", seeds).finish_non_exhaustive()
    }
}

/// A [`Client`]'s settings. Each is also a URL parameter of the same name.
///
/// ```
/// # let server = redis_synchronized::testing::Server::start();
/// # let url = server.url();
/// let client = redis_synchronized::Client::builder(&url).prefix("shop:").label("web-3").connect()?;
/// # Ok::<(), redis_synchronized::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a builder does nothing until `connect`"]
pub struct ClientBuilder(pub(crate) Result<Config, Error>);

impl ClientBuilder {
    /// Starts from the URL in `REDIS_LOCK_URL`, or else in `REDIS_URL`.
    ///
    /// # Errors
    /// [`Config`](crate::ErrorKind::Config) if neither is set. There is no default, because
    /// guessing localhost would give every host a lock of its own.
    pub fn from_env() -> Result<Self, Error> {
        for name in ["REDIS_LOCK_URL", "REDIS_URL"] {
            let url = env::var_os(name).unwrap_or_default().into_string();
            let url = url.map_err(|_| invalid(format!("{name} is not valid UTF-8")))?;
            if !url.trim().is_empty() {
                return Ok(Self(
                    Config::parse(&url).map_err(|it| invalid(format!("{name}: {it}"))),
                ));
            }
        }
        Err(invalid(
            "no Redis to lock on: set REDIS_LOCK_URL or REDIS_URL (such as redis://10.0.0.5:6379), \
             or call redis_synchronized::init",
        ))
    }

    fn with(mut self, change: impl FnOnce(&mut Config)) -> Self {
        if let Ok(config) = &mut self.0 {
            change(config);
        }
        self
    }

    /// Goes in front of every key. Default: none.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        self.with(|config| config.prefix = prefix.into())
    }

    /// Tells people who holds a lock, beside the host and the pid. Default: none.
    pub fn label(self, label: impl Into<String>) -> Self {
        self.with(|config| config.label = label.into())
    }

    /// Accepts a server that may evict keys, or that will not say. A lock that it evicts can have
    /// two holders. Default: `false`.
    pub fn allow_eviction(self, allow: bool) -> Self {
        self.with(|config| config.allow_eviction = allow)
    }

    /// How many replicas must confirm a grant, a renewal or a fence. With too few, a failover can
    /// give two holders. Default: all that have not failed.
    pub fn replicas(self, replicas: u32) -> Self {
        self.with(|config| config.replicas = Some(replicas))
    }

    /// How long a server must have been up before it grants anything. Set it to the longest `ttl`
    /// in use if a restart can lose data. Default: the lock's `ttl`, and only for a restart that
    /// this client sees.
    pub fn restart_grace(self, grace: Duration) -> Self {
        self.with(|config| config.restart_grace = Some(grace))
    }

    /// The longest that a connection or one request may take. Default: 2 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|config| config.timeout = timeout)
    }

    /// How long a wait with no limit goes on while Redis is unavailable. Default: 30 s.
    pub fn max_outage(self, max_outage: Duration) -> Self {
        self.with(|config| config.max_outage = max_outage)
    }

    /// Connects.
    ///
    /// # Errors
    /// As for [`Client::connect`].
    pub fn connect(self) -> Result<Client, Error> {
        self.connect_by(BootInstant::NEVER)
    }

    pub(crate) fn connect_by(self, deadline: BootInstant) -> Result<Client, Error> {
        Client::open(Arc::new(self.0?), deadline)
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").finish_non_exhaustive()
    }
}

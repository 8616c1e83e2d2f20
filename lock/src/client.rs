//! The client and its builder.

use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use crate::config::Config;
use crate::deadline::LazyDeadline;
use crate::doctor::{self, Finding};
use crate::error::Error;
use crate::handle::ClientHandle;
use crate::inspect::{self, Listing, Status};
use crate::leases::ClientShared;
use crate::lock::Lock;
use crate::mutex::Mutex;
use crate::rwlock::RwLock;
use crate::semaphore::Semaphore;
use crate::stats::Stats;
use crate::sys::clock::BootInstant;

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
pub struct Client(ClientHandle);

impl Client {
    /// Connects with the settings in `url`, and checks that the server is safe to lock on. The manual
    /// has the [forms of a URL](crate::manual::urls).
    ///
    /// # Errors
    /// [`Config`](crate::ErrorKind::Config) for a bad URL or password or a server that may evict
    /// any key, and [`Unavailable`](crate::ErrorKind::Unavailable) if it does not answer.
    pub fn connect(url: &str) -> Result<Self, Error> {
        Self::builder(url).connect()
    }

    /// Starts from the settings in `url`, which the builder's methods override.
    pub fn builder(url: &str) -> ClientBuilder {
        ClientBuilder(Config::parse(url))
    }

    /// The exclusive lock at `key`, which is 1 to 4096 bytes of any text.
    pub fn mutex(&self, key: impl AsRef<str>) -> Mutex {
        self.mutex_all([key])
    }

    /// One exclusive lock over 1 to 10,000 keys. They are taken in sorted order under one `wait`,
    /// and given back if any fails. Losing one loses all.
    pub fn mutex_all(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> Mutex {
        Mutex::new(Lock::new(&self.0, keys))
    }

    /// The read-write lock at `key`.
    pub fn rwlock(&self, key: impl AsRef<str>) -> RwLock {
        RwLock::new(Lock::new(&self.0, [key]))
    }

    /// The semaphore at `key`. All its users must give the same number of `permits`.
    pub fn semaphore(&self, key: impl AsRef<str>, permits: u32) -> Semaphore {
        Semaphore::new(Lock::new(&self.0, [key]), permits)
    }

    /// Who holds `key` and who waits for it. It changes nothing.
    ///
    /// ```
    /// # use redis_synchronized::{Mode, State};
    /// # let server = redis_synchronized::testing::Server::start();
    /// # let client = server.client();
    /// let _guard = client.mutex("lock:report").lock()?;
    /// let status = client.status("lock:report")?;
    /// assert_eq!(status.state, State::Held(Mode::Exclusive));
    /// assert_eq!(status.holders[0].party.pid, std::process::id());
    /// # Ok::<(), redis_synchronized::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage) for a bad key, or why Redis gave no answer.
    pub fn status(&self, key: impl AsRef<str>) -> Result<Status, Error> {
        inspect::status(self.shared()?.store(), key.as_ref())
    }

    /// This library's locks whose keys start with `prefix`, which is plain text, on every shard.
    ///
    /// It reads the whole key space with `SCAN`, a page at a time and in no order. Other clients'
    /// locks are left out, since they look like any cached string.
    ///
    /// ```
    /// # let server = redis_synchronized::testing::Server::start();
    /// # let client = server.client();
    /// let _guard = client.mutex_all(["job:a", "job:b", "other"]).lock()?;
    /// let mut found = 0;
    /// for page in client.list("job:")? {
    ///     found += page?.locks.len();
    /// }
    /// assert_eq!(found, 2);
    /// # Ok::<(), redis_synchronized::Error>(())
    /// ```
    ///
    /// # Errors
    /// Why Redis gave no answer. A page that fails ends its server's part of the listing.
    pub fn list(&self, prefix: &str) -> Result<Listing, Error> {
        Ok(Listing::new(self.shared()?, prefix))
    }

    /// Removes the holders that `seen` lists, or its `min_hold`, and serves the next waiter.
    /// Returns whether any was still there. A holder that came since is left alone.
    ///
    /// A holder that is alive works on unlocked until its next renewal tells it of the loss.
    ///
    /// ```
    /// # let server = redis_synchronized::testing::Server::start();
    /// # let client = server.client();
    /// let stuck = client.mutex("lock:report").lock()?;
    /// assert!(client.force_unlock(&client.status("lock:report")?)?);
    /// assert!(stuck.unlock().is_err());
    /// # Ok::<(), redis_synchronized::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage) for a key that this library did not write, which could be data.
    pub fn force_unlock(&self, seen: &Status) -> Result<bool, Error> {
        inspect::force_unlock(self.shared()?.store(), seen)
    }

    /// Stops this client and its clones from taking locks, before the process exits.
    ///
    /// Every wait ends with [`Cancelled`](crate::ErrorKind::Cancelled), and so does every later call that
    /// does not re-enter. Locks that are held stay held. It waits for up to `grace` until their holders
    /// have let go and Redis has had every release, and returns whether that came about.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let server = redis_synchronized::testing::Server::start();
    /// # let client = server.client();
    /// assert!(client.shutdown(Duration::from_secs(5)));
    /// assert!(client.mutex("lock:report").lock().is_err());
    /// ```
    pub fn shutdown(&self, grace: Duration) -> bool {
        let deadline = BootInstant::after(grace);
        // A forked child that cannot connect has taken no lock.
        self.shared().map_or(true, |client| client.shut_down(deadline))
    }

    /// This client's counters. It asks nothing of Redis.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }

    #[inline]
    pub(crate) fn handle(&self) -> &ClientHandle {
        &self.0
    }

    fn shared(&self) -> Result<&ClientShared, Error> {
        self.0.current(&mut LazyDeadline::NotStarted(None))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let config = self.0.config();
        let mut debug = f.debug_struct("Client");
        debug
            .field("topology", config.topology())
            .field("addresses", &config.seeds())
            .finish_non_exhaustive()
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
pub struct ClientBuilder(Result<Config, Error>);

impl ClientBuilder {
    /// Starts from the URL in `REDIS_LOCK_URL`, or else in `REDIS_URL`.
    ///
    /// # Errors
    /// [`Config`](crate::ErrorKind::Config) if neither is set. There is no default, because
    /// guessing localhost would give every host a lock of its own.
    pub fn from_env() -> Result<Self, Error> {
        for name in ["REDIS_LOCK_URL", "REDIS_URL"] {
            let url = env::var_os(name).unwrap_or_default().into_string();
            let url = url.map_err(|_| Error::config(format!("{name} is not valid UTF-8")))?;
            if !url.trim().is_empty() {
                let name_it = |error| Error::config(format!("{name}: {error}"));
                return Ok(Self(Config::parse(&url).map_err(name_it)));
            }
        }
        Err(Error::config(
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
        self.with(|config| config.set_prefix(prefix.into()))
    }

    /// Tells people who holds a lock, beside the host and the pid. Default: none.
    pub fn label(self, label: impl Into<String>) -> Self {
        self.with(|config| config.set_label(label.into()))
    }

    /// Accepts a server that may evict keys, or that will not say. A lock that it evicts can have
    /// two holders. Default: `false`.
    pub fn allow_eviction(self, allow: bool) -> Self {
        self.with(|config| config.set_allow_eviction(allow))
    }

    /// A fixed number of replicas that must confirm a grant, a renewal or a fence, for a service that
    /// does not show its replicas. With too few, a failover can give two holders, and with one of them
    /// down, no lock works. Default: all of them, unless witnesses excuse one that is missing.
    pub fn replicas(self, replicas: u32) -> Self {
        self.with(|config| config.set_replicas(replicas))
    }

    /// How long a server must have been up before it grants anything, and how long grants pause after
    /// a plain URL's name moves to a promoted replica. The longest `ttl` in use also protects a holder
    /// that cannot reach Redis when it restarts.
    ///
    /// Default: 10 s, or after a start 2 s over loopback or a Unix socket. For a restart that this
    /// client sees, it is the lock's `ttl` if that is more and there is no append-only file.
    pub fn restart_grace(self, grace: Duration) -> Self {
        self.with(|config| config.set_restart_grace(grace))
    }

    /// The longest that a connection or one request may take. Default: 2 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|config| config.set_timeout(timeout))
    }

    /// How long a wait with no limit goes on while Redis is unavailable. Default: 90 s.
    pub fn max_outage(self, max_outage: Duration) -> Self {
        self.with(|config| config.set_max_outage(max_outage))
    }

    /// Connects.
    ///
    /// # Errors
    /// As for [`Client::connect`].
    pub fn connect(self) -> Result<Client, Error> {
        self.connect_by(BootInstant::NEVER)
    }

    /// Examines every primary, even one that [`connect`](Self::connect) would refuse.
    ///
    /// To try the user's permissions it runs the lock's scripts on a new key that starts with
    /// `key_prefix`, and then deletes what they wrote.
    ///
    /// ```
    /// # use redis_synchronized::{Client, Verdict};
    /// # let server = redis_synchronized::testing::Server::start();
    /// # let url = server.url();
    /// let findings = Client::builder(&url).doctor("lock:");
    /// assert!(findings.iter().all(|finding| finding.verdict < Verdict::Failed));
    /// ```
    pub fn doctor(self, key_prefix: &str) -> Vec<Finding> {
        doctor::examine(self.0, key_prefix)
    }

    pub(crate) fn connect_by(self, deadline: BootInstant) -> Result<Client, Error> {
        ClientHandle::connect(Arc::new(self.0?), deadline).map(Client)
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").finish_non_exhaustive()
    }
}

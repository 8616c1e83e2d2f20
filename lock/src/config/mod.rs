//! A client's settings.

mod connection_info;
mod credentials;
mod login;
mod memory;
mod password_file;
mod tls;
mod url;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

pub(crate) use redis::ConnectionInfo;
use rules::{LEASE_RANGE, LEASE_RANGE_TEXT};

pub use self::credentials::Credentials;
pub(crate) use self::credentials::{Callback, Provider};
pub(crate) use self::login::{Login, Password, Role};
pub(crate) use self::memory::MemoryPort;
pub(crate) use self::tls::TlsSettings;
use crate::base::{Cancel, DEFAULT_TTL, Error};

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Address {
    Tcp(String, u16),
    Unix(PathBuf),
    Memory(MemoryPort),
}

impl Address {
    /// Reads `host:port` as the cluster node at this address wrote it. An empty host is its own.
    pub(crate) fn parse_peer(&self, text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = match self {
            Self::Tcp(own, _) if host.is_empty() => own,
            _ => host,
        };
        Some(Self::Tcp(host.to_owned(), port.parse().ok()?))
    }

    /// `None` for a Unix socket, or a store in memory.
    pub(crate) fn host(&self) -> Option<&str> {
        match self {
            Self::Tcp(host, _) => Some(host),
            Self::Unix(_) | Self::Memory(_) => None,
        }
    }

    /// The same port on another host.
    pub(crate) fn with_host(&self, host: &str) -> Self {
        match self {
            Self::Tcp(_, port) => Self::Tcp(host.to_owned(), *port),
            Self::Unix(_) | Self::Memory(_) => self.clone(),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "{path:?}"),
            Self::Memory(port) => port.fmt(f),
        }
    }
}

/// The kind of deployment that the URL's scheme names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Topology {
    /// One address, which may turn out to have replicas or to be a cluster node.
    #[default]
    Plain,
    /// With the name under which the sentinels know the primary.
    Sentinel(String),
    Cluster,
    Quorum,
}

/// Everything that a URL or a [`ClientBuilder`](crate::ClientBuilder) can set. The builder's methods
/// say what each setting means.
#[derive(Clone, Default)]
pub(crate) struct Config {
    topology: Topology,
    seeds: Vec<Address>,
    login: Login,
    sentinel_login: Login,
    uses_tls: bool,
    tls: TlsSettings,
    prefix: String,
    label: String,
    allow_eviction: bool,
    replicas: Option<u32>,
    restart_grace: Option<Duration>,
    timeout: Duration,
    max_outage: Duration,
    default_ttl: Duration,
    default_wait: Option<Duration>,
    cancel: Option<Cancel>,
}

impl Config {
    /// It has no address yet.
    fn with_defaults() -> Self {
        Self {
            timeout: Duration::from_secs(2),
            max_outage: Duration::from_secs(90),
            default_ttl: DEFAULT_TTL,
            ..Self::default()
        }
    }

    pub(crate) fn topology(&self) -> &Topology {
        &self.topology
    }

    /// The addresses in the URL. There is at least one.
    pub(crate) fn seeds(&self) -> &[Address] {
        &self.seeds
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        matches!(self.seeds[..], [Address::Memory(_)])
    }

    pub(crate) fn login(&self, role: Role) -> &Login {
        match role {
            Role::Data => &self.login,
            Role::Sentinel => &self.sentinel_login,
        }
    }

    pub(crate) fn login_mut(&mut self, role: Role) -> &mut Login {
        match role {
            Role::Data => &mut self.login,
            Role::Sentinel => &mut self.sentinel_login,
        }
    }

    /// `None` without TLS.
    pub(crate) fn tls(&self) -> Option<&TlsSettings> {
        self.uses_tls.then_some(&self.tls)
    }

    pub(crate) fn tls_mut(&mut self) -> &mut TlsSettings {
        &mut self.tls
    }

    pub(crate) fn prefix(&self) -> &str {
        &self.prefix
    }

    pub(crate) fn set_prefix(&mut self, prefix: String) {
        self.prefix = prefix;
    }

    pub(crate) fn label(&self) -> &str {
        &self.label
    }

    pub(crate) fn set_label(&mut self, label: String) {
        self.label = label;
    }

    pub(crate) fn allow_eviction(&self) -> bool {
        self.allow_eviction
    }

    pub(crate) fn set_allow_eviction(&mut self, allow: bool) {
        self.allow_eviction = allow;
    }

    pub(crate) fn replicas(&self) -> Option<u32> {
        self.replicas
    }

    pub(crate) fn set_replicas(&mut self, replicas: u32) {
        self.replicas = Some(replicas);
    }

    pub(crate) fn restart_grace(&self) -> Option<Duration> {
        self.restart_grace
    }

    pub(crate) fn set_restart_grace(&mut self, grace: Duration) {
        self.restart_grace = Some(grace);
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    pub(crate) fn max_outage(&self) -> Duration {
        self.max_outage
    }

    pub(crate) fn set_max_outage(&mut self, max_outage: Duration) {
        self.max_outage = max_outage;
    }

    pub(crate) fn default_ttl(&self) -> Duration {
        self.default_ttl
    }

    pub(crate) fn set_default_ttl(&mut self, ttl: Duration) {
        self.default_ttl = ttl;
    }

    pub(crate) fn default_wait(&self) -> Option<Duration> {
        self.default_wait
    }

    pub(crate) fn set_default_wait(&mut self, wait: Duration) {
        self.default_wait = Some(wait);
    }

    pub(crate) fn cancel(&self) -> Option<&Cancel> {
        self.cancel.as_ref()
    }

    pub(crate) fn set_cancel(&mut self, cancel: Cancel) {
        self.cancel = Some(cancel);
    }

    /// Checks the settings together, whether they came from the URL or from the builder.
    pub(crate) fn validate(&self) -> Result<(), Error> {
        if !LEASE_RANGE.contains(&self.default_ttl) {
            let ttl = self.default_ttl;
            let message = format!("the default ttl is {ttl:?}; it must be {LEASE_RANGE_TEXT}");
            return Err(Error::config(message));
        }
        let refuse_if =
            |wrong: bool, problem| if wrong { Err(Error::config(problem)) } else { Ok(()) };
        refuse_if(
            !(Duration::from_millis(10)..=Duration::from_secs(3600)).contains(&self.timeout),
            "timeout must be between 10 ms and 1 hour; a bare number is seconds, so write 500ms",
        )?;
        refuse_if(
            self.label.len() > 128 || self.label.contains(char::is_control),
            "label must be at most 128 bytes, with no control characters",
        )?;
        refuse_if(self.prefix.len() > 1024, "prefix must be at most 1024 bytes")?;
        refuse_if(
            !self.uses_tls && (self.tls.has_files() || self.tls.name().is_some()),
            "tls_ca, tls_cert, tls_key and tls_name need a rediss:// URL",
        )?;
        refuse_if(
            self.tls.cert().is_some() != self.tls.key().is_some(),
            "give tls_cert and tls_key together",
        )?;
        refuse_if(
            self.topology == Topology::Quorum && self.seeds.len() < 3,
            "a quorum needs at least 3 servers; with fewer, use redis://",
        )
    }
}

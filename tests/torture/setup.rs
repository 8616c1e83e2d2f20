//! What a run is on, and the times that follow from that.

use std::time::Duration;

use clap::ValueEnum;
use kit::{CacheLoad, Deployment, Topology, WAIT_LIMIT};

/// No client grants anything until a server on loopback is this old.
pub(crate) const RESTART_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Target {
    /// One server that forgets everything when it restarts
    Single,
    /// One server with an append-only file
    Durable,
    /// As durable, behind TLS with client certificates
    Tls,
    /// A primary and two replicas, behind a plain URL whose name moves
    Named,
    /// A primary, two replicas and three sentinels
    Sentinel,
    /// Three primaries with a replica each
    Cluster,
    /// Five independent servers that forget everything when they restart
    Quorum,
    /// As single, and a full cache under volatile-ttl
    CacheTtl,
    /// As single, and a full cache under volatile-lru
    CacheLru,
}

impl Target {
    pub(crate) fn has_replicas(self) -> bool {
        matches!(self, Self::Named | Self::Sentinel | Self::Cluster)
    }

    /// Its `maxmemory-policy`, if it evicts.
    pub(crate) fn eviction(self) -> Option<&'static str> {
        match self {
            Self::CacheTtl => Some("volatile-ttl"),
            Self::CacheLru => Some("volatile-lru"),
            _ => None,
        }
    }

    pub(crate) fn is_durable(self) -> bool {
        matches!(self, Self::Durable | Self::Tls)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Settings {
    /// Servers that detect a failure within a second, and clients with a short `timeout`.
    Quick,
    /// Servers and clients as they come, with this many replicas for each primary.
    Stock { replicas: Option<usize> },
}

#[derive(Clone, Copy)]
pub(crate) struct Setup {
    pub(crate) target: Target,
    pub(crate) settings: Settings,
}

impl Setup {
    pub(crate) fn deploy(self) -> Deployment {
        let topology = match self.target {
            Target::Single | Target::Durable | Target::CacheTtl | Target::CacheLru => {
                Topology::Single
            }
            Target::Tls => Topology::MutualTls,
            Target::Named => Topology::Replicated,
            Target::Sentinel => Topology::Sentinel,
            Target::Cluster => Topology::Cluster,
            Target::Quorum => Topology::Quorum(5),
        };
        if let Some(policy) = self.target.eviction() {
            return Deployment::start_with(topology, &CacheLoad::server_args(policy));
        }
        if self.target.is_durable() {
            // A killed process loses nothing that it wrote, so there is no need for fsync.
            return Deployment::start_with(
                topology,
                &["--appendonly", "yes", "--appendfsync", "no"],
            );
        }
        match self.settings {
            Settings::Quick => Deployment::start(topology),
            Settings::Stock { replicas } => {
                let usual = if topology == Topology::Cluster { 1 } else { 2 };
                Deployment::start_stock(topology, replicas.unwrap_or(usual))
            }
        }
    }

    /// The parameters in the clients' URL.
    pub(crate) fn query(self) -> String {
        match self.settings {
            Settings::Quick => format!("timeout={:?}", self.timeout()),
            Settings::Stock { .. } => String::new(),
        }
    }

    /// The clients' limit on one request.
    pub(crate) fn timeout(self) -> Duration {
        match self.settings {
            Settings::Quick => Duration::from_millis(400),
            Settings::Stock { .. } => Duration::from_secs(2),
        }
    }

    /// For how long a client trusts a lease that a replica has not confirmed.
    pub(crate) fn trust(self) -> Duration {
        Duration::from_secs(match (self.settings, self.target) {
            (Settings::Quick, Target::Cluster) => 1,
            (Settings::Quick, Target::Sentinel) => 4,
            _ => 10,
        })
    }

    /// The `ttl`s of the continuous locks, shortest first. Two thirds of 9 s outlast a quick failover,
    /// and 15 s is more than a client ever trusts a lease that a replica has not confirmed.
    pub(crate) fn continuous_ttls(self) -> [Duration; 2] {
        let seconds = match self.settings {
            Settings::Quick if self.target.has_replicas() => [9, 15],
            Settings::Quick => [9, 9],
            Settings::Stock { .. } => [10, 60],
        };
        seconds.map(Duration::from_secs)
    }

    /// The length of the longest faults, which outlast the failure timeout and a continuous lock.
    pub(crate) fn longest_fault(self) -> Duration {
        match self.settings {
            Settings::Quick => Duration::from_secs(12),
            Settings::Stock { .. } => Duration::from_secs(70),
        }
    }

    /// How long the clients get to finish, and their keys to expire, once the faults are over.
    pub(crate) fn patience(self) -> Duration {
        WAIT_LIMIT / 2 + self.continuous_ttls()[1]
    }
}

//! What a seed fixes before a history starts: the deployment, and its settings.

use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

pub(crate) const CLIENT_HOSTS: usize = 3;
pub(crate) const SENTINELS: usize = 3;
/// The host name in a plain URL.
pub(crate) const NAME: &str = "redis";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Deployment {
    /// A name that an operator moves.
    Plain,
    Sentinel,
    Cluster,
    Quorum,
}

/// Some rules matter only where others cannot help, which the usual histories seldom or never bring about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Variant {
    Usual,
    /// The user is denied the stamp. So all clients are services from before the faults, and nothing is flushed.
    WithoutStamp,
    /// One sentinel is cut off with the replicas, and is told to fail over. Later an operator has the old primary follow.
    LoneSentinel,
    /// The user is denied the stamp, and the only fault is a restart from a snapshot that loads slowly.
    SlowLoad,
    /// The only fault is a planned failover behind a name that lags for the holder alone.
    LaggingHolder,
    /// All clients are services, which take no lock for a minute. The faults come after that.
    Idle,
    /// Jobs, latches and barriers in place of the lock, under one fault or with a dead replica.
    Batch,
}

impl Variant {
    pub(crate) fn is_denied_stamp(self) -> bool {
        matches!(self, Self::WithoutStamp | Self::SlowLoad)
    }

    /// How long nothing happens at the start.
    pub(crate) fn idle_time(self) -> Duration {
        Duration::from_secs(if self == Self::Idle { 70 } else { 0 })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub(crate) deployment: Deployment,
    pub(crate) variant: Variant,
    /// Of the primary that has the lock. They are the servers from 1 on.
    pub(crate) replicas: usize,
    /// Each sentinel's `down-after-milliseconds`.
    pub(crate) down_after: [Duration; SENTINELS],
    pub(crate) sentinel_quorum: usize,
    pub(crate) failover_timeout: Duration,
    pub(crate) node_timeout: Duration,
    /// With `appendfsync always`.
    pub(crate) has_append_only_file: bool,
    pub(crate) ttl: Duration,
    /// From any host to any other.
    pub(crate) latency: Duration,
}

impl Setup {
    /// The first of each list of choices is the stock setting.
    pub(crate) fn new(deployment: Deployment, variant: Variant, rng: &mut Rng) -> Self {
        let mut seconds =
            |choices: &[u64]| Duration::from_secs(choices[rng.usize(..choices.len())]);
        let (failover_timeout, node_timeout) = (seconds(&[180, 10]), seconds(&[15, 5, 3]));
        let ttl = seconds(&[10, 10, 60, 3]);
        let down_after = [[30; 3], [30; 3], [5; 3], [2; 3], [30, 30, 4], [10, 10, 1], [2, 2, 30]];
        let down_after = down_after[rng.usize(..down_after.len())].map(Duration::from_secs);
        Self {
            deployment,
            variant,
            replicas: match deployment {
                Deployment::Plain => [0, 1, 1, 2][rng.usize(..4)],
                Deployment::Sentinel | Deployment::Cluster => rng.usize(1..=2),
                Deployment::Quorum => 0,
            },
            down_after,
            sentinel_quorum: [2, 2, 1][rng.usize(..3)],
            failover_timeout,
            node_timeout,
            has_append_only_file: rng.u8(..5) == 0,
            ttl,
            latency: Duration::from_micros(rng.u64(200..3000)),
        }
    }

    /// A cluster has two more shards. A lone server has a spare one, for its name to move to.
    pub(crate) fn servers(&self) -> usize {
        match self.deployment {
            Deployment::Plain => (1 + self.replicas).max(2),
            Deployment::Sentinel => 1 + self.replicas,
            Deployment::Cluster => 3 + self.replicas,
            Deployment::Quorum => 3,
        }
    }

    pub(crate) fn url(&self, rng: &mut Rng) -> String {
        let mut hosts = |kind: &str, count: usize| {
            let mut hosts: Vec<_> = (0..count).map(|index| format!("{kind}{index}:6379")).collect();
            rng.shuffle(&mut hosts);
            hosts.join(",")
        };
        match self.deployment {
            Deployment::Plain => format!("redis://{NAME}"),
            Deployment::Sentinel => {
                format!("redis+sentinel://{}/main", hosts("sentinel", SENTINELS))
            }
            Deployment::Cluster => format!("redis+cluster://{}", hosts("server", self.servers())),
            Deployment::Quorum => format!("redis+quorum://{}", hosts("server", self.servers())),
        }
    }
}

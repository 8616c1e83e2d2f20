//! The servers of one case, and what an operator does to them.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use clap::ValueEnum;
use kit::{Admin, Deployment, Relay, Server, Topology, Wait, is_linked};
use redis_synchronized::Client;
use serde::{Deserialize, Serialize};

use crate::timeline;

/// The hash tag of every key, which puts them all on one primary of a cluster.
pub(crate) const TAG: &str = "{routine}";

/// Four times as long as a stock failover takes. It polls seldom, because many cases run side by side and
/// their load would show in the figures.
pub(crate) const WAIT: Wait =
    Wait::up_to(Duration::from_secs(120)).longest_pause(Duration::from_millis(200));

/// How clients find the primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub(crate) enum Target {
    Plain,
    Sentinel,
    Cluster,
}

impl Target {
    /// How long a primary is dead before it is replaced. Behind a plain URL the operator decides,
    /// and here takes as long as Sentinel does.
    pub(crate) fn failure_timeout(self) -> Duration {
        match self {
            Self::Plain | Self::Sentinel => Duration::from_secs(30),
            Self::Cluster => Duration::from_secs(15),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Plain => "Plain URL",
            Self::Sentinel => "Sentinel",
            Self::Cluster => "Cluster",
        })
    }
}

pub(crate) struct Testbed {
    target: Target,
    replicas: usize,
    pub(crate) deployment: Deployment,
    /// Stands for the host name in a plain URL. When it moves, open connections stay where they are.
    name: Option<Relay>,
}

impl Testbed {
    pub(crate) fn start(target: Target, replicas: usize) -> Self {
        let topology = match target {
            Target::Plain => Topology::Replicated,
            Target::Sentinel => Topology::Sentinel,
            Target::Cluster => Topology::Cluster,
        };
        let deployment = Deployment::start_stock(topology, replicas);
        let port = deployment.primary_of(TAG).port();
        let name = (target == Target::Plain).then(|| Relay::opaque(port));
        let testbed = Self { target, replicas, deployment, name };
        testbed.await_health();
        timeline::note(format!("started {}, with the locks on {port}", testbed.url()));
        testbed
    }

    pub(crate) fn url(&self) -> String {
        match &self.name {
            Some(name) => name.url(),
            None => self.deployment.url(),
        }
    }

    pub(crate) fn client(&self) -> Client {
        Client::connect(&self.url()).unwrap_or_else(|error| panic!("{error}"))
    }

    /// The primary that has the locks.
    pub(crate) fn primary(&self) -> &Server {
        self.deployment.primary_of(TAG)
    }

    fn servers(&self) -> impl Iterator<Item = &Server> {
        self.deployment.servers().iter()
    }

    /// A key on each primary, starting with the one that has the locks.
    pub(crate) fn key_of_each_shard(&self) -> Vec<String> {
        let mut keys = vec![TAG.to_owned()];
        let mut ports = vec![self.primary().port()];
        let shards = self.deployment.primaries().len();
        for key in (0..).map(|number: u32| number.to_string()) {
            if keys.len() == shards {
                break;
            }
            let port = self.deployment.primary_of(&key).port();
            if !ports.contains(&port) {
                ports.push(port);
                keys.push(key);
            }
        }
        keys
    }

    /// Writes `count` small keys beside the locks, and waits until the replicas have them.
    pub(crate) fn fill(&self, count: usize) {
        const BATCH: usize = 1000;
        const SCRIPT: &str = "for i = ARGV[1], ARGV[2] do redis.call('SET', KEYS[1] .. i, i) end";
        let mut connection = self.primary().connect().expect("the primary is down");
        for first in (1..=count).step_by(BATCH) {
            let last = count.min(first + BATCH - 1);
            let mut pipeline = redis::pipe();
            pipeline.cmd("EVAL").arg(SCRIPT).arg(1).arg(TAG).arg(first).arg(last);
            pipeline.cmd("WAIT").arg(self.replicas).arg(0);
            pipeline.exec(&mut connection).expect("cannot fill the primary");
        }
    }

    pub(crate) fn kill(&self, server: &Server) {
        timeline::note(format!("killing {}", server.port()));
        server.stop();
    }

    pub(crate) fn shut_down(&self, server: &Server) {
        timeline::note(format!("shutting down {}", server.port()));
        // A server that shuts down closes the connection without an answer.
        let _ = server.try_query::<()>(&["SHUTDOWN"]);
        WAIT.until("the server has shut down", || server.connect().is_err());
        server.stop();
    }

    pub(crate) fn restart(&self, server: &Server) {
        timeline::note(format!("restarting {}", server.port()));
        server.restart();
    }

    /// A planned failover of the primary of `key`. Returns once clients are sent to the new one.
    pub(crate) fn fail_over(&self, key: &str) {
        let old = self.deployment.primary_of(key);
        timeline::note(format!("failing over from {}", old.port()));
        self.deployment.fail_over(key);
        match self.target {
            Target::Plain => self.move_name(),
            Target::Sentinel => {
                let port = self.primary().port().to_string();
                WAIT.until("every sentinel has finished the failover", || {
                    self.deployment.sentinels().iter().all(|sentinel| {
                        let view: Fields =
                            sentinel.query(&["SENTINEL", "MASTER", Deployment::SERVICE]);
                        view["port"] == port
                    })
                });
            }
            Target::Cluster => {}
        }
        timeline::note(format!("failed over to {}", self.deployment.primary_of(key).port()));
    }

    /// Kills the primary that has the locks, and returns when a replica was promoted.
    pub(crate) fn kill_primary(&self) -> Instant {
        let old = self.primary();
        let replicas = self.deployment.replicas_of(old);
        self.kill(old);
        if self.target == Target::Plain {
            thread::sleep(self.target.failure_timeout());
            self.deployment.promote(TAG, replicas[0]);
            self.move_name();
        }
        WAIT.until("a replica is promoted", || replicas.iter().any(|replica| replica.is_primary()));
        timeline::note("a replica is promoted");
        Instant::now()
    }

    /// Points the name and the other running servers at the new primary.
    fn move_name(&self) {
        self.name.as_ref().expect("only a plain URL has a name").retarget(self.primary().port());
        self.deployment.point_replicas_at_primary();
    }

    /// Waits until every server is back at work, as an operator does before the next step.
    pub(crate) fn await_health(&self) {
        let replicas = self.servers().count() / (1 + self.replicas) * self.replicas;
        WAIT.until("every replica has synced", || {
            self.servers().filter(|server| is_linked(server)).count() == replicas
        });
        match self.target {
            Target::Plain => {}
            Target::Sentinel => WAIT.until("the sentinels see every server up", || {
                self.deployment.sentinels().iter().all(sentinel_sees_all_up)
            }),
            Target::Cluster => {
                WAIT.until("the nodes see each other up", || {
                    self.servers().all(|node| node_sees_all_up(node, replicas))
                });
            }
        }
        timeline::note("every server is healthy");
    }

    /// Copies what each server has logged since its last start into `dir`.
    pub(crate) fn copy_logs(&self, dir: &Path) {
        for server in self.servers().chain(self.deployment.sentinels()) {
            let copy = dir.join(format!("{}.log", server.port()));
            fs::copy(server.dir().join("redis.log"), copy).expect("cannot copy a log");
        }
    }
}

type Fields = HashMap<String, String>;

fn sentinel_sees_all_up(sentinel: &Server) -> bool {
    let list = |which| sentinel.query::<Vec<Fields>>(&["SENTINEL", which, Deployment::SERVICE]);
    list("REPLICAS").iter().all(|replica| replica["flags"] == "slave")
        && list("SENTINELS").iter().all(|peer| peer["flags"] == "sentinel")
}

fn node_sees_all_up(node: &Server, replicas: usize) -> bool {
    let info: String = node.query(&["CLUSTER", "INFO"]);
    let nodes: String = node.query(&["CLUSTER", "NODES"]);
    info.contains("cluster_state:ok")
        && nodes.matches("slave").count() >= replicas
        && !nodes.contains("fail")
        && !nodes.contains("disconnected")
}

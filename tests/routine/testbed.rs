//! The servers of one case, and what an operator does to them.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use clap::ValueEnum;
use kit::{Admin, Deployment, Relay, Server, Topology, Wait, is_linked};
use parking_lot::Mutex;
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

/// Stands for the host name in a plain URL. When it moves, open connections stay where they are.
struct Name {
    relay: Relay,
    leads_to: Mutex<u16>,
}

pub(crate) struct Testbed {
    target: Target,
    replicas: usize,
    deployment: Deployment,
    name: Option<Name>,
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
        let name = (target == Target::Plain)
            .then(|| Name { relay: Relay::opaque(port), leads_to: Mutex::new(port) });
        let testbed = Self { target, replicas, deployment, name };
        testbed.await_health();
        timeline::note(format!("started {}, with the locks on {port}", testbed.url()));
        testbed
    }

    pub(crate) fn url(&self) -> String {
        match &self.name {
            Some(name) => name.relay.url(),
            None => self.deployment.url(),
        }
    }

    pub(crate) fn client(&self) -> Client {
        Client::connect(&self.url()).unwrap_or_else(|error| panic!("{error}"))
    }

    /// The primary that has the locks.
    pub(crate) fn primary(&self) -> &Server {
        self.primary_of(TAG)
    }

    pub(crate) fn primary_of(&self, key: &str) -> &Server {
        let Some(name) = &self.name else {
            return self.deployment.primary_of(key);
        };
        let port = *name.leads_to.lock();
        let server = self.servers().find(|server| server.port() == port);
        server.expect("the name leads to one of the servers")
    }

    pub(crate) fn replicas_of(&self, primary: &Server) -> Vec<&Server> {
        self.deployment.replicas_of(primary)
    }

    fn servers(&self) -> impl Iterator<Item = &Server> {
        self.deployment.servers().iter()
    }

    pub(crate) fn sentinels(&self) -> &[Server] {
        self.deployment.sentinels()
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
            let port = self.primary_of(&key).port();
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

    /// Starts one more replica of the primary that has the locks.
    pub(crate) fn add_replica(&self) -> Server {
        start_replica(self.target, self.primary())
    }

    /// A planned failover of the primary of `key`. Returns once clients are sent to the new one.
    pub(crate) fn fail_over(&self, key: &str) {
        let old = self.primary_of(key);
        timeline::note(format!("failing over from {}", old.port()));
        match self.target {
            Target::Plain => {
                let new = self.replicas_of(old)[0];
                old.run(&["FAILOVER", "TO", "127.0.0.1", &new.port().to_string()]);
                WAIT.until("the primary has stepped down", || {
                    let state = old.info("master_failover_state");
                    is_primary(new) && state.as_deref() == Some("no-failover")
                });
                self.move_name(new);
            }
            Target::Sentinel => {
                self.deployment.fail_over(key);
                let port = self.primary().port().to_string();
                WAIT.until("every sentinel has finished the failover", || {
                    self.sentinels().iter().all(|sentinel| {
                        let view: Fields =
                            sentinel.query(&["SENTINEL", "MASTER", Deployment::SERVICE]);
                        view["port"] == port
                    })
                });
            }
            Target::Cluster => self.deployment.fail_over(key),
        }
        timeline::note(format!("failed over to {}", self.primary_of(key).port()));
    }

    /// Kills the primary that has the locks, and returns when a replica was promoted.
    pub(crate) fn kill_primary(&self) -> Instant {
        let old = self.primary();
        let replicas = self.replicas_of(old);
        self.kill(old);
        if self.target == Target::Plain {
            thread::sleep(self.target.failure_timeout());
            replicas[0].run(&["REPLICAOF", "NO", "ONE"]);
            self.move_name(replicas[0]);
        }
        WAIT.until("a replica is promoted", || replicas.iter().any(|replica| is_primary(replica)));
        timeline::note("a replica is promoted");
        Instant::now()
    }

    /// Points the name and the other running servers at `primary`, also for after a restart.
    fn move_name(&self, primary: &Server) {
        let name = self.name.as_ref().expect("only a plain URL has a name");
        name.relay.retarget(primary.port());
        *name.leads_to.lock() = primary.port();
        for server in self.servers().filter(|server| server.pid().is_some()) {
            if server.port() != primary.port() {
                follow(server, primary);
            }
            server.run(&["CONFIG", "REWRITE"]);
        }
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
                self.sentinels().iter().all(sentinel_sees_all_up)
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
        for server in self.servers().chain(self.sentinels()) {
            let copy = dir.join(format!("{}.log", server.port()));
            fs::copy(server.dir().join("redis.log"), copy).expect("cannot copy a log");
        }
    }
}

type Fields = HashMap<String, String>;

fn is_primary(server: &Server) -> bool {
    server.info("role").as_deref() == Some("master")
}

fn start_replica(target: Target, primary: &Server) -> Server {
    let replica = match target {
        Target::Plain | Target::Sentinel => Server::start(),
        Target::Cluster => Server::start_with(["--cluster-enabled", "yes"]),
    };
    timeline::note(format!("adding {} as a replica", replica.port()));
    if target == Target::Cluster {
        let id: String = primary.query(&["CLUSTER", "MYID"]);
        replica.run(&["CLUSTER", "MEET", "127.0.0.1", &primary.port().to_string()]);
        WAIT.until("the new node knows its primary", || {
            replica.try_query::<()>(&["CLUSTER", "REPLICATE", &id]).is_ok()
        });
    } else {
        follow(&replica, primary);
    }
    replica
}

fn follow(replica: &Server, primary: &Server) {
    replica.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
}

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

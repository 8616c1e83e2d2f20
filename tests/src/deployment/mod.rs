//! The ways in which Redis is deployed, made of real servers, and their failovers.

mod cluster;
mod partition;
mod replication;
mod sentinel;
mod tls;

use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use redis_synchronized::Client;

use crate::{Admin, Server, WAIT_LIMIT, Wait, until};
pub use cluster::SlotMove;
pub use partition::{Network, Stall};
pub use replication::is_linked;
pub use tls::Certificates;

/// The shape of a [`Deployment`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// One server.
    Single,
    /// A primary and two replicas, behind the primary's plain URL.
    Replicated,
    /// A primary, two replicas and three sentinels.
    Sentinel,
    /// Three primaries, each with a replica.
    Cluster,
    /// Three primaries.
    ClusterWithoutReplicas,
    /// This many independent servers.
    Quorum(usize),
    /// One server behind TLS, with a private CA.
    Tls,
    /// As `Tls`, and clients must show a certificate.
    MutualTls,
}

/// The timeouts and delays of a [`Deployment`]'s servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Settings {
    /// A failure is detected within a second, and a sync starts at once.
    Quick,
    /// As Redis comes, and clients do not know the servers for a test's.
    Stock,
}

/// Running servers. The failover actions take a key, and act on the primary that owns it.
#[derive(Debug)]
pub struct Deployment {
    topology: Topology,
    settings: Settings,
    servers: Vec<Server>,
    /// The port of the server that a plain URL names.
    named: AtomicU16,
    sentinels: Vec<Server>,
    certificates: Option<Certificates>,
}

impl Deployment {
    /// The name under which the sentinels know their primary.
    pub const SERVICE: &str = "locks";

    /// Starts the servers and waits until they are ready for a failover.
    pub fn start(topology: Topology) -> Self {
        Self::start_with(topology, &[])
    }

    /// As [`start`](Self::start), with more arguments for each server that holds data.
    pub fn start_with(topology: Topology, args: &[&str]) -> Self {
        let replicas = if topology == Topology::Cluster { 1 } else { 2 };
        Self::launch(topology, Settings::Quick, replicas, args)
    }

    /// As [`start`](Self::start), with Redis's own timeouts and delays, and `replicas` for each
    /// primary of a topology that has any.
    pub fn start_stock(topology: Topology, replicas: usize) -> Self {
        Self::start_stock_with(topology, replicas, &[])
    }

    /// As [`start_stock`](Self::start_stock), with more arguments for each server that holds data.
    pub fn start_stock_with(topology: Topology, replicas: usize, args: &[&str]) -> Self {
        let this = Self::launch(topology, Settings::Stock, replicas, args);
        for server in &this.servers {
            until("it is past the pause after its start", || {
                server.info("uptime_in_seconds").and_then(|age| age.parse().ok()) >= Some(4)
            });
        }
        this
    }

    fn launch(topology: Topology, settings: Settings, replicas: usize, args: &[&str]) -> Self {
        let (count, quick_args) = match topology {
            Topology::Single | Topology::Tls | Topology::MutualTls => (1, vec![]),
            Topology::Quorum(count) => (count, vec![]),
            Topology::Replicated | Topology::Sentinel => (1 + replicas, vec![replication::QUICK]),
            Topology::Cluster => (3 * (1 + replicas), vec![replication::QUICK, cluster::QUICK]),
            Topology::ClusterWithoutReplicas => (3, vec![cluster::QUICK]),
        };
        let mut args = args.to_vec();
        if matches!(topology, Topology::Cluster | Topology::ClusterWithoutReplicas) {
            args.extend(["--cluster-enabled", "yes"]);
        }
        if settings == Settings::Quick {
            args.splice(..0, quick_args.into_iter().flat_map(str::split_whitespace));
        }
        let servers = start_servers(count, &args);
        if settings == Settings::Stock {
            // Clients make no pause for a test's server in its first run.
            servers.iter().for_each(Server::restart);
        }
        let mut this = Self {
            topology,
            settings,
            named: AtomicU16::new(servers[0].port()),
            servers,
            sentinels: Vec::new(),
            certificates: None,
        };
        let first = &this.servers[0];
        match topology {
            Topology::Single | Topology::Quorum(_) => {}
            Topology::Replicated => replication::follow(first, &this.servers, this.wait()),
            Topology::Sentinel => {
                replication::follow(first, &this.servers, this.wait());
                this.sentinels = start_servers(3, &["--sentinel"]);
                sentinel::monitor(&this.sentinels, first, settings);
            }
            Topology::Cluster | Topology::ClusterWithoutReplicas => cluster::form(&this.servers),
            Topology::Tls | Topology::MutualTls => {
                this.certificates = Some(tls::enable(first, topology));
            }
        }
        this.settle();
        this
    }

    /// Its shape.
    pub fn topology(&self) -> Topology {
        self.topology
    }

    /// A wait that is long enough for these servers to detect a failure and to get over it.
    pub fn wait(&self) -> Wait {
        Wait::up_to(match self.settings {
            Settings::Quick => WAIT_LIMIT,
            // After a split vote, stock sentinels hold their next election six minutes later.
            Settings::Stock => Duration::from_secs(450),
        })
    }

    /// The URL for clients.
    pub fn url(&self) -> String {
        self.url_with("")
    }

    /// The URL with more query parameters, such as `"replicas=0&label=a"`.
    pub fn url_with(&self, query: &str) -> String {
        self.url_through(&self.ports(), query)
    }

    /// The ports that the URL names.
    pub fn ports(&self) -> Vec<u16> {
        match self.topology {
            Topology::Single | Topology::Replicated => vec![self.named.load(SeqCst)],
            Topology::Tls | Topology::MutualTls => vec![tls::port(&self.servers[0])],
            Topology::Sentinel => self.sentinels.iter().map(Server::port).collect(),
            _ => self.servers.iter().map(Server::port).collect(),
        }
    }

    /// The URL with other ports in place of [`ports`](Self::ports), such as those of relays.
    pub fn url_through(&self, ports: &[u16], query: &str) -> String {
        let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let hosts = hosts.join(",");
        let base = match self.topology {
            Topology::Single | Topology::Replicated => format!("redis://{hosts}"),
            Topology::Sentinel => format!("redis+sentinel://{hosts}/{}", Self::SERVICE),
            Topology::Cluster | Topology::ClusterWithoutReplicas => {
                format!("redis+cluster://{hosts}")
            }
            Topology::Quorum(_) => format!("redis+quorum://{hosts}"),
            Topology::Tls | Topology::MutualTls => format!("rediss://{hosts}"),
        };
        let tls = self.certificates.iter().map(|own| own.query(self.topology));
        let parameters: Vec<_> = tls.chain((!query.is_empty()).then(|| query.into())).collect();
        match parameters.is_empty() {
            true => base,
            false => format!("{base}?{}", parameters.join("&")),
        }
    }

    /// A new client.
    pub fn client(&self) -> Client {
        Client::connect(&self.url()).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Every server that holds data. A TLS server also has a plain port, for [`Admin`].
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    /// The sentinels.
    pub fn sentinels(&self) -> &[Server] {
        &self.sentinels
    }

    /// The files behind a TLS deployment.
    pub fn certificates(&self) -> &Certificates {
        self.certificates.as_ref().expect("not a TLS deployment")
    }

    /// The servers that take writes now. The server that is asked must not be paused.
    pub fn primaries(&self) -> Vec<&Server> {
        let ports = match self.topology {
            Topology::Replicated => self.ports(),
            Topology::Sentinel => vec![sentinel::primary(&self.sentinels)],
            Topology::Cluster | Topology::ClusterWithoutReplicas => {
                cluster::primaries(&self.servers)
            }
            _ => return self.servers.iter().collect(),
        };
        ports.into_iter().map(|port| self.server_on(port)).collect()
    }

    /// The primary that owns `key`; in a quorum, the first server.
    pub fn primary_of(&self, key: &str) -> &Server {
        match self.topology {
            Topology::Cluster | Topology::ClusterWithoutReplicas => {
                self.server_on(cluster::owner(&self.servers, key))
            }
            _ => self.primaries()[0],
        }
    }

    /// The running servers that are set to follow `primary`.
    pub fn replicas_of(&self, primary: &Server) -> Vec<&Server> {
        let port = Some(primary.port().to_string());
        let follows = |server: &&Server| server.info("master_port") == port;
        self.servers.iter().filter(follows).collect()
    }

    /// Kills the primary, and waits until a replica has taken its place.
    pub fn kill_primary(&self, key: &str) {
        let old = self.primary_of(key);
        old.stop();
        self.await_successor(old, key);
    }

    /// `FAILOVER`, `SENTINEL FAILOVER` or `CLUSTER FAILOVER`, and waits until a replica has taken over.
    /// After [`cut_off`](Self::cut_off), Sentinel and Cluster go ahead without the writes that it lacks.
    pub fn fail_over(&self, key: &str) {
        let old = self.primary_of(key);
        match self.topology {
            Topology::Replicated => {
                let new = self.replicas_of(old)[0];
                replication::fail_over(old, new, self.wait());
                self.name(new);
            }
            Topology::Sentinel => sentinel::fail_over(&self.sentinels, self.wait()),
            Topology::Cluster => cluster::fail_over(old, self.replicas_of(old)[0], self.wait()),
            other => panic!("{other:?} has no failover"),
        }
        self.await_successor(old, key);
    }

    /// Makes `replica` the one that the sentinels promote next. It can take them 10 s to notice.
    pub fn prefer(&self, replica: &Server) {
        sentinel::prefer(&self.sentinels, &self.servers, replica);
    }

    /// Promotes `replica`, in step or not, and waits until it has taken over. Behind a plain URL
    /// the old primary stays writable, and [`url`](Self::url) names the new one. Sentinels choose
    /// for themselves, so first [`prefer`](Self::prefer) it.
    pub fn promote(&self, key: &str, replica: &Server) {
        let old = self.primary_of(key);
        match self.topology {
            Topology::Replicated => {
                replica.run(&["REPLICAOF", "NO", "ONE"]);
                self.name(replica);
            }
            Topology::Sentinel => sentinel::fail_over(&self.sentinels, self.wait()),
            Topology::Cluster => cluster::fail_over(old, replica, self.wait()),
            other => panic!("{other:?} has no failover"),
        }
        self.await_successor(old, key);
    }

    /// Has the running servers behind a plain URL follow the one that it names, and does not wait for them.
    pub fn point_replicas_at_primary(&self) {
        let primary = self.primaries()[0];
        for server in &self.servers {
            if server.pid().is_some() && server.port() != primary.port() {
                replication::point_at(server, primary);
            }
        }
    }

    /// Starts one more replica of the primary, with stock settings. It is not among [`servers`](Self::servers).
    pub fn add_replica(&self, key: &str) -> Server {
        let primary = self.primary_of(key);
        if self.topology == Topology::Cluster {
            let replica = Server::start_with(["--cluster-enabled", "yes"]);
            cluster::add_replica(&replica, primary);
            replica
        } else {
            let replica = Server::start();
            replication::point_at(&replica, primary);
            replica
        }
    }

    /// Waits until most sentinels, if there are any, name the newest primary.
    pub fn await_majority(&self) {
        if self.topology == Topology::Sentinel {
            self.wait().until("most sentinels name the primary", || {
                sentinel::majority_names(&self.sentinels, sentinel::primary(&self.sentinels))
            });
        }
    }

    /// Leaves `replica` running but unable to sync.
    pub fn break_replica(&self, replica: &Server) {
        replication::break_link(replica);
    }

    /// Cuts the primary off from its replicas. Clients, sentinels and the cluster still reach it.
    pub fn cut_off(&self, key: &str) {
        let primary = self.primary_of(key);
        replication::cut_links(primary, &self.replicas_of(primary));
    }

    /// Lets `replica` sync again after [`break_replica`](Self::break_replica) or [`cut_off`](Self::cut_off).
    pub fn mend_replica(&self, replica: &Server) {
        replication::mend_link(replica);
    }

    /// Starts to move the slot of `key` to another primary.
    pub fn move_slot(&self, key: &str) -> SlotMove<'_> {
        SlotMove::begin(self.primaries(), self.primary_of(key), key)
    }

    /// Resumes or restarts every server, mends replication, and waits until all is ready for the
    /// next failover.
    pub fn heal(&self) {
        self.revive();
        if self.topology == Topology::Cluster {
            thread::sleep(cluster::election_timeout(self.settings));
        }
        self.settle();
    }

    /// As [`heal`](Self::heal), but a cluster that has just had a failover is not yet ready for
    /// the next.
    pub fn mend(&self) {
        self.revive();
        self.settle();
    }

    /// Makes `primary` the server that a plain URL names, and a primary after a restart too.
    fn name(&self, primary: &Server) {
        primary.run(&["CONFIG", "REWRITE"]);
        self.named.store(primary.port(), SeqCst);
    }

    fn revive(&self) {
        for server in self.servers.iter().chain(&self.sentinels) {
            match server.pid() {
                Some(_) => server.resume(),
                None => server.restart(),
            }
        }
        self.servers.iter().for_each(replication::mend_link);
    }

    fn settle(&self) {
        let wait = self.wait();
        match self.topology {
            Topology::Replicated => replication::follow(self.primaries()[0], &self.servers, wait),
            Topology::Sentinel => {
                // The sentinels would demote a deposed primary too, but only after 8 s or more.
                let port =
                    wait.until_some("the sentinels agree", || sentinel::agreed(&self.sentinels));
                replication::follow(self.server_on(port), &self.servers, wait);
                sentinel::settle(&self.sentinels, self.servers.len() - 1, wait);
            }
            Topology::Cluster | Topology::ClusterWithoutReplicas => {
                cluster::settle(&self.servers, wait)
            }
            _ => {}
        }
    }

    fn await_successor(&self, old: &Server, key: &str) {
        self.wait().until("a replica takes over", || {
            let new = self.primary_of(key);
            new.port() != old.port() && new.is_primary()
        });
    }

    fn server_on(&self, port: u16) -> &Server {
        let server = self.servers.iter().find(|server| server.port() == port);
        server.expect("the port is one of the deployment's")
    }
}

fn start_servers(count: usize, args: &[&str]) -> Vec<Server> {
    thread::scope(|scope| {
        let starts: Vec<_> = (0..count).map(|_| scope.spawn(|| Server::start_with(args))).collect();
        let started = starts.into_iter().map(|start| start.join());
        started.map(|server| server.expect("no server")).collect()
    })
}

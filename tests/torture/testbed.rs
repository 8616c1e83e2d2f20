//! The servers, relays and client processes of one run.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{env, thread};

use clap::ValueEnum;
use kit::{Admin, Deployment, Process, Relay, Server, Topology, WAIT_LIMIT};
use parking_lot::Mutex;
use redis::ConnectionLike;

use crate::client::{self, ClientConfig};
use crate::history::{Fault, History, Journal, now};
use crate::kind::{Kind, TTL};
use crate::store;

const CLIENTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Target {
    /// One server that forgets everything when it restarts
    Single,
    /// One server with an append-only file
    Durable,
    /// As durable, behind TLS with client certificates
    Tls,
    /// A primary, two replicas and three sentinels
    Sentinel,
    /// Three primaries with a replica each
    Cluster,
    /// Five independent servers that forget everything when they restart
    Quorum,
}

impl Target {
    /// The clients' limit on one request.
    pub(crate) const TIMEOUT: Duration = Duration::from_millis(400);

    /// The `restart_grace` where a restart loses data.
    pub(crate) fn grace(self) -> Option<Duration> {
        matches!(self, Self::Single | Self::Quorum).then_some(TTL)
    }
}

/// Where one client runs. A killed process is followed by another.
pub(crate) struct ClientHost {
    pub(crate) process: Mutex<Option<Process>>,
    /// None where the client learns its addresses from the servers.
    pub(crate) relays: Vec<Relay>,
}

pub(crate) struct Testbed {
    pub(crate) target: Target,
    pub(crate) kinds: Vec<Kind>,
    pub(crate) hosts: Vec<ClientHost>,
    pub(crate) deployment: Deployment,
    store: Server,
    seed: u64,
    spawned: AtomicU64,
    dir: PathBuf,
    complaints: Mutex<Vec<String>>,
}

impl Testbed {
    /// Starts the servers. The journals go in `dir`.
    pub(crate) fn start(target: Target, kinds: Vec<Kind>, seed: u64, dir: &Path) -> Self {
        // A killed process loses nothing that it wrote, so there is no need for fsync.
        let durable = &["--appendonly", "yes", "--appendfsync", "no"];
        let deployment = match target {
            Target::Single => Deployment::start(Topology::Single),
            Target::Durable => Deployment::start_with(Topology::Single, durable),
            Target::Tls => Deployment::start_with(Topology::MutualTls, durable),
            Target::Sentinel => Deployment::start(Topology::Sentinel),
            Target::Cluster => Deployment::start(Topology::Cluster),
            Target::Quorum => Deployment::start(Topology::Quorum(5)),
        };
        let relay = |port| match target {
            Target::Sentinel | Target::Cluster => None,
            Target::Tls => Some(Relay::opaque(port)),
            _ => Some(Relay::to(port)),
        };
        let host = |_| ClientHost {
            process: Mutex::new(None),
            relays: deployment.ports().into_iter().filter_map(relay).collect(),
        };
        Self {
            target,
            kinds,
            hosts: (0..CLIENTS).map(host).collect(),
            deployment,
            store: Server::start(),
            seed,
            spawned: AtomicU64::new(0),
            dir: dir.to_owned(),
            complaints: Mutex::default(),
        }
    }

    /// Has the clients work while `nemesis` runs, and gathers the history.
    pub(crate) fn run(self, nemesis: impl FnOnce(&Self) -> Vec<Fault>) -> History {
        let faults = self.watch_servers(|| {
            self.start_clients();
            let faults = nemesis(&self);
            self.stop_clients();
            faults
        });
        let mut history = History {
            faults,
            counters: store::counters(&self.store),
            complaints: self.complaints.into_inner(),
            ..History::default()
        };
        history.read(&self.dir);
        history
    }

    fn start_clients(&self) {
        (0..CLIENTS).for_each(|client| self.replace(client));
        for client in 0..CLIENTS {
            assert_eq!(self.with_process(client, Process::reply), "ready");
        }
        // Under `restart_grace`, a first start counts as a restart.
        let probe = client::connect(&self.url(0));
        drop(probe.mutex("probe").ttl(TTL).lock().expect("cannot lock"));
    }

    fn url(&self, client: usize) -> String {
        let mut query = format!("timeout={:?}", Target::TIMEOUT);
        query.extend(self.target.grace().map(|grace| format!("&restart_grace={grace:?}")));
        match &self.hosts[client].relays[..] {
            [] => self.deployment.url_with(&query),
            relays => {
                let ports: Vec<_> = relays.iter().map(Relay::port).collect();
                self.deployment.url_through(&ports, &query)
            }
        }
    }

    /// Kills the client's process, if it has one, and starts another.
    pub(crate) fn replace(&self, client: usize) {
        let number = self.spawned.fetch_add(1, SeqCst);
        let config = ClientConfig {
            client,
            seed: fastrand::Rng::with_seed(self.seed ^ (number << 32)).u64(..),
            kinds: self.kinds.clone(),
            url: self.url(client),
            store_url: self.store.url(),
            journal: self.dir.join(format!("client-{client}-{number}")),
        };
        let mut command = Command::new(env::current_exe().expect("cannot find this program"));
        command.arg("--client");
        command.arg(serde_json::to_string(&config).expect("a config is plain data"));
        let old = self.hosts[client].process.lock().replace(Process::spawn(&mut command));
        if let Some(old) = old {
            old.kill();
            if old.finish().code().is_some() {
                self.complain(format!("client {client} had exited by itself"));
            }
        }
    }

    pub(crate) fn with_process<T>(&self, client: usize, act: impl FnOnce(&Process) -> T) -> T {
        act(self.hosts[client].process.lock().as_ref().expect("started"))
    }

    /// Runs `work`, and meanwhile records when a server is slow to answer.
    fn watch_servers<T>(&self, work: impl FnOnce() -> T) -> T {
        let journal = &Journal::create(&self.dir.join("servers"));
        thread::scope(|scope| {
            // Dropped when `work` ends, even by a panic.
            let working = Arc::new(());
            for server in self.deployment.servers() {
                let (working, mut connection) = (Arc::downgrade(&working), server.connect());
                let ping = move || {
                    if !connection.as_mut().is_ok_and(|it| it.check_connection()) {
                        connection = server.connect();
                    }
                    working.strong_count() > 0
                };
                scope.spawn(move || journal.record_stalls(None, ping));
            }
            work()
        })
    }

    fn stop_clients(&self) {
        (0..CLIENTS).for_each(|client| self.with_process(client, |process| process.send("stop")));
        let stopped =
            |process: &Process| eventually(|| process.try_reply() == Some("stopped".into()));
        match (0..CLIENTS).find(|&client| !self.with_process(client, stopped)) {
            Some(client) => self.complain(format!("client {client} hangs with no fault left")),
            None => self.look_for_leftovers(),
        }
    }

    fn look_for_leftovers(&self) {
        // While the clients live, since they might be renewing something. Fence records may stay.
        for server in self.deployment.primaries() {
            let is_left = |key: &String| !key.contains("fence") || server.pttl(key) == -1;
            let left = || Vec::from_iter(server.keys().into_iter().filter(is_left));
            if !eventually(|| left().is_empty()) {
                self.complain(format!("keys are left: {:?}", left()));
            }
        }
        for client in 0..CLIENTS {
            let status = self.with_process(client, Process::finish);
            if !status.success() {
                self.complain(format!("client {client} ended with {status}"));
            }
        }
    }

    fn complain(&self, text: String) {
        self.complaints.lock().push(text);
    }
}

/// Polls, and gives up sooner than the kit, so that a failure still gets its history checked.
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = now() + WAIT_LIMIT * 2 / 3;
    while !condition() {
        if now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(10));
    }
    true
}

//! The servers, relays and client processes of one run.

use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::{env, thread};

use kit::{Admin, CacheLoad, Deployment, Network, Process, Server, WAIT_LIMIT, Wait};
use parking_lot::Mutex;
use redis::{Connection, InfoDict};
use redis_synchronized::Client;

use crate::batch::{self, Scheduler};
use crate::client::ClientConfig;
use crate::history::{Fault, History, Journal};
use crate::host::ClientHost;
use crate::kind::{Kind, PARTIES, TTL};
use crate::setup::{Setup, Target};
use crate::store;

const CLIENTS: usize = 4;

pub(crate) struct Testbed {
    pub(crate) setup: Setup,
    pub(crate) kinds: Vec<Kind>,
    pub(crate) hosts: Vec<ClientHost>,
    pub(crate) deployment: Deployment,
    /// Only where the servers have a majority to be cut off from.
    pub(crate) network: Option<Network>,
    load: Option<CacheLoad>,
    store: Server,
    seed: u64,
    spawned: AtomicU64,
    dir: PathBuf,
    complaints: Mutex<Vec<String>>,
}

impl Testbed {
    /// Starts the servers. The journals go in `dir`.
    pub(crate) fn start(setup: Setup, kinds: Vec<Kind>, seed: u64, dir: &Path) -> Self {
        let deployment = setup.deploy();
        let has_majority = matches!(setup.target, Target::Sentinel | Target::Cluster);
        let host = |client| ClientHost::new(client, setup.target, &deployment);
        Self {
            setup,
            kinds,
            hosts: (0..CLIENTS).map(host).collect(),
            network: has_majority.then(|| Network::prepare(&deployment)),
            load: setup.target.eviction().map(|_| CacheLoad::start(&deployment)),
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
            let faults = self.with_batch_calls(|| nemesis(&self));
            self.stop_clients();
            faults
        });
        let mut history = History {
            faults,
            is_behind_name: self.setup.target == Target::Named,
            trust: self.setup.trust(),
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
        self.await_grant("");
    }

    /// Runs `work`, while the last hosts make batch calls beside their clients.
    fn with_batch_calls<T>(&self, work: impl FnOnce() -> T) -> T {
        let stopping = &AtomicBool::new(false);
        thread::scope(|scope| {
            for (party, host) in (0..PARTIES).zip(self.hosts.iter().rev()) {
                let scheduler = Scheduler {
                    party,
                    kinds: self
                        .kinds
                        .iter()
                        .copied()
                        .filter(|kind| kind.is_for_batches())
                        .collect(),
                    url: host.url(&self.deployment, &self.setup.query()),
                    journal: self.dir.join(format!("batch-{party}")),
                };
                let rng = fastrand::Rng::with_seed(self.seed + u64::from(party));
                scope.spawn(move || scheduler.run(rng, stopping));
            }
            let result = panic::catch_unwind(AssertUnwindSafe(work));
            stopping.store(true, SeqCst);
            result.unwrap_or_else(|payload| panic::resume_unwind(payload))
        })
    }

    /// Waits until a new client, which no fault befalls, can lock on the primary that owns `key`.
    pub(crate) fn await_grant(&self, key: &str) {
        let wait = self.deployment.wait();
        let probe =
            wait.until_some("a client connects", || Client::connect(&self.deployment.url()).ok());
        let mutex = probe.mutex(format!("probe:{{{key}}}")).ttl(TTL);
        wait.until("a lock is granted", || mutex.try_lock().is_ok_and(|guard| guard.is_some()));
    }

    /// Kills the client's process, if it has one, and starts another.
    pub(crate) fn replace(&self, client: usize) {
        let number = self.spawned.fetch_add(1, SeqCst);
        let config = ClientConfig {
            client,
            seed: fastrand::Rng::with_seed(self.seed ^ (number << 32)).u64(..),
            kinds: self.kinds.clone(),
            continuous_ttls: self.setup.continuous_ttls(),
            url: self.hosts[client].url(&self.deployment, &self.setup.query()),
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

    /// Runs `work`, and meanwhile records when a primary is slow to answer. A slow replica is no
    /// cause for a loss.
    fn watch_servers<T>(&self, work: impl FnOnce() -> T) -> T {
        let journal = &Journal::open(&self.dir.join("servers"));
        thread::scope(|scope| {
            // Dropped when `work` ends, even by a panic.
            let working = Arc::new(());
            for server in self.deployment.servers() {
                let (working, mut connection) = (Arc::downgrade(&working), server.connect());
                let ask = move || {
                    let primary = connection.as_mut().ok().and_then(is_primary);
                    if primary.is_none() {
                        connection = server.connect();
                    }
                    (working.strong_count() > 0).then_some(primary == Some(true))
                };
                scope.spawn(move || journal.record_stalls(None, ask));
            }
            work()
        })
    }

    fn stop_clients(&self) {
        (0..CLIENTS).for_each(|client| self.with_process(client, |process| process.send("stop")));
        let stopped =
            |process: &Process| self.eventually(|| process.try_reply() == Some("stopped".into()));
        match (0..CLIENTS).find(|&client| !self.with_process(client, stopped)) {
            Some(client) => self.complain(format!("client {client} hangs with no fault left")),
            None => self.look_for_leftovers(),
        }
    }

    fn look_for_leftovers(&self) {
        // While the clients live, since they might be renewing something. Fences and a job's failures may stay.
        let may_stay = |key: &str| {
            key.contains("fence") || (key.starts_with("Once:") && key.contains(":~group:"))
        };
        for server in self.deployment.primaries() {
            // On a cache they have no expiry, and are in the index instead.
            let is_left = |key: &String| match self.load {
                _ if key.contains(batch::PREFIX) => false,
                Some(_) => {
                    !may_stay(key)
                        && ![":~index:", CacheLoad::PREFIX].iter().any(|it| key.contains(it))
                }
                None => !may_stay(key) || server.pttl(key) == -1,
            };
            let left = || Vec::from_iter(server.keys().into_iter().filter(is_left));
            if !self.eventually(|| left().is_empty()) {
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

    /// Does not panic as `until` does, so that a failure still gets its history checked.
    fn eventually(&self, condition: impl FnMut() -> bool) -> bool {
        Wait::up_to(self.setup.patience()).comes_true(condition)
    }

    fn complain(&self, text: String) {
        self.complaints.lock().push(text);
    }
}

/// `None` if the server does not answer.
fn is_primary(connection: &mut Connection) -> Option<bool> {
    // A run that panics can leave the server frozen.
    connection.set_read_timeout(Some(WAIT_LIMIT)).ok()?;
    let info: InfoDict = redis::cmd("INFO").arg("replication").query(connection).ok()?;
    Some(info.get::<String>("role")? == "master")
}

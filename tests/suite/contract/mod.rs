//! One contract, for every kind of lock on every deployment.
//!
//! Of the full caches and the stand-ins, every commit gets the two whose ways no other test meets: a quorum
//! that evicts, and a proxy that refuses keys of several slots. The proxy's server is a full cache too.

mod backend;
mod cases;
mod coordination;
mod same_replies;

use std::thread;
use std::time::Duration;

use kit::{CacheLoad, Deployment, Service, StandIn, Topology, Worker, until};
use parking_lot::Mutex;
use redis_synchronized::testing::MemoryStore;
use redis_synchronized::{Client, Error, Guard, LockOptions, Semaphore};

use self::backend::Backend;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Mutex,
    Fair,
    Write,
    Read,
    Upgradable,
    Permit,
    /// Two of three permits.
    Weighted,
    Several,
    /// A job that never succeeds.
    Once,
}

impl Kind {
    fn needs_a_queue(self) -> bool {
        !matches!(self, Self::Mutex | Self::Write | Self::Several | Self::Once)
    }
}

/// For how long a job's mark is kept.
const HOUR: Duration = Duration::from_secs(3600);

/// A case's own key on a deployment that other cases share.
struct LockUnderTest<'a> {
    backend: Backend<'a>,
    url: &'a str,
    client: Client,
    kind: Kind,
    key: String,
}

impl LockUnderTest<'_> {
    fn other_key(&self) -> String {
        format!("{}:too", self.key)
    }

    /// Takes the lock in this process.
    fn take(&self, client: &Client) -> Result<Guard, Error> {
        match self.kind {
            Kind::Mutex => client.mutex(&self.key).lock(),
            Kind::Fair => client.mutex(&self.key).fair(true).lock(),
            Kind::Write => client.rwlock(&self.key).write(),
            Kind::Read => client.rwlock(&self.key).read(),
            Kind::Upgradable => client.rwlock(&self.key).upgradable_read(),
            Kind::Permit | Kind::Weighted => self.semaphore(client).acquire(),
            Kind::Once => {
                client.mutex(&self.key).with_options(LockOptions::new().once(HOUR)).lock()
            }
            Kind::Several => client.mutex_all([self.other_key(), self.key.clone()]).lock(),
        }
    }

    fn semaphore(&self, client: &Client) -> Semaphore {
        match self.kind {
            Kind::Weighted => client.semaphore(&self.key, 3).weight(2),
            _ => client.semaphore(&self.key, 1),
        }
    }

    /// The worker's command that takes the lock.
    fn command(&self, options: &str) -> String {
        let kind = match self.kind {
            Kind::Mutex => "",
            Kind::Fair => "fair=true",
            Kind::Write => "mode=write",
            Kind::Read => "mode=read",
            Kind::Upgradable => "mode=upgradable",
            Kind::Permit => "permits=1",
            Kind::Weighted => "permits=3 weight=2",
            Kind::Once => "once=1h",
            Kind::Several => &self.other_key(),
        };
        format!("lock {} {kind} {options}", self.key)
    }

    fn new_client(&self) -> Client {
        Client::connect(self.url).unwrap()
    }

    fn worker(&self) -> Worker {
        match self.backend {
            Backend::Redis(_) => Worker::start(self.url),
            Backend::Memory(store) => Worker::in_memory(store),
        }
    }

    fn holder(&self, options: &str) -> Worker {
        let worker = self.worker();
        worker.ok(&self.command(options));
        worker
    }

    /// Whether a writer would get in now.
    fn is_free(&self) -> bool {
        self.client.mutex(&self.key).try_lock().unwrap().is_some()
    }

    fn await_queue(&self, length: usize) {
        until("the queue has its length", || {
            self.client.status(&self.key).unwrap().queued == length
        });
    }

    fn on_key(&self, command: &str, arguments: &[&str]) {
        self.backend.on_key(command, &self.key, arguments);
    }

    fn delete(&self) {
        self.backend.delete_lock(&self.key);
    }

    fn may_be_evicted(&self) -> bool {
        self.backend.may_evict(&self.key)
    }

    /// On a cache, does at once what eviction may do at any time.
    fn evict(&self) {
        if self.may_be_evicted() {
            self.on_key("DEL", &[]);
        }
    }
}

/// Runs `case` for each of `kinds` at once, less those that need a queue if this is a quorum.
fn run(backend: Backend, url: &str, name: &str, kinds: &[Kind], case: fn(&LockUnderTest)) {
    let client = Client::connect(url).unwrap();
    thread::scope(|scope| {
        for &kind in kinds {
            let key = format!("{name}:{kind:?}");
            let lock = LockUnderTest { backend, url, client: client.clone(), kind, key };
            if !(backend.is_quorum() && kind.needs_a_queue()) {
                let thread = thread::Builder::new().name(lock.key.clone());
                thread.spawn_scoped(scope, move || case(&lock)).unwrap();
            }
        }
    });
}

const ALL: &[Kind] = &[
    Kind::Mutex,
    Kind::Fair,
    Kind::Write,
    Kind::Read,
    Kind::Upgradable,
    Kind::Permit,
    Kind::Weighted,
    Kind::Several,
    Kind::Once,
];
/// All but the last, since a job does not re-enter.
const REENTRANT: &[Kind] = ALL.split_at(ALL.len() - 1).0;
const EXCLUSIVE: &[Kind] = &[Kind::Mutex, Kind::Fair, Kind::Write, Kind::Several];
const MUTEX: &[Kind] = &[Kind::Mutex];

/// The cases run in turn, so that one server is not swamped. A failure names its case's thread.
fn contract_at(backend: Backend, url: &str) {
    macro_rules! cases {
        ($module:ident { $($case:ident: $kinds:ident),* $(,)? }) => {
            $(run(backend, url, stringify!($case), $kinds, $module::$case);)*
        };
    }
    {
        // This case keeps 36 threads busy, and the tests of all back ends start at about the same time.
        // Together they would starve each other's timed cases, so they take turns.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock();
        cases!(cases { no_update_is_lost: ALL });
    }
    cases!(cases {
        busy_names_the_holder: ALL,
        reentry_holds_until_the_last_guard: REENTRANT,
        lives_with_its_holder_and_dies_with_it: ALL,
        a_deleted_key_is_a_loss: ALL,
        max_hold_ends_the_lease: ALL,
        waits_behind_a_foreign_lock_and_refuses_data: ALL,
        can_be_seen_and_forced: ALL,
        fences_rise: EXCLUSIVE,
        min_hold_outlasts_the_unlock: EXCLUSIVE,
        cancel_ends_a_wait: MUTEX,
        an_owned_guard_changes_threads: MUTEX,
        a_cycle_fails_one_member: MUTEX,
    });
    cases!(coordination { a_job_runs_until_it_has_succeeded: MUTEX });
    if !backend.is_quorum() {
        cases!(cases {
            serves_in_order_of_arrival: ALL,
            notify_wakes_a_sleeper: MUTEX,
            shared_holds_overlap_within_their_limit: MUTEX,
        });
        cases!(coordination {
            a_latch_opens_with_its_last_name: MUTEX,
            a_barrier_has_rounds_until_a_member_leaves: MUTEX,
            weights_are_added_up: MUTEX,
            an_upgrade_waits_for_the_other_readers: MUTEX,
        });
    }
}

fn contract(topology: Topology) {
    let deployment = Deployment::start(topology);
    contract_at(Backend::Redis(&deployment), &deployment.url());
}

fn contract_while_evicting(topology: Topology, policy: &str) {
    let deployment = Deployment::start_with(topology, &CacheLoad::server_args(policy));
    let _load = CacheLoad::start(&deployment);
    contract_at(Backend::Redis(&deployment), &deployment.url());
}

fn contract_on_a_stand_in(service: Service, query: &str) {
    let stand_in = StandIn::start(service);
    contract_at(Backend::Redis(stand_in.deployment()), &(stand_in.url() + query));
}

#[test]
fn on_one_server() {
    contract(Topology::Single);
}

#[test]
fn on_a_server_with_replicas() {
    contract(Topology::Replicated);
}

#[test]
fn on_sentinel() {
    contract(Topology::Sentinel);
}

#[test]
fn on_a_cluster() {
    contract(Topology::Cluster);
}

#[test]
fn on_tls() {
    contract(Topology::MutualTls);
}

#[test]
fn on_a_quorum() {
    contract(Topology::Quorum(5));
}

#[test]
#[ignore = "run by scripts/release"]
fn on_a_full_cache_under_volatile_ttl() {
    contract_while_evicting(Topology::Single, "volatile-ttl");
}

#[test]
#[ignore = "run by scripts/release"]
fn on_a_full_cache_under_volatile_lru() {
    contract_while_evicting(Topology::Single, "volatile-lru");
}

#[test]
#[ignore = "run by scripts/release"]
fn on_a_cluster_of_full_caches() {
    contract_while_evicting(Topology::ClusterWithoutReplicas, "volatile-lfu");
}

#[test]
fn on_a_quorum_of_full_caches() {
    contract_while_evicting(Topology::Quorum(3), "volatile-random");
}

#[test]
#[ignore = "run by scripts/release"]
fn on_a_stand_in_for_elasticache_serverless() {
    contract_on_a_stand_in(Service::ElastiCacheServerless, "?replicas=0");
}

#[test]
fn on_a_stand_in_for_redis_cloud() {
    contract_on_a_stand_in(Service::RedisCloud, "");
}

#[test]
#[ignore = "run by scripts/release"]
fn on_a_stand_in_for_azure_cache() {
    contract_on_a_stand_in(Service::AzureCache, "");
}

#[test]
fn in_memory() {
    let store = MemoryStore::new();
    contract_at(Backend::Memory(&store), &store.url());
}

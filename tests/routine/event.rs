//! The events, and the limit for each.

use std::time::{Duration, Instant};
use std::{fmt, thread};

use clap::ValueEnum;
use kit::{Admin, Server, is_linked};
use serde::{Deserialize, Serialize};

use crate::testbed::{TAG, Target, Testbed, WAIT};
use crate::timeline;

/// How long each node is down in a rolling restart.
const DOWNTIME: Duration = Duration::from_secs(10);

/// A slow sync saves this many keys, and pauses for this many microseconds after each. With the
/// stock delay of 5 s before a sync, that makes 30 s.
const SLOW_SYNC_KEYS: usize = 1000;
const SLOW_SYNC_PAUSE: &str = "25000";

const LARGE_FAILOVER_KEYS: usize = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub(crate) enum Event {
    ReplicaKilled,
    ReplicaShutDown,
    ReplicaAdded,
    ReplicaSyncsSlowly,
    ReplicaCannotSync,
    ReplicaFrozen,
    Failover,
    /// With 2,000,000 keys; only on Sentinel with two replicas
    LargeFailover,
    PrimaryDies,
    RollingRestart,
}

/// What an event leaves behind.
#[derive(Default)]
pub(crate) struct Aftermath {
    /// When a replica took the place of a dead primary.
    pub(crate) promotion: Option<Instant>,
    /// Runs until this is dropped, so that the clients do not also see it die.
    _added_replica: Option<Server>,
}

impl Event {
    pub(crate) fn applies_to(self, target: Target, replicas: usize) -> bool {
        self != Self::LargeFailover || (target == Target::Sentinel && replicas == 2)
    }

    /// The longest that there may be no grant. After a primary's death it counts from the promotion.
    pub(crate) fn limit(self, target: Target) -> Duration {
        Duration::from_secs(match self {
            Self::ReplicaKilled
            | Self::ReplicaShutDown
            | Self::ReplicaAdded
            | Self::ReplicaSyncsSlowly
            | Self::ReplicaCannotSync => 2,
            Self::ReplicaFrozen => 6,
            Self::Failover | Self::LargeFailover | Self::RollingRestart => match target {
                Target::Cluster => 3,
                Target::Plain | Target::Sentinel => 15,
            },
            Self::PrimaryDies => 15,
        })
    }

    pub(crate) fn may_lose_locks(self) -> bool {
        self == Self::PrimaryDies
    }

    /// Sets the servers up, before any lock is taken.
    pub(crate) fn prepare(self, testbed: &Testbed) {
        match self {
            Self::ReplicaSyncsSlowly => testbed.fill(SLOW_SYNC_KEYS),
            Self::LargeFailover => testbed.fill(LARGE_FAILOVER_KEYS),
            _ => {}
        }
    }

    /// Makes the event happen. `watch` returns once a loss would have shown. A replica's fault is
    /// mended after that, since its return must cost nothing either.
    pub(crate) fn run(self, testbed: &Testbed, watch: impl Fn()) -> Aftermath {
        let mut aftermath = Aftermath::default();
        let deployment = &testbed.deployment;
        let replica = deployment.replicas_of(testbed.primary())[0];
        match self {
            Self::ReplicaKilled => {
                testbed.kill(replica);
                watch();
                testbed.restart(replica);
            }
            Self::ReplicaShutDown => {
                testbed.shut_down(replica);
                watch();
                testbed.restart(replica);
            }
            Self::ReplicaAdded => {
                let added = deployment.add_replica(TAG);
                timeline::note(format!("added {} as a replica", added.port()));
                watch();
                WAIT.until("the new replica has synced", || is_linked(&added));
                aftermath._added_replica = Some(added);
            }
            Self::ReplicaSyncsSlowly => sync_slowly(testbed, replica, watch),
            Self::ReplicaCannotSync => {
                deployment.break_replica(replica);
                watch();
                assert!(!is_linked(replica), "the replica was able to sync");
                deployment.mend_replica(replica);
            }
            Self::ReplicaFrozen => {
                replica.pause();
                watch();
                replica.resume();
            }
            Self::Failover | Self::LargeFailover => {
                testbed.fail_over(TAG);
                watch();
            }
            Self::PrimaryDies => {
                aftermath.promotion = Some(testbed.kill_primary());
                watch();
                return aftermath;
            }
            Self::RollingRestart => {
                restart_every_node(testbed);
                watch();
            }
        }
        testbed.await_health();
        aftermath
    }
}

fn sync_slowly(testbed: &Testbed, replica: &Server, watch: impl Fn()) {
    testbed.primary().run(&["CONFIG", "SET", "rdb-key-save-delay", SLOW_SYNC_PAUSE]);
    timeline::note(format!("restarting {} empty", replica.port()));
    replica.restart_empty();
    let start = Instant::now();
    thread::scope(|scope| {
        scope.spawn(|| {
            WAIT.until("the replica has synced", || is_linked(replica));
            assert!(start.elapsed() > Duration::from_secs(24), "the sync was not slow");
        });
        watch();
    });
}

/// Shard by shard, the replicas and then the primary, which stops as soon as its failover is over.
/// The sentinels come last.
fn restart_every_node(testbed: &Testbed) {
    let restart = |server: &Server| {
        testbed.shut_down(server);
        thread::sleep(DOWNTIME);
        testbed.restart(server);
        testbed.await_health();
    };
    for key in testbed.key_of_each_shard() {
        let primary = testbed.deployment.primary_of(&key);
        testbed.deployment.replicas_of(primary).into_iter().for_each(restart);
        testbed.fail_over(&key);
        restart(primary);
    }
    testbed.deployment.sentinels().iter().for_each(restart);
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ReplicaKilled => "A replica is killed",
            Self::ReplicaShutDown => "A replica is shut down",
            Self::ReplicaAdded => "A replica is added",
            Self::ReplicaSyncsSlowly => "A replica syncs for 30 s",
            Self::ReplicaCannotSync => "A replica cannot sync",
            Self::ReplicaFrozen => "A replica is frozen",
            Self::Failover => "A planned failover",
            Self::LargeFailover => "A planned failover with 2,000,000 keys",
            Self::PrimaryDies => "The primary dies",
            Self::RollingRestart => "A rolling restart",
        })
    }
}

//! What has happened in one run: the facts that the checker reads, and notes for a person.

use std::fmt;
use std::time::Duration;

use crate::batch::Kind;
use crate::runtime::{self, ProcessId, START};
use crate::setup::CLIENT_HOSTS;

#[derive(Default)]
pub(crate) struct History {
    notes: Vec<(Duration, String)>,
    /// It is 1 only if a single thing was done to the hosts, and no link was cut.
    pub(crate) faults: usize,
    pub(crate) holds: Vec<Hold>,
    pub(crate) overlaps: Vec<Overlap>,
    pub(crate) batch: Vec<BatchEvent>,
    /// Whether one was dead from the start, which does not count among the `faults`.
    pub(crate) has_dead_replica: bool,
    pub(crate) promotions: Vec<Promotion>,
    /// When a primary became a replica, and which.
    pub(crate) demotions: Vec<(Duration, usize)>,
    pub(crate) data_losses: Vec<DataLoss>,
    /// The ticks at which more than one of the lock's servers was up as a primary.
    pub(crate) two_primaries: Vec<Duration>,
    pub(crate) sentinel_resets: Vec<Duration>,
    /// When a plain URL's name began to lead elsewhere, for each client host.
    pub(crate) name_moves: Vec<NameMove>,
    /// In a quorum, for each client host, when each member last would not have answered it.
    pub(crate) last_silent: [[Duration; 3]; CLIENT_HOSTS],
    /// For each client host, the ticks at which some server or sentinel would not have answered it.
    pub(crate) missed_sources: [Vec<Duration>; CLIENT_HOSTS],
    /// For each process, the server that has last written for it.
    last_writes: Vec<Option<usize>>,
}

/// One process's time in the lock.
pub(crate) struct Hold {
    pub(crate) host: usize,
    pub(crate) process_started: Duration,
    pub(crate) granted_on: usize,
    pub(crate) granted: Duration,
    /// When its holder found it lost, and what the error said.
    pub(crate) loss: Option<(Duration, String)>,
    /// The ticks at which its holder was frozen, was cut off from any server or sentinel, or had an outage.
    pub(crate) cut_off: Vec<Duration>,
    /// The ticks at which the guarantees did not promise that a renewal gets through.
    pub(crate) outages: Vec<Duration>,
    /// When every replica was last in step, or else its grant.
    pub(crate) last_replicated: Duration,
    /// Whether it was trusted for too long while a replica was missing.
    pub(crate) was_overtrusted: bool,
}

/// A grant while another hold's `is_held()` was true.
pub(crate) struct Overlap {
    /// Indexes of holds.
    pub(crate) earlier: usize,
    pub(crate) later: usize,
    /// The last time that both were seen held.
    pub(crate) until: Duration,
}

/// What a caller has done or been told, at the key of one `period`.
pub(crate) struct BatchEvent {
    pub(crate) at: Duration,
    pub(crate) kind: Kind,
    pub(crate) host: usize,
    pub(crate) period: u64,
    pub(crate) step: BatchStep,
}

#[derive(Debug, PartialEq)]
pub(crate) enum BatchStep {
    /// The body of its job has started.
    Ran,
    /// Its job has succeeded, or it is about to count a latch down or to wait at a barrier.
    Arrived,
    /// Its job is marked as done.
    Confirmed,
    Counted {
        asked: Duration,
        left: u32,
    },
    /// It has found the job done, or the latch or the barrier open.
    Passed,
    Failed(String),
}

#[derive(Clone, Copy)]
pub(crate) struct Promotion {
    pub(crate) at: Duration,
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) by: Promoter,
    /// When the replica last lacked a write of its primary, or would have.
    pub(crate) last_out_of_step: Duration,
    /// Whether its data was from after a client had used its primary.
    pub(crate) had_stamp: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Promoter {
    /// `REPLICAOF NO ONE`, behind a plain URL.
    Operator,
    Sentinels,
    SentinelFailover,
    Election,
    ClusterFailover,
    /// `CLUSTER FAILOVER FORCE` or `TAKEOVER`.
    Force,
}

#[derive(Clone, Copy)]
pub(crate) struct DataLoss {
    pub(crate) at: Duration,
    /// When the server had loaded what was left.
    pub(crate) loaded: Duration,
    pub(crate) server: usize,
    pub(crate) cause: LossCause,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LossCause {
    Flush,
    Restart,
}

#[derive(Clone, Copy)]
pub(crate) struct NameMove {
    pub(crate) at: Duration,
    pub(crate) host: usize,
    pub(crate) to: usize,
}

impl History {
    pub(crate) fn note(&mut self, note: String) {
        self.notes.push((runtime::now(), note));
    }

    /// Whether the host of `hold` has missed a source so shortly before its grant that it mattered, or `until` then.
    pub(crate) fn has_missed_a_source(&self, hold: &Hold, until: Duration) -> bool {
        let span = hold.granted - Duration::from_secs(2)..=until;
        self.missed_sources[hold.host].iter().any(|at| span.contains(at))
    }

    pub(crate) fn record_promotion(&mut self, promotion: Promotion) {
        let Promotion { to, by, .. } = promotion;
        let state = if promotion.was_in_step() { "in step" } else { "out of step" };
        self.note(format!("server{to} is promoted by {by:?}, {state}"));
        self.promotions.push(promotion);
    }

    pub(crate) fn record_write(&mut self, process: ProcessId, server: usize) {
        self.last_writes.resize(self.last_writes.len().max(process.0 + 1), None);
        self.last_writes[process.0] = Some(server);
    }

    pub(crate) fn last_write(&self, process: ProcessId) -> usize {
        self.last_writes[process.0].expect("a grant takes a write")
    }
}

impl Promotion {
    /// The manual asks for 2 s between a replica's return and a failover to it.
    pub(crate) fn was_in_step(&self) -> bool {
        self.at - self.last_out_of_step > Duration::from_secs(2)
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (time, note) in &self.notes {
            writeln!(f, "{:8.3}  {note}", (*time - START).as_secs_f64())?;
        }
        Ok(())
    }
}

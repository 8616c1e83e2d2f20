//! What happened and when, on the monotonic clock that all processes of a host share.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;
use std::{mem, thread};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::kind::Kind;
use crate::nemesis::FaultKind;

/// The time since the host started.
pub(crate) type Time = Duration;
pub(crate) type Span = Range<Time>;

pub(crate) fn now() -> Time {
    Time::try_from(clock_gettime(ClockId::Monotonic)).expect("the clock is not negative")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mode {
    Exclusive,
    Read,
    Upgradable,
    /// With this weight.
    Permits(u32),
}

/// One stay under a lock. An upgrade, a downgrade or a `wait` ends one and starts the next.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hold {
    /// Which of the testbed's processes, or of their successors.
    pub(crate) client: usize,
    pub(crate) kind: Kind,
    pub(crate) keys: Vec<String>,
    pub(crate) mode: Mode,
    pub(crate) ttl: Duration,
    /// Before the grant.
    pub(crate) asked: Time,
    /// After the grant.
    pub(crate) granted: Time,
    /// Before the last `is_held()` that was true.
    pub(crate) seen_held: Option<Time>,
    /// After the first `is_held()` that was false.
    pub(crate) seen_lost: Option<Time>,
    pub(crate) fence: Option<u64>,
    /// After the call for the fence.
    pub(crate) fenced: Option<Time>,
    /// After a `notify_all` that succeeded.
    pub(crate) notified: Option<Time>,
    /// The earliest end of a `wait_for` that followed this hold and timed out.
    pub(crate) timed_out: Option<Time>,
    /// Before a `mark_done` that succeeded.
    pub(crate) done: Option<Time>,
    /// `None` if its process was killed.
    pub(crate) end: Option<End>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct End {
    /// The call that gave the lock up.
    pub(crate) call: Span,
    pub(crate) outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Kept,
    Lost,
    /// The call failed for another cause, or lost a lock that it may have given up in good order.
    Unknown,
}

impl Hold {
    pub(crate) fn new(client: usize, kind: Kind, keys: Vec<String>, ttl: Duration) -> Self {
        let asked = now();
        Self {
            client,
            kind,
            keys,
            mode: Mode::Exclusive,
            ttl,
            asked,
            granted: asked,
            seen_held: None,
            seen_lost: None,
            fence: None,
            fenced: None,
            notified: None,
            timed_out: None,
            done: None,
            end: None,
        }
    }

    /// When it was certainly valid.
    pub(crate) fn span(&self) -> Option<Span> {
        Some(self.granted..self.seen_held?)
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.seen_lost.is_some() || self.ended(Outcome::Lost).is_some()
    }

    /// The call that ended it, if that had this outcome.
    pub(crate) fn ended(&self, outcome: Outcome) -> Option<&Span> {
        let end = self.end.as_ref().filter(|end| end.outcome == outcome);
        end.map(|end| &end.call)
    }
}

/// One step at a gate, which lets nobody pass until enough have arrived. A latch is one, and so are a
/// round of a barrier and a job, at which to succeed is to arrive and to find it done is to pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct GateEvent {
    pub(crate) kind: Kind,
    pub(crate) gate: String,
    /// Before an arrival, and after a pass.
    pub(crate) at: Time,
    pub(crate) step: GateStep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum GateStep {
    /// Under this name, which counts once.
    Arrived(u64),
    Passed,
    /// Passed as the leader of a round.
    Led,
}

/// A write that outlasts its lease, and a call that has made it, or has found that it is not there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LastingWrite {
    pub(crate) name: String,
    pub(crate) call: Span,
}

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) what: FaultKind,
    pub(crate) span: Span,
    pub(crate) effect: Effect,
    /// Whether another server became a primary.
    pub(crate) failover: bool,
    /// When it may have kept a replica from confirming writes.
    pub(crate) replica_out: Option<Span>,
}

/// Which promises a fault weakens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Harmless,
    /// Renewals may not get through: those of one client, or of all.
    Outage(Option<usize>),
    /// This key was deleted under its holders.
    Deleted(String),
    /// A server forgot everything, and then granted nothing for `grace`.
    Wiped {
        grace: Duration,
    },
    /// An outage, in which a replica took over that lacked the writes from `behind_since` on.
    RolledBack {
        behind_since: Time,
        overlap: Overlap,
    },
}

/// For how long after a promotion a holder on the old primary may share its lock with a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Overlap {
    Never,
    /// A forced failover in a cluster.
    WhileTrusted,
    /// A promotion behind a plain URL.
    ForOneRenewal,
}

#[derive(Default)]
pub(crate) struct History {
    pub(crate) holds: Vec<Hold>,
    pub(crate) gate_events: Vec<GateEvent>,
    pub(crate) confirmed: Vec<LastingWrite>,
    pub(crate) missed: Vec<LastingWrite>,
    pub(crate) faults: Vec<Fault>,
    /// Whether failovers are behind a plain URL.
    pub(crate) is_behind_name: bool,
    /// For how long clients trust a lease that a replica has not confirmed.
    pub(crate) trust: Duration,
    /// When a client, or else a primary, was not running: paused, or starved of CPU or disk.
    pub(crate) stalls: Vec<(Option<usize>, Span)>,
    /// For each key of the fenced store: its counter, and how many increments it accepted.
    pub(crate) counters: Vec<(String, u64, u64)>,
    /// What was plainly wrong when it was seen.
    pub(crate) complaints: Vec<String>,
}

/// A line of a process's journal. A hold is written again under its number as it goes on.
#[derive(Serialize, Deserialize)]
pub(crate) enum Entry {
    Hold(u64, Box<Hold>),
    Gate(GateEvent),
    Confirmed(LastingWrite),
    Missed(LastingWrite),
    Stall(Option<usize>, Span),
    Complaint(String),
}

/// Unbuffered, so that it is complete up to a `kill -9`.
pub(crate) struct Journal(File);

impl Journal {
    pub(crate) fn open(path: &Path) -> Self {
        let file = File::options().create(true).append(true).open(path);
        Self(file.expect("cannot open the journal"))
    }

    pub(crate) fn write(&self, entry: &Entry) {
        let line = serde_json::to_string(entry).expect("entries are plain data") + "\n";
        let written = (&self.0).write_all(line.as_bytes());
        written.expect("cannot write the journal");
    }

    /// Repeats `step` until it returns `None`. Records each time that it was late, unless it
    /// returned false to say that this does not matter.
    pub(crate) fn record_stalls(
        &self,
        client: Option<usize>,
        mut step: impl FnMut() -> Option<bool>,
    ) {
        const TICK: Duration = Duration::from_millis(10);
        let mut last = now();
        while let Some(matters) = step() {
            thread::sleep(TICK);
            let span = mem::replace(&mut last, now()) + TICK..last;
            if matters && span.end > span.start + TICK {
                self.write(&Entry::Stall(client, span));
            }
        }
    }
}

impl History {
    pub(crate) fn passes(&self) -> impl Iterator<Item = &GateEvent> {
        self.gate_events.iter().filter(|event| !matches!(event.step, GateStep::Arrived(_)))
    }

    /// Adds the journals in `dir`.
    pub(crate) fn read(&mut self, dir: &Path) {
        for file in fs::read_dir(dir).expect("cannot list the journals") {
            let text = file.and_then(|file| fs::read_to_string(file.path()));
            let text = text.expect("cannot read a journal");
            let mut holds = BTreeMap::new();
            for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
                match serde_json::from_str(line).expect("a journal is corrupt") {
                    Entry::Hold(number, hold) => drop(holds.insert(number, *hold)),
                    Entry::Gate(event) => self.gate_events.push(event),
                    Entry::Confirmed(write) => self.confirmed.push(write),
                    Entry::Missed(write) => self.missed.push(write),
                    Entry::Stall(client, span) => self.stalls.push((client, span)),
                    Entry::Complaint(text) => self.complaints.push(text),
                }
            }
            self.holds.extend(holds.into_values());
        }
    }
}

//! The figures of a run.

use std::fmt;

use crate::check::Verdict;
use crate::history::{History, Hold};
use crate::nemesis::FaultKind;

#[derive(Default)]
pub(crate) struct Totals {
    sections: usize,
    losses: usize,
    /// Starts and successes of jobs, and counts of latches, each by a new process.
    batch_writes: usize,
    faults: usize,
    failovers: usize,
    /// How often a lock was held from before a failover until after it.
    survivals: usize,
    restarts: usize,
    /// Each is a violation too.
    needless_losses: usize,
    unavoidable_overlaps: usize,
    violations: usize,
}

impl Totals {
    pub(crate) fn add(&mut self, history: &History, verdict: &Verdict) {
        let History { holds, faults, .. } = history;
        self.sections += holds.len() + history.passes().count();
        self.losses += holds.iter().filter(|hold| hold.is_lost()).count();
        self.batch_writes += history.confirmed.len();
        self.faults += faults.len();
        for failover in faults.iter().filter(|fault| fault.failover) {
            let spans = holds.iter().filter_map(Hold::span);
            self.failovers += 1;
            self.survivals += spans
                .filter(|span| span.start < failover.span.start && failover.span.end < span.end)
                .count();
        }
        self.restarts += faults.iter().filter(|fault| fault.what == FaultKind::Restart).count();
        self.needless_losses += verdict.needless_losses();
        self.unavoidable_overlaps += verdict.unavoidable.len();
        self.violations += verdict.violations.len();
    }

    pub(crate) fn is_success(&self) -> bool {
        self.violations == 0 && self.sections > 0
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} sections ({} lost), ", self.sections, self.losses)?;
        write!(f, "{} writes of batch jobs, {} faults, ", self.batch_writes, self.faults)?;
        write!(f, "{} failovers ({} holds lasted through one), ", self.failovers, self.survivals)?;
        write!(f, "{} restarts, {} needless losses, ", self.restarts, self.needless_losses)?;
        write!(
            f,
            "{} unavoidable overlaps, {} violations",
            self.unavoidable_overlaps, self.violations
        )
    }
}

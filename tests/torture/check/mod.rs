//! Holds a history to the promises.

mod exclusion;
mod gates;
mod lasting;
mod loss;
mod outage;
#[cfg(test)]
mod tests;
mod unavoidable;

use std::collections::BTreeMap;
use std::fmt;

use crate::history::{History, Hold};
use crate::nemesis::FaultKind;
pub(crate) use outage::share_cut_off;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Breach {
    /// More holders than the mode allows, or a holder within another's `min_hold` or after its success.
    Overlap,
    /// A latch or a barrier let someone pass before enough had arrived, or a job was done with no success.
    PassedEarly,
    /// A round of a barrier had more than one.
    ExtraLeader,
    /// A `min_hold` job ran twice, a `once` job ran after a confirmed success, or a latch lost a count.
    Forgotten,
    FenceDidNotRise,
    LostUpdate,
    LostNotification,
    /// A hold was taken away, and its holder was not told.
    UnreportedLoss,
    /// `is_held()` was true after it had been false, or after the lease must have run out.
    Outlived,
    /// A hold was lost though its renewals could get through.
    NeedlessLoss,
    /// A hang, a leftover, a crash or an error that no fault explains.
    Complaint,
}

pub(crate) struct Violation {
    pub(crate) breach: Breach,
    evidence: String,
}

impl Breach {
    fn by(self, evidence: impl fmt::Debug) -> Violation {
        Violation { breach: self, evidence: format!("{evidence:?}") }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.breach, self.evidence)
    }
}

#[derive(Default)]
pub(crate) struct Verdict {
    pub(crate) violations: Vec<Violation>,
    /// The fault behind each overlap that no client could have prevented, and that ended in time.
    pub(crate) unavoidable: Vec<FaultKind>,
}

impl Verdict {
    pub(crate) fn needless_losses(&self) -> usize {
        self.violations.iter().filter(|it| it.breach == Breach::NeedlessLoss).count()
    }
}

pub(crate) fn judge(history: &History) -> Verdict {
    let mut by_key = BTreeMap::<&str, Vec<&Hold>>::new();
    for hold in &history.holds {
        for key in &hold.keys {
            by_key.entry(key).or_default().push(hold);
        }
    }
    let mut verdict = Verdict::default();
    for (key, mut holds) in by_key {
        holds.sort_by_key(|hold| hold.granted);
        exclusion::check(key, &holds, history, &mut verdict);
    }
    let found = &mut verdict.violations;
    found.extend(gates::check(history));
    found.extend(lasting::check(history));
    let judge = |hold| loss::check(hold, history).map(|breach| breach.by(hold));
    found.extend(history.holds.iter().filter_map(judge));
    let counters = history.counters.iter();
    let wrong = counters.filter(|(_, value, writes)| value != writes);
    found.extend(wrong.map(|counter| Breach::LostUpdate.by(counter)));
    found.extend(history.complaints.iter().map(|it| Breach::Complaint.by(it)));
    verdict
}

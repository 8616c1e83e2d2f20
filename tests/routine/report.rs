//! The Markdown table, and the list of what was missed.

use std::fmt;

use crate::case::{Case, Outcome};

const HEADER: &str = "\
| Event | Deployment | Replicas | Locks lost | Jobs lost | Granted meanwhile, then lost \
| No grants: long-lived client | No grants: new client | Limit | Result |
|---|---|--:|--:|--:|--:|--:|--:|---|---|";

pub(crate) struct Row {
    pub(crate) case: Case,
    /// `None` if the case could not be run to its end.
    pub(crate) outcome: Option<Outcome>,
}

impl Row {
    pub(crate) fn passed(&self) -> bool {
        self.outcome.as_ref().is_some_and(|outcome| self.case.misses(outcome).is_empty())
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Case { event, target, replicas, .. } = self.case;
        write!(f, "| {event} | {target} | {replicas} ")?;
        let Some(outcome) = &self.outcome else {
            return f.write_str("| | | | | | | **did not finish** |");
        };
        for losses in [outcome.locks, outcome.jobs] {
            write!(f, "| {} of {} ", losses.lost, losses.total)?;
        }
        write!(f, "| {} ", outcome.late_losses)?;
        for gap in [outcome.long_lived_gap, outcome.new_client_gap] {
            write!(f, "| {:.1} s ", gap.as_secs_f64())?;
        }
        write!(f, "| {} s ", self.case.limit().as_secs())?;
        if event.may_lose_locks() {
            f.write_str("after the promotion ")?;
        }
        f.write_str(if self.passed() { "| met |" } else { "| **missed** |" })
    }
}

pub(crate) fn print(rows: &[Row]) {
    println!("{HEADER}");
    for row in rows {
        println!("{row}");
    }
    println!();
    for Row { case, outcome } in rows {
        let Some(outcome) = outcome else { continue };
        for miss in case.misses(outcome) {
            println!("- {case}: {miss}");
        }
        if let Some(logs) = &outcome.logs {
            println!("- {case}: the logs are in {}", logs.display());
        }
    }
}

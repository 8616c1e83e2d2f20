//! What was confirmed stays so: a `min_hold` job's start, a `once` job's success and a latch's count.

use std::collections::BTreeMap;

use super::{Breach, Violation};
use crate::history::{Effect, Fault, History, LastingWrite};
use crate::nemesis::FaultKind;

pub(super) fn check(history: &History) -> Vec<Violation> {
    let mut by_name = BTreeMap::<&str, Vec<&LastingWrite>>::new();
    history.confirmed.iter().for_each(|write| by_name.entry(&write.name).or_default().push(write));
    let judge = |missed: &LastingWrite| {
        let mut earlier =
            by_name.get(&*missed.name)?.iter().filter(|it| it.call.end < missed.call.start);
        let is_excused =
            |write| history.faults.iter().any(|it| may_lose(it, write, missed, history));
        earlier.find(|write| !is_excused(write)).map(|write| Breach::Forgotten.by((write, missed)))
    };
    history.missed.iter().filter_map(judge).collect()
}

/// Whether the guarantees allow that `fault` has taken `write` away by the time that it was `missed`.
fn may_lose(fault: &Fault, write: &LastingWrite, missed: &LastingWrite, history: &History) -> bool {
    let begun = fault.span.start < missed.call.end;
    let replicas_out = fault.replica_out.as_ref().unwrap_or(&fault.span);
    match fault.effect {
        Effect::Wiped { .. } => begun && write.call.start < fault.span.end,
        // Behind a name, the old primary confirms writes for as long as it is up.
        _ if history.is_behind_name && fault.failover => {
            begun && write.call.end > replicas_out.start && write.call.start < replicas_out.end
        }
        // A partition is one fault. In the others a replica falls behind, and is then promoted.
        Effect::RolledBack { behind_since, .. } if fault.what != FaultKind::Partition => {
            begun && write.call.end > behind_since && write.call.start < fault.span.end
        }
        _ => false,
    }
}

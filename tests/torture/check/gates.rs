//! The promises of latches, of the rounds of barriers, and of jobs that are found done.

use std::collections::{BTreeMap, BTreeSet};

use super::{Breach, Violation};
use crate::history::{Effect, GateEvent, GateStep, History, Time};
use crate::kind::{Kind, PARTIES};

pub(super) fn check(history: &History) -> Vec<Violation> {
    let mut by_gate = BTreeMap::<&str, Vec<&GateEvent>>::new();
    for event in &history.gate_events {
        by_gate.entry(&event.gate).or_default().push(event);
    }
    let mut found = Vec::new();
    for mut events in by_gate.into_values() {
        events.sort_by_key(|event| event.at);
        let needed = if events[0].kind == Kind::Once { 1 } else { PARTIES as usize };
        // One key serves several barriers in turn, and each of their leaders needs arrivals of its own.
        let (mut names, mut leaders) = (BTreeSet::new(), 0);
        for event in events {
            match event.step {
                GateStep::Arrived(name) => drop(names.insert(name)),
                _ if names.len() < needed => found.push(Breach::PassedEarly.by((event, &names))),
                GateStep::Led if !is_near_a_rollback(event.at, history) => {
                    leaders += 1;
                    if leaders * needed > names.len() {
                        found.push(Breach::ExtraLeader.by((event, &names)));
                    }
                }
                GateStep::Led | GateStep::Passed => {}
            }
        }
    }
    found
}

/// Whether a round may have been completed on an old primary, and again on one that lacked it.
fn is_near_a_rollback(at: Time, history: &History) -> bool {
    history.faults.iter().any(|fault| {
        matches!(fault.effect, Effect::RolledBack { behind_since, .. }
            if (behind_since..fault.span.end + history.trust).contains(&at))
    })
}

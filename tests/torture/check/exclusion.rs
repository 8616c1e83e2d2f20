//! The promises between the holders of one key.

use std::time::Duration;

use super::loss::PASSING;
use super::{Breach, Verdict, unavoidable};
use crate::history::{Effect, Fault, History, Hold, Mode, Outcome, Time};
use crate::kind::{Kind, MIN_HOLD, PERMITS};

/// How long before a holder asks for the lock its fence can date from. The lease may be one that is
/// passed to it, and a range starts up to 2 ms before its grant.
const FENCE_AGE: Duration = PASSING.saturating_add(Duration::from_millis(2));

/// A hold, and until when it keeps others out.
#[derive(Debug)]
struct Claim<'a> {
    hold: &'a Hold,
    until: Time,
    /// Until when its holder believed, and was later assured, that it had the lock.
    assured: Time,
}

impl Claim<'_> {
    fn end(&self) -> Time {
        self.until.max(self.assured)
    }
}

/// `holds` are in the order of their grants.
pub(super) fn check(key: &str, holds: &[&Hold], history: &History, verdict: &mut Verdict) {
    let is_deletion = |fault: &&Fault| matches!(&fault.effect, Effect::Deleted(it) if it == key);
    let deletions: Vec<_> = history.faults.iter().filter(is_deletion).collect();
    let found = &mut verdict.violations;
    let mut inside: Vec<Claim> = Vec::new();
    let mut last_fenced: Option<&Hold> = None;
    let mut sleepers: Vec<&Hold> = Vec::new();

    for claim in holds.iter().filter_map(|hold| claim(hold, &deletions)) {
        let hold = claim.hold;
        inside.retain(|other| other.end() > hold.granted);
        if !has_room(inside.iter(), hold.mode) {
            let cause = |other: &Claim| cause_of_overlap(other, &claim, history);
            let rivals: Vec<_> = inside.iter().filter(|other| cause(other).is_none()).collect();
            let valid = rivals.iter().copied().filter(|other| other.until > hold.granted);
            if !has_room(valid, hold.mode) {
                found.push(Breach::Overlap.by((key, &inside, hold)));
            } else if !has_room(rivals.into_iter(), hold.mode) {
                found.push(Breach::UnreportedLoss.by((key, &inside, hold)));
            } else {
                verdict.unavoidable.extend(inside.iter().find_map(cause).map(|fault| fault.what));
            }
        }
        inside.push(claim);

        if hold.fence.is_some()
            && let Some(last) = last_fenced.replace(hold)
            && last.fence >= hold.fence
            && !fenced_side_by_side(last, hold, history)
        {
            found.push(Breach::FenceDidNotRise.by((last, hold)));
        }

        sleepers.retain(|sleeper| sleeper.timed_out > Some(hold.granted));
        let missed = |sleeper: &&&Hold| {
            hold.notified.is_some()
                && hold.notified < sleeper.timed_out
                && !on_two_primaries(sleeper, hold, history)
        };
        let missed = sleepers.iter().filter(missed);
        found.extend(missed.map(|sleeper| Breach::LostNotification.by((sleeper, hold))));
        sleepers.push(hold);
    }
}

/// The fault that let `later` in beside `earlier`, if the one whose key it took was over or told in
/// time. Two primaries can both grant for a moment, so of two holds that began after a promotion
/// either may be that one.
fn cause_of_overlap<'a>(earlier: &Claim, later: &Claim, history: &'a History) -> Option<&'a Fault> {
    let mut past = history.faults.iter().filter(|fault| fault.span.start < later.hold.granted);
    past.rfind(|fault| {
        let ended_in_time = |claim: &Claim| {
            unavoidable::deadline(claim.hold, fault, history)
                .is_some_and(|limit| claim.end() <= limit)
        };
        ended_in_time(earlier) || (earlier.hold.granted > fault.span.start && ended_in_time(later))
    })
}

/// Whether `earlier` got its fence from one primary when another may already have made that of
/// `later`. Either can then be the higher, and the store still admits only one.
fn fenced_side_by_side(earlier: &Hold, later: &Hold, history: &History) -> bool {
    let [first, second] = [earlier, later].map(|hold| {
        let until = hold.fenced.unwrap_or(hold.granted);
        Claim { hold, until, assured: until }
    });
    earlier.fence != later.fence
        && first.until + FENCE_AGE > later.asked
        && cause_of_overlap(&first, &second, history).is_some()
}

/// Whether `sleeper` may have waited on one primary while `notifier` had its lock from another.
fn on_two_primaries(sleeper: &Hold, notifier: &Hold, history: &History) -> bool {
    history.faults.iter().any(|fault| {
        Some(fault.span.start) < sleeper.timed_out
            && unavoidable::deadline(notifier, fault, history)
                .is_some_and(|limit| notifier.granted <= limit)
    })
}

fn has_room<'a>(inside: impl Iterator<Item = &'a Claim<'a>>, mode: Mode) -> bool {
    let mut others = inside.map(|claim| claim.hold.mode);
    let weight_of = |other| if let Mode::Permits(weight) = other { weight } else { PERMITS };
    match mode {
        Mode::Exclusive => others.next().is_none(),
        Mode::Read => others.all(|other| matches!(other, Mode::Read | Mode::Upgradable)),
        Mode::Upgradable => others.all(|other| other == Mode::Read),
        Mode::Permits(weight) => weight + others.map(weight_of).sum::<u32>() <= PERMITS,
    }
}

/// Where someone deleted the key, its lease may seem valid for up to one `ttl` more, and promises
/// nothing from the deletion on.
fn claim<'a>(hold: &'a Hold, deletions: &[&Fault]) -> Option<Claim<'a>> {
    let seen = hold.seen_held?;
    let mut until = match hold.kind {
        Kind::MinHold => seen.max(hold.asked + MIN_HOLD),
        // A mark is kept for longer, but a restart may take it. The pause after that covers this much.
        _ => hold.done.map_or(seen, |done| done + MIN_HOLD),
    };
    let mut assured = hold.ended(Outcome::Kept).map_or(until, |call| call.start);
    for Fault { span, .. } in deletions {
        if seen <= span.end + hold.ttl {
            until = until.min(span.start);
            assured = assured.min(span.start);
        }
    }
    (until >= hold.granted).then_some(Claim { hold, until, assured })
}

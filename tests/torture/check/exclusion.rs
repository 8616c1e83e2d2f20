//! The promises between the holders of one key.

use super::{Breach, Violation};
use crate::history::{Effect, Fault, Hold, Mode, Outcome, Time};
use crate::kind::{Kind, MIN_HOLD, PERMITS};

/// A hold, and until when it keeps others out.
#[derive(Debug)]
struct Claim<'a> {
    hold: &'a Hold,
    until: Time,
    /// Until when its holder believed, and was later assured, that it had the lock.
    assured: Time,
}

/// `holds` are in the order of their grants.
pub(super) fn check(key: &str, holds: &[&Hold], faults: &[Fault]) -> Vec<Violation> {
    let drops: Vec<_> = faults
        .iter()
        .filter(|fault| match &fault.effect {
            Effect::Deleted(deleted) => deleted == key,
            effect => matches!(effect, Effect::Wiped { .. }),
        })
        .collect();
    let mut found = Vec::new();
    let mut inside: Vec<Claim> = Vec::new();
    let mut last_fenced: Option<&Hold> = None;
    let mut sleepers: Vec<&Hold> = Vec::new();

    for claim in holds.iter().filter_map(|hold| claim(hold, &drops)) {
        let hold = claim.hold;
        inside.retain(|other| other.until.max(other.assured) > hold.granted);
        let valid = inside.iter().filter(|other| other.until > hold.granted);
        if !has_room(valid, hold.mode) {
            found.push(Breach::Overlap.by((key, &inside, hold)));
        } else if !has_room(inside.iter(), hold.mode) {
            found.push(Breach::UnreportedLoss.by((key, &inside, hold)));
        }
        inside.push(claim);

        if hold.fence.is_some()
            && let Some(last) = last_fenced.replace(hold)
            && last.fence >= hold.fence
        {
            found.push(Breach::FenceDidNotRise.by((last, hold)));
        }

        sleepers.retain(|sleeper| sleeper.timed_out > Some(hold.granted));
        let missed =
            |sleeper: &&&Hold| hold.notified.is_some() && hold.notified < sleeper.timed_out;
        let missed = sleepers.iter().filter(missed);
        found.extend(missed.map(|sleeper| Breach::LostNotification.by((sleeper, hold))));
        sleepers.push(hold);
    }
    found
}

fn has_room<'a>(inside: impl Iterator<Item = &'a Claim<'a>>, mode: Mode) -> bool {
    let modes: Vec<_> = inside.map(|claim| claim.hold.mode).collect();
    let room = match mode {
        Mode::Exclusive => 1,
        Mode::Permit => PERMITS as usize,
        Mode::Read => usize::MAX,
    };
    modes.len() < room && modes.iter().all(|&other| other == mode)
}

/// Where Redis dropped the key, a lease that it had granted may seem valid for up to one `ttl`
/// more, and promises nothing from the drop on. A grace of at least that `ttl` closes the gap.
fn claim<'a>(hold: &'a Hold, drops: &[&Fault]) -> Option<Claim<'a>> {
    let seen = hold.seen_held?;
    let mut until = match hold.kind {
        Kind::MinHold => seen.max(hold.asked + MIN_HOLD),
        _ => seen,
    };
    let mut assured = hold.ended(Outcome::Kept).map_or(until, |call| call.start);
    for Fault { effect, span, .. } in drops {
        let covered = matches!(effect, Effect::Wiped { grace } if *grace >= hold.ttl);
        if !covered && seen <= span.end + hold.ttl {
            until = until.min(span.start);
            assured = assured.min(span.start);
        }
    }
    (until >= hold.granted).then_some(Claim { hold, until, assured })
}

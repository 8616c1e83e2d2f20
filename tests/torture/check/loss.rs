//! The promises to one holder: a loss is told, is final, and has a cause.

use std::time::Duration;

use super::outage::disturbed;
use super::{Breach, unavoidable};
use crate::history::{Effect, Fault, History, Hold, Outcome, Span, Time};
use crate::kind::Kind;

/// A lease this young may be passed to another thread without a word to Redis.
pub(super) const PASSING: Duration = Duration::from_millis(10);
/// For this long after a replica is back, clients may still go without it, as `docs/deployment.md` says.
const BACK_IN_STEP: Duration = Duration::from_secs(2);

pub(super) fn check(hold: &Hold, history: &History) -> Option<Breach> {
    let seen = hold.seen_held.unwrap_or(hold.granted);
    let kept = hold.ended(Outcome::Kept);
    let deletions = history.faults.iter().filter(|fault| {
        matches!(&fault.effect, Effect::Deleted(key) if hold.keys.contains(key))
            && hold.granted < fault.span.start
    });
    let first_deletion = deletions.map(|fault| fault.span.end).min();
    let last_renewal = match hold.kind {
        Kind::MaxHold => Some(hold.granted),
        _ => first_deletion,
    };

    if hold.seen_lost.is_some_and(|lost| lost < seen)
        || last_renewal.is_some_and(|last| seen > last + hold.ttl)
    {
        return Some(Breach::Outlived);
    }
    // A release that may not have reached Redis at the first try cannot know of a deletion.
    let must_have_noticed = |call: &Span| {
        first_deletion.is_some_and(|deleted| deleted < call.start)
            && call.start > hold.granted + PASSING
            && disturbed(hold, history, call.start.saturating_sub(hold.ttl)..call.end).is_zero()
    };
    if kept.is_some_and(|call| hold.seen_lost.is_some() || must_have_noticed(call)) {
        return Some(Breach::UnreportedLoss);
    }

    let noticed = hold.seen_lost.or(hold.ended(Outcome::Lost).map(|call| call.end))?;
    let has_cause = hold.kind == Kind::MaxHold
        || history.faults.iter().any(|fault| may_have_dropped(fault, hold, noticed, history))
        || could_not_renew(hold, history, seen..noticed);
    (!has_cause).then_some(Breach::NeedlessLoss)
}

/// Whether `fault` may have taken the key away before its holder `noticed` the loss.
fn may_have_dropped(fault: &Fault, hold: &Hold, noticed: Time, history: &History) -> bool {
    let hits = match &fault.effect {
        Effect::Deleted(key) => hold.keys.contains(key),
        Effect::Wiped { .. } => true,
        // The new primary lacks the grant, or so many renewals that the key has expired there.
        Effect::RolledBack { behind_since, .. } => {
            hold.granted > *behind_since || noticed >= *behind_since + hold.ttl * 2 / 3
        }
        Effect::Harmless | Effect::Outage(_) => false,
    };
    // The old primary can grant for as long as an overlap may last.
    let was_in_reach = hold.granted.saturating_sub(hold.ttl) < fault.span.end
        || unavoidable::deadline(hold, fault, history).is_some_and(|limit| hold.granted <= limit);
    hits && fault.span.start < noticed && was_in_reach
}

/// A lease rides out two thirds of its length. While a replica is out, that length is only what
/// the client trusts. The lease ended within `ending`.
fn could_not_renew(hold: &Hold, history: &History, ending: Span) -> bool {
    let window = |length| ending.start.saturating_sub(length)..ending.end;
    let ran_out = |length| disturbed(hold, history, window(length)) >= length * 2 / 3;
    let trusted = hold.ttl.min(history.trust);
    let mut replicas_out = history.faults.iter().filter_map(|fault| fault.replica_out.as_ref());
    let short_handed = replicas_out
        .any(|out| out.start < ending.end && window(trusted).start < out.end + BACK_IN_STEP);
    ran_out(hold.ttl) || (short_handed && ran_out(trusted))
}

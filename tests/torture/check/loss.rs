//! The promises to one holder: a loss is told, is final, and has a cause.

use std::time::Duration;

use super::Breach;
use crate::history::{Effect, History, Hold, Outcome, Span, Time};
use crate::kind::Kind;

/// How long a client may take to notice that an outage is over: one pause and one request.
const RECOVERY: Duration = Duration::from_millis(250);
/// On a host that is short of CPU, a request waits for it at each thread and server on its way.
const HOPS: u32 = 6;
/// A lease this young may be passed to another thread without a word to Redis.
const PASSING: Duration = Duration::from_millis(10);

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
    let life = hold.granted.saturating_sub(hold.ttl)..noticed;
    let dropped = history.faults.iter().any(|fault| {
        let hits = match &fault.effect {
            Effect::Deleted(key) => hold.keys.contains(key),
            effect => matches!(effect, Effect::Wiped { .. }),
        };
        hits && fault.span.start < life.end && life.start < fault.span.end
    });
    let outage = disturbed(hold, history, seen.saturating_sub(hold.ttl)..noticed);
    let has_cause = hold.kind == Kind::MaxHold || dropped || outage >= hold.ttl * 2 / 3;
    (!has_cause).then_some(Breach::NeedlessLoss)
}

/// For how much of `window` the holder could not count on reaching Redis.
fn disturbed(hold: &Hold, history: &History, window: Span) -> Duration {
    let concerns_it = |client: Option<usize>| client.is_none_or(|client| client == hold.client);
    let outages = history.faults.iter().filter(|fault| match fault.effect {
        Effect::Outage(client) => concerns_it(client),
        Effect::Wiped { .. } => true,
        Effect::Harmless | Effect::Deleted(_) => false,
    });
    let stalls = history.stalls.iter().filter(|(client, _)| concerns_it(*client));
    let outages = outages.map(|fault| (fault.span.start, fault.span.end + RECOVERY));
    let stalls = stalls
        .map(|(_, Span { start, end })| (*start, *end + RECOVERY.min((*end - *start) * HOPS)));
    let mut spans: Vec<(Time, Time)> = outages.chain(stalls).collect();
    spans.sort_unstable();

    let (mut total, mut counted) = (Duration::ZERO, window.start);
    for (start, end) in spans {
        let end = end.min(window.end);
        total += end.saturating_sub(start.max(counted));
        counted = counted.max(end);
    }
    total
}

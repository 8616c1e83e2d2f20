//! When a holder could not count on reaching Redis.

use std::time::Duration;

use crate::client::STEADY;
use crate::history::{Effect, History, Hold, Span};

/// How long a client may take to notice that an outage is over: one pause and one request.
pub(super) const RECOVERY: Duration = Duration::from_millis(250);
/// On a host that is short of CPU, a request waits for it at each thread and server on its way.
const HOPS: u32 = 6;
/// How long a client may take to find that a replica is out, and to get a primary proof.
const TIME_TO_PROVE: Duration = Duration::from_millis(1500);
/// A lease of this `ttl` or more has time for that, so no replica is a cause for its loss.
const AMPLE_TTL: Duration = Duration::from_secs(5);

/// For how much of `window` the holder could not count on a renewal, for any cause.
pub(super) fn disturbed(hold: &Hold, history: &History, window: Span) -> Duration {
    let mut spans = own_outages(hold.client, history);
    for fault in &history.faults {
        if let Effect::Outage(None) | Effect::Wiped { .. } | Effect::RolledBack { .. } =
            fault.effect
        {
            spans.push(fault.span.start..fault.span.end + RECOVERY);
        }
        if let Some(out) = &fault.replica_out
            && hold.ttl < AMPLE_TTL
        {
            spans.push(out.start..out.start + TIME_TO_PROVE);
        }
    }
    covered(spans, window)
}

/// For how much of `window` the holder's process or network failed it, or the host was too busy.
pub(super) fn cut_off(hold: &Hold, history: &History, window: Span) -> Duration {
    covered(own_outages(hold.client, history), window)
}

/// The share of the run in which the holder of the long locks was [cut off](cut_off). Near 1,
/// as on a host that is too busy, few losses can count as needless.
pub(crate) fn share_cut_off(history: &History) -> f64 {
    let spans = || history.holds.iter().filter_map(Hold::span);
    let start = spans().map(|span| span.start).min().unwrap_or_default();
    let end = spans().map(|span| span.end).max().unwrap_or_default();
    covered(own_outages(STEADY, history), start..end).div_duration_f64(end - start)
}

fn own_outages(client: usize, history: &History) -> Vec<Span> {
    let own = Effect::Outage(Some(client));
    let outages = history.faults.iter().filter(|fault| fault.effect == own);
    let outages = outages.map(|fault| fault.span.start..fault.span.end + RECOVERY);
    let stalls = history.stalls.iter();
    let stalls = stalls.filter(|(stalled, _)| stalled.is_none_or(|stalled| stalled == client));
    let stalls =
        stalls.map(|(_, Span { start, end })| *start..*end + RECOVERY.min((*end - *start) * HOPS));
    outages.chain(stalls).collect()
}

/// How much of `window` lies in at least one of the `spans`.
fn covered(mut spans: Vec<Span>, window: Span) -> Duration {
    spans.retain(|span| span.start < window.end && window.start < span.end);
    spans.sort_unstable_by_key(|span| span.start);
    let (mut total, mut counted) = (Duration::ZERO, window.start);
    for Span { start, end } in spans {
        let end = end.min(window.end);
        total += end.saturating_sub(start.max(counted));
        counted = counted.max(end);
    }
    total
}

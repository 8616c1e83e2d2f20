//! The overlaps that no client can prevent, and by when each must end.

use std::time::Duration;

use super::outage::{RECOVERY, cut_off};
use crate::history::{Effect, Fault, History, Hold, Overlap, Time};

/// A holder asks once a second whether its server has restarted, and then renews. That leaves it
/// less than a second of the pause to spare, of which an outage may take this much.
const SPARE: Duration = Duration::from_millis(500);

/// While a replica is out, a client dials its URL's name this often. Until it has seen the name move
/// it can be granted new locks on the old primary, however short their `ttl`.
const NAME_CHECK: Duration = Duration::from_millis(1250);

/// The time by which `hold` must be over or told, if `fault` can have taken its key unnoticed.
pub(super) fn deadline(hold: &Hold, fault: &Fault, history: &History) -> Option<Time> {
    let end = fault.span.end;
    let trusted = hold.ttl.min(history.trust);
    match fault.effect {
        Effect::RolledBack { overlap: Overlap::WhileTrusted, .. } => Some(end + trusted),
        Effect::RolledBack { overlap: Overlap::ForOneRenewal, .. } => {
            let renewal = trusted * 3 / 10;
            let delay = RECOVERY + cut_off(hold, history, end..end + history.trust);
            Some(end + (renewal.max(NAME_CHECK) + delay).min(history.trust))
        }
        Effect::Wiped { grace } if grace < hold.ttl && hold.asked < end => {
            let missed_the_pause = cut_off(hold, history, end..end + grace) > SPARE;
            missed_the_pause.then_some(end + hold.ttl)
        }
        _ => None,
    }
}

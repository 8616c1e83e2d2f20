//! While a replica is missing, a lock is trusted for 10 s at most: promise 11.

use std::time::Duration;

use crate::setup::Deployment;
use crate::world::World;
use crate::{callers, runtime};

const LONGEST_TRUST: Duration = Duration::from_secs(10);
/// A primary reports a silent replica after 4 s, and the holder must then ask it and the sources.
const TIME_TO_MISS: Duration = Duration::from_secs(8);

/// Looks at the hold `index`, if nothing else is wrong that could keep its holder from finding out.
pub(super) fn observe(world: &mut World, index: usize) {
    // Behind a plain URL, a primary that has restarted cannot say that it had a replica.
    if world.setup.deployment == Deployment::Plain {
        return;
    }
    let is_replicated = (1..=world.setup.replicas).all(|replica| world.is_in_step(replica));
    let (history, now) = (&mut world.history, runtime::now());
    let hold = &mut history.holds[index];
    if is_replicated {
        hold.last_replicated = now;
    }
    // Cutting a link counts twice.
    let is_only_fault =
        history.faults <= 2 && history.promotions.is_empty() && history.sentinel_resets.is_empty();
    hold.was_overtrusted |= is_only_fault
        && hold.cut_off.is_empty()
        && now - hold.last_replicated > TIME_TO_MISS
        && callers::remaining(index) > LONGEST_TRUST;
}

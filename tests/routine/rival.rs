//! Clients that want the locks which others hold.

use std::thread;
use std::time::Duration;

use redis_synchronized::{Cancel, Client};

use crate::holders::{Holder, Holders};
use crate::timeline;

const PAUSE: Duration = Duration::from_millis(200);

/// Tries every held lock in turn until `stop`, and returns how often it got in beside a holder.
/// Every other round is made by a new client, which knows nothing of the servers' past.
pub(crate) fn try_held_locks(
    url: &str,
    old_client: &Client,
    holders: &Holders,
    stop: &Cancel,
) -> usize {
    let mut overlaps = 0;
    for round in (0..).take_while(|_| !stop.is_cancelled()) {
        thread::sleep(PAUSE);
        let client = if round % 2 == 0 { Ok(old_client.clone()) } else { Client::connect(url) };
        let Ok(client) = client else { continue };
        for holder in holders.inside().iter().take_while(|_| !stop.is_cancelled()) {
            if let Ok(Some(_guard)) = client.mutex(&holder.key).try_lock()
                && holder.is_inside()
            {
                timeline::note(format!("TWO HOLDERS of {} in round {round}", holder.key));
                overlaps += 1;
            }
            thread::sleep(PAUSE);
        }
    }
    overlaps
}

/// Waits with no limit for the lock of `holder`. That must end in a grant, after the holder has left.
pub(crate) fn wait_without_limit(
    client: &Client,
    holder: &Holder,
    give_up: &Cancel,
) -> Result<(), String> {
    match client.mutex(&holder.key).cancel(give_up).lock() {
        Ok(_guard) if holder.is_inside() => Err("it was granted beside the holder".to_owned()),
        Ok(_guard) => Ok(()),
        Err(error) => Err(error.to_string()),
    }
}

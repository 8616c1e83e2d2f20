//! What only a thread that holds a lock can do: `wait`, `notify` and `downgrade`.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::hold::Passing;
use super::options::{no_queue, usage};
use super::turns::Turn;
use super::{Entry, Hold};
use crate::clock::Moment;
use crate::error::Error;
use crate::lease::{self, Patience, Waiter};
use crate::protocol::Mode;

/// The entry, if it is an exclusive hold of one key with no limits on its time.
fn monitor<'a>(entries: &'a [Rc<Entry>], what: &str) -> Result<(&'a Rc<Entry>, Arc<Hold>), Error> {
    let (entry, hold) = (&entries[0], entries[0].hold());
    if entries.len() > 1 || hold.mode() != Mode::Exclusive || hold.lease.terms.is_timed() {
        let message =
            format!("{what} needs an exclusive hold of one key, without min_hold or max_hold");
        return Err(usage(message));
    }
    if entry.gate.engine.wire.is_quorum() {
        return Err(no_queue(&format!("{what} needs")));
    }
    hold.deadline()?;
    Ok((entry, hold))
}

/// Whether it was woken before `until`. On an error the old hold stays, which has ended.
pub(crate) fn wait(entries: &[Rc<Entry>], until: Moment) -> Result<bool, Error> {
    let (entry, hold) = monitor(entries, "wait")?;
    let (gate, lease) = (&entry.gate, &hold.lease);
    let mut patience = Patience::new(&gate.engine, Moment::now(), None, entry.cancel.as_ref());
    patience.check_cancel()?;
    gate.look_for_deadlocks(&lease.key, lease.terms.ttl, &mut patience);
    let waiter = Waiter::new(&gate.engine, &lease.key, lease.terms, &mut patience);
    let (lease, timed_out) = waiter.sleep(lease, until)?;
    entry.hold.replace(Hold::new(lease, Passing::Never));
    Ok(!timed_out)
}

pub(crate) fn notify(entries: &[Rc<Entry>], count: u32) -> Result<(), Error> {
    lease::notify(&monitor(entries, "notify")?.1.lease, count)
}

pub(crate) fn downgrade(entries: &[Rc<Entry>]) -> Result<(), Error> {
    let (entry, hold) = (&entries[0], entries[0].hold());
    let timed = hold.lease.terms.min_hold.is_some();
    if entries.len() > 1 || hold.mode() != Mode::Exclusive || timed {
        return Err(usage("downgrade needs an exclusive hold of one key, without min_hold"));
    }
    if Rc::strong_count(entry) > 1 {
        return Err(usage("cannot downgrade a nested hold: other guards count on being alone"));
    }
    if entry.gate.engine.wire.is_quorum() {
        return Err(no_queue("downgrade needs"));
    }
    hold.deadline()?;
    // First, since readers may be let in by a request whose reply never comes.
    hold.downgraded.store(true, Ordering::SeqCst);
    // Writers of this process now queue in Redis, where later readers cannot overtake them.
    hold.lease.discard::<Turn>();
    lease::downgrade(&hold.lease)
}

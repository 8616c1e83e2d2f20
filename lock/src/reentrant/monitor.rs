//! What only a thread that holds a lock can do: `wait`, `notify` and `downgrade`.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::hold::Passing;
use super::local_queue::LeaderPermit;
use super::options::{no_queue, usage};
use super::{Hold, ReentrantHold};
use crate::clock::BootInstant;
use crate::error::Error;
use crate::lease::{self, WaitContext, Waiter};
use crate::protocol::Mode;

/// The entry, if it is an exclusive hold of one key with no limits on its time.
fn monitor<'a>(
    entries: &'a [Rc<ReentrantHold>],
    what: &str,
) -> Result<(&'a Rc<ReentrantHold>, Arc<Hold>), Error> {
    let (entry, hold) = (&entries[0], entries[0].hold());
    if entries.len() > 1
        || hold.mode() != Mode::Exclusive
        || hold.lease.lease_options.has_hold_limits()
    {
        let message =
            format!("{what} needs an exclusive hold of one key, without min_hold or max_hold");
        return Err(usage(message));
    }
    if entry.manager.client_shared.transport.is_quorum() {
        return Err(no_queue(&format!("{what} needs")));
    }
    hold.deadline()?;
    Ok((entry, hold))
}

/// Whether it was woken before `until`. On an error the old hold stays, which has ended.
pub(crate) fn wait(entries: &[Rc<ReentrantHold>], until: BootInstant) -> Result<bool, Error> {
    let (entry, hold) = monitor(entries, "wait")?;
    let (manager, lease) = (&entry.manager, &hold.lease);
    let mut context =
        WaitContext::new(&manager.client_shared, BootInstant::now(), None, entry.cancel.as_ref());
    context.check_cancel()?;
    manager.look_for_deadlocks(&lease.key, lease.lease_options.ttl, &mut context);
    let waiter = Waiter::new(&manager.client_shared, &lease.key, lease.lease_options, &mut context);
    let (lease, timed_out) = waiter.sleep(lease, until)?;
    entry.hold.replace(Hold::new(lease, Passing::Never));
    Ok(!timed_out)
}

pub(crate) fn notify(entries: &[Rc<ReentrantHold>], count: u32) -> Result<(), Error> {
    lease::notify(&monitor(entries, "notify")?.1.lease, count)
}

pub(crate) fn downgrade(entries: &[Rc<ReentrantHold>]) -> Result<(), Error> {
    let (entry, hold) = (&entries[0], entries[0].hold());
    let timed = hold.lease.lease_options.min_hold.is_some();
    if entries.len() > 1 || hold.mode() != Mode::Exclusive || timed {
        return Err(usage("downgrade needs an exclusive hold of one key, without min_hold"));
    }
    if Rc::strong_count(entry) > 1 {
        return Err(usage("cannot downgrade a nested hold: other guards count on being alone"));
    }
    if entry.manager.client_shared.transport.is_quorum() {
        return Err(no_queue("downgrade needs"));
    }
    hold.deadline()?;
    // First, since readers may be let in by a request whose reply never comes.
    hold.downgraded.store(true, Ordering::SeqCst);
    // Writers of this process now queue in Redis, where later readers cannot overtake them.
    hold.lease.discard::<LeaderPermit>();
    lease::downgrade(&hold.lease)
}

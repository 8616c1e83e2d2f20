//! Decides whether a waiter goes on after a request has failed.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use crate::base::{Deadline, Error};
use crate::leases::Lease;
use crate::local::LeaderPermit;
use crate::protocol::{Layout, Store};
use crate::sys::BootInstant;

/// The local queue is told of an outage that has lasted this long. Its threads then lose their order,
/// which a shorter outage is not worth.
const REPORT_AFTER: Duration = Duration::from_millis(400);
/// A job goes on for this long after a failure, even if it only tries. All the hosts that start it meet the same
/// replica that has just gone silent, which takes half a second to miss.
const JOB_RETRIES_FOR: Duration = Duration::from_secs(1);

/// What one waiter knows of Redis failing.
pub(super) struct Outage<'a> {
    store: &'a Store,
    /// Since when Redis has failed this call without a break. `None` while it answers.
    pub(super) since: Option<BootInstant>,
    /// If other threads wait behind this one in the local queue.
    pub(super) permit: Option<&'a LeaderPermit<Arc<Lease>>>,
    /// The client's layout when the waiter started, or when a request last failed.
    layout: Layout,
    /// How long it goes on, however short its wait is.
    retries_for: Duration,
}

impl<'a> Outage<'a> {
    pub(super) fn new(store: &'a Store, is_for_job: bool) -> Self {
        let retries_for = if is_for_job { JOB_RETRIES_FOR } else { Duration::ZERO };
        Self { store, since: None, permit: None, layout: store.layout(), retries_for }
    }

    /// Takes in that a request which was `sent` then has failed. Returns the latest time for the next
    /// try, or gives `error` back if there is to be none.
    pub(super) fn retry_by(
        &mut self,
        error: Error,
        sent: BootInstant,
        deadline: Deadline,
    ) -> Result<BootInstant, Error> {
        if !error.is_transient() {
            return Err(error);
        }
        // A failure that has changed the layout is no outage: the request named the wrong keys for
        // this server, and the next try names the right ones.
        if mem::replace(&mut self.layout, self.store.layout()) != self.layout {
            return Ok(BootInstant::now());
        }
        let since = (*self.since.get_or_insert(sent)).max(deadline.started);
        let give_up = deadline.in_outage(since, self.store.config.max_outage);
        let give_up = give_up.max(since.min(deadline.end) + self.retries_for);
        let is_giving_up = give_up.has_passed();
        if let Some(permit) = self.permit
            && (is_giving_up || since.elapsed() >= REPORT_AFTER)
        {
            permit.report_outage(since);
        }
        if is_giving_up { Err(error) } else { Ok(give_up) }
    }
}

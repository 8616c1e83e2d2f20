//! Takes a lock through the local queue, whose own file has the algorithm. This is the waiting
//! thread's side: it parks until it is passed the lease, or until it may go to Redis.

use std::sync::Arc;
use std::time::Duration;

use super::lease_goal::acquire_one;
use super::refusal;
use super::wait::WaitContext;
use super::waiter::Waiter;
use crate::base::{Error, ErrorKind, Key, LeaseOptions, Mode};
use crate::leases::{self, ClientShared, Lease};
use crate::local::{Arrival, LeaderPermit, LocalWaiter, QueueId, Wakeup};
use crate::observe::Stat;
use crate::protocol::{KeyState, KeyValue};
use crate::sys::BootInstant;

/// How a thread gets out of the local queue.
enum Admission {
    Leader(LeaderPermit<Arc<Lease>>),
    Passed(Arc<Lease>),
    /// The leader has found Redis failing since then.
    Outage(BootInstant),
    TimedOut,
}

/// Gets a lease from another thread, or else from Redis as a leader.
pub(super) fn acquire(
    client: &ClientShared,
    key: &Key,
    options: LeaseOptions,
    wait: &mut WaitContext,
) -> Result<Arc<Lease>, Error> {
    wait.begin(key, options.ttl)?;
    match admit(client, key, options, wait)? {
        Admission::Leader(permit) => {
            // On an error the permit is dropped here, which makes the next thread the leader.
            let mut waiter = Waiter::new(client, key, options, wait);
            waiter.outage.permit = Some(&permit);
            let lease = acquire_one(waiter)?;
            if options.mode == Mode::Read {
                permit.share(&lease);
            } else {
                lease.adopt_permit(permit);
            }
            Ok(lease)
        }
        Admission::Passed(lease) => {
            client.stats.increment(Stat::Passed);
            Ok(lease)
        }
        Admission::Outage(since) => {
            let mut waiter = Waiter::new(client, key, options, wait);
            waiter.outage.since = Some(since);
            acquire_one(waiter)
        }
        Admission::TimedOut => {
            // This comes first, since it reads the stamp.
            let error = (options.mode == Mode::Exclusive)
                .then(|| timeout_error(client, key, options.ttl, wait.request_deadline(key)));
            let pause = client.store.stamp_pause(key.slot(), options.ttl);
            if pause.is_some_and(|pause| wait.pauses.allow_for_stamp(&pause, &mut wait.deadline)) {
                return acquire(client, key, options, wait);
            }
            match error {
                Some(error) if wait.pauses.wait_out(&error, &mut wait.deadline).is_none() => {
                    Err(error)
                }
                // The lock may have room beside the threads that are taking it, or once a pause is over.
                _ => acquire_one(Waiter::new(client, key, options, wait)),
            }
        }
    }
}

/// Returns when this thread is through the local queue. The error is a cancellation or a deadlock.
fn admit(
    client: &ClientShared,
    key: &Key,
    options: LeaseOptions,
    wait: &mut WaitContext,
) -> Result<Admission, Error> {
    loop {
        let id = QueueId::new(key.name(), options.mode);
        match client.local_queues.arrive(id, options.ttl, wait.deadline, &wait.parker) {
            Arrival::Leader(permit) => return Ok(Admission::Leader(permit)),
            Arrival::Passed(lease) => return Ok(Admission::Passed(lease)),
            Arrival::TimedOut => return Ok(Admission::TimedOut),
            Arrival::Queued(waiter) => {
                if let Some(admission) = wait_in_queue(client, key, waiter, wait)? {
                    return Ok(admission);
                }
            }
        }
    }
}

/// Parks until this thread is out of the local queue. `None` if the lease that came for it has been lost, and
/// has left it no permit, so that it must arrive again.
fn wait_in_queue(
    client: &ClientShared,
    key: &Key,
    waiter: LocalWaiter<Arc<Lease>>,
    wait: &mut WaitContext,
) -> Result<Option<Admission>, Error> {
    let deadline = wait.deadline;
    let mut pause = Duration::MAX;
    let result = loop {
        if let Err(error) = wait.check_and_park(key, pause) {
            break Err(error);
        }
        pause = match waiter.check() {
            Wakeup::Leader(permit) => return Ok(Some(Admission::Leader(permit))),
            // A reader is counted in while it is parked, and may wake much later.
            Wakeup::Passed(lease) if lease.deadline().is_err() => {
                leases::give_back(client, &[lease], deadline.for_requests());
                return Ok(None);
            }
            Wakeup::Passed(lease) => return Ok(Some(Admission::Passed(lease))),
            Wakeup::Outage(since) => return Ok(Some(Admission::Outage(since))),
            Wakeup::StaleOffer(lease) => {
                let permit = lease.take_permit();
                // No thread runs under an offered lease, so nobody needs to hear if it was lost.
                let _loss = leases::release(client, &[lease], deadline.for_requests());
                return Ok(permit.map(Admission::Leader));
            }
            Wakeup::Park(_) if deadline.has_passed() => break Ok(Some(Admission::TimedOut)),
            Wakeup::Park(pause) => pause,
        };
    };
    leases::give_back(client, waiter.leave().as_slice(), deadline.for_requests());
    result
}

/// The error for a wait that ran out behind another thread. That thread may itself be waiting for a
/// Redis that is down, and an outage must never pass for `Busy`. So Redis is asked.
fn timeout_error(client: &ClientShared, key: &Key, ttl: Duration, deadline: BootInstant) -> Error {
    let snapshot =
        match client.store.run(client.store.calls().status_if_grantable(key, ttl), deadline) {
            Ok(snapshot) => snapshot,
            Err(failure) => return failure.error,
        };
    match &snapshot.key_state {
        KeyState::Free => {
            Error::without_key(ErrorKind::Busy, "busy: another thread of this process is taking it")
        }
        KeyState::NoExpiry => refusal::busy(&KeyValue::Foreign),
        KeyState::Expiring { value, .. } => {
            refusal::busy(value).with_holder(snapshot.some_holder())
        }
    }
}

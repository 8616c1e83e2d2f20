//! Waits for a lease: tries the fast path, and then joins the queue in Redis and is handed the lock.
//!
//! The script that frees a lock also *hands it over*: it writes the token at the head of the queue
//! into the key, and publishes that on the waiter's channel. Where the message is proof enough, the
//! waiter enters at once. Otherwise, or if no message comes, its next poll *claims* the lock, which
//! sets the full expiry and has replicas confirm it.
//!
//! Invariant: a lease counts from a time before Redis granted it. That is when the claim was sent, or, on
//! a message alone, when the last request was sent that found the token still waiting.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use super::phase::Phase;
use super::waiter::{Goal, Waiter};
use super::{fast_path, refusal};
use crate::base::{Error, Key, LeaseKind};
use crate::leases::{Basis, FULL_PROOF_TAKES, GrantedBy, Lease};
use crate::protocol::{Call, KeyValue, LeaseEnding, Refusal, Step, StepReply, Token};
use crate::safety::Confirmation;
use crate::sys::BootInstant;

/// How long a call with `min_hold` or `once` waits, past its `wait`, for another's job to start.
const JOB_START_GRACE: Duration = Duration::from_secs(1);
/// How long a replica that has just fallen silent holds that job up. A contender that is refused writes
/// nothing, and so does not notice it.
const SILENT_REPLICA_TAKES: Duration = Duration::from_secs(1);

/// Gets the waiter's key.
pub(super) fn acquire_one(waiter: Waiter) -> Result<Arc<Lease>, Error> {
    let keys = slice::from_ref(waiter.key);
    Ok(acquire(waiter, keys)?.remove(0))
}

/// Gets the first of `keys`, which is the waiter's. If that is free, it also gets the free ones right
/// after it.
pub(super) fn acquire(mut waiter: Waiter, keys: &[Key]) -> Result<Vec<Arc<Lease>>, Error> {
    let (client, options) = (waiter.client, waiter.options);
    // The fast path cannot tell that a job is done, which is what most calls with `once` find.
    let is_probably_free =
        !matches!(options.kind, LeaseKind::Once { .. }) && !client.seems_contended(waiter.key);
    if keys.len() > 1 || is_probably_free {
        let (sent, deadline) = (BootInstant::now(), waiter.request_deadline());
        match fast_path::take(
            client,
            keys,
            options,
            waiter.wait.label(),
            deadline,
            &mut waiter.orphans,
        ) {
            Ok(leases) if leases.is_empty() => {}
            Ok(leases) => return Ok(leases),
            Err(error) => waiter.back_off_or_fail(error, sent, Duration::ZERO)?,
        }
    }
    Ok(vec![waiter.run(&mut LeaseGoal::default())?])
}

/// A lease of the waiter's key, with the waiter's options.
#[derive(Default)]
pub(super) struct LeaseGoal {
    /// For Java's `wait()`: whether the waiter stopped sleeping because its time was up.
    pub(super) sleep_timed_out: bool,
    /// Until that sleep has ended: how long the wait for the lock may take from then.
    pub(super) wait_after_sleep: Option<Duration>,
}

impl Goal for LeaseGoal {
    type Ending = LeaseEnding;
    type Output = Arc<Lease>;

    fn new_token(&self, waiter: &Waiter, step: Step) -> Token {
        let tokens = &waiter.client.store.tokens;
        let token = match step {
            Step::Join => tokens.waiter_token(waiter.options),
            Step::Try | Step::Poll => tokens.token(waiter.options),
        };
        token.with_label(waiter.wait.label())
    }

    fn call(
        &self,
        waiter: &Waiter,
        token: &Token,
        channel: Option<&str>,
        step: Step,
    ) -> Call<StepReply<LeaseEnding>> {
        let is_last = waiter.wait.deadline.has_passed();
        waiter.client.store.calls().acquire(
            waiter.key,
            token,
            waiter.options,
            channel,
            step,
            is_last,
        )
    }

    /// Enters on a message, or moves a sleeper whose time is up to the queue.
    fn before_request(&mut self, waiter: &mut Waiter) -> Result<Option<Arc<Lease>>, Error> {
        if let Some(last_seen) = accept_message(waiter) {
            return Ok(Some(enter(waiter, Basis::new(last_seen, None))));
        }
        if let Phase::Sleeping { entry, until } = &waiter.phase
            && until.has_passed()
        {
            let store = &waiter.client.store;
            let wake = store.calls().wake(waiter.key, &entry.receiver.token);
            self.sleep_timed_out = store.run(wake, BootInstant::NEVER)?;
            waiter.phase.move_to_queue(None);
        }
        let is_asleep = matches!(waiter.phase, Phase::Sleeping { .. });
        if let Some(limit) = self.wait_after_sleep.take_if(|_| !is_asleep) {
            waiter.wait.deadline.end = BootInstant::after(limit);
        }
        Ok(None)
    }

    fn on_reply(
        &mut self,
        waiter: &Waiter,
        step: Step,
        reply: &StepReply<LeaseEnding>,
    ) -> Result<(), Error> {
        if step == Step::Join {
            let had_to_queue = matches!(reply, StepReply::Refused(Refusal::Busy { .. }));
            waiter.client.set_contended(had_to_queue.then_some(waiter.key));
        }
        Ok(())
    }

    fn finish(
        &mut self,
        waiter: &mut Waiter,
        ending: LeaseEnding,
        sent: BootInstant,
    ) -> Result<Arc<Lease>, Error> {
        match ending {
            LeaseEnding::Granted(proof) => {
                // A grant ends an outage only if it is in time. Otherwise grants that are all too slow
                // would keep a wait with no limit going for ever.
                let basis = Basis::new(sent, proof);
                basis.check_in_time(waiter.options.ttl).inspect_err(|_| waiter.abandon_token())?;
                Ok(enter(waiter, basis))
            }
            LeaseEnding::Done(mark) => {
                waiter.outage.since = None;
                waiter.forget_token();
                Err(refusal::done(&mark, waiter.options))
            }
            // The token may have been handed the lock, so it is left for the waiter to withdraw.
            LeaseEnding::Exhausted { failures, last } => {
                waiter.outage.since = None;
                Err(refusal::exhausted(failures, &last))
            }
            LeaseEnding::Backoff => {
                waiter.outage.since = None;
                Err(refusal::backoff())
            }
        }
    }

    /// A job gives the holder a moment to start its own.
    fn on_timeout(&mut self, waiter: &mut Waiter, by: &KeyValue) -> Result<(), Error> {
        // A batch skips no job, whoever has its key.
        let kind = waiter.options.kind;
        let comes_back = matches!(kind, LeaseKind::Once { is_in_batch: true, .. })
            && !matches!(by, KeyValue::Latch { .. } | KeyValue::Foreign);
        if !kind.is_job() || comes_back {
            return Err(refusal::busy(by));
        }
        // The holder must first have its `min_hold` confirmed.
        let confirming = match waiter.client.store.confirmation(waiter.key.slot()) {
            Confirmation { proof: Some(_), .. } => FULL_PROOF_TAKES,
            Confirmation { replicas: 1.., .. } => SILENT_REPLICA_TAKES,
            Confirmation { .. } => Duration::ZERO,
        };
        let grace = JOB_START_GRACE + confirming;
        let goes_on = matches!(by, KeyValue::Starting(_)) && waiter.go_on_for(grace)?;
        if goes_on { Ok(()) } else { Err(refusal::busy_job(by)) }
    }

    fn describe(&self, waiter: &Waiter) -> String {
        waiter.options.mode.to_string()
    }
}

/// If a message has come and is proof enough, gives the time that the lease counts from.
fn accept_message(waiter: &Waiter) -> Option<BootInstant> {
    let ((primary, last_seen), ttl) = (waiter.phase.entry()?.take_message()?, waiter.options.ttl);
    // A poll must claim the lock instead if a lease that counts from `last_seen` would be short, or if
    // the server may not grant alone: the release that made this grant neither waited for replicas nor
    // checked the server.
    let is_enough = waiter.options.kind == LeaseKind::Plain
        && last_seen.elapsed() < ttl / 3
        && primary.grants_alone(ttl);
    is_enough.then_some(last_seen)
}

/// Turns the waiter's token into a lease.
fn enter(waiter: &mut Waiter, basis: Basis) -> Arc<Lease> {
    let entry = waiter.phase.take_entry().expect("the phase keeps a token that was granted");
    waiter.outage.since = None;
    let granted_by = GrantedBy::Waiter(entry.receiver);
    waiter.client.start_lease(waiter.key, granted_by, waiter.options, basis)
}

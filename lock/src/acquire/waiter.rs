//! Waits for a lock in Redis: joins its queue, polls, and is handed the lock.
//!
//! | Phase | Event | Next |
//! |---|---|---|
//! | `Unqueued` | A join is answered "busy" or "unfinished". | `Queued` |
//! | `Sleeping` | A poll finds it notified, or its time is up. | `Queued` |
//! | any | A request is answered "granted", or a message is proof enough. | a lease |
//! | any | Redis no longer has the token, the key has no expiry, or a grant comes too late. | `Unqueued` |
//! | any | The job is done, or the condition that it waits for is met. | no lease |
//! | any | A request fails. | the same |
//!
//! A waiter starts `Unqueued`, or `Sleeping` in Java's `wait()`. One that has no time left, or whose
//! deployment has no queue, only tries, and stays `Unqueued`.
//!
//! The script that frees a lock also *hands it over*: it writes the token at the head of the queue
//! into the key, and publishes that on the waiter's channel. Where the message is proof enough, the
//! waiter enters at once. Otherwise, or if no message comes, its next poll *claims* the lock, which
//! sets the full expiry and has replicas confirm it. Polls are also the waiter's heartbeat.
//!
//! A waiter for a [`Condition`] takes the same steps, with that condition's script. Nothing is handed to
//! it: a message only prompts its next poll.
//!
//! Invariants:
//!
//! - A token joins once. One that the waiter leaves behind, or whose join got no answer, becomes an
//!   orphan: it is released, and a new token joins. So a message or a request that comes late can only
//!   be about a token that nobody will enter with. A poll never joins, and so can simply be sent again.
//! - A lease counts from a time before Redis granted it: when the claim was sent, or, on a message
//!   alone, when the last request was sent that found the token still waiting.

use std::sync::Arc;
use std::time::Duration;
use std::{mem, slice};

use super::orphans::Orphans;
use super::phase::{Phase, QueueEntry};
use super::poll_timer::{PollTimer, WokenBy};
use super::wait::WaitContext;
use super::{fast_path, refusal};
use crate::base::{Error, ErrorKind, LeaseKind, LeaseOptions};
use crate::connection::Failure;
use crate::leases::{Basis, ClientShared, GrantReceiver, GrantedBy, Lease, PendingRelease};
use crate::local::LeaderPermit;
use crate::protocol::{AcquireReply, Condition, Key, KeyValue, Layout, Met, Step, Token};
use crate::sys::BootInstant;

/// How long a key may lack an expiry and still be a lock. Some clients send `SETNX`, then `EXPIRE`.
const NO_EXPIRY_GRACE: Duration = Duration::from_millis(200);
/// How long a call with `min_hold` or `once` waits, past its `wait`, for another's job to start.
const JOB_START_GRACE: Duration = Duration::from_secs(1);
/// How long a call that has failed spends on leaving the queue, before the renewer takes over.
pub(super) const LEAVE_TIMEOUT: Duration = Duration::from_millis(250);
/// The local queue is told of an outage that has lasted this long. Its threads then lose their order,
/// which a shorter outage is not worth.
const REPORT_OUTAGE_AFTER: Duration = Duration::from_millis(400);
/// Redis rounds a key's remaining time down to milliseconds.
const EXPIRY_ROUNDING: Duration = Duration::from_millis(1);

/// One thread's wait for one key in Redis. Dropping it leaves the queue.
pub(super) struct Waiter<'a, 'w> {
    client: &'a ClientShared,
    key: &'a Key,
    options: LeaseOptions,
    wait: &'a mut WaitContext<'w>,
    /// If other threads wait behind this one in the local queue.
    permit: Option<&'a LeaderPermit<Arc<Lease>>>,
    /// What it waits for, if that is no lease.
    condition: Option<Condition<'a>>,
    phase: Phase,
    orphans: Orphans<'a>,
    poll_timer: PollTimer,
    /// Since when Redis has failed this call without a break.
    failing_since: Option<BootInstant>,
    /// Since when every reply has shown the key without an expiry.
    no_expiry_since: Option<BootInstant>,
    /// Until when it waits for the job of a holder to start.
    job_start_grace_end: Option<BootInstant>,
    /// Whether it stopped sleeping because its time was up.
    sleep_timed_out: bool,
    /// The client's layout when this waiter started, or when a request last failed.
    layout: Layout,
    /// How much was left of a latch's count, by the last reply.
    latch_left: u32,
}

/// What a wait has come to.
enum Ending {
    Lease(Arc<Lease>),
    Met(Met),
}

impl<'a, 'w> Waiter<'a, 'w> {
    pub(super) fn new(
        client: &'a ClientShared,
        key: &'a Key,
        options: LeaseOptions,
        wait: &'a mut WaitContext<'w>,
    ) -> Self {
        Self {
            client,
            key,
            options,
            wait,
            permit: None,
            condition: None,
            phase: Phase::Unqueued,
            orphans: Orphans::new(client, options),
            poll_timer: PollTimer::new(options),
            failing_since: None,
            no_expiry_since: None,
            job_start_grace_end: None,
            sleep_timed_out: false,
            layout: client.store.layout(),
            latch_left: u32::MAX,
        }
    }

    /// As the leader of the local queue, which it tells of an outage.
    pub(super) fn leading(mut self, permit: &'a LeaderPermit<Arc<Lease>>) -> Self {
        self.permit = Some(permit);
        self
    }

    /// In an outage that another thread has seen since then.
    pub(super) fn failing_since(mut self, since: BootInstant) -> Self {
        self.failing_since = Some(since);
        self
    }

    pub(super) fn acquire_one(self) -> Result<Arc<Lease>, Error> {
        let keys = slice::from_ref(self.key);
        Ok(self.acquire(keys)?.remove(0))
    }

    /// Gets the first of `keys`, which is this waiter's. If that is free, it also gets the free ones
    /// right after it.
    pub(super) fn acquire(mut self, keys: &[Key]) -> Result<Vec<Arc<Lease>>, Error> {
        // The fast path cannot tell that a job is done, which is what most calls with `once` find.
        let is_probably_free = !matches!(self.options.kind, LeaseKind::Once { .. })
            && !self.client.seems_contended(self.key);
        if keys.len() > 1 || is_probably_free {
            let (sent, deadline) = (BootInstant::now(), self.request_deadline());
            match fast_path::take(self.client, keys, self.options, deadline, &mut self.orphans) {
                Ok(leases) if leases.is_empty() => {}
                Ok(leases) => return Ok(leases),
                Err(error) => self.back_off_or_fail(error, sent, Duration::ZERO)?,
            }
        }
        Ok(vec![self.run_to_lease()?])
    }

    /// Waits until `condition` is met, or never can be.
    pub(super) fn await_condition(mut self, condition: Condition<'a>) -> Result<Met, Error> {
        self.condition = Some(condition);
        match self.run()? {
            Ending::Met(met) => Ok(met),
            Ending::Lease(_) => unreachable!("the script of a condition grants no lease"),
        }
    }

    /// For Java's `wait()`, once a request that was `sent` then has added the token of `receiver` to
    /// the sleepers. Gets the lock back, and tells whether it was `until` that ended the sleep.
    pub(super) fn sleep_and_acquire(
        mut self,
        receiver: GrantReceiver,
        sent: BootInstant,
        until: BootInstant,
    ) -> Result<(Arc<Lease>, bool), Error> {
        self.phase = Phase::Sleeping { entry: QueueEntry::new(receiver, sent), until };
        self.park(WokenBy::Message, Duration::MAX)?;
        Ok((self.run_to_lease()?, self.sleep_timed_out))
    }

    /// For Java's `wait()`, once that request has failed. Redis may have the old lease or the
    /// `sleeper`, so both are released before the lock is acquired anew.
    pub(super) fn acquire_after_failed_sleep(
        mut self,
        old_lease: PendingRelease,
        sleeper: Token,
        failure: Failure,
        sent: BootInstant,
    ) -> Result<Arc<Lease>, Error> {
        self.orphans.add_release(old_lease);
        self.orphans.add(self.key, sleeper);
        self.back_off_or_fail(failure.error, sent, Duration::ZERO)?;
        self.run_to_lease()
    }

    fn run_to_lease(&mut self) -> Result<Arc<Lease>, Error> {
        match self.run()? {
            Ending::Lease(lease) => Ok(lease),
            Ending::Met(Met::Done(by)) => Err(refusal::done(&by, self.options)),
            Ending::Met(met) => unreachable!("only the script of a condition says {met:?}"),
        }
    }

    fn run(&mut self) -> Result<Ending, Error> {
        loop {
            let started = BootInstant::now();
            match self.step() {
                Ok(Some(ending)) => return Ok(ending),
                Ok(None) => {}
                Err(error) => {
                    let pause = self.poll_timer.next_pause();
                    self.back_off_or_fail(error, started, pause)?;
                }
            }
        }
    }

    /// Sends one request for the lock. Unless that ends the wait, it parks until the next is due.
    fn step(&mut self) -> Result<Option<Ending>, Error> {
        if let Some(last_seen) = self.accept_message() {
            return Ok(self.enter(Basis::new(last_seen, None)));
        }
        // An orphan could be ahead in the queue, or have the lock.
        self.orphans.release(self.request_deadline())?;
        self.wake_if_due()?;

        let can_queue =
            self.client.store.capabilities().has_queue() && !self.wait.deadline.has_passed();
        let step = match self.phase {
            Phase::Unqueued if can_queue => Step::Join,
            Phase::Unqueued => Step::Try,
            Phase::Queued { .. } | Phase::Sleeping { .. } => Step::Poll,
        };
        // The subscriber withdraws a token whose message comes after its holder has left. If that
        // overtook the holder's own release, it would free a key which `min_hold` must keep. So such a
        // waiter asks for no message.
        let wants_message =
            step != Step::Try && !matches!(self.options.kind, LeaseKind::MinHold(_));
        let channel = if wants_message { self.client.subscriber.channel(self.key) } else { None };
        let sent = BootInstant::now();
        let reply = match self.phase.entry() {
            Some(entry) => self.send(entry.token(), channel.as_deref(), step)?,
            None => self.send_new_token(channel.as_deref(), step, sent)?,
        };
        self.on_reply(reply, sent)
    }

    fn send(
        &self,
        token: &Token,
        channel: Option<&str>,
        step: Step,
    ) -> Result<AcquireReply, Failure> {
        let (store, key, options) = (&self.client.store, self.key, self.options);
        let call = match self.condition {
            Some(it) => store.calls().await_condition(key, token, options, channel, step, it),
            None => store.calls().acquire(key, token, options, channel, step),
        };
        store.run(call, self.request_deadline())
    }

    /// Joins or tries. If Redis keeps the token, in its queue or as the holder, so does the phase.
    fn send_new_token(
        &mut self,
        channel: Option<&str>,
        step: Step,
        sent: BootInstant,
    ) -> Result<AcquireReply, Error> {
        let store = &self.client.store;
        let token = match (self.condition, step) {
            (Some(condition), _) => condition.token(&store.tokens, self.options),
            (None, Step::Join) => store.tokens.waiter_token(self.options),
            (None, Step::Try | Step::Poll) => store.tokens.token(self.options),
        };
        let receiver = self.client.subscriber.register(token.clone(), &self.wait.parker);
        let reply = match self.send(&token, channel, step) {
            Ok(reply) => reply,
            Err(failure) => {
                if failure.may_have_run() {
                    self.orphans.add_unanswered(self.key, token);
                }
                return Err(failure.error);
            }
        };
        if step == Step::Join && self.condition.is_none() {
            let had_to_queue = matches!(reply, AcquireReply::Busy { .. });
            self.client.set_contended(had_to_queue.then_some(self.key));
        }
        if step == Step::Join || matches!(reply, AcquireReply::Granted(_)) {
            self.phase = Phase::Queued { entry: QueueEntry::new(receiver, sent), rank: None };
        } else {
            self.orphans.add_refused(self.key, token);
        }
        Ok(reply)
    }

    /// Enters, fails, or parks until the next step. `sent` is when the request was.
    fn on_reply(
        &mut self,
        reply: AcquireReply,
        sent: BootInstant,
    ) -> Result<Option<Ending>, Error> {
        if let AcquireReply::Busy { by, .. } = &reply {
            self.check_latch(by)?;
        }
        if reply != AcquireReply::NoExpiry {
            self.no_expiry_since = None;
        }
        // A grant ends an outage only if it is in time. Otherwise grants that are all too slow would
        // keep a wait with no limit going for ever.
        if !matches!(reply, AcquireReply::Granted(_)) {
            self.failing_since = None;
        }
        match reply {
            AcquireReply::Granted(proof) => {
                let basis = Basis::new(sent, proof);
                basis.check_in_time(self.options.ttl).inspect_err(|_| self.abandon_token())?;
                return Ok(self.enter(basis));
            }
            AcquireReply::Met(met) => {
                // The script has taken the token out, unless its lease was gone.
                if met != Met::NotHolder {
                    self.phase = Phase::Unqueued;
                }
                return Ok(Some(Ending::Met(met)));
            }
            AcquireReply::SplitVote => self.on_split_vote(sent.elapsed())?,
            AcquireReply::Busy { by, .. } if self.wait.deadline.has_passed() => {
                self.on_timeout(&by)?;
            }
            AcquireReply::Busy { by, expires_in, rank, gets_message } => {
                if let Some(rank) = rank
                    && self.phase.rank() != Some(rank)
                    && !gets_message
                {
                    self.poll_timer.queue_moved(rank);
                }
                self.phase.found_waiting(sent, rank);
                // Another kind of client sends no message when it lets go.
                let woken_by = if gets_message && by != KeyValue::Foreign {
                    WokenBy::Message
                } else {
                    WokenBy::Poll
                };
                self.park(woken_by, expires_in + EXPIRY_ROUNDING)?;
            }
            AcquireReply::Unfinished if self.wait.deadline.for_requests().has_passed() => {
                return Err(Error::unavailable("Redis is still serving a long queue for it"));
            }
            // The next step serves more of the queue, and is taken even if the wait has run out.
            AcquireReply::Unfinished => {}
            AcquireReply::Gone => self.abandon_token(),
            AcquireReply::NoExpiry => self.on_no_expiry(sent)?,
            AcquireReply::Mismatch(by) => {
                return Err(refusal::mismatch(&by, self.options.mode, self.condition));
            }
        }
        Ok(None)
    }

    /// The wait is over, and the lock is taken. A job gives its holder a moment to start.
    fn on_timeout(&mut self, by: &KeyValue) -> Result<(), Error> {
        if !self.options.kind.is_job() {
            return Err(refusal::busy(by));
        }
        let end = self.wait.after(self.key, JOB_START_GRACE);
        if !matches!(by, KeyValue::Starting(_))
            || self.job_start_grace_end.get_or_insert(end).has_passed()
        {
            return Err(refusal::busy_job(by));
        }
        let pause = self.poll_timer.next_pause().min(JOB_START_GRACE / 40);
        self.wait.park_until(BootInstant::after(pause))
    }

    /// Names that have counted a latch down will not come again. So if Redis has lost any, the wait
    /// would never end.
    fn check_latch(&mut self, value: &KeyValue) -> Result<(), Error> {
        if let &KeyValue::Latch { left, .. } = value
            && mem::replace(&mut self.latch_left, left) < left
        {
            let message =
                "the latch has lost counts, by a forced unlock or by Redis losing its data";
            return Err(Error::without_key(ErrorKind::Broken, message));
        }
        Ok(())
    }

    /// Contenders that ask a quorum at the same instant can each get a minority. They would do so again
    /// and again, unless their pauses differ by more than a request takes.
    fn on_split_vote(&mut self, request_took: Duration) -> Result<(), Error> {
        self.orphans.release(self.request_deadline())?;
        let pause = self.poll_timer.pause_after_split_vote(request_took);
        if !self.wait.deadline.has_passed() {
            return self.wait.check_and_park(self.key, pause);
        }
        // If every contender that only tries gave up, none would run. So it uses its requests' time.
        if BootInstant::after(pause + request_took * 2) >= self.wait.deadline.for_requests() {
            return Err(Error::unavailable(
                "no majority of the Redis servers granted it, or names one holder",
            ));
        }
        self.wait.park_until(BootInstant::after(pause))
    }

    fn on_no_expiry(&mut self, sent: BootInstant) -> Result<(), Error> {
        self.abandon_token();
        if self.no_expiry_since.get_or_insert(sent).elapsed() >= NO_EXPIRY_GRACE {
            return Err(refusal::no_expiry());
        }
        self.wait.park_until(BootInstant::after(NO_EXPIRY_GRACE / 8))
    }

    /// Parks until the next poll is due, or until a message comes. No script runs when a lease
    /// expires, so a waiter for the lock also polls when the holder's does, in `holder_expires_in`.
    fn park(&mut self, woken_by: WokenBy, holder_expires_in: Duration) -> Result<(), Error> {
        // Before the pause, so that contenders for a quorum do not block each other's next try.
        self.orphans.release(self.request_deadline())?;
        let pause = self.poll_timer.pause(woken_by, self.phase.rank());
        match self.phase {
            // A sleeper waits for no lock, and so is in no deadlock.
            Phase::Sleeping { until, .. } => {
                self.wait.park_until(BootInstant::after(pause).min(until))
            }
            _ => self.wait.check_and_park(self.key, pause.min(holder_expires_in)),
        }
    }

    /// If a message has come and is proof enough, gives the time that the lease counts from.
    fn accept_message(&self) -> Option<BootInstant> {
        let ((primary, last_seen), ttl) = (self.phase.entry()?.take_message()?, self.options.ttl);
        // A poll must claim the lock instead if `min_hold` or `max_hold` needs the exact time of the
        // grant, if a lease that counts from `last_seen` would be short, or if the server may not grant
        // alone: the release that made this grant neither waited for replicas nor checked the server.
        let is_enough = self.condition.is_none()
            && self.options.kind == LeaseKind::Plain
            && last_seen.elapsed() < ttl / 3
            && primary.grants_alone(ttl);
        is_enough.then_some(last_seen)
    }

    /// Turns the token into a lease.
    fn enter(&mut self, basis: Basis) -> Option<Ending> {
        let origin = GrantedBy::Waiter(self.phase.take_entry()?.into_receiver());
        self.failing_since = None;
        Some(Ending::Lease(self.client.start_lease(self.key, origin, self.options, basis)))
    }

    /// Moves a sleeper whose time is up to the queue.
    fn wake_if_due(&mut self) -> Result<(), Error> {
        if let Phase::Sleeping { entry, until } = &self.phase
            && until.has_passed()
        {
            let wake = self.client.store.calls().wake(self.key, entry.token());
            self.sleep_timed_out = self.client.store.run(wake, BootInstant::NEVER)?;
            self.phase.move_to_queue(None);
        }
        Ok(())
    }

    fn abandon_token(&mut self) {
        if let Some(entry) = self.phase.take_entry() {
            self.orphans.add(self.key, entry.token().clone());
        }
    }

    /// After a request that was `sent` then has failed: parks for `pause`, or gives up with `error`.
    fn back_off_or_fail(
        &mut self,
        error: Error,
        sent: BootInstant,
        pause: Duration,
    ) -> Result<(), Error> {
        if !error.is_transient() {
            return Err(error);
        }
        // A failure that has changed the layout is no outage: the request named the wrong keys for
        // this server, and the next try names the right ones.
        if mem::replace(&mut self.layout, self.client.store.layout()) != self.layout {
            return Ok(());
        }
        let deadline = self.wait.deadline;
        let since = (*self.failing_since.get_or_insert(sent)).max(deadline.started);
        let give_up = deadline.in_outage(since, self.client.store.config.max_outage);
        let is_giving_up = give_up.has_passed();
        if let Some(permit) = self.permit
            && (is_giving_up || since.elapsed() >= REPORT_OUTAGE_AFTER)
        {
            permit.report_outage(since);
        }
        if is_giving_up {
            return Err(error);
        }
        self.wait.park_until(BootInstant::after(pause).min(give_up))
    }

    fn request_deadline(&self) -> BootInstant {
        match self.job_start_grace_end {
            Some(_) => self.wait.overtime_deadline(self.key),
            None => self.wait.request_deadline(self.key),
        }
    }
}

impl Drop for Waiter<'_, '_> {
    fn drop(&mut self) {
        self.abandon_token();
        // A caller that is told `Busy` must no longer be in the queue. But if Redis is known to be
        // failing, trying would only delay the error, and the renewer gets the orphans at once.
        if self.failing_since.is_none() && !self.orphans.is_empty() {
            let _ = self.orphans.release(self.wait.after(self.key, LEAVE_TIMEOUT));
        }
    }
}

//! Waits for a lock in Redis: joins its queue, polls, and is handed the lock.
//!
//! | Phase | Event | Next |
//! |---|---|---|
//! | `Unqueued` | A join is answered "busy". | `Queued` |
//! | `Sleeping` | A poll finds it notified, or its time is up. | `Queued` |
//! | any | A request is answered "granted", or a message is proof enough. | a lease |
//! | any | Redis no longer has the token, the key has no expiry, or a grant comes too late. | `Unqueued` |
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

use super::fast_path;
use super::orphans::Orphans;
use super::poll_timer::{PollTimer, WokenBy};
use super::wait::WaitContext;
use crate::error::{Error, ErrorKind};
use crate::leases::{
    Basis, ClientShared, GrantReceiver, LeaderPermit, Lease, Origin, PendingRelease,
};
use crate::mode::Mode;
use crate::options::LeaseOptions;
use crate::protocol::{AcquireReply, Failure, Key, KeyValue, Layout, Step, Token};
use crate::sys::clock::BootInstant;

/// How long a key may lack an expiry and still be a lock. Some clients send `SETNX`, then `EXPIRE`.
const NO_EXPIRY_GRACE: Duration = Duration::from_millis(200);
/// How long a call with `min_hold` waits, past its `wait`, for another's job to start.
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
    /// The client's, when the last request was made.
    layout: Layout,
}

/// Where Redis has the waiter's token.
enum Phase {
    /// Nowhere. The next request has a new token.
    Unqueued,
    /// In the queue, unless it has been handed the lock since. `rank` is from the last reply.
    Queued { entry: QueueEntry, rank: Option<u32> },
    /// Among the sleepers, until a notification or `until`.
    Sleeping { entry: QueueEntry, until: BootInstant },
}

/// A token that waits in Redis.
struct QueueEntry {
    receiver: GrantReceiver,
    /// When the last request was sent that found it waiting. Any hand-over is later.
    last_seen: BootInstant,
}

impl Phase {
    fn entry(&self) -> Option<&QueueEntry> {
        match self {
            Self::Unqueued => None,
            Self::Queued { entry, .. } | Self::Sleeping { entry, .. } => Some(entry),
        }
    }

    /// Leaves `Unqueued` behind.
    fn take_entry(&mut self) -> Option<QueueEntry> {
        match mem::replace(self, Self::Unqueued) {
            Self::Unqueued => None,
            Self::Queued { entry, .. } | Self::Sleeping { entry, .. } => Some(entry),
        }
    }

    fn rank(&self) -> Option<u32> {
        match self {
            Self::Queued { rank, .. } => *rank,
            Self::Unqueued | Self::Sleeping { .. } => None,
        }
    }

    /// Takes in that a request that was `sent` then found the token still waiting. Only a token in
    /// the queue has a `rank`, so a sleeper that has one was notified.
    fn found_waiting(&mut self, sent: BootInstant, rank: Option<u32>) {
        if let Self::Queued { entry, .. } | Self::Sleeping { entry, .. } = self {
            entry.last_seen = sent;
        }
        if rank.is_some() {
            self.move_to_queue(rank);
        }
    }

    fn move_to_queue(&mut self, rank: Option<u32>) {
        if let Some(entry) = self.take_entry() {
            *self = Self::Queued { entry, rank };
        }
    }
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
            phase: Phase::Unqueued,
            orphans: Orphans::new(client, options),
            poll_timer: PollTimer::new(options),
            failing_since: None,
            no_expiry_since: None,
            job_start_grace_end: None,
            sleep_timed_out: false,
            layout: client.store().layout(),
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
        if keys.len() > 1 || !self.client.seems_contended(self.key) {
            let (sent, deadline) = (BootInstant::now(), self.request_deadline());
            match fast_path::take(self.client, keys, self.options, deadline, &mut self.orphans) {
                Ok(leases) if leases.is_empty() => {}
                Ok(leases) => return Ok(leases),
                Err(error) => self.back_off_or_fail(error, sent, Duration::ZERO)?,
            }
        }
        Ok(vec![self.run()?])
    }

    /// For Java's `wait()`, once a request that was `sent` then has added the token of `receiver` to
    /// the sleepers. Gets the lock back, and tells whether it was `until` that ended the sleep.
    pub(super) fn sleep_and_acquire(
        mut self,
        receiver: GrantReceiver,
        sent: BootInstant,
        until: BootInstant,
    ) -> Result<(Arc<Lease>, bool), Error> {
        self.phase = Phase::Sleeping { entry: QueueEntry { receiver, last_seen: sent }, until };
        self.park(WokenBy::Message, Duration::MAX)?;
        Ok((self.run()?, self.sleep_timed_out))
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
        self.back_off_or_fail(failure.into_error(), sent, Duration::ZERO)?;
        self.run()
    }

    fn run(&mut self) -> Result<Arc<Lease>, Error> {
        loop {
            let started = BootInstant::now();
            match self.step() {
                Ok(Some(lease)) => return Ok(lease),
                Ok(None) => {}
                Err(error) => {
                    let pause = self.poll_timer.pause_after_failure();
                    self.back_off_or_fail(error, started, pause)?;
                }
            }
        }
    }

    /// Sends one request for the lock. Unless that gives a lease, it parks until the next is due.
    fn step(&mut self) -> Result<Option<Arc<Lease>>, Error> {
        if let Some(last_seen) = self.accept_message() {
            return Ok(self.enter(Basis::new(last_seen, None)));
        }
        // An orphan could be ahead in the queue, or have the lock.
        self.orphans.release(self.request_deadline())?;
        self.wake_if_due()?;

        let can_queue =
            self.client.store().capabilities().has_queue() && !self.wait.deadline().has_passed();
        let step = match self.phase {
            Phase::Unqueued if can_queue => Step::Join,
            Phase::Unqueued => Step::Try,
            Phase::Queued { .. } | Phase::Sleeping { .. } => Step::Poll,
        };
        // The subscriber withdraws a token whose message comes after its holder has left. If that
        // overtook the holder's own release, it would free a key which `min_hold` must keep. So such a
        // waiter asks for no message.
        let wants_message = step != Step::Try && self.options.min_hold().is_none();
        let channel = if wants_message { self.client.subscriber().channel(self.key) } else { None };
        let sent = BootInstant::now();
        let reply = match self.phase.entry() {
            Some(entry) => self.send(entry.receiver.token(), channel.as_deref(), step)?,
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
        let call =
            self.client.store().calls().acquire(self.key, token, self.options, channel, step);
        self.client.store().run(call, self.request_deadline())
    }

    /// Joins or tries. If Redis keeps the token, in its queue or as the holder, so does the phase.
    fn send_new_token(
        &mut self,
        channel: Option<&str>,
        step: Step,
        sent: BootInstant,
    ) -> Result<AcquireReply, Error> {
        let store = self.client.store();
        let token = match step {
            Step::Join => store.tokens().waiter_token(self.options),
            Step::Try | Step::Poll => store.tokens().token(self.options),
        };
        let receiver = self.client.subscriber().register(token.clone(), self.wait.parker());
        let reply = match self.send(&token, channel, step) {
            Ok(reply) => reply,
            Err(failure) => {
                if failure.may_have_run() {
                    self.orphans.add_unanswered(self.key, token);
                }
                return Err(failure.into_error());
            }
        };
        if step == Step::Join {
            let had_to_queue = matches!(reply, AcquireReply::Busy { .. });
            self.client.set_contended(had_to_queue.then_some(self.key));
        }
        if step == Step::Join || matches!(reply, AcquireReply::Granted(_)) {
            self.phase =
                Phase::Queued { entry: QueueEntry { receiver, last_seen: sent }, rank: None };
        } else if store.capabilities().refusal_may_leave_token() {
            self.orphans.add(self.key, token);
        }
        Ok(reply)
    }

    /// Enters, fails, or parks until the next step. `sent` is when the request was.
    fn on_reply(
        &mut self,
        reply: AcquireReply,
        sent: BootInstant,
    ) -> Result<Option<Arc<Lease>>, Error> {
        if reply != AcquireReply::NoExpiry {
            self.no_expiry_since = None;
        }
        // A grant ends an outage only if it is in time. Otherwise grants that are all too slow would
        // keep a wait with no limit going for ever.
        if !matches!(reply, AcquireReply::Granted(_)) {
            self.failing_since = None;
        }
        match reply {
            AcquireReply::Granted(excuse) => {
                let basis = Basis::new(sent, excuse);
                basis.check_in_time(self.options.ttl()).inspect_err(|_| self.abandon_token())?;
                return Ok(self.enter(basis));
            }
            AcquireReply::SplitVote => self.on_split_vote(sent.elapsed())?,
            AcquireReply::Busy { by, .. } if self.wait.deadline().has_passed() => {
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
            AcquireReply::Gone => self.abandon_token(),
            AcquireReply::NoExpiry => self.on_no_expiry(sent)?,
            AcquireReply::Mismatch(by) => {
                let mode = self.options.mode();
                return Err(Error::usage(format!(
                    "asked for as {mode}, but {by}; all its users must agree"
                )));
            }
        }
        Ok(None)
    }

    /// The wait is over, and the lock is taken. With `min_hold`, `Busy` makes the caller skip its job, so
    /// it must mean that somebody else has started that.
    fn on_timeout(&mut self, by: &KeyValue) -> Result<(), Error> {
        if self.options.min_hold().is_none() {
            return Err(busy_error(by));
        }
        match by {
            KeyValue::Holder(party) if party.mode == Mode::Exclusive => Err(busy_error(by)),
            KeyValue::MinHold(_) => Err(busy_error(by)),
            KeyValue::Starting(_) => {
                let end = self.wait.after(self.key, JOB_START_GRACE);
                if self.job_start_grace_end.get_or_insert(end).has_passed() {
                    return Err(Error::unavailable(format!(
                        "{by}; if that process has died, a forced unlock lets the job run"
                    )));
                }
                self.wait.park_until(BootInstant::after(JOB_START_GRACE / 40))
            }
            KeyValue::Holder(_) | KeyValue::Group(_) => {
                Err(Error::unavailable(format!("{by}, so nobody has started the job")))
            }
            KeyValue::Foreign => Err(Error::usage(format!(
                "{by}, so nothing shows that the job has started; give the job a key of its own"
            ))),
        }
    }

    /// Contenders that ask a quorum at the same instant can each get a minority. They would do so again
    /// and again, unless their pauses differ by more than a request takes.
    fn on_split_vote(&mut self, request_took: Duration) -> Result<(), Error> {
        self.orphans.release(self.request_deadline())?;
        let pause = self.poll_timer.pause_after_split_vote(request_took);
        if !self.wait.deadline().has_passed() {
            return self.wait.check_and_park(self.key, pause);
        }
        // If every contender that only tries gave up, none would run. So it uses its requests' time.
        if BootInstant::after(pause + request_took * 2) >= self.wait.deadline().for_requests() {
            return Err(Error::unavailable(
                "no majority of the Redis servers granted it, or names one holder",
            ));
        }
        self.wait.park_until(BootInstant::after(pause))
    }

    fn on_no_expiry(&mut self, sent: BootInstant) -> Result<(), Error> {
        self.abandon_token();
        if self.no_expiry_since.get_or_insert(sent).elapsed() >= NO_EXPIRY_GRACE {
            return Err(Error::usage(
                "this key has no expiry, so it holds data and is not a lock; \
                 lock another key, such as one that starts with \"lock:\"",
            ));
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
        let QueueEntry { receiver, last_seen } = self.phase.entry()?;
        let (primary, ttl) = (receiver.take_message()?, self.options.ttl());
        // A poll must claim the lock instead if `min_hold` or `max_hold` needs the exact time of the
        // grant, if a lease that counts from `last_seen` would be short, or if the server may not grant
        // alone: the release that made this grant neither waited for replicas nor checked the server.
        let is_enough = !self.options.has_hold_limits()
            && last_seen.elapsed() < ttl / 3
            && primary.grants_alone(ttl);
        is_enough.then_some(*last_seen)
    }

    /// Turns the token into a lease.
    fn enter(&mut self, basis: Basis) -> Option<Arc<Lease>> {
        let entry = self.phase.take_entry()?;
        self.failing_since = None;
        Some(self.client.start_lease(self.key, Origin::Waiter(entry.receiver), self.options, basis))
    }

    /// Moves a sleeper whose time is up to the queue.
    fn wake_if_due(&mut self) -> Result<(), Error> {
        if let Phase::Sleeping { entry, until } = &self.phase
            && until.has_passed()
        {
            let wake = self.client.store().calls().wake(self.key, entry.receiver.token());
            self.sleep_timed_out = self.client.store().run(wake, BootInstant::NEVER)?;
            self.phase.move_to_queue(None);
        }
        Ok(())
    }

    fn abandon_token(&mut self) {
        if let Some(entry) = self.phase.take_entry() {
            self.orphans.add(self.key, entry.receiver.token().clone());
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
        // The refusal has shown which keys the server needs, and is no outage.
        if mem::replace(&mut self.layout, self.client.store().layout()) != self.layout {
            return Ok(());
        }
        let deadline = self.wait.deadline();
        let since = (*self.failing_since.get_or_insert(sent)).max(deadline.started());
        let give_up = deadline.in_outage(since, self.client.store().config().max_outage());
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

pub(super) fn busy_error(by: &KeyValue) -> Error {
    Error::without_key(ErrorKind::Busy, format!("busy: {by}")).with_holder(by.party())
}

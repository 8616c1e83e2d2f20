//! The waits that end without a new lease: for a latch, at a barrier, and to upgrade a read.
//!
//! Each is a [`Waiter`]'s goal, with a script of its own. So it ends as any wait does on a timeout, a
//! cancellation or an outage. Nothing is handed to such a waiter: a message only prompts its next poll.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use super::pauses::Pauses;
use super::refusal;
use super::wait::WaitContext;
use super::waiter::{Goal, Waiter};
use crate::base::{
    Caller, Cancel, Deadline, Error, ErrorKind, Key, LeaseOptions, LockOptions, Mode, none_if_busy,
};
use crate::holds::Hold;
use crate::leases::{ClientShared, EndReason, confirm_lasting};
use crate::protocol::{
    Call, Condition, KeyState, KeyValue, LatchKeep, Met, Refusal, Step, StepReply, Token,
};
use crate::sys::{self, BootInstant};

/// How long a member of a barrier goes on past its `wait` once all have arrived. That is the longest pause
/// between two polls, for a member that gets no message.
const MEMBERS_POLL_WITHIN: Duration = Duration::from_millis(700);
const NAMES_PER_PAGE: usize = 1000;

/// One latch, for one call.
pub(crate) struct LatchCall<'a> {
    client: &'a ClientShared,
    key: Key,
    count: u32,
    keep: LatchKeep,
    deadline: Deadline,
}

impl<'a> LatchCall<'a> {
    pub(crate) fn new(
        client: &'a ClientShared,
        key: &str,
        count: u32,
        keep: LatchKeep,
        deadline: Deadline,
    ) -> Result<Self, Error> {
        client.store.capabilities().require_queue("a latch needs")?;
        let key = Key::new(&client.store.config.prefix, key)?;
        Ok(Self { client, key, count, keep, deadline })
    }

    /// The error is `Busy` if the latch is still closed at the deadline.
    pub(crate) fn wait(&self, cancel: Option<&Cancel>) -> Result<(), Error> {
        wait_for(
            self.client,
            &self.key,
            self.options(),
            self.condition(),
            self.deadline,
            cancel,
            None,
        )
        .map(drop)
    }

    /// Counts `name`, and returns how much was left then. A cancellation does not end it, since a worker that
    /// is shutting down must still be able to report what it has finished.
    pub(crate) fn count_down(&self, name: &str) -> Result<u32, Error> {
        let (store, options) = (&self.client.store, self.options());
        let write = || {
            let call = store.calls().count_down(&self.key, self.count, self.keep, name, options);
            Ok(store.run(call.with_proof(), BootInstant::NEVER)?)
        };
        let (mut deadline, mut pauses) =
            (self.deadline, Pauses::new(&store.config, store.config.is_for_job));
        let mut backoff = options.backoff();
        loop {
            let counted = write().and_then(|(reply, proof)| {
                let left = self.left_after(reply)?;
                confirm_lasting(store, proof, options.backoff(), || Ok(write()?.1)).map(|()| left)
            });
            let Err(error) = &counted else { return counted };
            let next_try = pauses.wait_out(error, &mut deadline).or_else(|| {
                let give_up = deadline.in_outage(deadline.started, store.config.max_outage);
                (error.is_transient() && !give_up.has_passed())
                    .then(|| BootInstant::after(backoff.pause()))
            });
            let Some(next_try) = next_try else { return counted };
            sys::sleep(next_try.remaining());
        }
    }

    fn left_after(&self, reply: StepReply<Met>) -> Result<u32, Error> {
        match reply {
            StepReply::Ended(Met::Done(by))
            | StepReply::Refused(Refusal::Busy { by, .. } | Refusal::Mismatch(by)) => {
                self.left_of(&by)
            }
            _ => Err(refusal::no_expiry()),
        }
    }

    /// How much is left. It changes nothing.
    pub(crate) fn left(&self) -> Result<u32, Error> {
        let store = &self.client.store;
        match store.run(store.calls().status(&self.key, 1), BootInstant::NEVER)?.key_state {
            KeyState::Free => Ok(self.count),
            KeyState::NoExpiry => Err(refusal::no_expiry()),
            KeyState::Expiring { value, .. } => self.left_of(&value),
        }
    }

    /// The names that have counted. Names are only added, so one page may repeat some of the last, but misses none.
    pub(crate) fn names(&self) -> Result<BTreeSet<String>, Error> {
        self.left()?;
        let (store, mut names) = (&self.client.store, BTreeSet::new());
        for first in (0..).step_by(NAMES_PER_PAGE) {
            let call = store.calls().latch_names(&self.key, first..first + NAMES_PER_PAGE);
            let page = store.run(call, BootInstant::NEVER)?;
            let is_last = page.len() < NAMES_PER_PAGE;
            names.extend(page.into_iter().filter(|name| !name.is_empty()));
            if is_last {
                break;
            }
        }
        Ok(names)
    }

    fn left_of(&self, value: &KeyValue) -> Result<u32, Error> {
        match *value {
            KeyValue::Latch { count, left } if count == self.count => Ok(left),
            _ => Err(refusal::mismatch(value, &describe_latch(self.count))),
        }
    }

    fn condition(&self) -> Condition<'static> {
        Condition::LatchOpen { count: self.count, keep: self.keep }
    }

    /// A waiter polls several times in each `ttl`, and each poll keeps the latch for `keep`. So the
    /// `ttl` must not be longer than that.
    fn options(&self) -> LeaseOptions {
        let ttl = self.client.store.config.default_ttl.min(self.keep.closed);
        LockOptions::new().ttl(ttl).for_lease(Mode::Exclusive)
    }
}

/// Waits until every member of a barrier has arrived at `round`. Returns whether `member` leads it.
pub(crate) fn await_round(
    member: &Hold,
    round: u64,
    deadline: Deadline,
    cancel: Option<&Cancel>,
) -> Result<bool, Error> {
    let condition = Condition::RoundComplete { member: member.lease.token(), round, answer: None };
    match none_if_busy(wait_while_held(member, condition, deadline, cancel))? {
        None => {
            let message = "busy: not all parties have come to the barrier in time";
            Err(Error::without_key(ErrorKind::Busy, message))
        }
        Some(Met::Broken) => {
            let message = "the barrier is broken: another member has left it, or has died";
            Err(Error::without_key(ErrorKind::Broken, message))
        }
        Some(met) => Ok(met == Met::Leads),
    }
}

/// Waits until an upgradable `reader` is the only holder, and makes it the writer.
pub(crate) fn upgrade(
    reader: &Hold,
    deadline: Deadline,
    cancel: Option<&Cancel>,
) -> Result<(), Error> {
    match reader.mode() {
        Mode::Exclusive => {}
        Mode::Upgradable => {
            let condition = Condition::Upgraded { reader: reader.lease.token() };
            wait_while_held(reader, condition, deadline, cancel)?;
            reader.lease.record_upgraded();
        }
        mode => {
            return Err(Error::usage(format!(
                "held as {mode}, and only an upgradable read can be upgraded"
            )));
        }
    }
    reader.deadline().map(drop)
}

/// [`wait_for`] a condition that is about `hold`. If that is lost, so is the wait.
fn wait_while_held(
    hold: &Hold,
    condition: Condition,
    deadline: Deadline,
    cancel: Option<&Cancel>,
) -> Result<Met, Error> {
    hold.deadline()?;
    let lease = &hold.lease;
    let options = lease.options.with_mode(Mode::Exclusive);
    let caller = matches!(condition, Condition::Upgraded { .. }).then_some(&hold.caller);
    let result = wait_for(&hold.client, &lease.key, options, condition, deadline, cancel, caller);
    if result == Ok(Met::NotHolder) {
        lease.mark_lost(EndReason::KeyGone);
    }
    hold.deadline().and(result)
}

fn wait_for(
    client: &ClientShared,
    key: &Key,
    options: LeaseOptions,
    condition: Condition,
    deadline: Deadline,
    cancel: Option<&Cancel>,
    caller: Option<&Caller>,
) -> Result<Met, Error> {
    let mut wait = WaitContext::new(client, deadline, cancel, false);
    wait.caller = caller.map(|caller| (caller, options.mode));
    wait.check_cancel()?;
    let mut goal = ConditionGoal { condition, last_latch: None };
    Waiter::new(client, key, options, &mut wait).run(&mut goal)
}

/// That a condition is met, or never can be.
struct ConditionGoal<'a> {
    condition: Condition<'a>,
    /// A latch's id, and how much was left of its count, by the last reply.
    last_latch: Option<(Option<u64>, u32)>,
}

impl Goal for ConditionGoal<'_> {
    type Ending = Met;
    type Output = Met;

    fn new_token(&self, waiter: &Waiter, _: Step) -> Token {
        self.condition.token(&waiter.client.store.tokens, waiter.options)
    }

    fn call(
        &self,
        waiter: &Waiter,
        token: &Token,
        channel: Option<&str>,
        step: Step,
    ) -> Call<StepReply<Met>> {
        let calls = waiter.client.store.calls();
        calls.await_condition(waiter.key, token, waiter.options, channel, step, self.condition)
    }

    /// A round is complete only after a request from each of the other members.
    fn can_try(&self) -> bool {
        !matches!(self.condition, Condition::RoundComplete { .. })
    }

    fn on_reply(&mut self, waiter: &Waiter, _: Step, reply: &StepReply<Met>) -> Result<(), Error> {
        let &StepReply::Refused(Refusal::Busy { ref by, id, .. }) = reply else {
            return Ok(());
        };
        if let Condition::RoundComplete { answer, .. } = &mut self.condition
            && mem::replace(answer, id) != id
        {
            // The others are waiting for this answer, so the next poll follows at once.
            waiter.wait.parker.unpark();
        }
        // Names that have counted a latch down will not come again, so without them the wait might never end.
        // A latch that was made anew has another id, and a replica that lacks a count has more left.
        if let &KeyValue::Latch { left, .. } = by
            && let Some((earlier_id, earlier_left)) = self.last_latch.replace((id, left))
            && (earlier_id != id || earlier_left < left)
        {
            let message =
                "the latch has lost counts, by a forced unlock or by Redis losing its data";
            return Err(Error::without_key(ErrorKind::Broken, message));
        }
        Ok(())
    }

    fn on_timeout(&mut self, waiter: &mut Waiter, by: &KeyValue) -> Result<(), Error> {
        let have_all_arrived =
            matches!(self.condition, Condition::RoundComplete { answer: Some(_), .. });
        let goes_on = have_all_arrived && waiter.go_on_for(MEMBERS_POLL_WITHIN)?;
        if goes_on { Ok(()) } else { Err(refusal::busy(by)) }
    }

    fn finish(&mut self, waiter: &mut Waiter, met: Met, _: BootInstant) -> Result<Met, Error> {
        waiter.outage.since = None;
        // The script has taken the token out, unless its lease was gone.
        if met != Met::NotHolder {
            waiter.forget_token();
        }
        Ok(met)
    }

    fn describe(&self, waiter: &Waiter) -> String {
        match self.condition {
            Condition::LatchOpen { count, .. } => describe_latch(count),
            _ => waiter.options.mode.to_string(),
        }
    }
}

fn describe_latch(count: u32) -> String {
    format!("a latch with a count of {count}")
}

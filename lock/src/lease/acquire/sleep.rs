//! Java's `wait()`: a waiter that starts among the sleepers, and is moved to the queue.

use std::sync::Arc;
use std::time::Duration;

use super::{QueueEntry, SleepState, Waiter};
use crate::clock::BootInstant;
use crate::error::Error;
use crate::lease::release::PendingRelease;
use crate::lease::{EndReason, Lease};
use crate::protocol::{self, is_yes};
use crate::transport::Failure;

impl Waiter<'_, '_> {
    /// Gives up `lease` and gets the lock again after a notification or at `until`. Also tells
    /// whether it was the time that ran out. Any doubt ends as a spurious wake-up.
    pub(crate) fn sleep(
        mut self,
        lease: &Lease,
        until: BootInstant,
    ) -> Result<(Arc<Lease>, bool), Error> {
        lease.end(EndReason::Released).map_err(|reason| reason.error(self.key))?;
        let (receiver, seen) = (self.receiver(self.token()), BootInstant::now());
        let request = protocol::sleep(self.key, &lease.token, &receiver.token, &self.channel());
        let outcome = self.client_shared.transport.call(&request, BootInstant::NEVER);
        let taken = outcome.as_ref().is_ok_and(|reply| !is_yes(reply));
        lease.close(if taken { EndReason::KeyGone } else { EndReason::Released });
        self.place = Some(QueueEntry { receiver, seen, rank: None });
        self.rest = SleepState::Until(until);
        match outcome {
            Ok(_) if taken => return Err(EndReason::KeyGone.error(self.key)),
            Ok(_) => self.pause(true, Duration::MAX)?,
            Err(Failure { error, .. }) => {
                self.orphans.push(PendingRelease::of(lease));
                self.leave();
                self.context.back_off_or_fail(error, seen, Duration::ZERO)?;
            }
        }
        Ok((self.run()?.remove(0), self.rest == SleepState::TimedOut))
    }

    pub(super) fn wake_if_due(&mut self) -> Result<(), Error> {
        if let Some(place) = &self.place
            && matches!(self.rest, SleepState::Until(until) if until.has_passed())
        {
            let reply = self
                .client_shared
                .transport
                .call(&protocol::wake(self.key, &place.receiver.token), BootInstant::NEVER)?;
            self.rest = if is_yes(&reply) { SleepState::TimedOut } else { SleepState::Awake };
        }
        Ok(())
    }
}

//! Java's `wait()`: a waiter that starts among the sleepers, and is moved to the queue.

use std::sync::Arc;
use std::time::Duration;

use super::{Place, Rest, Waiter};
use crate::clock::Moment;
use crate::error::Error;
use crate::lease::release::Stub;
use crate::lease::{Ending, Lease};
use crate::protocol::{self, is_yes};
use crate::wire::Failure;

impl Waiter<'_, '_> {
    /// Gives up `lease` and gets the lock again after a notification or at `until`. Also tells
    /// whether it was the time that ran out. Any doubt ends as a spurious wake-up.
    pub(crate) fn sleep(
        mut self,
        lease: &Lease,
        until: Moment,
    ) -> Result<(Arc<Lease>, bool), Error> {
        lease.end(Ending::Released).map_err(|ending| ending.error(self.key))?;
        let (ticket, seen) = (self.ticket(self.token()), Moment::now());
        let request = protocol::sleep(self.key, &lease.token, &ticket.token, &self.channel());
        let outcome = self.engine.wire.call(&request, Moment::NEVER);
        let taken = outcome.as_ref().is_ok_and(|reply| !is_yes(reply));
        lease.close(if taken { Ending::Taken } else { Ending::Released });
        self.place = Some(Place { ticket, seen, rank: None });
        self.rest = Rest::Until(until);
        match outcome {
            Ok(_) if taken => return Err(Ending::Taken.error(self.key)),
            Ok(_) => self.pause(true, Duration::MAX)?,
            Err(Failure { error, .. }) => {
                self.strays.push(Stub::of(lease));
                self.leave();
                self.patience.endure(error, seen, Duration::ZERO)?;
            }
        }
        Ok((self.persist()?.remove(0), self.rest == Rest::TimedOut))
    }

    pub(super) fn wake_if_due(&mut self) -> Result<(), Error> {
        if let Some(place) = &self.place
            && matches!(self.rest, Rest::Until(until) if until.has_passed())
        {
            let reply = self
                .engine
                .wire
                .call(&protocol::wake(self.key, &place.ticket.token), Moment::NEVER)?;
            self.rest = if is_yes(&reply) { Rest::TimedOut } else { Rest::Awake };
        }
        Ok(())
    }
}

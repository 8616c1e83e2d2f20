//! The short way, for locks that are free and that nobody waits for: one pipeline, and no queue.

use std::sync::Arc;

use super::{Progress, Waiter};
use crate::clock::BootInstant;
use crate::error::Error;
use crate::lease::Lease;
use crate::lease::release::PendingRelease;
use crate::protocol::{self, Key, is_yes};
use crate::transport::{Delivery, Route};

impl Waiter<'_, '_> {
    /// Keeps the keys up to the first that is not free.
    pub(super) fn take(&mut self, keys: &[Key]) -> Result<Progress, Error> {
        let tokens: Vec<_> = keys.iter().map(|_| self.token()).collect();
        let take =
            |(key, token): (_, &Arc<str>)| protocol::take(key, token, self.lease_options.grant());
        let requests: Vec<_> = keys.iter().zip(&tokens).map(take).collect();
        let sent = BootInstant::now();
        let outcomes =
            self.client_shared.transport.send(&requests, &mut Route::Pool, self.deadline());
        let in_time = self.check_in_time(sent);

        let (mut leases, mut stop) = (Vec::new(), None);
        for ((key, token), outcome) in keys.iter().zip(tokens).zip(outcomes) {
            let in_redis =
                outcome.as_ref().map_or_else(|it| it.delivery == Delivery::Unknown, is_yes);
            if outcome.is_err() && in_redis {
                self.expect_late(key, &token);
            }
            if stop.is_none() {
                stop = match outcome {
                    Ok(_) if in_redis => in_time.clone().err().map(Err),
                    Ok(_) => Some(Ok(Progress::Again)),
                    Err(failure) => Some(Err(failure.error)),
                };
            }
            if stop.is_none() {
                leases.push(Lease::begin(
                    self.client_shared,
                    key,
                    token,
                    self.lease_options,
                    sent,
                    false,
                ));
            } else if in_redis || self.client_shared.transport.is_quorum() {
                // Keeping a later key while waiting for an earlier one could deadlock.
                self.orphans.push(PendingRelease::orphan(key, token, self.lease_options));
            }
        }
        stop.filter(|_| leases.is_empty()).unwrap_or(Ok(Progress::Granted(leases)))
    }
}

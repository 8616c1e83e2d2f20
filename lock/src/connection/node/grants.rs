//! Whether one server may grant. `safety` has the rules, and this gives them what they go by.

use std::time::Duration;

use super::Node;
use crate::base::Error;
use crate::config::Config;
use crate::safety::{self, Confirmation, Pause};
use crate::sys::BootInstant;

impl Node {
    pub(crate) fn check_eviction(&self) -> Result<(), Error> {
        self.dialer.server_info().check_eviction(&self.dialer.config, self.address())
    }

    /// Whether the server may grant a lease of `ttl`, to a request that `keeps_records` or not.
    pub(crate) fn check_grant(&self, ttl: Duration, keeps_records: bool) -> Result<(), Error> {
        let (address, server) = (self.address(), self.dialer.server_info());
        let (policy, needs_records) =
            (server.check_eviction(&self.dialer.config, address), server.eviction.needs_records());
        drop(server);
        // A new connection reads the policy at once, which someone may correct at any time.
        policy.inspect_err(|_| self.slots.retire_connections())?;
        if needs_records && !keeps_records {
            return Err(Error::unavailable(format!("Redis at {address} has begun to evict keys")));
        }
        match self.pause(&self.dialer.config, ttl) {
            None => Ok(()),
            Some(Pause::AfterStart(left)) => Err(Error::unavailable(format!(
                "Redis at {address} has just started, and earlier leases may still run; \
                 locks resume in {left:.1?} (see restart_grace)"
            ))),
            Some(Pause::AfterPromotion(left)) => Err(Error::unavailable(format!(
                "Redis at {address} has just been promoted, and leases that it lacks may still run; \
                 locks resume in {left:.1?}"
            ))),
        }
    }

    /// Whether this server may grant a lease of `ttl`, needs no record, and has no replica, not even a
    /// missing one.
    pub(crate) fn grants_alone(&self, ttl: Duration) -> bool {
        self.confirmation() == Confirmation::default() && self.check_grant(ttl, false).is_ok()
    }

    /// Why a client with `config` would be granted no lease of `ttl` yet.
    pub(crate) fn pause(&self, config: &Config, ttl: Duration) -> Option<Pause> {
        let state = self.replicas.state();
        safety::pause(&self.dialer.server_info(), &state, config, ttl, BootInstant::now())
    }
}

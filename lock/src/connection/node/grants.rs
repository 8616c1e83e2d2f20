//! Whether one server may grant. `safety` has the rules, and this gives them what they go by.

use std::ops::Range;
use std::time::Duration;
use std::{io, iter};

use super::Node;
use crate::base::{Error, GrantPause};
use crate::config::Config;
use crate::connection::outcome::Failure;
use crate::connection::pipeline::Pipeline;
use crate::connection::request::Consistency;
use crate::connection::resp::Connection;
use crate::connection::stamp::Probe;
use crate::safety::{self, Confirmation, Pause, Run, Stamp};
use crate::sys::BootInstant;

impl Node {
    pub(crate) fn check_settings(&self) -> Result<(), Error> {
        self.dialer.server_info().check_settings(&self.dialer.config, self.address())
    }

    /// Whether the server may grant a lease of `ttl`, to a request that `keeps_records` or not, if it has `stamp`.
    fn check_grant(
        &self,
        ttl: Duration,
        keeps_records: bool,
        stamp: Option<Stamp>,
    ) -> Result<(), Error> {
        let (address, server) = (self.address(), self.dialer.server_info());
        let (policy, needs_records) =
            (server.check_settings(&self.dialer.config, address), server.eviction.needs_records());
        drop(server);
        // A new connection reads the policy at once, which someone may correct at any time.
        policy.inspect_err(|_| self.slots.retire_connections())?;
        if needs_records && !keeps_records {
            return Err(Error::unavailable(format!("Redis at {address} has begun to evict keys")));
        }
        let (cause, left, for_stamp) = match self.pause_with(stamp, &self.dialer.config, ttl) {
            None => return Ok(()),
            Some(Pause::AfterStart(left)) => ("has just started (see restart_grace)", left, None),
            Some(Pause::AfterPromotion(left)) => ("has just been promoted", left, None),
            Some(Pause::AfterUntimedPromotion) => {
                let message = format!(
                    "Redis at {address} has been promoted, and leases that it lacks may still run; \
                     locks need a majority of the sentinels to name it, or all its replicas to be back"
                );
                let time = BootInstant::now()..BootInstant::NEVER;
                let pause = GrantPause { time, is_for_stamp: false };
                return Err(Error::unavailable(message).with_pause(Some(pause)));
            }
            Some(Pause::ForStamp(time)) => (
                "is new, was flushed or has taken another's place",
                time.end.remaining(),
                Some(time),
            ),
        };
        let pause = GrantPause {
            is_for_stamp: for_stamp.is_some(),
            time: for_stamp.unwrap_or_else(|| BootInstant::now()..BootInstant::after(left)),
        };
        let message = format!(
            "Redis at {address} {cause}, and leases that it lacks may still run; locks resume in {left:.1?}"
        );
        Err(Error::unavailable(message).with_pause(Some(pause)))
    }

    /// Whether this server may grant a lease of `ttl`, needs no record, and has no replica, not even a
    /// missing one.
    pub(crate) fn grants_alone(&self, ttl: Duration) -> bool {
        self.confirmation() == Confirmation::default()
            && self.check_grant(ttl, false, self.dialer.stamp.last()).is_ok()
    }

    /// Why a client with `config` would be granted no lease of `ttl` yet.
    pub(crate) fn pause(&self, config: &Config, ttl: Duration) -> Option<Pause> {
        self.pause_with(self.dialer.stamp.last(), config, ttl)
    }

    /// When the last stamp that was read has kept grants of `ttl` waiting, or will.
    pub(crate) fn stamp_pause(&self, ttl: Duration) -> Option<Range<BootInstant>> {
        let stamp = self.dialer.stamp.last()?;
        safety::stamp_pause(&self.dialer.server_info(), stamp, &self.dialer.config, ttl)
    }

    fn pause_with(&self, stamp: Option<Stamp>, config: &Config, ttl: Duration) -> Option<Pause> {
        let state = self.replicas.state();
        safety::pause(&self.dialer.server_info(), &state, stamp, config, ttl, BootInstant::now())
    }

    /// Fails each grant of `pipeline` that has not failed yet, and that the server may not make if it has `stamp`.
    fn check_grants(
        &self,
        pipeline: &mut Pipeline,
        stamp: Option<Stamp>,
        failure: fn(Error) -> Failure,
    ) {
        for (request, outcome) in iter::zip(pipeline.requests, &mut pipeline.outcomes) {
            if let Consistency::Grant(ttl) = request.consistency
                && outcome.is_ok()
                && let Err(error) = self.check_grant(ttl, request.keeps_records, stamp)
            {
                *outcome = Err(failure(error));
            }
        }
    }

    /// Runs `pipeline` on a `connection` to `run` of the server. A grant is not sent if the server may not
    /// make it, and does not count if the stamp that is read after it says so.
    pub(super) fn run_checked(
        &self,
        pipeline: &mut Pipeline,
        connection: &mut Connection,
        run: Run,
        now: BootInstant,
    ) -> io::Result<()> {
        let stamp = &self.dialer.stamp;
        let script = || stamp.script(self.needs_records());
        let reply = match stamp.probe(pipeline.requests, run, now) {
            None => {
                self.check_grants(pipeline, None, Failure::not_executed);
                return pipeline.run(None, connection).map(drop);
            }
            Some(Probe::Get(known)) => {
                self.check_grants(pipeline, Some(known.stamp), Failure::not_executed);
                let reply = pipeline.run(Some(&known.get), connection)?;
                if reply.is_none_or(|reply| known.is(&reply)) {
                    return Ok(());
                }
                None
            }
            Some(Probe::Script) => {
                self.check_grants(pipeline, None, Failure::not_executed);
                pipeline.run(Some(&script()), connection)?
            }
        };
        // It is written even if every grant was refused, so that its pause runs beside the one that refused them.
        let reply = match reply {
            Some(reply) => reply,
            None => pipeline.ask(&script(), connection)?,
        };
        let mut outcomes = iter::zip(pipeline.requests, &pipeline.outcomes);
        let has_granted = outcomes.any(|(request, outcome)| request.is_grant() && outcome.is_ok());
        self.check_grants(pipeline, stamp.record(reply, run, has_granted), Failure::unknown);
        Ok(())
    }
}

//! One server: which connection carries a request, and whether the server may grant.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use redis::FromRedisValue;

use super::combiner::{self, Combiner, Role};
use super::dialer::Dialer;
use super::pipeline::Batch;
use super::pool::{ConnectionSlot, MAX_CONNECTIONS, Pool};
use super::request::{Consistency, Failure, Outcome, Request, decode};
use crate::clock::{BootInstant, nanos};
use crate::error::Error;

/// A server that answers faster than this is on this host. Sleeping and being woken would then
/// cost as much as the round trip, so a busy connection polls for its reply for up to this long.
const NEARBY: Duration = Duration::from_micros(100);

/// Which connection carries a request.
pub(crate) enum Route<'a> {
    /// A pooled one, shared with other callers.
    Pool,
    /// The same, after `ASKING`, for a slot that is moving in.
    Asking,
    /// A background thread's own, so that it never queues behind callers. The time that it takes
    /// to open is added to the deadline.
    Own(&'a mut ConnectionSlot),
}

pub(crate) struct Node {
    /// Unique in the process.
    pub(crate) id: u64,
    pub(crate) dialer: Arc<Dialer>,
    pool: OnceLock<Pool>,
    combiner: Combiner,
    /// Whether one script call may name keys of several slots. A cluster soon says that it may not.
    pub(super) merges: AtomicBool,
    /// How many replicas must confirm a write. A deposed primary keeps its last number.
    replicas: AtomicU32,
    /// The fastest answer so far in nanoseconds, which load does not inflate.
    round_trip: AtomicU64,
    /// Connections that have not worked since this moment share the fate of one that failed.
    failed_at: AtomicU64,
}

impl Node {
    pub(super) fn new(dialer: Dialer) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(1);
        Self {
            id: IDS.fetch_add(1, Relaxed),
            replicas: AtomicU32::new(dialer.config.replicas.unwrap_or(0)),
            dialer: Arc::new(dialer),
            pool: OnceLock::new(),
            combiner: Combiner::default(),
            merges: AtomicBool::new(true),
            round_trip: AtomicU64::new(u64::MAX),
            failed_at: AtomicU64::new(0),
        }
    }

    pub(crate) fn replicas(&self) -> u32 {
        self.replicas.load(Relaxed)
    }

    pub(super) fn set_replicas(&self, found: u32) {
        self.replicas.store(self.dialer.config.replicas.unwrap_or(found), Relaxed);
    }

    pub(super) fn round_trip(&self) -> Option<Duration> {
        Some(self.round_trip.load(Relaxed)).filter(|&it| it != u64::MAX).map(Duration::from_nanos)
    }

    /// Whether this server's word alone is a grant, with no confirmation to wait for.
    pub(crate) fn grants_alone(&self, ttl: Duration) -> bool {
        self.replicas() == 0 && self.check(Consistency::Grant(ttl)).is_ok()
    }

    pub(super) fn check(&self, consistency: Consistency) -> Result<(), Error> {
        let Consistency::Grant(ttl) = consistency else {
            return Ok(());
        };
        // A new connection looks at the policy again.
        self.dialer.check_eviction().inspect_err(|_| self.retire_connections())?;
        self.dialer.check_grace(ttl)
    }

    pub(super) fn retire_connections(&self) {
        self.failed_at.store(BootInstant::now().0, Relaxed);
    }

    /// Runs one plain command.
    pub(crate) fn ask<T: FromRedisValue>(
        &self,
        words: &[&str],
        by: BootInstant,
    ) -> Result<T, Error> {
        decode(self.send(&[Request::plain(words)], &mut Route::Pool, by).remove(0)?)
    }

    /// One outcome for each request, in order, by `deadline`.
    pub(crate) fn send(
        &self,
        requests: &[Request],
        route: &mut Route,
        deadline: BootInstant,
    ) -> Vec<Outcome> {
        let since = || BootInstant(self.failed_at.load(Relaxed));
        let mut batch =
            Batch { node: self, requests: requests.iter().collect(), asking: false, deadline };
        let pooled = || self.pool.get_or_init(|| Pool::new(&self.dialer)).get(since(), deadline);
        match route {
            Route::Own(slot) => {
                if !slot.is_usable(&self.dialer, since()) {
                    let start = BootInstant::now();
                    **slot = ConnectionSlot::dial(&self.dialer, deadline);
                    batch.deadline = deadline + start.elapsed();
                }
                return self.run(&batch, slot);
            }
            Route::Asking => {
                batch.asking = true;
                return match pooled() {
                    Ok(mut slot) => self.run(&batch, &mut slot),
                    Err(error) => batch.fail(Failure::not_executed(error)),
                };
            }
            Route::Pool => {}
        }
        let caller = self.combiner.arrive(self.max_writers());
        let permit = match caller.join(requests, deadline) {
            Role::Writer(permit) => permit,
            Role::Answered(outcomes) => return outcomes,
            Role::TimedOut(delivery) => {
                let error = self.dialer.timed_out();
                return batch.fail(Failure { error, delivery });
            }
        };
        // Riders are picked up once the connection stands, so that one who gives up during a
        // slow dial is not sent after its own clean-up.
        let slot = pooled();
        let pending = permit.take_pending(deadline);
        batch.requests.extend(pending.iter().flat_map(|call| &call.requests));
        let mut outcomes = match slot {
            Ok(mut slot) => self.run(&batch, &mut slot),
            Err(error) => batch.fail(Failure::not_executed(error)),
        };
        drop(permit);
        combiner::answer(&pending, outcomes.drain(requests.len()..));
        outcomes
    }

    /// Few connections make large pipelines, which cost least. More of them hide a long wire.
    fn max_writers(&self) -> usize {
        let round_trip = self.round_trip().unwrap_or_default();
        (round_trip.div_duration_f32(NEARBY) as usize * 2).clamp(1, MAX_CONNECTIONS)
    }

    fn run(&self, batch: &Batch, slot: &mut ConnectionSlot) -> Vec<Outcome> {
        let (connection, used) = match slot {
            ConnectionSlot::Open { connection, used, .. } if !batch.deadline.has_passed() => {
                (connection, used)
            }
            ConnectionSlot::Failed(error, _) => {
                return batch.fail(Failure::not_executed(error.clone()));
            }
            _ => {
                let error = self.dialer.timed_out();
                return batch.fail(Failure::not_executed(error));
            }
        };
        let start = BootInstant::now();
        let nearby = self.round_trip().is_some_and(|it| it < NEARBY);
        let in_a_loop = start - *used < NEARBY;
        connection.socket().spin_until = if nearby && in_a_loop { start + NEARBY } else { start };
        let outcomes = batch.run(connection);
        let end = BootInstant::now();
        // If its own answers retired the server's connections, it must go with them.
        *used = if self.failed_at.load(Relaxed) > start.0 { start } else { end };
        match outcomes {
            Ok(outcomes) => {
                self.dialer.count_timeouts(-1);
                if outcomes.first().is_some_and(Result::is_ok) {
                    self.round_trip.fetch_min(nanos(end - start), Relaxed);
                }
                outcomes
            }
            Err(cause) => {
                connection.socket().abort();
                *slot = ConnectionSlot::Closed;
                // Connections that time out together count once.
                let earlier = BootInstant(self.failed_at.fetch_max(start.0, Relaxed));
                let is_news = start - earlier > (end - start) / 2;
                self.dialer.count_timeouts((is_news && batch.deadline.has_passed()).into());
                batch.fail(Failure::unknown(self.dialer.broken(&cause)))
            }
        }
    }
}

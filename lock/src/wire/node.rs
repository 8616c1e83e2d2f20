//! Requests to one server: pipelined, under a deadline, and confirmed by its replicas.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, ptr};

use redis::{FromRedisValue, Value, cmd};

use super::dialer::Dialer;
use super::lanes::{Boarding, Lanes};
use super::link::Link;
use super::pool::{Line, MAX_CONNECTIONS, Pool};
use super::request::{Assurance, Failure, Outcome, Request, decode, unavailable};
use crate::clock::{Moment, nanos};
use crate::error::Error;

/// A server that answers faster than this is on this host. Sleeping and being woken would then
/// cost as much as the round trip, so a lone caller polls for the reply for up to this long.
const NEARBY: Duration = Duration::from_micros(100);

/// The longest that a connection waits for replicas, so that a dead one is soon looked into.
const REPLICA_WAIT: Duration = Duration::from_millis(500);

/// Which connection carries a request.
pub(crate) enum Via<'a> {
    /// A pooled one, shared with other callers.
    Pool,
    /// The same, after `ASKING`, for a slot that is moving in.
    Asking,
    /// A background thread's own, so that it never queues behind callers. The time that it takes
    /// to open is added to the deadline.
    Own(&'a mut Line),
}

pub(crate) struct Node {
    /// Unique in the process.
    pub(crate) id: u64,
    pub(crate) dialer: Arc<Dialer>,
    pool: OnceLock<Pool>,
    lanes: Lanes,
    /// How many replicas must confirm a write. A deposed primary keeps its last number.
    replicas: AtomicU32,
    /// The fastest answer so far in nanoseconds, which load does not inflate.
    round_trip: AtomicU64,
    /// Connections from before this moment share the fate of one that failed.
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
            lanes: Lanes::default(),
            round_trip: AtomicU64::new(u64::MAX),
            failed_at: AtomicU64::new(0),
        }
    }

    pub(crate) fn replicas(&self) -> u32 {
        self.replicas.load(Relaxed)
    }

    pub(super) fn set_replicas(&self, found: u32) {
        self.replicas
            .store(self.dialer.config.replicas.unwrap_or(found), Relaxed);
    }

    pub(super) fn round_trip(&self) -> Option<Duration> {
        Some(self.round_trip.load(Relaxed))
            .filter(|&it| it != u64::MAX)
            .map(Duration::from_nanos)
    }

    /// Whether this server's word alone is a grant, with no confirmation to wait for.
    pub(crate) fn grants_alone(&self, ttl: Duration) -> bool {
        self.replicas() == 0 && self.check(Assurance::Grant(ttl)).is_ok()
    }

    fn check(&self, assurance: Assurance) -> Result<(), Error> {
        let Assurance::Grant(ttl) = assurance else {
            return Ok(());
        };
        // A new connection looks at the policy again.
        self.dialer
            .check_eviction()
            .inspect_err(|_| self.retire_connections())?;
        self.dialer.check_grace(ttl)
    }

    fn retire_connections(&self) {
        self.failed_at.store(Moment::now().0, Relaxed);
    }

    /// Runs one plain command.
    pub(crate) fn ask<T: FromRedisValue>(&self, words: &[&str], by: Moment) -> Result<T, Error> {
        decode(
            self.send(&[Request::plain(words)], &mut Via::Pool, by)
                .remove(0)?,
        )
    }

    /// One outcome for each request, in order, by `deadline`.
    pub(crate) fn send(
        &self,
        requests: &[Request],
        via: &mut Via,
        deadline: Moment,
    ) -> Vec<Outcome> {
        let since = Moment(self.failed_at.load(Relaxed));
        let mut batch = Batch {
            requests: requests.iter().collect(),
            asking: false,
            deadline,
        };
        let pooled = || {
            self.pool
                .get_or_init(|| Pool::new(&self.dialer))
                .get(since, deadline)
        };
        match via {
            Via::Own(line) => {
                if !line.is_usable(&self.dialer, since) {
                    let start = Moment::now();
                    **line = Line::dial(&self.dialer, deadline);
                    batch.deadline = deadline + start.elapsed();
                }
                return self.run(&batch, line, false);
            }
            Via::Asking => {
                batch.asking = true;
                return match pooled() {
                    Ok(mut line) => self.run(&batch, &mut line, false),
                    Err(error) => batch.fail(Failure::not_run(error)),
                };
            }
            Via::Pool => {}
        }
        let lane = match self.lanes.board(requests, self.lane_limit(), deadline) {
            Boarding::Drive(lane) => lane,
            Boarding::Answered(outcomes) => return outcomes,
            Boarding::TimedOut(fate) => {
                let error = self.dialer.timed_out();
                return batch.fail(Failure { error, fate });
            }
        };
        // Riders are picked up once the connection stands, so that one who gives up during a
        // slow dial is not sent after its own clean-up.
        let line = pooled();
        let (riders, alone) = lane.pick_up();
        batch
            .requests
            .extend(riders.iter().flat_map(|rider| &rider.requests));
        let mut outcomes = match line {
            Ok(mut line) => self.run(&batch, &mut line, alone),
            Err(error) => batch.fail(Failure::not_run(error)),
        };
        drop(lane);
        let mut theirs = outcomes.split_off(requests.len()).into_iter();
        for rider in &riders {
            rider.answer(theirs.by_ref().take(rider.requests.len()).collect());
        }
        outcomes
    }

    /// Few connections make large pipelines, which cost least. More of them hide a long wire.
    fn lane_limit(&self) -> usize {
        let round_trip = self.round_trip().unwrap_or_default();
        (round_trip.div_duration_f32(NEARBY) as usize * 2).clamp(2, MAX_CONNECTIONS)
    }

    fn run(&self, batch: &Batch, line: &mut Line, alone: bool) -> Vec<Outcome> {
        let (link, used) = match line {
            Line::Open { link, used, .. } if !batch.deadline.has_passed() => (link, used),
            Line::Failed(error, _) => return batch.fail(Failure::not_run(error.clone())),
            _ => {
                let error = self.dialer.timed_out();
                return batch.fail(Failure::not_run(error));
            }
        };
        let start = Moment::now();
        let nearby = self.round_trip().is_some_and(|it| it < NEARBY);
        link.socket().spin_until = if alone && nearby {
            start + NEARBY
        } else {
            start
        };
        let outcomes = self.converse(batch, link);
        *used = Moment::now();
        match outcomes {
            Ok(outcomes) => {
                if outcomes.first().is_some_and(Result::is_ok) {
                    self.round_trip.fetch_min(nanos(*used - start), Relaxed);
                }
                outcomes
            }
            Err(cause) => {
                *line = Line::Closed;
                self.retire_connections();
                batch.fail(Failure::unknown(self.dialer.broken(&cause)))
            }
        }
    }

    fn converse(&self, batch: &Batch, link: &mut Link) -> io::Result<Vec<Outcome>> {
        // Checked on a standing connection, whose greeting has shown any restart.
        let check = |request: &&Request| self.check(request.assurance).map_err(Failure::not_run);
        let mut outcomes: Vec<Outcome> = batch
            .requests
            .iter()
            .map(|it| check(it).map(|()| Value::Nil))
            .collect();
        let admitted = (0..outcomes.len())
            .filter(|&index| outcomes[index].is_ok())
            .collect();
        let unknown_scripts = self.pipeline(batch, admitted, Form::Digest, link, &mut outcomes)?;
        self.pipeline(batch, unknown_scripts, Form::Source, link, &mut outcomes)?;
        Ok(outcomes)
    }

    /// Sends the `chosen` requests in one write. Returns those whose script the server lacks.
    fn pipeline(
        &self,
        batch: &Batch,
        chosen: Vec<usize>,
        form: Form,
        link: &mut Link,
        outcomes: &mut [Outcome],
    ) -> io::Result<Vec<usize>> {
        if chosen.is_empty() {
            return Ok(chosen);
        }
        let mut cached = Vec::new();
        for request in chosen.iter().map(|&index| batch.requests[index]) {
            if batch.asking {
                link.push(&cmd("ASKING"));
            }
            match request.script {
                Some(script)
                    if form == Form::Source && !cached.contains(&ptr::from_ref(script)) =>
                {
                    cached.push(script);
                    link.push(&request.with_source(script));
                }
                _ => link.push(&request.command),
            }
        }
        let needs_replicas = |index: usize| batch.requests[index].assurance != Assurance::None;
        let replicas = if chosen.iter().copied().any(needs_replicas) {
            self.replicas()
        } else {
            0
        };
        if replicas > 0 {
            // WAIT covers only its own connection, and 0 ms would mean for ever.
            let wait = (batch.deadline.remaining() * 3 / 4)
                .min(REPLICA_WAIT)
                .as_millis()
                .max(1);
            link.push(cmd("WAIT").arg(replicas).arg(wait as u64));
        }
        let stride = 1 + usize::from(batch.asking);
        let count = chosen.len() * stride + usize::from(replicas > 0);
        let mut replies = link.exchange(count, batch.deadline)?;
        let doubt = replies
            .pop_if(|_| replicas > 0)
            .and_then(|it| self.doubt(it, replicas));

        let mut unknown_scripts = Vec::new();
        for (index, reply) in chosen
            .into_iter()
            .zip(replies.into_iter().skip(stride - 1).step_by(stride))
        {
            outcomes[index] = match (reply, &doubt) {
                (Value::ServerError(reply), _) => {
                    if reply.code() == "NOSCRIPT" {
                        unknown_scripts.push(index);
                    }
                    if reply
                        .details()
                        .is_some_and(|text| text.contains("read only"))
                    {
                        // The host name may lead to the new primary by now.
                        self.retire_connections();
                    }
                    Err(Failure::from_reply(&reply, &self.dialer.address))
                }
                (_, Some(doubt)) if needs_replicas(index) => Err(Failure::unknown(doubt.clone())),
                (value, _) => Ok(value),
            };
        }
        Ok(unknown_scripts)
    }

    /// Why the reply to `WAIT` confirms nothing.
    fn doubt(&self, reply: Value, needed: u32) -> Option<Error> {
        let address = &self.dialer.address;
        let confirmed = match reply {
            Value::ServerError(reply) => return Some(Failure::from_reply(&reply, address).error),
            reply => decode(reply).unwrap_or(0),
        };
        (confirmed < needed).then(|| {
            self.retire_connections();
            unavailable(format!(
                "only {confirmed} of {needed} replicas confirmed a write to Redis at {address}; \
                 a replica is down, or a failover is under way"
            ))
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Digest,
    Source,
}

struct Batch<'a> {
    requests: Vec<&'a Request>,
    asking: bool,
    deadline: Moment,
}

impl Batch<'_> {
    fn fail(&self, failure: Failure) -> Vec<Outcome> {
        vec![Err(failure); self.requests.len()]
    }
}

//! Requests on one connection: in one write, with their scripts, and confirmed by replicas.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, iter, ptr};

use redis::{ServerError, Value, cmd};

use super::connection::Connection;
use super::node::Node;
use super::request::{Consistency, Delivery, Failure, Outcome, Request, decode, unavailable};
use crate::clock::BootInstant;
use crate::error::Error;

/// The longest that a connection waits for replicas, so that a dead one is soon looked into.
const REPLICA_WAIT: Duration = Duration::from_millis(500);
/// The most requests in one script call, which blocks the server and unpacks a list of that length.
const MOST_MERGED: usize = 500;

pub(super) struct Batch<'a> {
    pub(super) node: &'a Node,
    pub(super) requests: Vec<&'a Request>,
    pub(super) asking: bool,
    pub(super) deadline: BootInstant,
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// Scripts go by their digest, and neighbours that can be merged go as one call.
    First,
    /// What the server turned down in that form goes singly, with its source.
    Second,
}

impl Batch<'_> {
    pub(super) fn fail(&self, failure: Failure) -> Vec<Outcome> {
        vec![Err(failure); self.requests.len()]
    }

    pub(super) fn run(&self, connection: &mut Connection) -> io::Result<Vec<Outcome>> {
        // Checked on a standing connection, whose greeting has shown any restart.
        let check = |request: &&Request| {
            self.node.check(request.consistency).map_err(Failure::not_executed)
        };
        let mut outcomes: Vec<Outcome> =
            self.requests.iter().map(|it| check(it).map(|()| Value::Nil)).collect();
        let mut pending: Vec<_> =
            (0..outcomes.len()).filter(|&index| outcomes[index].is_ok()).collect();
        for pass in [Pass::First, Pass::Second] {
            if !pending.is_empty() {
                pending = self.exchange(&pending, pass, connection, &mut outcomes)?;
            }
        }
        Ok(outcomes)
    }

    /// Sends the `chosen` requests in one write. Returns those that need the second pass.
    fn exchange(
        &self,
        chosen: &[usize],
        pass: Pass,
        connection: &mut Connection,
        outcomes: &mut [Outcome],
    ) -> io::Result<Vec<usize>> {
        let merge = pass == Pass::First && self.node.merges.load(Relaxed);
        let merge =
            |a: &usize, b: &usize| merge && self.requests[*a].merges_with(self.requests[*b]);
        let calls = || chosen.chunk_by(merge).flat_map(|run| run.chunks(MOST_MERGED));
        self.write(calls(), pass, connection);
        let needs_replicas = |index: &usize| self.requests[*index].consistency != Consistency::None;
        let replicas = if chosen.iter().any(needs_replicas) { self.node.replicas() } else { 0 };
        if replicas > 0 {
            // WAIT covers only its own connection, and 0 ms would mean for ever.
            let wait = (self.deadline.remaining() * 3 / 4).min(REPLICA_WAIT);
            connection.push(cmd("WAIT").arg(replicas).arg(wait.as_millis().max(1) as u64));
        }
        let stride = 1 + usize::from(self.asking);
        let mut replies = connection
            .exchange(calls().count() * stride + usize::from(replicas > 0), self.deadline)?;
        let replication_error =
            replies.pop_if(|_| replicas > 0).and_then(|it| self.replication_error(it, replicas));

        let mut again = Vec::new();
        for (call, reply) in calls().zip(replies.into_iter().skip(stride - 1).step_by(stride)) {
            match reply {
                Value::ServerError(reply) => {
                    let failure = self.on_error_reply(&reply);
                    // One key that is forbidden, or elsewhere, must not fail its neighbours.
                    if reply.code() == "NOSCRIPT"
                        || (call.len() > 1 && failure.delivery != Delivery::Unknown)
                    {
                        again.extend(call);
                    }
                    iter::zip(call, iter::repeat(failure))
                        .for_each(|(&index, it)| outcomes[index] = Err(it));
                    continue;
                }
                Value::Array(each) if call.len() > 1 => {
                    iter::zip(call, each).for_each(|(&index, reply)| outcomes[index] = Ok(reply));
                }
                reply => outcomes[call[0]] = Ok(reply),
            }
            if let Some(replication_error) = &replication_error {
                for &index in call.iter().filter(|index| needs_replicas(index)) {
                    outcomes[index] = Err(Failure::unknown(replication_error.clone()));
                }
            }
        }
        Ok(again)
    }

    fn write<'c>(
        &self,
        calls: impl Iterator<Item = &'c [usize]>,
        pass: Pass,
        connection: &mut Connection,
    ) {
        let mut cached = Vec::new();
        for call in calls {
            if self.asking {
                connection.push(&cmd("ASKING"));
            }
            let request = self.requests[call[0]];
            match request.script {
                _ if call.len() > 1 => {
                    connection.push(&Request::merged(call.iter().map(|&it| self.requests[it])))
                }
                Some(script)
                    if pass == Pass::Second && !cached.contains(&ptr::from_ref(script)) =>
                {
                    cached.push(script);
                    connection.push(&request.with_source(script));
                }
                _ => connection.push(&request.command),
            }
        }
    }

    fn on_error_reply(&self, reply: &ServerError) -> Failure {
        if reply.code() == "CROSSSLOT" {
            self.node.merges.store(false, Relaxed);
        } else if reply.details().is_some_and(|text| text.contains("read only")) {
            // The host name may lead to the new primary by now.
            self.node.retire_connections();
        }
        Failure::from_reply(reply, &self.node.dialer.address)
    }

    /// Why the reply to `WAIT` confirms nothing.
    fn replication_error(&self, reply: Value, needed: u32) -> Option<Error> {
        let confirmed = match reply {
            Value::ServerError(reply) => return Some(self.on_error_reply(&reply).error),
            reply => decode(reply).unwrap_or(0),
        };
        (confirmed < needed).then(|| {
            self.node.retire_connections();
            unavailable(format!(
                "only {confirmed} of {needed} replicas confirmed a write to Redis at {}; \
                 a replica is down, or a failover is under way",
                self.node.dialer.address
            ))
        })
    }
}

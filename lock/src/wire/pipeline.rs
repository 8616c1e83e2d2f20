//! Requests on one connection: in one write, with their scripts, and confirmed by replicas.

use std::time::Duration;
use std::{io, ptr};

use redis::{Value, cmd};

use super::link::Link;
use super::node::Node;
use super::request::{Assurance, Failure, Outcome, Request, decode, unavailable};
use crate::clock::Moment;
use crate::error::Error;

/// The longest that a connection waits for replicas, so that a dead one is soon looked into.
const REPLICA_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Digest,
    Source,
}

pub(super) struct Batch<'a> {
    pub(super) requests: Vec<&'a Request>,
    pub(super) asking: bool,
    pub(super) deadline: Moment,
}

impl Batch<'_> {
    pub(super) fn fail(&self, failure: Failure) -> Vec<Outcome> {
        vec![Err(failure); self.requests.len()]
    }
}

impl Node {
    pub(super) fn converse(&self, batch: &Batch, link: &mut Link) -> io::Result<Vec<Outcome>> {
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

//! Independent servers that answer as one, by majority.
//!
//! A reply that is a positive number is a yes, and any other reply is a no.

use std::collections::HashSet;
use std::iter;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use redis::Value;

use super::node::{Node, Route};
use super::request::{Consistency, Failure, Outcome, Request, unavailable};
use super::router::Router;
use crate::clock::BootInstant;
use crate::config::invalid;
use crate::error::Error;
use crate::park::{Parker, spawn};

/// How long the rest get to settle a vote, once a majority has answered and does not agree.
const GRACE_AFTER_MAJORITY: Duration = Duration::from_millis(50);

pub(super) struct Quorum {
    members: Vec<(Arc<Router>, mpsc::Sender<Arc<QuorumCall>>)>,
}

struct QuorumCall {
    requests: Vec<Request>,
    deadline: BootInstant,
    /// From each member that has answered, one outcome for each request.
    votes: Mutex<Vec<Vec<Outcome>>>,
    /// Once the caller has its answer, a ring would only disturb its next request.
    settled: AtomicBool,
    parker: Parker,
}

impl Quorum {
    /// Needs a majority to be up, and refuses any member that is set up wrongly.
    pub(super) fn connect(
        routers: Vec<Arc<Router>>,
        mut deadline: BootInstant,
    ) -> Result<Self, Error> {
        let (report, reports) = mpsc::channel();
        let majority = routers.len() / 2 + 1;
        let mut members = Vec::new();
        for router in routers {
            let (sender, calls) = mpsc::channel();
            members.push((Arc::clone(&router), sender));
            let report = report.clone();
            spawn("lock-quorum", move || {
                let _ = report.send(router.watch().and_then(|()| super::open(&router, deadline)));
                drop(report);
                serve(&router, &calls, majority);
            })?;
        }
        drop(report);
        let (mut up, mut failure) = (0, None);
        while let Ok(report) = reports.recv_timeout(deadline.remaining()) {
            match report {
                Ok(()) => up += 1,
                Err(error) if error.is_transient() => failure = Some(error),
                Err(error) => return Err(error),
            }
            if up == majority {
                deadline = deadline.min(BootInstant::after(GRACE_AFTER_MAJORITY));
            }
        }
        let quorum = Self { members };
        quorum.check_distinct()?;
        if up < majority { Err(quorum.no_majority(failure.as_ref())) } else { Ok(quorum) }
    }

    fn check_distinct(&self) -> Result<(), Error> {
        let mut seen = HashSet::new();
        for node in self.primaries() {
            let (address, run_id) =
                (&node.dialer.address, node.dialer.server_info.lock().run_id.clone());
            if !seen.insert(address.to_string()) || (!run_id.is_empty() && !seen.insert(run_id)) {
                return Err(invalid(format!(
                    "the server at {address} is listed twice; a quorum needs independent servers"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn primaries(&self) -> Vec<Arc<Node>> {
        self.members.iter().flat_map(|(router, _)| router.primaries()).collect()
    }

    fn majority(&self) -> usize {
        self.members.len() / 2 + 1
    }

    fn no_majority(&self, cause: Option<&Error>) -> Error {
        let cause = cause.map_or("the rest are silent or disagree".to_owned(), Error::to_string);
        unavailable(format!("no majority among {} Redis servers: {cause}", self.members.len()))
    }

    pub(super) fn send(&self, requests: &[Request], mut deadline: BootInstant) -> Vec<Outcome> {
        let (votes, parker) = (Mutex::default(), Parker::current_for_replies());
        let call = Arc::new(QuorumCall {
            requests: requests.to_vec(),
            deadline,
            votes,
            settled: AtomicBool::new(false),
            parker,
        });
        for (_, member) in &self.members {
            // A member's thread lives as long as its sender.
            let _ = member.send(Arc::clone(&call));
        }
        loop {
            let votes = call.votes.lock();
            let pending = if deadline.has_passed() { 0 } else { self.members.len() - votes.len() };
            let verdicts = requests.iter().enumerate().map(|(index, request)| {
                self.count(request, votes.iter().map(|vote| &vote[index]), pending)
            });
            if let Some(outcomes) = verdicts.collect() {
                call.settled.store(true, Relaxed);
                return outcomes;
            }
            // A lease that is held has time, and may hang on its most distant member.
            let patient = requests.iter().any(|it| it.consistency == Consistency::Replicated);
            let answered = votes.iter().filter(|it| it.iter().all(Result::is_ok)).count();
            if !patient && answered >= self.majority() {
                deadline = deadline.min(BootInstant::after(GRACE_AFTER_MAJORITY));
            }
            drop(votes);
            call.parker.park_until(deadline);
        }
    }

    /// `None` while the `pending` votes could still matter.
    fn count<'a>(
        &self,
        request: &Request,
        votes: impl Iterator<Item = &'a Outcome>,
        pending: usize,
    ) -> Option<Outcome> {
        let (mut yes, mut highest, mut noes, mut errors) = (0, 0, Vec::new(), Vec::new());
        for vote in votes {
            match vote {
                Ok(Value::Int(number @ 1..)) => (yes, highest) = (yes + 1, highest.max(*number)),
                Ok(no) => noes.push(no),
                Err(failure) => errors.push(&failure.error),
            }
        }
        let (majority, answers) = (self.majority(), yes + noes.len());
        let spare = self.members.len() - majority;
        // A split vote refuses a grant, but proves nothing about a lease that is held.
        let split = pending == 0 && answers >= majority;
        if yes >= majority {
            Some(Ok(Value::Int(highest)))
        } else if noes.len() > spare
            || (split && matches!(request.consistency, Consistency::Grant(_)))
        {
            Some(Ok(noes.iter().find(|no| !is_blank(no)).map_or(noes[0], |no| no).clone()))
        } else if pending > 0 && answers + pending >= majority {
            None
        } else {
            let lasting = errors.iter().filter(|error| !error.is_transient()).nth(spare);
            let error =
                lasting.map_or_else(|| self.no_majority(errors.first().copied()), |&it| it.clone());
            Some(Err(Failure::unknown(error)))
        }
    }
}

/// A member that lacks the lock has nothing to tell, and must not speak for those that have it.
fn is_blank(reply: &Value) -> bool {
    match reply {
        Value::Nil => true,
        Value::BulkString(text) => text.is_empty(),
        Value::Array(fields) => fields.first().is_none_or(is_blank),
        _ => false,
    }
}

/// Sends a member everything that has piled up, in order, so a release never overtakes its grant.
fn serve(router: &Router, calls: &mpsc::Receiver<Arc<QuorumCall>>, majority: usize) {
    while let Ok(first) = calls.recv() {
        let open = |call: &Arc<QuorumCall>| !call.deadline.has_passed();
        let batch: Vec<_> = iter::once(first).chain(calls.try_iter()).filter(open).collect();
        let Some(deadline) = batch.iter().map(|call| call.deadline).max() else {
            continue;
        };
        let requests: Vec<_> = batch.iter().flat_map(|it| it.requests.iter().cloned()).collect();
        let mut outcomes = router.send(&requests, &mut Route::Pool, deadline).into_iter();
        for call in batch {
            let mut votes = call.votes.lock();
            votes.push(outcomes.by_ref().take(call.requests.len()).collect());
            if votes.len() >= majority && !call.settled.load(Relaxed) {
                drop(votes);
                call.parker.unpark();
            }
        }
    }
}

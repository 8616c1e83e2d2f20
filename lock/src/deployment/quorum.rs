//! Independent servers that are all sent the same requests. The protocol counts their votes.
//!
//! Each member has a thread, which sends it the calls in the order in which they were made. So a
//! caller need not wait for a slow member, and on that member a release still never overtakes its
//! grant.

use std::collections::HashSet;
use std::iter;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use redis::Value;

use super::router::Router;
use crate::base::Error;
use crate::connection::{Failure, Node, Outcome, Request, Route, fail_all};
use crate::sys::sync::mpsc;
use crate::sys::{Background, BootInstant, Parker};

/// How much longer the other members are waited for, once a majority has answered.
pub(crate) const GRACE_AFTER_MAJORITY: Duration = Duration::from_millis(50);
/// The least that a member gets for a call that grants nothing. It may have to dial first.
const LEAST_TIME_FOR_RELEASE: Duration = Duration::from_secs(2);

/// How many members a quorum has.
#[derive(Clone, Copy)]
pub(crate) struct QuorumSize(usize);

impl QuorumSize {
    pub(crate) fn new(members: usize) -> Self {
        Self(members)
    }

    pub(crate) fn members(self) -> usize {
        self.0
    }

    pub(crate) fn majority(self) -> usize {
        self.0 / 2 + 1
    }

    /// The most members that a majority can do without.
    pub(crate) fn minority(self) -> usize {
        self.0 - self.majority()
    }

    pub(crate) fn no_majority(self, cause: Option<&Error>) -> Error {
        let cause = cause.map_or("the rest are silent or disagree".to_owned(), Error::to_string);
        Error::unavailable(format!("no majority among {} Redis servers: {cause}", self.0))
    }
}

/// The members of a quorum.
pub(crate) struct Quorum {
    members: Vec<QuorumMember>,
}

/// One server of a quorum. Its thread lives as long as `calls`.
struct QuorumMember {
    router: Arc<Router>,
    calls: mpsc::Sender<MemberTask>,
}

/// What a member's thread is to send.
enum MemberTask {
    Call(Arc<QuorumCall>),
    FollowUp(Arc<FollowUp>),
}

/// Requests for those members that gave one particular reply to a call. Nobody waits for the outcome.
struct FollowUp {
    call: Arc<QuorumCall>,
    reply: Value,
    /// Each with the index of the call's request that it follows.
    requests: Vec<(usize, Request)>,
    deadline: BootInstant,
}

/// One member's outcomes of a call.
pub(crate) struct MemberAnswer {
    member: usize,
    /// That of the server which answered, if one did and has one.
    run_id: Option<String>,
    /// One for each request.
    pub(crate) outcomes: Vec<Outcome>,
}

/// Requests that have gone to every member, and the answers so far.
pub(crate) struct QuorumCall {
    pub(crate) requests: Vec<Request>,
    /// How long each member has for it, from when it was `started`.
    time_allowed: Duration,
    started: BootInstant,
    answers: Mutex<Vec<MemberAnswer>>,
    /// Once the caller has decided, an unpark would only disturb its next request.
    is_decided: AtomicBool,
    caller: Parker,
}

impl Quorum {
    /// Needs a majority to be up, and refuses any member that is set up wrongly.
    pub(super) fn connect(routers: Vec<Arc<Router>>, deadline: BootInstant) -> Result<Self, Error> {
        let size = QuorumSize::new(routers.len());
        let (report, reports) = mpsc::channel();
        let mut members = Vec::new();
        for (member, router) in routers.into_iter().enumerate() {
            let (calls, receiver) = mpsc::channel();
            members.push(QuorumMember { router: Arc::clone(&router), calls });
            let report = report.clone();
            Background::QuorumMember.spawn(move || {
                let opened =
                    router.start_refreshing().and_then(|()| router.make_first_contact(deadline));
                let _ = report.send(opened);
                drop(report);
                serve(member, &router, &receiver, size);
            })?;
        }
        // With every sender gone, the loop below ends as soon as all members have reported.
        drop(report);
        let (mut up, mut failure, mut enough_at) = (0, None, BootInstant::NEVER);
        while let Ok(report) = reports.recv_timeout(enough_at.remaining()) {
            match report {
                Ok(()) => up += 1,
                Err(error) if error.is_transient() => failure = Some(error),
                Err(error) => return Err(error),
            }
            if up == size.majority() {
                enough_at = enough_at.min(BootInstant::after(GRACE_AFTER_MAJORITY));
            }
        }
        let quorum = Self { members };
        quorum.check_distinct()?;
        if up < size.majority() { Err(size.no_majority(failure.as_ref())) } else { Ok(quorum) }
    }

    fn check_distinct(&self) -> Result<(), Error> {
        let (mut addresses, mut run_ids) = (HashSet::new(), HashSet::new());
        for node in self.primaries() {
            if !addresses.insert(node.address().clone())
                || node.server_info().run_id.is_some_and(|id| !run_ids.insert(id))
            {
                return Err(listed_twice(&node));
            }
        }
        Ok(())
    }

    pub(super) fn primaries(&self) -> Vec<Arc<Node>> {
        self.routers().flat_map(Router::primaries).collect()
    }

    pub(super) fn routers(&self) -> impl Iterator<Item = &Router> {
        self.members.iter().map(|member| &*member.router)
    }

    /// How long a majority takes to answer.
    pub(super) fn round_trip(&self) -> Duration {
        let mut times: Vec<_> = self.routers().map(|router| router.round_trip(0)).collect();
        times.sort_unstable();
        times[self.size().majority() - 1]
    }

    pub(crate) fn size(&self) -> QuorumSize {
        QuorumSize::new(self.members.len())
    }

    /// Sends `requests` to every member, and returns at once.
    pub(crate) fn start(&self, requests: Vec<Request>, deadline: BootInstant) -> Arc<QuorumCall> {
        let started = BootInstant::now();
        let call = Arc::new(QuorumCall {
            requests,
            time_allowed: deadline - started,
            started,
            answers: Mutex::default(),
            is_decided: AtomicBool::new(false),
            caller: Parker::current_for_replies(),
        });
        for member in &self.members {
            // It fails only if the member's thread has panicked, and then the member is silent.
            let _ = member.calls.send(MemberTask::Call(Arc::clone(&call)));
        }
        call
    }

    /// Sends each of `requests` to the members whose reply to the request of `call` at its index is
    /// `reply`, or turns out to be. It returns at once.
    pub(crate) fn follow_up(
        &self,
        call: &Arc<QuorumCall>,
        reply: Value,
        requests: Vec<(usize, Request)>,
        deadline: BootInstant,
    ) {
        let follow_up = Arc::new(FollowUp { call: Arc::clone(call), reply, requests, deadline });
        for member in &self.members {
            let _ = member.calls.send(MemberTask::FollowUp(Arc::clone(&follow_up)));
        }
    }
}

impl QuorumCall {
    pub(crate) fn answers(&self) -> MutexGuard<'_, Vec<MemberAnswer>> {
        self.answers.lock()
    }

    /// Blocks until a majority has answered and there may be news, or until `deadline`.
    pub(crate) fn wait(&self, deadline: BootInstant) {
        self.caller.park_until(deadline);
    }

    /// Says that the caller will not [`wait`](Self::wait) again.
    pub(crate) fn decide(&self) {
        self.is_decided.store(true, Relaxed);
    }

    /// Records what `member` has had from `node`, and returns how many members have answered.
    ///
    /// A server has one vote. A member that was slow or down during `connect` can turn out to be another's
    /// server under a second address, and the later of their answers is then a failure.
    fn add_answer(&self, member: usize, node: &Node, mut outcomes: Vec<Outcome>) -> usize {
        let run_id = node.server_info().run_id.filter(|_| outcomes.iter().any(Result::is_ok));
        let mut answers = self.answers();
        if run_id.is_some() && answers.iter().any(|answer| answer.run_id == run_id) {
            outcomes = fail_all(outcomes.len(), Failure::unknown(listed_twice(node)));
        }
        answers.push(MemberAnswer { member, run_id, outcomes });
        answers.len()
    }
}

impl MemberTask {
    /// What may set a token is not sent late. Any other call gets its time from when the member comes to it,
    /// since a release must follow a grant however slow that was.
    fn deadline(&self) -> BootInstant {
        match self {
            Self::Call(call) if call.requests.iter().any(Request::is_grant) => {
                call.started + call.time_allowed
            }
            Self::Call(call) => BootInstant::after(call.time_allowed.max(LEAST_TIME_FOR_RELEASE)),
            Self::FollowUp(follow_up) => follow_up.deadline,
        }
    }

    /// Whether it follows a call that `member` has yet to answer.
    fn is_early(&self, member: usize) -> bool {
        matches!(self, Self::FollowUp(follow_up)
            if !follow_up.call.answers().iter().any(|answer| answer.member == member))
    }

    /// Adds what `member` is to be sent to `requests`, and returns how many that are.
    fn add_requests(&self, member: usize, requests: &mut Vec<Request>) -> usize {
        let before = requests.len();
        match self {
            Self::Call(call) => requests.extend_from_slice(&call.requests),
            Self::FollowUp(follow_up) => {
                if let Some(answer) =
                    follow_up.call.answers().iter().find(|answer| answer.member == member)
                {
                    let is_due = |index: usize| {
                        answer.outcomes[index]
                            .as_ref()
                            .is_ok_and(|answer| answer.value == follow_up.reply)
                    };
                    let due = follow_up.requests.iter().filter(|(index, _)| is_due(*index));
                    requests.extend(due.map(|(_, request)| request.clone()));
                }
            }
        }
        requests.len() - before
    }
}

fn listed_twice(node: &Node) -> Error {
    let address = node.address();
    Error::config(format!(
        "the server at {address} is listed twice; a quorum needs independent servers"
    ))
}

/// A member's thread. It sends all the work that has piled up in one pipeline.
fn serve(member: usize, router: &Router, work: &mpsc::Receiver<MemberTask>, size: QuorumSize) {
    let mut early = Vec::new();
    while let Some(first) = early.pop().or_else(|| work.recv().ok()) {
        let piled_up = early.drain(..).chain([first]).chain(work.try_iter());
        // A follow-up whose call is in this batch goes into the next.
        let batch: Vec<_>;
        (early, batch) = piled_up
            .filter(|work| !work.deadline().has_passed())
            .partition(|work| work.is_early(member));
        let Some(deadline) = batch.iter().map(MemberTask::deadline).max() else {
            early.clear();
            continue;
        };
        let mut requests = Vec::new();
        let counts: Vec<_> =
            batch.iter().map(|work| work.add_requests(member, &mut requests)).collect();
        let mut outcomes = router.send(&requests, Route::Shared, deadline).into_iter();
        let node = router.owner(0);
        for (work, count) in iter::zip(batch, counts) {
            let outcomes = outcomes.by_ref().take(count).collect();
            let MemberTask::Call(call) = work else { continue };
            let answers = call.add_answer(member, &node, outcomes);
            if answers >= size.majority() && !call.is_decided.load(Relaxed) {
                call.caller.unpark();
            }
        }
    }
}

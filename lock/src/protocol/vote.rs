//! Makes one reply of a quorum's many. A positive number is a yes, and any other reply is a no.

use std::sync::Arc;

use redis::Value;

use super::call::Purpose;
use super::calls;
use super::reply::{SPLIT_VOTE, positive};
use super::token::DONE_PREFIX;
use crate::base::Error;
use crate::connection::{Answer, Failure, Outcome, Request};
use crate::deployment::{GRACE_AFTER_MAJORITY, Quorum, QuorumCall, QuorumSize};
use crate::sys::BootInstant;

/// Sends `requests` to every member, and returns as soon as the vote on each is decided.
pub(super) fn send(
    quorum: &Quorum,
    requests: Vec<Request>,
    purposes: &[Purpose],
    mut deadline: BootInstant,
) -> Vec<Outcome> {
    let (size, started, call) =
        (quorum.size(), BootInstant::now(), quorum.start(requests, deadline));
    loop {
        let answers = call.answers();
        let pending = if deadline.has_passed() { 0 } else { size.members() - answers.len() };
        let verdicts = purposes.iter().enumerate().map(|(index, &purpose)| {
            count(size, purpose, answers.iter().map(|answer| &answer.outcomes[index]), pending)
        });
        if let Some(outcomes) = verdicts.collect::<Option<Vec<_>>>() {
            drop(answers);
            call.decide();
            restore_renewed(quorum, &call, purposes, &outcomes, deadline);
            return outcomes;
        }
        let answered =
            answers.iter().filter(|answer| answer.outcomes.iter().all(Result::is_ok)).count();
        if answered >= size.majority() {
            let limits = purposes.iter().map(|&purpose| limit_after_majority(purpose, started));
            deadline = deadline.min(limits.max().unwrap_or(deadline));
        }
        drop(answers);
        call.wait(deadline);
    }
}

/// Until when the other members are waited for, once a majority has answered a call that `started` then.
fn limit_after_majority(purpose: Purpose, started: BootInstant) -> BootInstant {
    match purpose {
        // A held lease can depend on the slowest member's vote, and only that one may have a done mark.
        Purpose::Renewal | Purpose::HeldLease | Purpose::Status | Purpose::RemoveMark => {
            BootInstant::NEVER
        }
        // The lease that a majority has granted is running meanwhile.
        Purpose::GrantUnlessDone(ttl) => started + ttl / 3,
        // These are better tried again soon.
        Purpose::Grant(_) | Purpose::GrantOrHolder(_) | Purpose::Other => {
            BootInstant::after(GRACE_AFTER_MAJORITY.max(started.elapsed()))
        }
    }
}

/// Sets each lease that a majority has renewed on the members that lack it, having missed its grant or
/// restarted. Otherwise members that restart one after another would leave it with no majority.
///
/// Only those that said no get it, and they are a minority. So this cannot bring back a lock that has
/// been released or forced meanwhile.
fn restore_renewed(
    quorum: &Quorum,
    call: &Arc<QuorumCall>,
    purposes: &[Purpose],
    outcomes: &[Outcome],
    deadline: BootInstant,
) {
    let is_renewed = |&index: &usize| {
        purposes[index] == Purpose::Renewal
            && outcomes[index].as_ref().is_ok_and(|answer| positive(&answer.value).is_some())
    };
    let renewed = (0..purposes.len()).filter(is_renewed);
    let restores: Vec<_> =
        renewed.map(|index| (index, calls::restore(&call.requests[index]))).collect();
    if !restores.is_empty() {
        quorum.follow_up(call, Value::Int(0), restores, deadline);
    }
}

/// The verdict on one request, or `None` while the `pending` votes could still change it.
fn count<'a>(
    size: QuorumSize,
    purpose: Purpose,
    votes: impl Iterator<Item = &'a Outcome>,
    pending: usize,
) -> Option<Outcome> {
    let (mut yeses, mut noes, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    for vote in votes {
        match vote {
            Ok(answer) if positive(&answer.value).is_some() => yeses.push(answer),
            Ok(no) => noes.push(no),
            Err(failure) => errors.push(&failure.error),
        }
    }
    // Only a job's holder writes its mark, and a member that had another's token for a moment never gets it.
    // So one mark shows that the job is done, and its lack only when all have answered.
    if let Some(&no) = noes.iter().find(|no| shows_mark(purpose, no)) {
        return Some(Ok(no.clone()));
    }
    let has_majority = yeses.len() >= size.majority();
    let may_miss_mark = match purpose {
        Purpose::GrantUnlessDone(_) => has_majority,
        Purpose::Status => noes.iter().all(|no| found(no).is_none()),
        Purpose::RemoveMark => true,
        _ => false,
    };
    if may_miss_mark && pending > 0 {
        return None;
    }
    if purpose == Purpose::RemoveMark {
        return Some(match yeses.first().or(noes.first()) {
            Some(&answer) if yeses.len() + noes.len() == size.members() => Ok(answer.clone()),
            _ => Err(Failure::unknown(mark_not_removed(errors.first().copied()))),
        });
    }
    if has_majority {
        // The number matters for a fence, which must be above that of any member.
        let highest = yeses.iter().filter_map(|yes| positive(&yes.value)).max().unwrap_or(1);
        let proof = yeses.iter().filter_map(|yes| yes.proof).min_by_key(|proof| proof.end());
        return Some(Ok(Answer { value: Value::Int(highest.cast_signed()), proof }));
    }
    let answered = yeses.len() + noes.len();
    // A split vote refuses a grant. Of a held lease it proves nothing: the silent members may have it.
    let is_split = pending == 0 && answered >= size.majority();
    if let Purpose::GrantOrHolder(_) | Purpose::GrantUnlessDone(_) = purpose {
        // Contenders that each have a minority all give up, so only a majority's holder is one.
        let agreeing =
            |no: &Answer| noes.iter().filter(|other| ground(other) == ground(no)).count();
        if let Some(&no) = noes.iter().find(|no| agreeing(no) >= size.majority()) {
            return Some(Ok(no.clone()));
        }
        if is_split {
            return Some(Ok(split_vote()));
        }
    } else if noes.len() > size.minority() || (is_split && matches!(purpose, Purpose::Grant(_))) {
        // A member that has missed a step has another value, or none, and must not speak for the rest.
        let agreeing = |no: &Answer| noes.iter().filter(|other| found(other) == found(no)).count();
        let commonest = noes.iter().max_by_key(|no| (agreeing(no), found(no).is_some()))?;
        let is_decided = pending == 0 || agreeing(commonest) >= size.majority();
        return is_decided.then(|| Ok((*commonest).clone()));
    }
    if pending > 0 && answered + pending >= size.majority() {
        return None;
    }
    // If so many members fail for good that no majority is left, trying again is no use.
    let error = match errors.iter().filter(|error| !error.is_transient()).nth(size.minority()) {
        Some(&lasting) => lasting.clone(),
        None => {
            // Every call waits out the pause for a stamp, and a majority may have no other.
            let pauses = errors.iter().filter_map(|error| error.pause());
            let pause = pauses.max_by_key(|pause| (pause.is_for_stamp, pause.time.end));
            size.no_majority(errors.first().copied()).with_pause(pause)
        }
    };
    Some(Err(Failure::unknown(error)))
}

fn shows_mark(purpose: Purpose, answer: &Answer) -> bool {
    let value = match purpose {
        Purpose::GrantOrHolder(_) | Purpose::GrantUnlessDone(_) => holder(answer).and_then(text),
        Purpose::Status => found(answer),
        _ => None,
    };
    value.is_some_and(|value| value.starts_with(DONE_PREFIX.as_bytes()))
}

fn mark_not_removed(cause: Option<&Error>) -> Error {
    let cause = cause.map_or("one is silent".to_owned(), Error::to_string);
    Error::unavailable(format!(
        "the done mark may be left on one of the Redis servers, and then still counts: {cause}"
    ))
}

/// The holder that a refusal of `acquire.lua` names.
fn holder(refusal: &Answer) -> Option<&Value> {
    refusal.value.as_sequence()?.get(2)
}

/// What members must agree on for a refusal of `acquire.lua` to be final. Each has seen its own share of a job's
/// failures, so they need not name the same last one.
fn ground(refusal: &Answer) -> Option<&Value> {
    let state = refusal.value.as_sequence()?.first()?;
    if matches!(text(state), Some(b"exhausted" | b"backoff")) {
        Some(state)
    } else {
        holder(refusal)
    }
}

/// A refusal in the form of those of `acquire.lua`.
fn split_vote() -> Answer {
    let text = |text: &str| Value::BulkString(text.into());
    let fields =
        vec![text(SPLIT_VOTE), Value::Int(0), text(""), Value::Int(-1), text(""), text("")];
    Answer { value: Value::Array(fields), proof: None }
}

/// What a script that reads a lock has found there, which starts its reply.
fn found(answer: &Answer) -> Option<&[u8]> {
    text(answer.value.as_sequence().map_or(Some(&answer.value), <[Value]>::first)?)
}

fn text(value: &Value) -> Option<&[u8]> {
    match value {
        Value::BulkString(text) if !text.is_empty() => Some(text),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::base::ErrorKind;

    const GRANT: Purpose = Purpose::Grant(Duration::ZERO);
    const YES: Vote = Ok(Value::Int(1));
    const NO: Vote = Ok(Value::Int(0));

    type Vote = Result<Value, Failure>;

    fn silent() -> Vote {
        Err(Failure::unknown(Error::unavailable("no answer")))
    }

    fn denied() -> Vote {
        Err(Failure::unknown(Error::config("NOPERM")))
    }

    /// Of three members. Those without a vote have yet to answer.
    fn verdict(purpose: Purpose, votes: &[Vote]) -> Option<Result<Value, ErrorKind>> {
        let votes: Vec<_> = votes
            .iter()
            .cloned()
            .map(|vote| vote.map(|value| Answer { value, proof: None }))
            .collect();
        let outcome = count(QuorumSize::new(3), purpose, votes.iter(), 3 - votes.len())?;
        Some(outcome.map(|answer| answer.value).map_err(|failure| failure.error.kind()))
    }

    #[test]
    fn a_majority_decides_at_once_and_a_tie_waits() {
        assert_eq!(verdict(GRANT, &[YES, YES]), Some(Ok(Value::Int(1))));
        assert_eq!(verdict(GRANT, &[NO, NO]), Some(Ok(Value::Int(0))));
        assert_eq!(verdict(GRANT, &[YES, NO]), None);
        assert_eq!(verdict(GRANT, &[YES, silent()]), None);
    }

    #[test]
    fn a_split_vote_refuses_a_grant_and_leaves_a_held_lease_unknown() {
        let split = [YES, NO, silent()];
        assert_eq!(verdict(GRANT, &split), Some(Ok(Value::Int(0))));
        assert_eq!(verdict(Purpose::HeldLease, &split), Some(Err(ErrorKind::Unavailable)));
    }

    #[test]
    fn busy_takes_a_majority_that_names_one_holder() {
        let held_by =
            |name: &str| Value::Array(vec![Value::Nil, Value::Nil, Value::BulkString(name.into())]);
        let [a, b] = ["a", "b"].map(|name| Ok(held_by(name)));
        let verdict = |votes: &[Vote]| verdict(Purpose::GrantOrHolder(Duration::ZERO), votes);
        assert_eq!(verdict(&[a.clone(), b.clone()]), None);
        assert_eq!(verdict(&[a.clone(), b.clone(), b.clone()]), Some(Ok(held_by("b"))));
        assert_eq!(verdict(&[a, b, YES]), Some(Ok(split_vote().value)));
    }

    #[test]
    fn attempts_are_used_up_whichever_failure_each_member_saw_last() {
        let text = |text: &str| Value::BulkString(text.into());
        let votes = ["a", "b"]
            .map(|last| Ok(Value::Array(vec![text("exhausted"), Value::Nil, text(last)])));
        let verdict = verdict(Purpose::GrantUnlessDone(Duration::ZERO), &votes);
        assert_eq!(verdict, Some(Ok(votes[0].clone().unwrap())));
    }

    #[test]
    fn one_done_mark_decides_and_so_every_member_is_heard() {
        let mark = Value::BulkString("rs1 done 7 token".into());
        let done = Value::Array(vec![Value::Nil, Value::Nil, mark]);
        let grant = |votes: &[Vote]| verdict(Purpose::GrantUnlessDone(Duration::ZERO), votes);
        assert_eq!(grant(&[YES, YES]), None);
        assert_eq!(grant(&[YES, YES, Ok(done.clone())]), Some(Ok(done)));
        assert_eq!(grant(&[YES, YES, silent()]), Some(Ok(Value::Int(1))));

        let remove = |votes: &[Vote]| verdict(Purpose::RemoveMark, votes);
        assert_eq!(remove(&[YES, YES]), None);
        assert_eq!(remove(&[NO, YES, NO]), Some(Ok(Value::Int(1))));
        assert_eq!(remove(&[YES, YES, silent()]), Some(Err(ErrorKind::Unavailable)));
    }

    #[test]
    fn the_largest_fence_counts() {
        let fences = [Ok(Value::Int(9)), Ok(Value::Int(4))];
        assert_eq!(verdict(Purpose::HeldLease, &fences), Some(Ok(Value::Int(9))));
    }

    #[test]
    fn a_member_that_found_another_value_or_none_does_not_speak_for_the_rest() {
        let found = |text: &str| Value::Array(vec![Value::BulkString(text.into())]);
        let [none, a, b] = ["", "a", "b"].map(|text| Ok(found(text)));
        let verdict = |votes: &[Vote]| verdict(Purpose::Other, votes);
        assert_eq!(verdict(&[b.clone(), a.clone()]), None);
        assert_eq!(verdict(&[b, a.clone(), a.clone()]), Some(Ok(found("a"))));
        assert_eq!(verdict(&[a, none, silent()]), Some(Ok(found("a"))));
    }

    #[test]
    fn an_error_is_lasting_only_if_it_rules_out_a_majority() {
        assert_eq!(verdict(GRANT, &[denied(), silent()]), Some(Err(ErrorKind::Unavailable)));
        assert_eq!(verdict(GRANT, &[denied(), denied()]), Some(Err(ErrorKind::Config)));
    }
}

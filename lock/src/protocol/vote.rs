//! Makes one reply of a quorum's many. A positive number is a yes, and any other reply is a no.

use redis::Value;

use super::calls::Purpose;
use super::reply::positive;
use crate::sys::clock::BootInstant;
use crate::transport::{Failure, GRACE_AFTER_MAJORITY, Outcome, Quorum, QuorumSize, Request};

/// Sends `requests` to every member, and returns as soon as the vote on each is decided.
pub(super) fn send(
    quorum: &Quorum,
    requests: Vec<Request>,
    purposes: &[Purpose],
    mut deadline: BootInstant,
) -> Vec<Outcome> {
    let (size, call) = (quorum.size(), quorum.start(requests, deadline));
    // A held lease can depend on the slowest member's vote, so that is waited for until the deadline.
    // Anything else is better tried again soon.
    let waits_for_all = purposes.contains(&Purpose::HeldLease);
    loop {
        let answers = call.answers();
        let pending = if deadline.has_passed() { 0 } else { size.members() - answers.len() };
        let verdicts = purposes.iter().enumerate().map(|(index, &purpose)| {
            count(size, purpose, answers.iter().map(|answer| &answer[index]), pending)
        });
        if let Some(outcomes) = verdicts.collect() {
            call.decide();
            return outcomes;
        }
        let answered = answers.iter().filter(|answer| answer.iter().all(Result::is_ok)).count();
        if !waits_for_all && answered >= size.majority() {
            deadline = deadline.min(BootInstant::after(GRACE_AFTER_MAJORITY));
        }
        drop(answers);
        call.wait(deadline);
    }
}

/// The verdict on one request, or `None` while the `pending` votes could still change it.
fn count<'a>(
    size: QuorumSize,
    purpose: Purpose,
    votes: impl Iterator<Item = &'a Outcome>,
    pending: usize,
) -> Option<Outcome> {
    let (mut yeses, mut highest, mut noes, mut errors) = (0, 0, Vec::new(), Vec::new());
    for vote in votes {
        match vote {
            Ok(reply) if let Some(number) = positive(reply) => {
                yeses += 1;
                highest = number.max(highest);
            }
            Ok(no) => noes.push(no),
            Err(failure) => errors.push(failure.error()),
        }
    }
    if yeses >= size.majority() {
        // The number matters for a fence, which must be above that of any member.
        return Some(Ok(Value::Int(highest.cast_signed())));
    }
    let answered = yeses + noes.len();
    // A split vote refuses a grant. Of a held lease it proves nothing: the silent members may have it.
    let is_split = pending == 0 && answered >= size.majority();
    if noes.len() > size.minority() || (is_split && matches!(purpose, Purpose::Grant(_))) {
        let most_telling = noes.iter().find(|no| !is_blank(no)).unwrap_or(&noes[0]);
        return Some(Ok((*most_telling).clone()));
    }
    if pending > 0 && answered + pending >= size.majority() {
        return None;
    }
    // If so many members fail for good that no majority is left, trying again is no use.
    let error = match errors.iter().filter(|error| !error.is_transient()).nth(size.minority()) {
        Some(&lasting) => lasting.clone(),
        None => size.no_majority(errors.first().copied()),
    };
    Some(Err(Failure::unknown(error)))
}

/// A script that reads a lock starts its reply with what it found. A member that lacks the lock
/// found nothing, and must not speak for those that have it.
fn is_blank(reply: &Value) -> bool {
    match reply {
        Value::Nil => true,
        Value::BulkString(text) => text.is_empty(),
        Value::Array(fields) => fields.first().is_none_or(is_blank),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::error::{Error, ErrorKind};

    const GRANT: Purpose = Purpose::Grant(Duration::ZERO);
    const YES: Outcome = Ok(Value::Int(1));
    const NO: Outcome = Ok(Value::Int(0));

    fn silent() -> Outcome {
        Err(Failure::unknown(Error::unavailable("no answer")))
    }

    fn denied() -> Outcome {
        Err(Failure::unknown(Error::config("NOPERM")))
    }

    /// Of three members. Those without a vote have yet to answer.
    fn verdict(purpose: Purpose, votes: &[Outcome]) -> Option<Result<Value, ErrorKind>> {
        let outcome = count(QuorumSize::new(3), purpose, votes.iter(), 3 - votes.len())?;
        Some(outcome.map_err(|failure| failure.error().kind()))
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
    fn the_largest_fence_counts() {
        let fences = [Ok(Value::Int(9)), Ok(Value::Int(4))];
        assert_eq!(verdict(Purpose::HeldLease, &fences), Some(Ok(Value::Int(9))));
    }

    #[test]
    fn a_member_that_found_nothing_does_not_speak_for_the_rest() {
        let found = |text: &str| Value::Array(vec![Value::BulkString(text.into())]);
        assert_eq!(verdict(Purpose::Other, &[Ok(found("")), Ok(found("a"))]), Some(Ok(found("a"))));
    }

    #[test]
    fn an_error_is_lasting_only_if_it_rules_out_a_majority() {
        assert_eq!(verdict(GRANT, &[denied(), silent()]), Some(Err(ErrorKind::Unavailable)));
        assert_eq!(verdict(GRANT, &[denied(), denied()]), Some(Err(ErrorKind::Config)));
    }
}

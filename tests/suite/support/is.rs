//! The kinds of request, to trap or count at a relay.

use kit::Request;

use super::script;

fn runs(request: &Request, source: &str) -> bool {
    script::arguments(request, source).is_some()
}

/// The uncontended script gets a token and a length for each lock. A length of 0 is a release.
fn uncontended_lengths(request: &Request) -> impl Iterator<Item = &String> {
    script::arguments(request, script::UNCONTENDED).unwrap_or_default().iter().skip(1).step_by(2)
}

pub(crate) fn take(request: &Request) -> bool {
    uncontended_lengths(request).any(|length| length != "0")
}

pub(crate) fn join(request: &Request) -> bool {
    runs(request, script::ACQUIRE) && request.has("join")
}

pub(crate) fn poll(request: &Request) -> bool {
    runs(request, script::ACQUIRE) && request.has("poll")
}

pub(crate) fn renewal(request: &Request) -> bool {
    runs(request, script::RENEW)
}

/// A release by any of the three scripts that can do one.
pub(crate) fn release(request: &Request) -> bool {
    uncontended_release(request) || full_release(request) || runs(request, script::RELEASE_ONE_KEY)
}

pub(crate) fn uncontended_release(request: &Request) -> bool {
    uncontended_lengths(request).any(|length| length == "0")
}

pub(crate) fn full_release(request: &Request) -> bool {
    runs(request, script::RELEASE)
}

/// A request for fences that is not part of a take.
pub(crate) fn fence(request: &Request) -> bool {
    runs(request, script::FENCE)
}

/// A write or a read of what a holder waits for.
pub(crate) fn deadlock_check(request: &Request) -> bool {
    runs(request, script::BLOCKED)
}

/// What a sleeper sends when its time is up.
pub(crate) fn wake(request: &Request) -> bool {
    runs(request, script::WAKE)
}

pub(crate) fn mark_done(request: &Request) -> bool {
    runs(request, script::MARK_DONE)
}

/// A count down, or a step of a wait for a latch.
pub(crate) fn latch(request: &Request) -> bool {
    runs(request, script::LATCH)
}

/// A step of a member's wait at a barrier.
pub(crate) fn arrival(request: &Request) -> bool {
    runs(request, script::BARRIER)
}

pub(crate) fn upgrade(request: &Request) -> bool {
    runs(request, script::UPGRADE)
}

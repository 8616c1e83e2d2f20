//! The one way to let go, for leases and for tokens that were never used.

use std::sync::Arc;
use std::time::Duration;

use super::{Ending, Engine, Lease, Terms};
use crate::clock::Moment;
use crate::error::Error;
use crate::protocol::{self, Key, is_yes};
use crate::wire::{Fate, Request, Via};

/// A release is retried while Redis could still have the token, within these bounds.
const RETRY_AT_LEAST: Duration = Duration::from_secs(5);
const RETRY_AT_MOST: Duration = Duration::from_secs(300);

/// A token that is to be taken out of Redis.
pub(super) struct Stub {
    pub(super) key: Key,
    token: Arc<str>,
    /// Where `min_hold` ends.
    keep_until: Moment,
    /// Whether code ran under it.
    entered: bool,
    /// Whether the short script is worth a try.
    unwanted: bool,
    /// Whether an earlier attempt may have worked, so that finding the token gone is no loss.
    resent: bool,
    pub(super) give_up: Moment,
}

impl Stub {
    pub(super) fn stray(key: &Key, token: Arc<str>, terms: Terms) -> Self {
        Self::unclaimed(key.clone(), token, terms.grant().length)
    }

    pub(super) fn unclaimed(key: Key, token: Arc<str>, length: Duration) -> Self {
        let give_up = Moment::after(length.clamp(RETRY_AT_LEAST, RETRY_AT_MOST));
        Self {
            key,
            token,
            keep_until: Moment(0),
            entered: false,
            unwanted: false,
            resent: false,
            give_up,
        }
    }

    pub(super) fn of(lease: &Lease) -> Self {
        let keep_until = lease.terms.min_hold.map_or(Moment(0), |it| lease.granted + it);
        let stray = Self::stray(&lease.key, Arc::clone(&lease.token), lease.terms);
        Self { keep_until, entered: true, unwanted: !lease.contended, ..stray }
    }

    fn request(&self, way: Way) -> Option<Request> {
        let Self { key, token, .. } = self;
        let keep = self.keep_until.remaining();
        match way {
            Way::Full => Some(protocol::release(key, token, keep, self.entered)),
            _ if !keep.is_zero() => None,
            Way::Short => self.unwanted.then(|| protocol::drop_unwanted(key, token)),
            Way::OneKey => self.entered.then(|| protocol::drop_silently(key, token)),
        }
    }
}

/// In the order in which they are tried. Only the full script can tell that a token is gone.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Short,
    Full,
    OneKey,
}

/// Ends `leases`, and waits until Redis has freed them or `deadline` has come. The error is a
/// loss. `entered` is false for leases that are given back before any code ran under them.
pub(crate) fn release(leases: &[Arc<Lease>], entered: bool, deadline: Moment) -> Result<(), Error> {
    let Some(Lease { engine, .. }) = leases.first().map(Arc::as_ref) else {
        return Ok(());
    };
    let (mut stubs, mut loss) = (Vec::with_capacity(leases.len()), None);
    let mut first_end = Moment::NEVER;
    for lease in leases {
        stubs.push(match entered {
            true => Stub::of(lease),
            false => Stub::stray(&lease.key, Arc::clone(&lease.token), lease.terms),
        });
        let end = lease.end(Ending::Released).unwrap_or_else(|ending| {
            lease.close(ending);
            loss.get_or_insert_with(|| ending.error(&lease.key));
            // Redis may still have the token, but is probably out of reach.
            Moment(0)
        });
        first_end = first_end.min(end);
    }
    let deadline = deadline
        .min(Moment::after(engine.wire.config.timeout))
        .min(engine.wire.attempt_deadline(leases[0].key.slot, first_end));
    let mut gone = Vec::new();
    if let Err(error) = attempt(engine, &mut stubs, deadline, &mut gone) {
        tracing::warn!(key = ?stubs[0].key.as_str(), %error, "a release failed, and will be retried");
    }
    for stub in stubs {
        engine.keeper.release_later(engine, stub);
    }
    gone.sort_unstable();
    for lease in leases {
        let taken = gone.binary_search(&lease.token).is_ok();
        lease.close(if taken { Ending::Taken } else { Ending::Released });
        loss = loss.or_else(|| taken.then(|| Ending::Taken.error(&lease.key)));
    }
    loss.map_or(Ok(()), Err)
}

/// Removes from `stubs` those that Redis no longer has. It fails if any is left.
pub(super) fn send(engine: &Engine, stubs: &mut Vec<Stub>, by: Moment) -> Result<(), Error> {
    attempt(engine, stubs, by, &mut Vec::new())
}

/// Also adds to `gone` the tokens that Redis did not have to begin with.
fn attempt(
    engine: &Engine,
    stubs: &mut Vec<Stub>,
    deadline: Moment,
    gone: &mut Vec<Arc<str>>,
) -> Result<(), Error> {
    let mut error = None;
    for way in [Way::Short, Way::Full, Way::OneKey] {
        let mut asked = Vec::with_capacity(stubs.len());
        let requests = stubs.iter().map(|stub| stub.request(way));
        let requests: Vec<_> = requests.inspect(|it| asked.push(it.is_some())).flatten().collect();
        if requests.is_empty() {
            continue;
        }
        let mut outcomes = engine.wire.send(&requests, &mut Via::Pool, deadline).into_iter();
        let mut outcomes = asked.into_iter().map(|asked| asked.then(|| outcomes.next())?);
        stubs.retain_mut(|stub| match outcomes.next().flatten() {
            Some(Ok(reply)) if is_yes(&reply) => false,
            Some(Ok(_)) if way == Way::Full => {
                gone.extend((!stub.resent).then(|| Arc::clone(&stub.token)));
                false
            }
            Some(Err(failure)) => {
                stub.resent |= failure.fate == Fate::Unknown;
                error.get_or_insert(failure.error);
                true
            }
            _ => true,
        });
    }
    error.filter(|_| !stubs.is_empty()).map_or(Ok(()), Err)
}

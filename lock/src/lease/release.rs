//! The one way to let go, for leases and for tokens that were never used.

use std::sync::Arc;
use std::time::Duration;

use super::{ClientShared, EndReason, Lease, LeaseOptions};
use crate::clock::BootInstant;
use crate::error::Error;
use crate::protocol::{self, Key, is_yes};
use crate::transport::{Delivery, Request, Route};

/// A release is retried while Redis could still have the token, within these bounds.
const RETRY_AT_LEAST: Duration = Duration::from_secs(5);
const RETRY_AT_MOST: Duration = Duration::from_secs(300);

/// A token that is to be taken out of Redis.
pub(super) struct PendingRelease {
    pub(super) key: Key,
    token: Arc<str>,
    /// Where `min_hold` ends.
    keep_until: BootInstant,
    /// Whether code ran under it.
    entered: bool,
    /// Whether the short script is worth a try.
    uncontended: bool,
    /// Whether an earlier attempt may have worked, so that finding the token gone is no loss.
    resent: bool,
    pub(super) give_up: BootInstant,
}

impl PendingRelease {
    pub(super) fn orphan(key: &Key, token: Arc<str>, lease_options: LeaseOptions) -> Self {
        Self::unclaimed(key.clone(), token, lease_options.grant().length)
    }

    pub(super) fn unclaimed(key: Key, token: Arc<str>, length: Duration) -> Self {
        let give_up = BootInstant::after(length.clamp(RETRY_AT_LEAST, RETRY_AT_MOST));
        Self {
            key,
            token,
            keep_until: BootInstant(0),
            entered: false,
            uncontended: false,
            resent: false,
            give_up,
        }
    }

    pub(super) fn of(lease: &Lease) -> Self {
        let keep_until =
            lease.lease_options.min_hold.map_or(BootInstant(0), |it| lease.granted + it);
        let orphan = Self::orphan(&lease.key, Arc::clone(&lease.token), lease.lease_options);
        Self { keep_until, entered: true, uncontended: !lease.contended, ..orphan }
    }

    fn request(&self, way: ReleaseScript) -> Option<Request> {
        let Self { key, token, .. } = self;
        let keep = self.keep_until.remaining();
        match way {
            ReleaseScript::Full => Some(protocol::release(key, token, keep, self.entered)),
            _ if !keep.is_zero() => None,
            ReleaseScript::FastPath => {
                self.uncontended.then(|| protocol::release_uncontended(key, token))
            }
            ReleaseScript::SingleKey => {
                self.entered.then(|| protocol::release_single_key(key, token))
            }
        }
    }
}

/// In the order in which they are tried. Only the full script can tell that a token is gone.
#[derive(Clone, Copy, PartialEq)]
enum ReleaseScript {
    FastPath,
    Full,
    SingleKey,
}

/// Ends `leases`, and waits until Redis has freed them or `deadline` has come. The error is a
/// loss. `entered` is false for leases that are given back before any code ran under them.
pub(crate) fn release(
    leases: &[Arc<Lease>],
    entered: bool,
    deadline: BootInstant,
) -> Result<(), Error> {
    let Some(Lease { client_shared, .. }) = leases.first().map(Arc::as_ref) else {
        return Ok(());
    };
    let (mut releases, mut loss) = (Vec::with_capacity(leases.len()), None);
    let mut first_end = BootInstant::NEVER;
    for lease in leases {
        releases.push(match entered {
            true => PendingRelease::of(lease),
            false => {
                PendingRelease::orphan(&lease.key, Arc::clone(&lease.token), lease.lease_options)
            }
        });
        let end = lease.end(EndReason::Released).unwrap_or_else(|reason| {
            lease.close(reason);
            loss.get_or_insert_with(|| reason.error(&lease.key));
            // Redis may still have the token, but is probably out of reach.
            BootInstant(0)
        });
        first_end = first_end.min(end);
    }
    let deadline = deadline
        .min(BootInstant::after(client_shared.transport.config.timeout))
        .min(client_shared.transport.attempt_deadline(leases[0].key.slot, first_end));
    let mut gone = Vec::new();
    if let Err(error) = attempt(client_shared, &mut releases, deadline, &mut gone) {
        tracing::warn!(key = ?releases[0].key.as_str(), %error, "a release failed, and will be retried");
    }
    for pending in releases {
        client_shared.renewer.release_later(client_shared, pending);
    }
    gone.sort_unstable();
    for lease in leases {
        let taken = gone.binary_search(&lease.token).is_ok();
        lease.close(if taken { EndReason::KeyGone } else { EndReason::Released });
        loss = loss.or_else(|| taken.then(|| EndReason::KeyGone.error(&lease.key)));
    }
    loss.map_or(Ok(()), Err)
}

/// Removes from `releases` those that Redis no longer has. It fails if any is left.
pub(super) fn send(
    client_shared: &ClientShared,
    releases: &mut Vec<PendingRelease>,
    by: BootInstant,
) -> Result<(), Error> {
    attempt(client_shared, releases, by, &mut Vec::new())
}

/// Also adds to `gone` the tokens that Redis did not have to begin with.
fn attempt(
    client_shared: &ClientShared,
    releases: &mut Vec<PendingRelease>,
    deadline: BootInstant,
    gone: &mut Vec<Arc<str>>,
) -> Result<(), Error> {
    let mut error = None;
    for way in [ReleaseScript::FastPath, ReleaseScript::Full, ReleaseScript::SingleKey] {
        let mut asked = Vec::with_capacity(releases.len());
        let requests = releases.iter().map(|pending| pending.request(way));
        let requests: Vec<_> = requests.inspect(|it| asked.push(it.is_some())).flatten().collect();
        if requests.is_empty() {
            continue;
        }
        let mut outcomes =
            client_shared.transport.send(&requests, &mut Route::Pool, deadline).into_iter();
        let mut outcomes = asked.into_iter().map(|asked| asked.then(|| outcomes.next())?);
        releases.retain_mut(|pending| match outcomes.next().flatten() {
            Some(Ok(reply)) if is_yes(&reply) => false,
            Some(Ok(_)) if way == ReleaseScript::Full => {
                gone.extend((!pending.resent).then(|| Arc::clone(&pending.token)));
                false
            }
            Some(Err(failure)) => {
                pending.resent |= failure.delivery == Delivery::Unknown;
                error.get_or_insert(failure.error);
                true
            }
            _ => true,
        });
    }
    error.filter(|_| !releases.is_empty()).map_or(Ok(()), Err)
}

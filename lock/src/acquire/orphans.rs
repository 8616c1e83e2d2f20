//! Tokens that Redis may have, and that nobody will enter with.

use std::time::Duration;

use crate::base::{Error, Key, LeaseOptions};
use crate::connection::Route;
use crate::leases::{ClientShared, PendingRelease, PendingReleases};
use crate::protocol::Token;
use crate::sys::BootInstant;

/// When a token whose request got no answer is released a second time.
const SECOND_RELEASE_AFTER: Duration = Duration::from_secs(1);

/// One call's orphaned tokens. Those that are left when it is dropped go to the renewer.
pub(super) struct Orphans<'a> {
    client: &'a ClientShared,
    options: LeaseOptions,
    releases: PendingReleases,
}

impl<'a> Orphans<'a> {
    pub(super) fn new(client: &'a ClientShared, options: LeaseOptions) -> Self {
        Self { client, options, releases: PendingReleases::default() }
    }

    pub(super) fn add(&mut self, key: &Key, token: Token) {
        self.releases.unfinished.push(self.release_of(key, token));
    }

    /// For a token that was refused. It is an orphan only where a minority may have granted it.
    pub(super) fn add_refused(&mut self, key: &Key, token: Token) {
        if self.client.store.capabilities().refusal_may_leave_token() {
            self.add(key, token);
        }
    }

    /// For a token whose request got no answer. That request may still be on its way, and arrive
    /// after the release. So the renewer releases the token once more, later.
    pub(super) fn add_unanswered(&mut self, key: &Key, token: Token) {
        let second = self.release_of(key, token.clone());
        self.client.renewer.release_at(second, BootInstant::after(SECOND_RELEASE_AFTER));
        self.add(key, token);
    }

    /// For the token of a lease that has been closed.
    pub(super) fn add_release(&mut self, release: PendingRelease) {
        self.releases.unfinished.push(release);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.releases.unfinished.is_empty()
    }

    /// Takes the tokens out of Redis. It fails if any is left, and with none it sends nothing.
    pub(super) fn release(&mut self, deadline: BootInstant) -> Result<(), Error> {
        self.releases.send(&self.client.store, Route::Shared, deadline)
    }

    fn release_of(&self, key: &Key, token: Token) -> PendingRelease {
        PendingRelease::unused(key.clone(), token, self.options.ttl)
    }
}

impl Drop for Orphans<'_> {
    fn drop(&mut self) {
        self.client.renewer.take_over(&mut self.releases);
    }
}

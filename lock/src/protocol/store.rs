//! Runs the protocol's calls on a deployment.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::{iter, vec};

use smallvec::SmallVec;

use super::call::Call;
use super::calls::Calls;
use super::capabilities::Capabilities;
use super::eviction::layout::{CurrentLayout, Layout};
use super::reply::Reply;
use super::token::TokenGenerator;
use super::vote;
use crate::base::Error;
use crate::config::Config;
use crate::connection::{DialTime, Failure, Node, NodeId, Outcome, Receipt, Route};
use crate::deployment::Servers;
use crate::safety::Confirmation;
use crate::sys::BootInstant;

/// The least time that one attempt gets, in round trips and on the clock.
const MIN_ATTEMPT_ROUND_TRIPS: u32 = 8;
const MIN_ATTEMPT: Duration = Duration::from_millis(50);

/// The replies to some calls, in order.
type Replies<R> = iter::Map<vec::IntoIter<Outcome>, fn(Outcome) -> Result<R, Failure>>;

/// The Redis deployment that one client's locks are stored in.
pub(crate) struct Store {
    pub(crate) config: Arc<Config>,
    pub(crate) servers: Servers,
    pub(crate) tokens: TokenGenerator,
    pub(super) layout: CurrentLayout,
}

impl Store {
    pub(crate) fn connect(config: Arc<Config>, dial_time: Arc<DialTime>) -> Result<Self, Error> {
        let servers = Servers::connect(&config, dial_time)?;
        let layout = CurrentLayout::new(&config.prefix, &servers);
        Ok(Self { tokens: TokenGenerator::new(&config.label), config, servers, layout })
    }

    #[inline]
    pub(crate) fn calls(&self) -> Calls<'_> {
        Calls::new(&self.layout)
    }

    /// It can change when a call fails, and another try may then work.
    #[inline]
    pub(crate) fn layout(&self) -> Layout {
        self.layout.get()
    }

    /// Makes `attempt` a second time if its failure has changed the layout. A proxy shows only by a
    /// refusal that it has shards.
    pub(crate) fn retry_with_new_layout<T>(
        &self,
        attempt: impl Fn() -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.update_layout();
        let layout = self.layout();
        attempt().or_else(|error| {
            self.update_layout();
            if self.layout() == layout { Err(error) } else { attempt() }
        })
    }

    /// Takes in what the servers have shown of themselves since.
    fn update_layout(&self) {
        self.layout.update(&self.servers);
    }

    #[inline]
    pub(crate) fn capabilities(&self) -> Capabilities {
        match self.servers {
            Servers::Routed(_) => Capabilities::OnePrimary,
            Servers::Quorum(_) => Capabilities::Quorum,
        }
    }

    /// Runs one call. It ends by `deadline`, and within the client's `timeout`.
    pub(crate) fn run<R: Reply>(&self, call: Call<R>, deadline: BootInstant) -> Result<R, Failure> {
        self.run_all([call], Route::Shared, deadline).next().expect("one reply for each call")
    }

    /// Runs `calls` in one pipeline for each server, and gives their replies in order.
    pub(crate) fn run_all<R: Reply>(
        &self,
        calls: impl IntoIterator<Item = Call<R>>,
        route: Route,
        deadline: BootInstant,
    ) -> Replies<R> {
        let calls = calls.into_iter();
        let is_patient = matches!((route, &self.servers), (Route::Reserved(_), Servers::Routed(_)));
        let limit = if is_patient { self.config.patience() } else { self.config.timeout };
        let deadline = deadline.min(BootInstant::after(limit));
        let outcomes = match &self.servers {
            Servers::Routed(router) => {
                let requests: SmallVec<[_; 1]> = calls.map(|call| call.request).collect();
                router.send(&requests, route, deadline)
            }
            Servers::Quorum(quorum) => {
                let parts = calls.map(|call| (call.purpose, call.request));
                let (purposes, requests): (Vec<_>, Vec<_>) = parts.unzip();
                vote::send(quorum, requests, &purposes, deadline)
            }
        };
        if outcomes.iter().any(Result::is_err) {
            self.update_layout();
        }
        outcomes.into_iter().map(|outcome| R::decode(outcome?).map_err(Failure::unknown))
    }

    /// Writes `call`, and does not wait for its reply. `None` if it was not sent, and is to be run instead.
    pub(crate) fn post<R>(&self, call: Call<R>, deadline: BootInstant) -> Option<Receipt> {
        let request = call.request;
        self.servers.owner(request.slot)?.post(&request, deadline)
    }

    /// Whether a call for `slot` that was posted is known to have run. It never blocks.
    pub(crate) fn is_confirmed(&self, slot: u16, receipt: &Receipt) -> bool {
        if !receipt.is_confirmed()
            && let Some(node) = self.servers.owner(slot)
        {
            node.read_receipts();
        }
        receipt.is_confirmed()
    }

    /// For the primary `id`, or for a whole quorum, while locks are held there. Has it watched, and
    /// returns when it last changed in a way that calls for renewing them all.
    pub(crate) fn keep_watch(&self, id: Option<NodeId>) -> BootInstant {
        let last_change = self.servers.keep_watch(id);
        // If that change is a new eviction policy, the renewals that follow must write records.
        self.update_layout();
        last_change
    }

    /// Whether a quorum has a member that grants no lease of `ttl` yet, and so lacks one that is new.
    pub(crate) fn has_pausing_member(&self, ttl: Duration) -> bool {
        let is_pausing = |member: &Arc<Node>| member.pause(&self.config, ttl).is_some();
        matches!(self.servers, Servers::Quorum(_))
            && self.servers.primaries().iter().any(is_pausing)
    }

    /// What writes to `slot` rest on at present.
    pub(crate) fn confirmation(&self, slot: u16) -> Confirmation {
        self.servers.owner(slot).map(|owner| owner.confirmation()).unwrap_or_default()
    }

    /// The latest pause that a stamp has caused for a lease of `ttl` in `slot`. It may be over.
    pub(crate) fn stamp_pause(&self, slot: u16, ttl: Duration) -> Option<Range<BootInstant>> {
        let owners =
            self.servers.owner(slot).map_or_else(|| self.servers.primaries(), |it| vec![it]);
        owners.iter().filter_map(|owner| owner.stamp_pause(ttl)).max_by_key(|pause| pause.end)
    }

    /// Waits until what is known of the replicas of `primary` is as fresh as for a lock on it.
    pub(crate) fn check_replicas(&self, primary: &Node, deadline: BootInstant) {
        if let Servers::Routed(router) = &self.servers {
            router.await_replica_check([primary], deadline);
        }
    }

    /// When to give up on one attempt at a job that must be done by `end`. That is halfway, which
    /// leaves time to try again on a new connection, but not before a distant server could answer.
    pub(crate) fn attempt_deadline(&self, slot: u16, end: BootInstant) -> BootInstant {
        let now = BootInstant::now();
        now + self.shortest_attempt(slot).max((end - now) / 2)
    }

    /// The least time that a request for `slot` must get, with a new connection and a script that the
    /// server has yet to learn.
    pub(crate) fn shortest_attempt(&self, slot: u16) -> Duration {
        MIN_ATTEMPT.max(self.servers.round_trip(slot) * MIN_ATTEMPT_ROUND_TRIPS)
    }
}

//! Follows the primary that the sentinels name.
//!
//! While all is well one sentinel is asked. All are asked when the primary does not answer, when it
//! lacks a replica, and after a promotion, for which their majority says when grants may resume.

use std::sync::Arc;
use std::time::Duration;

use super::examination::{Examination, optional_deadline};
use super::registry::{NodeRegistry, more_useful};
use super::replication_info::ReplicationInfo;
use super::sentinel_view::{SentinelView, Views};
use super::slot_map::{REFRESH_INTERVAL_DEGRADED, SlotMap};
use crate::config::Address;
use crate::error::Error;
use crate::sys::clock::BootInstant;
use crate::transport::node::Node;
use crate::transport::parallel::in_parallel;
use crate::transport::safety::Testimony;

/// One sentinel's word is enough that a promotion is long past, if it has named the primary for this long.
const LONG_PAST: Duration = Duration::from_secs(60);

/// How often one refresh starts over because another sentinel knows of a later primary.
const MAX_ROUNDS: usize = 3;

/// Follows the primary that the sentinels know by one name.
pub(super) struct SentinelSource {
    name: String,
    /// Those in the URL. The first is asked while all is well.
    sentinels: Vec<Address>,
    /// The newest view so far.
    last: Option<SentinelView>,
    /// Since when a majority is known to have named that view's primary.
    majority_since: Option<BootInstant>,
}

impl SentinelSource {
    pub(super) fn new(name: &str, sentinels: &[Address]) -> Self {
        Self {
            name: name.to_owned(),
            sentinels: sentinels.to_vec(),
            last: None,
            majority_since: None,
        }
    }

    pub(super) fn refresh(
        &mut self,
        registry: &mut NodeRegistry,
        deadline: BootInstant,
    ) -> Result<SlotMap, Error> {
        let mut view = match (self.ask_first(registry, deadline), &self.last) {
            (Ok(view), Some(last)) if view.epoch() < last.epoch() => last.clone(),
            (Ok(view), _) => view,
            // The primary can be well without any sentinel, and must still be watched.
            (Err(_), Some(last)) => last.clone(),
            (Err(error), None) => return Err(error),
        };
        for _ in 0..MAX_ROUNDS {
            match self.examine(registry, view, deadline) {
                Ok(map) => return Ok(map),
                Err(newer) => view = *newer,
            }
        }
        Err(Error::unavailable("the sentinels disagree on the primary"))
    }

    /// Brings the standing of the primary in `view` up to date. The error is a view that names another.
    fn examine(
        &mut self,
        registry: &mut NodeRegistry,
        view: SentinelView,
        deadline: BootInstant,
    ) -> Result<SlotMap, Box<SentinelView>> {
        let primary = registry.node(view.primary());
        self.adopt(&view, &primary);
        let info = ReplicationInfo::query(&primary, optional_deadline(&primary, deadline))
            .ok()
            .filter(ReplicationInfo::is_primary);
        let examination = info
            .map(|info| Examination::new(&primary, view.known_replicas(&info.addresses()), &info));

        let is_well =
            examination.as_ref().is_some_and(|examination| !examination.needs_testimony());
        let mut testimony = None;
        if !is_well || self.majority_since.is_none() {
            let views = self.ask_all(registry, &view, deadline);
            if let Some(later) = views.as_ref().and_then(|views| later_view(views, &view)) {
                return Err(Box::new(later.clone()));
            }
            let views = views.filter(|views| views.newest().primary() == view.primary());
            testimony = Some(views.as_ref().map_or(Testimony::Inconclusive, Views::testimony));
            self.time_promotion(&view, views.as_ref(), &primary);
        }
        let interval = match examination {
            Some(examination) => examination.conclude(testimony),
            None => {
                primary
                    .replication()
                    .change(|standing| standing.raise_known(view.known_replicas(&[])));
                REFRESH_INTERVAL_DEGRADED
            }
        };
        let interval = if self.majority_since.is_none() {
            interval.min(REFRESH_INTERVAL_DEGRADED)
        } else {
            interval
        };
        Ok(SlotMap::single(primary, interval))
    }

    /// Makes `view` the newest. If it shows a promotion, grants pause until the sentinels have been asked when.
    fn adopt(&mut self, view: &SentinelView, primary: &Node) {
        let is_same =
            |last: &SentinelView| last.primary() == view.primary() && last.epoch() == view.epoch();
        if !self.last.as_ref().is_some_and(is_same) {
            // This is where the client's locks go from now on.
            primary.replication().record_use(BootInstant::now());
            let is_settled = view.epoch() == 0 || view.named_since().elapsed() >= LONG_PAST;
            self.majority_since = is_settled.then_some(view.named_since() - LONG_PAST);
            let pause_end = self.majority_since.unwrap_or(BootInstant::NEVER) + view.trust();
            primary.replication().change(|standing| standing.pause_grants_until(pause_end));
        }
        self.last = Some(view.clone());
    }

    /// Sets the end of the pause after the promotion of `primary`, from `views` that name it.
    fn time_promotion(&mut self, view: &SentinelView, views: Option<&Views>, primary: &Node) {
        if self.majority_since.is_some() {
            return;
        }
        self.majority_since = views.and_then(Views::majority_since);
        // With no majority within reach there can be no excuse, so a grant needs the old primary to
        // follow the new one. Then the sentinels that do answer are enough.
        let since =
            self.majority_since.or(views.map_or(Some(view.named_since()), Views::unanimous_since));
        let since = since.unwrap_or_else(BootInstant::now);
        if since.elapsed() >= LONG_PAST {
            self.majority_since = Some(since);
        }
        primary.replication().change(|standing| standing.pause_grants_until(since + view.trust()));
    }

    /// The view of the first sentinel in the URL that answers. That one is asked first from now on.
    fn ask_first(
        &mut self,
        registry: &mut NodeRegistry,
        deadline: BootInstant,
    ) -> Result<SentinelView, Error> {
        let mut failure = None;
        for candidates in (1..=self.sentinels.len()).rev() {
            let sentinel = registry.sentinel(&self.sentinels[0]);
            let mut deadline = registry.deadline_for_one_of(candidates, deadline);
            if self.last.is_some() {
                // A silent sentinel must not hold up the watch over the primary.
                deadline = optional_deadline(&sentinel, deadline);
            }
            match SentinelView::ask(&sentinel, &self.name, deadline) {
                Ok(view) => return Ok(view),
                Err(error) => failure = Some(more_useful(failure, error)),
            }
            self.sentinels.rotate_left(1);
        }
        Err(failure.expect("a URL has at least one address"))
    }

    /// Asks the sentinels in the URL, and if that names fewer than there are, their peers too.
    fn ask_all(
        &self,
        registry: &mut NodeRegistry,
        view: &SentinelView,
        deadline: BootInstant,
    ) -> Option<Views> {
        let mut addresses = self.sentinels.clone();
        if addresses.len() <= view.peers().len() {
            addresses
                .extend(view.peers().iter().filter(|peer| !self.sentinels.contains(peer)).cloned());
        }
        let sentinels: Vec<Arc<Node>> =
            addresses.iter().map(|address| registry.sentinel(address)).collect();
        let jobs = sentinels.into_iter().map(|sentinel| {
            let (name, deadline) = (self.name.clone(), optional_deadline(&sentinel, deadline));
            move || SentinelView::ask(&sentinel, &name, deadline)
        });
        Views::new(in_parallel(jobs, deadline).into_iter().flatten().flatten().collect())
    }
}

/// The newest of `views`, if its primary replaces that of `current`. Epochs only rise, unless the
/// sentinels are set up anew. So an older one takes a majority.
fn later_view<'a>(views: &'a Views, current: &SentinelView) -> Option<&'a SentinelView> {
    let newest = views.newest();
    let is_later = newest.epoch() > current.epoch() || views.majority_since().is_some();
    (is_later && newest.primary() != current.primary()).then_some(newest)
}

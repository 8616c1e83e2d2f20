//! Follows the primary that the sentinels name.
//!
//! While all is well one sentinel is asked. All are asked when the primary does not answer, when it
//! lacks a replica, and after a promotion, for which their majority says when grants may resume. An
//! `epoch_note` then tells new clients.

mod epoch_note;
mod view;

use std::sync::Arc;
use std::time::Duration;

use self::epoch_note::EpochNote;
use self::view::{SentinelCount, SentinelView, Views};
use super::parallel::in_parallel;
use super::registry::{NodeRegistry, more_useful};
use super::replica_check::{ReplicaCheck, primary_deadline, source_deadline};
use super::replication_info::ReplicationInfo;
use super::slot_map::{REFRESH_INTERVAL_DEGRADED, SlotMap};
use crate::base::Error;
use crate::config::Address;
use crate::connection::Node;
use crate::safety::{MAX_TRUST, PrimaryStatus};
use crate::sys::BootInstant;

/// How often one refresh starts over because another sentinel knows of a later primary.
const MAX_ROUNDS: usize = 3;

/// Follows the primary that the sentinels know by one name.
pub(super) struct SentinelSource {
    name: String,
    /// Those in the URL. The first is asked while all is well.
    sentinels: Vec<Address>,
    /// The newest view so far.
    last: Option<SentinelView>,
    count: SentinelCount,
    promotion: Promotion,
}

/// What is known of when the newest view's primary was promoted.
#[derive(Clone, Copy, PartialEq)]
enum Promotion {
    /// It is not known when the proofs for an earlier primary end.
    Untimed,
    /// They end by this instant, and so does the pause.
    Timed(BootInstant),
    /// The pause is set, and there is no note to write.
    Settled,
}

/// What has come of asking about one view's primary.
enum Round<'a> {
    Answers(Answers<'a>),
    /// Another sentinel names a primary that has replaced this one.
    LaterView(SentinelView),
}

/// What the primary and the sentinels have said in one round.
struct Answers<'a> {
    /// `None` if the primary is silent, or says that it is a replica.
    check: Option<ReplicaCheck<'a>>,
    /// `None` if there is none to write, or no way to.
    note: Option<EpochNote<'a>>,
    /// The replicas that it lists, and how many could be promoted.
    attached: Vec<Address>,
    known: u32,
    /// Whether all of those follow it, and so no earlier primary is left.
    has_all_replicas: bool,
    /// Those of all the sentinels that answered, if they were asked and the newest names this primary.
    views: Option<Views>,
    /// What follows from those. `None` if they were not asked.
    status: Option<PrimaryStatus>,
}

impl SentinelSource {
    pub(super) fn new(name: &str, sentinels: &[Address]) -> Self {
        Self {
            name: name.to_owned(),
            sentinels: sentinels.to_vec(),
            last: None,
            count: SentinelCount::InUrl(sentinels.len()),
            promotion: Promotion::Untimed,
        }
    }

    pub(super) fn refresh(
        &mut self,
        registry: &mut NodeRegistry,
        deadline: BootInstant,
    ) -> Result<SlotMap, Error> {
        let mut view = self.newest_view(registry, deadline)?;
        for _ in 0..MAX_ROUNDS {
            let primary = registry.node(&view.primary);
            self.adopt(&view, &primary);
            match self.ask(registry, &view, &primary, deadline) {
                Round::LaterView(later) => view = later,
                Round::Answers(answers) => {
                    let interval = self.conclude(&view, &primary, answers, deadline);
                    return Ok(SlotMap::single(primary, interval));
                }
            }
        }
        Err(Error::unavailable("the sentinels disagree on the primary"))
    }

    /// The next refresh then needs a sentinel's answer, as the first does.
    pub(super) fn forget_view(&mut self) {
        self.last = None;
    }

    /// One sentinel's view, unless an earlier refresh has seen a later one.
    fn newest_view(
        &mut self,
        registry: &mut NodeRegistry,
        deadline: BootInstant,
    ) -> Result<SentinelView, Error> {
        match (self.ask_first(registry, deadline), &self.last) {
            (Ok(view), Some(last)) if view.epoch < last.epoch => Ok(last.clone()),
            // The primary can be well without any sentinel, and must still be watched.
            (Err(_), Some(last)) => Ok(last.clone()),
            (answer, _) => answer,
        }
    }

    /// Asks the `primary` of `view` for its replicas, and after that all the sentinels, unless all is well.
    fn ask<'a>(
        &mut self,
        registry: &mut NodeRegistry,
        view: &SentinelView,
        primary: &'a Node,
        deadline: BootInstant,
    ) -> Round<'a> {
        let info = ReplicationInfo::query(primary, primary_deadline(primary, deadline));
        let info = info.ok().filter(ReplicationInfo::is_primary);
        let attached = info.as_ref().map(ReplicationInfo::addresses).unwrap_or_default();
        let known = self.count_replicas(view, primary, &attached);
        let has_all_replicas =
            view.has_switched && info.as_ref().is_some_and(|info| info.attached() >= known);
        let note = info.as_ref().filter(|_| self.promotion != Promotion::Settled);
        let note = note.and_then(|info| EpochNote::new(primary, view.epoch, info));
        if let Some(end) = note.as_ref().and_then(|it| it.read(primary_deadline(primary, deadline)))
        {
            self.promotion = Promotion::Settled;
            primary.replicas.change(|state| state.pause_grants_until(end));
        }
        let check = info.map(|info| ReplicaCheck::new(primary, known, &info));
        let is_well = check.as_ref().is_some_and(|check| !check.needs_proof());
        let mut answers =
            Answers { check, note, attached, known, has_all_replicas, views: None, status: None };
        if is_well && self.promotion != Promotion::Untimed {
            return Round::Answers(answers);
        }

        let views = self.ask_all(registry, view, deadline);
        if let Some(later) = views.as_ref().and_then(|views| views.later_than(view)) {
            return Round::LaterView(later.clone());
        }
        answers.views = views.filter(|views| views.newest().primary == view.primary);
        answers.status = Some(match &answers.views {
            Some(views) => views.status(|chosen| is_replica(&registry.node(chosen), deadline)),
            None => PrimaryStatus::Unknown,
        });
        Round::Answers(answers)
    }

    /// Brings the replica state of `primary` up to date. Returns how soon to look again.
    fn conclude(
        &mut self,
        view: &SentinelView,
        primary: &Node,
        answers: Answers,
        deadline: BootInstant,
    ) -> Duration {
        let Answers { check, note, attached, known, has_all_replicas, views, status } = answers;
        if self.promotion == Promotion::Untimed {
            self.time_promotion(view, views.as_ref(), has_all_replicas, primary);
        }
        let Some(mut check) = check else {
            primary.replicas.change(|state| state.raise_known(known));
            return REFRESH_INTERVAL_DEGRADED;
        };
        // A majority's word shows that a sentinel or a replica has been removed.
        if let (Some(PrimaryStatus::Proven(_)), Some(views)) = (status, &views) {
            self.count = SentinelCount::Seen(views.sentinels());
            check.recount(views.known_replicas(&attached));
        }
        let interval = check.conclude(status);
        match (self.promotion, note) {
            (Promotion::Untimed, _) => return interval.min(REFRESH_INTERVAL_DEGRADED),
            (Promotion::Timed(end), Some(note)) => {
                note.write(end, primary_deadline(primary, deadline));
                self.promotion = Promotion::Settled;
            }
            _ => {}
        }
        interval
    }

    /// How many replicas could be promoted, by one sentinel's `view`. It may have been reset, on the
    /// wrong side of a partition, so its word alone never lowers the number.
    fn count_replicas(&self, view: &SentinelView, primary: &Node, attached: &[Address]) -> u32 {
        let known = view.known_replicas(attached).max(primary.replicas.state().known);
        if view.sentinels() < self.count.get() {
            // It has forgotten its peers, and so perhaps a replica.
            return known.max(attached.len() as u32 + 1);
        }
        known
    }

    /// Makes `view` the newest. If it shows a promotion, grants pause until it is known when that was.
    fn adopt(&mut self, view: &SentinelView, primary: &Node) {
        let is_same =
            |last: &SentinelView| last.primary == view.primary && last.epoch == view.epoch;
        if !self.last.as_ref().is_some_and(is_same) {
            // This is where the client's locks go from now on.
            primary.replicas.record_use(BootInstant::now());
            let (promotion, pause_end) = match view.epoch {
                0 => (Promotion::Settled, BootInstant::BOOT),
                _ => (Promotion::Untimed, BootInstant::NEVER),
            };
            self.promotion = promotion;
            primary.replicas.change(|state| state.pause_grants_until(pause_end));
        }
        if view.sentinels() >= self.count.get() {
            self.count = SentinelCount::Seen(view.sentinels());
        }
        self.last = Some(view.clone());
    }

    /// Sets the end of the pause after the promotion of `primary`, from `views` that name it.
    fn time_promotion(
        &mut self,
        view: &SentinelView,
        views: Option<&Views>,
        has_all_replicas: bool,
        primary: &Node,
    ) {
        let timed = |end| (Promotion::Timed(end), end);
        let (promotion, end) = match views.and_then(Views::end_of_earlier_proofs) {
            Some(end) => timed(end),
            // A client that sets `replicas` needs no proof, and must work without a majority. It goes by the
            // sentinels that answer, which is too little to tell others.
            None if primary.dialer.config.replicas.is_some() => {
                let since = views.map_or(Some(view.named_since), Views::unanimous_since);
                let end = since.map_or(BootInstant::NEVER, |since| since + MAX_TRUST);
                (if end.has_passed() { Promotion::Settled } else { Promotion::Untimed }, end)
            }
            // A majority that is out of reach may have vouched for the old primary until that became a replica.
            None if has_all_replicas => timed(BootInstant::after(MAX_TRUST)),
            None => (Promotion::Untimed, BootInstant::NEVER),
        };
        self.promotion = promotion;
        primary.replicas.change(|state| state.pause_grants_until(end));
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
                deadline = source_deadline(&sentinel, deadline);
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
        if addresses.len() < view.sentinels() {
            addresses
                .extend(view.peers.iter().filter(|peer| !self.sentinels.contains(peer)).cloned());
        }
        let sentinels: Vec<Arc<Node>> =
            addresses.iter().map(|address| registry.sentinel(address)).collect();
        let jobs = sentinels.into_iter().map(|sentinel| {
            let (name, deadline) = (self.name.clone(), source_deadline(&sentinel, deadline));
            move || SentinelView::ask(&sentinel, &name, deadline)
        });
        Views::new(
            in_parallel(jobs, deadline).into_iter().flatten().flatten().collect(),
            self.count,
        )
    }
}

fn is_replica(node: &Node, deadline: BootInstant) -> bool {
    ReplicationInfo::query(node, source_deadline(node, deadline))
        .is_ok_and(|info| !info.is_primary())
}

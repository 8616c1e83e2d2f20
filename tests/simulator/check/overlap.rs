//! No grant comes while an earlier lease is trusted, but in the cases that `docs/safety.md` lists under
//! "What no client can prevent". Each of those counts only for as long as that page says it can last.

use std::time::Duration;

use super::Finding;
use crate::history::{DataLoss, History, Hold, Overlap, Promoter, Promotion};
use crate::setup::{Deployment, Setup};
use crate::world::{TICK, World};

/// The manual's T, and its pause after a restart.
const PAUSE: Duration = Duration::from_secs(10);

/// The rows of the manual's table, in its order. The model has no user that is denied `INFO`, no replica
/// that changes its shard, and has not brought about an election on stale failure reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exemption {
    ForcedOutOfStep,
    NewClientOnOutOfStepReplica,
    NameLagsForHolder,
    NameMovesToUnrelatedServer,
    SentinelReset,
    CutOffFromRestart,
    LongLoad,
    CutOffFromEmptyReplica,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum KnownFault {
    /// Behind a plain URL a replica that is in step is promoted, and the old primary is left up. A client
    /// that has just started, and whose name still leads there, is granted the lock on it.
    NewClientOnOldPrimary,
    /// Behind a plain URL a client that has not seen a promotion makes no pause after it, while an earlier
    /// holder goes on renewing on the old primary.
    NoPauseBehindPlainUrl,
    /// The holder trusts a proof by one sentinel's `down-after-milliseconds`, and a rival pauses by
    /// another's, which is shorter.
    UnequalSentinels,
}

/// One overlap, with the facts around it.
struct Case<'a> {
    setup: &'a Setup,
    history: &'a History,
    earlier: &'a Hold,
    later: &'a Hold,
    until: Duration,
}

pub(super) fn judge(world: &World, overlap: &Overlap) -> Finding {
    let (setup, history) = (&world.setup, &world.history);
    let [earlier, later] = [overlap.earlier, overlap.later].map(|hold| &history.holds[hold]);
    let case = Case { setup, history, earlier, later, until: overlap.until };
    let mut losses = history.data_losses.iter().filter(|loss| loss.at < later.granted);
    let mut promotions = history.promotions.iter().filter(|promotion| promotion.at < later.granted);
    losses
        .find_map(|loss| case.after_loss(loss))
        .map(Finding::Exempt)
        .or_else(|| promotions.find_map(|promotion| case.after_promotion(promotion)))
        .or_else(|| case.after_name_move().map(Finding::Exempt))
        .unwrap_or(Finding::Overlap)
}

impl Case<'_> {
    fn after_loss(&self, loss: &DataLoss) -> Option<Exemption> {
        let is_quorum = self.setup.deployment == Deployment::Quorum;
        let is_promoted = |it: &Promotion| it.to == loss.server && it.at > loss.at;
        if loss.at < self.earlier.granted || !self.is_told_within(self.earlier, 3.0) {
            return None;
        }
        let is_cut_off = self.earlier.cut_off.iter().any(|&at| at > loss.at);
        let was_cut_off = is_cut_off && self.setup.ttl > PAUSE;
        if self.history.promotions.iter().any(is_promoted) && loss.server != self.earlier.granted_on
        {
            return was_cut_off.then_some(Exemption::CutOffFromEmptyReplica);
        }
        if was_cut_off {
            return Some(Exemption::CutOffFromRestart);
        }
        let is_granted_there = is_quorum || self.later.granted_on == loss.server;
        let starts_at_end_of_load = self.later.process_started + TICK > loss.serves_from;
        (is_granted_there
            && loss.serves_from + TICK * 10 > loss.at + PAUSE
            && starts_at_end_of_load)
            .then_some(Exemption::LongLoad)
    }

    fn after_promotion(&self, promotion: &Promotion) -> Option<Finding> {
        // Either may have been granted first.
        let (old, new) =
            match [self.earlier, self.later].map(|hold| hold.granted_on == promotion.to) {
                [false, true] => (self.earlier, self.later),
                [true, false] => (self.later, self.earlier),
                _ => (self.earlier, self.later),
            };
        let is_new_client = |hold: &Hold| hold.process_started > promotion.at;
        let ends_within = |time| self.until < promotion.at + time;
        let exemption = match promotion.by {
            Promoter::Operator if is_new_client(old) && promotion.was_in_step() => {
                return Some(Finding::Known(KnownFault::NewClientOnOldPrimary));
            }
            Promoter::Operator if promotion.was_in_step() || self.history.promotions.len() > 1 => {
                return Some(Finding::Known(KnownFault::NoPauseBehindPlainUrl));
            }
            _ if promotion.was_in_step() => return None,
            Promoter::Force if self.until < self.demoted(promotion).saturating_add(PAUSE) => {
                Exemption::ForcedOutOfStep
            }
            Promoter::Operator if self.name_moved(old) > self.name_moved(new) => {
                Exemption::NameLagsForHolder
            }
            Promoter::Operator if is_new_client(new) && self.is_told_within(old, 8.0) => {
                Exemption::NewClientOnOutOfStepReplica
            }
            Promoter::Sentinels | Promoter::SentinelFailover => {
                let [least, most] =
                    [Ord::min, Ord::max].map(|pick| self.setup.down_after.into_iter().reduce(pick));
                if !self.history.sentinel_resets.is_empty() {
                    Exemption::SentinelReset
                } else if least != most && ends_within(PAUSE + TICK * 20) {
                    return Some(Finding::Known(KnownFault::UnequalSentinels));
                } else {
                    return None;
                }
            }
            _ => return None,
        };
        Some(Finding::Exempt(exemption))
    }

    fn after_name_move(&self) -> Option<Exemption> {
        let is_apart = self.earlier.granted_on != self.later.granted_on;
        (self.setup.replicas == 0 && self.setup.deployment == Deployment::Plain && is_apart)
            .then_some(Exemption::NameMovesToUnrelatedServer)
    }

    /// When the old primary heard of `promotion`, and stepped down.
    fn demoted(&self, promotion: &Promotion) -> Duration {
        let mut demotions = self.history.demotions.iter();
        let found = demotions.find(|(at, server)| *server == promotion.from && *at >= promotion.at);
        found.map_or(Duration::MAX, |(at, _)| *at)
    }

    /// When the name first moved for the host of `hold`.
    fn name_moved(&self, hold: &Hold) -> Duration {
        let mut moves = self.history.name_moves.iter();
        moves.find(|it| it.host == hold.host).map_or(Duration::MAX, |it| it.at)
    }

    /// Whether the overlap was over that soon, leaving out the time in which `hold` was cut off.
    fn is_told_within(&self, hold: &Hold, seconds: f64) -> bool {
        let during = self.later.granted..=self.until;
        let cut_off = hold.cut_off.iter().filter(|at| during.contains(at)).count();
        self.until - self.later.granted <= TICK * cut_off as u32 + Duration::from_secs_f64(seconds)
    }
}

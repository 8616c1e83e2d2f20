//! What is promised of jobs, latches and barriers.

use std::collections::BTreeSet;

use super::Finding;
use crate::batch::Kind;
use crate::history::{BatchEvent, BatchStep, History};
use crate::setup::{CLIENT_HOSTS, Deployment};
use crate::world::World;

/// Why the guarantees allow that a confirmed write is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Forgetting {
    LostData,
    FailoverBehindPlainUrl,
    SecondFault,
}

pub(super) fn judge(world: &World, index: usize) -> Option<Finding> {
    let (history, event) = (&world.history, &world.history.batch[index]);
    let earlier = || history.batch[..index].iter().filter(|it| it.period == event.period);
    let hosts_that = |did: &dyn Fn(&BatchEvent) -> bool| {
        BTreeSet::from_iter(earlier().filter(|it| did(it)).map(|it| it.host))
    };
    let is_forgotten = match (event.kind, &event.step) {
        (kind, BatchStep::Passed) => {
            let needed = if kind == Kind::Once { 1 } else { CLIENT_HOSTS };
            let arrived = hosts_that(&|it| it.step == BatchStep::Arrived);
            return (arrived.len() < needed).then_some(Finding::PassedEarly);
        }
        (_, BatchStep::Failed(_)) => {
            return (history.faults == 0).then_some(Finding::NeedlessFailure);
        }
        (Kind::MinHold, BatchStep::Ran) => earlier().any(|it| it.step == BatchStep::Ran),
        (Kind::Once, BatchStep::Ran) => earlier().any(|it| it.step == BatchStep::Confirmed),
        (_, &BatchStep::Counted { asked, left }) => {
            let mut counted =
                hosts_that(&|it| matches!(it.step, BatchStep::Counted { .. }) && it.at < asked);
            counted.insert(event.host);
            counted.len() + left as usize > CLIENT_HOSTS
        }
        _ => false,
    };
    is_forgotten.then(|| excuse(world, event).map_or(Finding::Forgotten, Finding::ExemptForgetting))
}

fn excuse(World { history, setup, .. }: &World, event: &BatchEvent) -> Option<Forgetting> {
    // On a quorum, one member that has the mark is enough.
    let is_spared = setup.deployment == Deployment::Quorum && event.kind == Kind::Once;
    if has_primary_lost_data(history, setup.deployment) && !is_spared {
        Some(Forgetting::LostData)
    } else if setup.deployment == Deployment::Plain
        && !(history.name_moves.is_empty() && history.promotions.is_empty())
    {
        Some(Forgetting::FailoverBehindPlainUrl)
    } else {
        (history.has_dead_replica && !history.promotions.is_empty())
            .then_some(Forgetting::SecondFault)
    }
}

/// Whether a primary has come back without its data, before a replica had taken its place.
fn has_primary_lost_data(history: &History, deployment: Deployment) -> bool {
    history.data_losses.iter().any(|loss| {
        let is_replaced = history.promotions.iter().any(|promotion| promotion.at < loss.at);
        deployment == Deployment::Quorum || (loss.server == 0 && !is_replaced)
    })
}

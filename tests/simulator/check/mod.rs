//! Holds a history to the guarantees. It goes by what the servers and the callers did, and by the
//! manual's words, and never by what the library has decided.

mod batch;
mod loss;
mod overlap;
mod trust;

use std::fmt;

use self::batch::Forgetting;
use self::overlap::Exemption;
use crate::callers;
use crate::runtime;
use crate::setup::{CLIENT_HOSTS, Deployment};
use crate::world::{Health, Host, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Finding {
    /// An overlap of a kind that the manual admits.
    Exempt(Exemption),
    /// A loss that promise 11 admits.
    LossUnderQuickDetection,
    /// A `min_hold`, a done mark or a count that is gone, in a case that the manual admits.
    ExemptForgetting(Forgetting),
    Overlap,
    Forgotten,
    PassedEarly,
    NeedlessFailure,
    NeedlessLoss,
    Overtrusted,
    ThreadsLeft,
}

impl Finding {
    pub(crate) fn is_failure(&self) -> bool {
        !matches!(self, Self::Exempt(_) | Self::LossUnderQuickDetection | Self::ExemptForgetting(_))
    }
}

/// Notes, at one tick, what the checks need to know of the holds.
pub(crate) fn observe(world: &mut World) {
    loss::observe_quorum(world);
    let (now, held) = (runtime::now(), callers::held());
    let mut servers = world.hosts();
    servers.retain(|host| !matches!(host, Host::Client(_)));
    for client in 0..CLIENT_HOSTS {
        if servers.iter().any(|&it| !world.can_talk(Host::Client(client), it)) {
            world.history.missed_sources[client].push(now);
        }
    }
    let is_primary =
        |&id: &usize| world.follows(id).is_none() && world.health(Host::Server(id)) != Health::Down;
    if (0..=world.setup.replicas).filter(is_primary).count() > 1 {
        world.history.two_primaries.push(now);
    }
    for &index in &held {
        let client = Host::Client(world.history.holds[index].host);
        let named = world.named_server(world.history.holds[index].host);
        let is_cut_off = !world.can_talk(client, client)
            || servers.iter().any(|&it| world.is_cut(client, it))
            || (world.setup.deployment == Deployment::Plain && !world.is_serving(named));
        let is_outage = loss::is_outage(world, &world.history.holds[index]);
        let hold = &mut world.history.holds[index];
        hold.cut_off.extend((is_cut_off || is_outage).then_some(now));
        hold.outages.extend(is_outage.then_some(now));
        trust::observe(world, index);
    }
    for overlap in &mut world.history.overlaps {
        if held.contains(&overlap.earlier) && held.contains(&overlap.later) {
            overlap.until = now;
        }
    }
}

pub(crate) fn findings(world: &World, threads_left: usize) -> Vec<Finding> {
    let history = &world.history;
    let mut findings: Vec<_> =
        history.overlaps.iter().map(|it| overlap::judge(world, it)).collect();
    findings.extend(history.holds.iter().filter_map(|hold| loss::judge(world, hold)));
    findings
        .extend(history.holds.iter().filter(|it| it.was_overtrusted).map(|_| Finding::Overtrusted));
    findings.extend((0..history.batch.len()).filter_map(|index| batch::judge(world, index)));
    findings.extend((threads_left > 0).then_some(Finding::ThreadsLeft));
    findings
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exempt(exemption) => write!(f, "exempt overlap: {exemption:?}"),
            Self::LossUnderQuickDetection => f.write_str("exempt loss: QuickDetection"),
            Self::ExemptForgetting(cause) => {
                write!(f, "exempt second run or lost count: {cause:?}")
            }
            Self::Forgotten => f.write_str("FAILED: a job ran again, or a count was lost"),
            Self::PassedEarly => f.write_str("FAILED: done or open too early"),
            Self::NeedlessFailure => f.write_str("FAILED: a call failed for a dead replica"),
            Self::Overlap => f.write_str("FAILED: two holders"),
            Self::NeedlessLoss => f.write_str("FAILED: a loss without a cause"),
            Self::Overtrusted => f.write_str("FAILED: trusted in full without a replica"),
            Self::ThreadsLeft => f.write_str("FAILED: threads outlived their client"),
        }
    }
}

//! No lock is lost without a cause: promises 5 and 11.

use std::time::Duration;

use super::Finding;
use super::overlap::GRANT_TAKES;
use crate::history::{DataLoss, Hold, Promoter, Promotion};
use crate::runtime;
use crate::setup::{CLIENT_HOSTS, Deployment, SENTINELS};
use crate::world::{Host, TICK, World};

/// How long a lock is trusted at most while a replica is missing, under any settings in a history.
const SHORTEST_TRUST: Duration = Duration::from_secs(3);
/// Where a failure is detected, or a lease ends, sooner than this, promise 11 needs every source to answer.
const QUICK_DETECTION: Duration = Duration::from_secs(5);

fn serves(world: &World, client: usize, server: usize) -> bool {
    world.can_talk(Host::Client(client), Host::Server(server)) && world.is_serving(server)
}

pub(super) fn observe_quorum(world: &mut World) {
    if world.setup.deployment != Deployment::Quorum {
        return;
    }
    for client in 0..CLIENT_HOSTS {
        for member in 0..world.setup.servers() {
            // A member that is flushed lacks the lock, as one does that was silent.
            let was_flushed = |it: &DataLoss| it.server == member && runtime::now() - it.at <= TICK;
            if !serves(world, client, member) || world.history.data_losses.iter().any(was_flushed) {
                world.history.last_silent[client][member] = runtime::now();
            }
        }
    }
}

/// Whether the guarantees allow that no renewal of `hold` gets through now.
pub(super) fn is_outage(world: &World, hold: &Hold) -> bool {
    let (client, setup) = (Host::Client(hold.host), &world.setup);
    if setup.deployment == Deployment::Quorum {
        // A member that any client could not reach may lack the lock, or have an earlier token in its place.
        let is_silent = |client: usize, member: usize, within: Duration| {
            runtime::now() - world.history.last_silent[client][member] < within
        };
        let was_away = |&member: &usize| {
            (0..CLIENT_HOSTS)
                .any(|client| is_silent(client, member, setup.ttl * 2 + SHORTEST_TRUST))
        };
        let mut members = 0..setup.servers();
        return members.clone().filter(was_away).count() > 1
            && members.any(|member| is_silent(hold.host, member, TICK));
    }
    let primary = world.history.promotions.last().map_or(0, |promotion| promotion.to);
    // One that hears from a sentinel that was reset takes a replica to be missing.
    let is_replica_missing = !world.history.sentinel_resets.is_empty()
        || (0..=setup.replicas).any(|it| it != primary && !world.is_in_step(it));
    // Promise 11: the client must then reach a majority that hears from the primary.
    let vouches =
        |host| world.can_talk(client, host) && world.can_talk(host, Host::Server(primary));
    let has_sources = match setup.deployment {
        Deployment::Sentinel => {
            (0..SENTINELS).map(Host::Sentinel).filter(|&host| vouches(host)).count() >= 2
                && !world.is_any_sentinel_failing_over()
        }
        Deployment::Cluster => (setup.replicas + 1..setup.servers())
            .any(|id| world.is_serving(id) && vouches(Host::Server(id))),
        Deployment::Plain | Deployment::Quorum => true,
    };
    !serves(world, hold.host, primary) || (is_replica_missing && !has_sources)
}

/// That is routine work, which costs no lock.
fn is_only_a_planned_failover(world: &World) -> bool {
    let is_planned = |promotion: &Promotion| {
        matches!(promotion.by, Promoter::SentinelFailover | Promoter::ClusterFailover)
    };
    world.history.faults == 1 && world.history.promotions.iter().any(is_planned)
}

/// `None` if the hold was not lost, or was lost for a cause.
pub(super) fn judge(world: &World, hold: &Hold) -> Option<Finding> {
    let ((lost, _), history, setup) = (hold.loss.as_ref()?, &world.history, &world.setup);
    if is_only_a_planned_failover(world) && setup.ttl > SHORTEST_TRUST {
        return Some(Finding::NeedlessLoss);
    }
    // After any of these the lock may be gone, or on a server that its holder has yet to find.
    let moved =
        history.promotions.iter().map(|it| it.at).chain(history.name_moves.iter().map(|it| it.at));
    let may_have_had_it =
        |server| server == hold.granted_on || setup.deployment == Deployment::Quorum;
    let grant_takes = if setup.replicas > 0 { GRANT_TAKES } else { TICK };
    let wiped = history
        .data_losses
        .iter()
        .filter(|it| may_have_had_it(it.server) && it.at + grant_takes > hold.granted);
    if moved.chain(wiped.map(|it| it.at)).any(|at| at < *lost) {
        return None;
    }
    let trusted = if setup.replicas > 0 { setup.ttl.min(SHORTEST_TRUST) } else { setup.ttl };
    if TICK * (hold.outages.len() as u32) >= trusted.min(*lost - hold.granted) / 3 {
        return None;
    }
    let detection = match setup.deployment {
        Deployment::Sentinel => setup.down_after.into_iter().min()?,
        Deployment::Cluster => setup.node_timeout,
        Deployment::Plain | Deployment::Quorum => Duration::MAX,
    };
    let is_quick = setup.replicas > 0 && detection.min(setup.ttl) < QUICK_DETECTION;
    let is_admitted = is_quick && history.has_missed_a_source(hold, *lost);
    Some(if is_admitted { Finding::LossUnderQuickDetection } else { Finding::NeedlessLoss })
}

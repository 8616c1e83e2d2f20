//! Brings about a history's faults. They come in a burst, since most overlaps take several at once.

use std::time::Duration;

use crate::history::{NameMove, Promoter};
use crate::runtime;
use crate::setup::{CLIENT_HOSTS, Deployment, SENTINELS, Variant};
use crate::world::{self, ClusterFailover, Health, Host, Restart, World};
use crate::{batch, callers};

/// How long a history goes on after its last fault has begun.
const AFTERMATH: Duration = Duration::from_secs(22);
const FOR_GOOD: Duration = Duration::from_secs(1000);

#[derive(Clone, Copy)]
enum Fault {
    /// Any two hosts.
    CutLink,
    CutReplica,
    /// The holder, from some of the servers and sentinels.
    CutHolder,
    /// The primary alone, from some of the other servers and sentinels.
    CutPrimary,
    /// All hosts, into two sides.
    Partition,
    Freeze,
    Crash,
    Flush,
    KillCaller,
    FailOver,
    ResetSentinel,
}

/// Each as often as it is to be chosen.
const FAULTS: [Fault; 17] = {
    use Fault::*;
    [
        CutLink,
        CutLink,
        CutReplica,
        CutReplica,
        CutHolder,
        CutHolder,
        Partition,
        Partition,
        Freeze,
        Crash,
        Crash,
        Flush,
        KillCaller,
        FailOver,
        FailOver,
        FailOver,
        ResetSentinel,
    ]
};

/// Schedules the faults, and returns how long the history is to be.
pub(crate) fn start(world: &mut World) -> Duration {
    match world.setup.variant {
        Variant::SlowLoad => return start_slow_load(world),
        Variant::LaggingHolder => return start_lagging_holder(world),
        Variant::LoneSentinel => return start_lone_sentinel(world),
        Variant::Batch => return start_one_fault(world),
        _ => {}
    }
    // Most rules matter only to a holder that lacks a replica, and cannot hear what happens to its
    // primary. Left to chance, those three would seldom come together.
    let is_worst_case = world.rng.u8(..3) == 0;
    let chance = if is_worst_case { 0.7 } else { 0.2 };
    world::after(callers::FIRST_USE, move |world| add_old_faults(world, chance));
    world::after(world.random_time(0.0, 6.0), World::save);
    let mut delay = world.setup.variant.idle_time() + world.random_time(2.0, 8.0);
    if is_worst_case {
        delay += world.random_time(0.0, 4.0);
        let fault = [Fault::FailOver, Fault::FailOver, Fault::Crash, Fault::Partition]
            [world.rng.usize(..4)];
        world::after(delay, move |world| inflict(world, fault));
        let about_then = delay + world.random_time(0.0, 1.0) - Duration::from_millis(700);
        world::after(about_then, |world| inflict(world, Fault::CutHolder));
    }
    let more = if is_worst_case { 0..=2 } else { 1..=4 };
    for _ in 0..world.rng.usize(more) {
        delay += world.random_time(0.0, 1.0).mul_f64([1.0, 4.0, 8.0][world.rng.usize(..3)]);
        let fault = FAULTS[world.rng.usize(..FAULTS.len())];
        world::after(delay, move |world| inflict(world, fault));
    }
    delay + AFTERMATH
}

fn start_slow_load(world: &mut World) -> Duration {
    let (crash, loading) = (world.random_time(2.0, 8.0), world.random_time(8.0, 15.0));
    world::after(crash, move |world| {
        world.history.faults += 1;
        world.history.note(format!("server0 restarts, and loads for {loading:.1?}"));
        world.set_health(Host::Server(0), Health::Down);
        world.restart(0, Restart::Snapshot(loading));
    });
    crash + AFTERMATH
}

fn start_lagging_holder(world: &mut World) -> Duration {
    let delay = world.random_time(3.0, 8.0);
    world::after(delay, |world| {
        let (holder, replica) = (holder(world), any_replica(world, 0));
        let Some(replica) = replica else { return };
        world.history.faults += 1;
        world.promote(replica, Promoter::Operator);
        (0..CLIENT_HOSTS).filter(|host| *host != holder).for_each(|it| lead(world, it, replica));
    });
    delay + AFTERMATH
}

fn start_lone_sentinel(world: &mut World) -> Duration {
    let failover = world.random_time(3.0, 8.0);
    world::after(failover, |world| {
        let holder = holder(world);
        let (with_primary, apart): (Vec<_>, Vec<_>) =
            world.hosts().into_iter().partition(|host| match *host {
                Host::Client(id) => id == holder,
                Host::Server(id) => id == 0,
                Host::Sentinel(id) => id != 0,
            });
        cut(world, &with_primary, &apart, FOR_GOOD);
        world.history.faults += 1;
        world.history.note("SENTINEL FAILOVER on sentinel0".to_owned());
        world.force_sentinel_failover(0);
    });
    let repair = failover + world.random_time(0.0, 25.0);
    world::after(repair, |world| {
        let new = latest_primary(world);
        for id in (0..world.setup.servers()).filter(|id| *id != new) {
            world.mend_all(Host::Server(id), Host::Server(new));
            world.follow(id, new);
        }
    });
    repair + AFTERMATH
}

fn start_one_fault(world: &mut World) -> Duration {
    if world.setup.replicas > 0 && world.rng.u8(..5) == 0 {
        world.history.note("server1 is dead".to_owned());
        world.history.has_dead_replica = true;
        world.set_health(Host::Server(1), Health::Down);
        if world.rng.bool() {
            return AFTERMATH;
        }
    }
    use Fault::*;
    let faults = [
        CutLink, CutReplica, CutPrimary, CutPrimary, Partition, Partition, Freeze, Crash, FailOver,
    ];
    let (fault, delay) = (faults[world.rng.usize(..faults.len())], world.random_time(3.0, 10.0));
    world::after(delay, move |world| inflict(world, fault));
    keep_restarting_callers(world);
    // Stock sentinels take 30 s to miss the primary.
    delay + AFTERMATH + Duration::from_secs(30)
}

fn keep_restarting_callers(world: &mut World) {
    world::after(world.random_time(0.0, 4.0), |world| {
        world.history.faults += 1;
        let host = world.rng.usize(..CLIENT_HOSTS);
        batch::restart(world, host);
        keep_restarting_callers(world);
    });
}

/// What was already wrong before the history, and stays so: a firewall, or a replica that has fallen behind.
fn add_old_faults(world: &mut World, chance: f64) {
    if world.setup.replicas > 0 && world.rng.f64() < chance {
        cut(world, &[Host::Server(1)], &[Host::Server(0)], FOR_GOOD);
        // Behind a plain URL nobody would then know of it, and it would be no replica.
        if world.setup.deployment != Deployment::Plain && world.rng.bool() {
            world.drop_replica(0, 1);
        }
    }
    // The last sentinel or server is in another zone, which not every client reaches.
    let distant =
        *world.hosts().iter().rfind(|host| !matches!(host, Host::Client(_))).expect("there is one");
    if world.rng.f64() < chance {
        for client in 0..CLIENT_HOSTS {
            if world.rng.bool() {
                cut(world, &[Host::Client(client)], &[distant], FOR_GOOD);
            }
        }
    }
}

fn inflict(world: &mut World, fault: Fault) {
    world.history.faults += 1;
    let longest = [3.0, 15.0, 60.0, 60.0][world.rng.usize(..4)];
    let (length, hosts) = (world.random_time(0.2, longest), world.hosts());
    let any_host = |world: &mut World| hosts[world.rng.usize(..hosts.len())];
    let (primary, holder) = (latest_primary(world), holder(world));
    match fault {
        Fault::CutLink => {
            let pair = world.rng.choose_multiple(hosts.iter().copied(), 2);
            cut(world, &pair[..1], &pair[1..], length);
        }
        Fault::CutReplica => match any_replica(world, primary) {
            Some(replica) => cut(world, &[Host::Server(replica)], &[Host::Server(primary)], length),
            None => inflict(world, Fault::Crash),
        },
        Fault::CutHolder => {
            let is_total = world.rng.u8(..4) > 0;
            let others = hosts.iter().filter(|host| !matches!(host, Host::Client(_)));
            let others: Vec<_> = others.copied().filter(|_| is_total || world.rng.bool()).collect();
            cut(world, &[Host::Client(holder)], &others, length);
        }
        Fault::CutPrimary => {
            let is_peer =
                |host: &Host| *host != Host::Server(primary) && !matches!(host, Host::Client(_));
            let peers = hosts.iter().copied().filter(|host| is_peer(host) && world.rng.bool());
            let peers = Vec::from_iter(peers);
            cut(world, &[Host::Server(primary)], &peers, length);
        }
        Fault::Partition => {
            // Often the clients reach both sides, as they do from another network.
            let has_clients = world.rng.bool();
            let hosts = hosts.iter().filter(|host| has_clients || !matches!(host, Host::Client(_)));
            let (with_primary, apart): (Vec<_>, Vec<_>) =
                hosts.partition(|host| **host == Host::Server(primary) || world.rng.u8(..3) == 0);
            cut(world, &with_primary, &apart, length);
        }
        Fault::Freeze => {
            let host = [any_host(world), Host::Client(holder), Host::Server(primary)]
                [world.rng.usize(..3)];
            interrupt(world, host, Health::Frozen, length);
        }
        Fault::Crash => match [any_host(world), Host::Server(primary)][world.rng.usize(..2)] {
            Host::Client(_) => inflict(world, Fault::Crash),
            host => {
                let length = if world.rng.bool() { world.random_time(0.1, 2.0) } else { length };
                interrupt(world, host, Health::Down, length);
            }
        },
        Fault::Flush | Fault::KillCaller if world.setup.variant == Variant::WithoutStamp => {
            inflict(world, Fault::Crash);
        }
        Fault::Flush => world.flush(primary),
        Fault::KillCaller => {
            world.history.note(format!("client{holder} is killed"));
            callers::end(world, holder);
        }
        Fault::ResetSentinel
            if world.setup.deployment == Deployment::Sentinel && world.rng.bool() =>
        {
            let sentinel = world.rng.usize(..SENTINELS);
            world.history.note(format!("SENTINEL RESET on sentinel{sentinel}"));
            world.reset_sentinel(sentinel);
        }
        Fault::FailOver | Fault::ResetSentinel => fail_over(world, primary),
    }
}

/// The server that an operator takes for the primary.
fn latest_primary(world: &mut World) -> usize {
    let history = &world.history;
    match world.setup.deployment {
        Deployment::Quorum => world.rng.usize(..world.setup.servers()),
        Deployment::Plain if world.setup.replicas == 0 => {
            history.name_moves.last().map_or(0, |it| it.to)
        }
        _ => history.promotions.last().map_or(0, |promotion| promotion.to),
    }
}

/// The host of a holder, or any client host while there is none.
fn holder(world: &mut World) -> usize {
    let any = world.rng.usize(..CLIENT_HOSTS);
    callers::held().first().map_or(any, |&hold| world.history.holds[hold].host)
}

fn any_replica(world: &mut World, primary: usize) -> Option<usize> {
    let replicas = (0..world.setup.servers()).filter(|&id| world.follows(id) == Some(primary));
    let replicas: Vec<_> = replicas.collect();
    world.rng.choice(replicas)
}

fn cut(world: &mut World, these: &[Host], those: &[Host], length: Duration) {
    world.history.faults += 1;
    let names = |hosts: &[Host]| Vec::from_iter(hosts.iter().map(Host::to_string)).join(" ");
    world.history.note(format!("{} cut from {} for {length:.1?}", names(these), names(those)));
    for &one in these {
        for &other in those {
            world.cut(one, other);
            world::after(length, move |world| world.mend(one, other));
        }
    }
}

/// Freezes or kills the process on `host`, and brings it back after `length`.
fn interrupt(world: &mut World, host: Host, health: Health, length: Duration) {
    if world.health(host) != Health::Running {
        return;
    }
    let what = if health == Health::Frozen { "freezes" } else { "crashes" };
    world.history.note(format!("{host} {what} for {length:.1?}"));
    world.set_health(host, health);
    world::after(length, move |world| match (host, health) {
        (Host::Server(id), Health::Down) => {
            let restart = match world.rng.u8(..4) {
                _ if world.setup.has_append_only_file => Restart::AllItsData,
                0 => Restart::Snapshot(world.random_time(0.0, 15.0)),
                _ => Restart::Empty,
            };
            world.history.note(format!("{host} restarts: {restart:.1?}"));
            world.restart(id, restart);
        }
        (Host::Sentinel(id), Health::Down) => world.restart_sentinel(id),
        _ => world.set_health(host, Health::Running),
    });
}

fn fail_over(world: &mut World, primary: usize) {
    match (world.setup.deployment, any_replica(world, primary)) {
        (Deployment::Sentinel, _) => {
            let sentinel = world.rng.usize(..SENTINELS);
            world.history.note(format!("SENTINEL FAILOVER on sentinel{sentinel}"));
            world.force_sentinel_failover(sentinel);
        }
        (Deployment::Cluster, Some(replica)) => {
            let options =
                [ClusterFailover::Plain, ClusterFailover::Force, ClusterFailover::Takeover];
            let option = options[world.rng.usize(..options.len())];
            world.history.note(format!("CLUSTER FAILOVER {option:?} on server{replica}"));
            world.cluster_failover(replica, option);
        }
        (Deployment::Plain, Some(replica))
            if world.health(Host::Server(replica)) == Health::Running =>
        {
            world.promote(replica, Promoter::Operator);
            move_name(world, replica);
            // The operator has the others follow it soon, or late.
            for other in (0..world.setup.servers()).filter(|other| *other != replica) {
                let latest = if world.rng.bool() { 2.0 } else { 60.0 };
                world::after(world.random_time(0.0, latest), move |world| {
                    if latest_primary(world) == replica
                        && world.health(Host::Server(other)) == Health::Running
                    {
                        world.follow(other, replica);
                    }
                });
            }
        }
        (Deployment::Plain, None)
            if world.setup.replicas == 0 && world.history.name_moves.is_empty() =>
        {
            move_name(world, 1);
        }
        _ => inflict(world, Fault::Crash),
    }
}

/// Each client host's DNS follows in its own time.
fn move_name(world: &mut World, to: usize) {
    let longest_lag = [0.0, 3.0, 9.0, 25.0][world.rng.usize(..4)];
    for host in 0..CLIENT_HOSTS {
        world::after(world.random_time(0.0, longest_lag), move |world| {
            // A lookup gives the record as it is by then.
            let to = if world.setup.replicas == 0 { to } else { latest_primary(world) };
            lead(world, host, to);
        });
    }
}

fn lead(world: &mut World, host: usize, to: usize) {
    world.history.note(format!("for client{host} the name leads to server{to}"));
    world.history.name_moves.push(NameMove { at: runtime::now(), host, to });
    world.move_name(host, to);
}

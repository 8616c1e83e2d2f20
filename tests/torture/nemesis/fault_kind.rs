//! The faults that a run can choose from.

use clap::ValueEnum;

use crate::setup::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum FaultKind {
    /// A client is killed, and another starts
    KillClient,
    /// A client is frozen
    PauseClient,
    /// A client's connections close
    Cut,
    /// A client's replies are late
    Delay,
    /// A client's traffic is lost
    Swallow,
    /// Some requests are lost, held back, cut off or refused
    Traps,
    /// A client's published messages are lost
    DropMessages,

    /// SCRIPT FLUSH
    FlushScripts,
    /// The primaries close every client's connections
    KillConnections,
    /// A lock's key is deleted
    DeleteKey,
    /// A primary is frozen
    PauseServer,
    /// A primary is killed and comes back, and new clients start with it
    Restart,
    /// A slot moves to another shard
    MoveSlot,

    /// A replica is killed, and later comes back
    KillReplica,
    /// A replica is frozen
    FreezeReplica,
    /// A replica answers, but cannot sync
    BreakReplica,
    /// A replica restarts, and its sync is slow
    SlowSync,

    /// A planned failover. Behind a name, the old primary may stay writable
    FailOver,
    /// The primary dies, and a replica takes over
    KillPrimary,
    /// The primary loses its replicas, and one of them is promoted while it still takes writes
    CutOffPrimary,
    /// One replica falls behind while the primary grants, and is then promoted
    PromoteLagging,
    /// Every replica falls behind while the primary grants, and then the primary dies
    KillPrimaryAhead,
    /// The primary is cut off with a minority and perhaps some clients, and the majority fails over
    Partition,
}

use FaultKind::*;

impl FaultKind {
    pub(super) fn on_clients(target: Target) -> Vec<Self> {
        let mut series = vec![KillClient, PauseClient, Cut, Delay, Swallow];
        if target != Target::Tls {
            series.extend([Traps, Traps, DropMessages]);
        }
        series
    }

    /// A run starts with the last, so that even a short one has the fault that marks its target.
    pub(super) fn on_servers(target: Target) -> Vec<Self> {
        let mut series = vec![FlushScripts, KillConnections, DeleteKey, PauseServer];
        if target.has_replicas() {
            series.extend([KillReplica, FreezeReplica, BreakReplica, SlowSync]);
            series.extend([KillPrimary, CutOffPrimary, PromoteLagging, KillPrimaryAhead]);
        }
        series.extend(match target {
            Target::Named => &[Restart, FailOver][..],
            Target::Sentinel => &[Partition, FailOver],
            Target::Cluster => &[Restart, Partition, MoveSlot, FailOver, MoveSlot],
            _ => &[Restart],
        });
        series
    }
}

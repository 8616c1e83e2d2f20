//! Who must confirm a write, and whether a server may grant. Nothing here does I/O or reads the clock.
//!
//! Two holders come about when a server grants a lock that it does not know to be held: a replica that
//! was promoted without it, or a server that restarted. So one of these is true of every lease:
//!
//! - Every replica that could be promoted has acknowledged it.
//! - It rests on a [`PrimaryProof`] for the replicas that have not. It then ends at most 10 s after the
//!   evidence that its server was still the primary, which is before a successor grants anything.
//!
//! And a server that may have restarted grants nothing until earlier holders have been told, or their
//! leases have ended. `docs/safety.md` has the whole argument.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::server_info::{Loading, ServerInfo, ServerMode, ServerOrigin};
use crate::config::{Config, Topology};
use crate::sys::BootInstant;

/// The longest that a lease is trusted on a primary proof, and so the pause after a promotion.
pub(crate) const MAX_TRUST: Duration = Duration::from_secs(10);
/// How old a server must be before it grants. It is the default `ttl`, so that by then even a holder
/// that cannot reach Redis has given up.
const START_PAUSE: Duration = Duration::from_secs(10);
/// A holder that can reach Redis notices a restart within this time. It is also the pause on this host,
/// where a first try must stay quick.
const TIME_TO_NOTICE: Duration = Duration::from_secs(2);
/// A cluster's primary answers no renewal in its first 2 s, and the holder then needs time to ask again.
const TIME_TO_NOTICE_IN_CLUSTER: Duration = Duration::from_secs(3);

/// Evidence that a server was still the primary and well, which lets a write do without some replicas.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PrimaryProof {
    pub(crate) evidence: BootInstant,
    pub(crate) length: Duration,
}

impl PrimaryProof {
    /// No successor grants anything within `length` of `evidence`.
    pub(crate) fn new(evidence: BootInstant, length: Duration) -> Self {
        Self { evidence, length: length.min(MAX_TRUST) }
    }

    pub(crate) fn end(self) -> BootInstant {
        self.evidence + self.length
    }

    /// With less than a third left, a lease on it could end before its first renewal.
    fn is_usable(self, now: BootInstant) -> bool {
        self.end() - now >= self.length / 3
    }
}

/// What the sources say of a primary that lacks a replica.
#[derive(Clone, Copy)]
pub(crate) enum PrimaryStatus {
    Proven(PrimaryProof),
    /// One of them knows of a failover.
    Deposed,
    /// Too few answered, or have heard from it.
    Unknown,
}

/// A primary's replicas, as one refresh counted them.
#[derive(Clone, Copy)]
pub(crate) struct ReplicaCount {
    known: u32,
    in_step: u32,
}

impl ReplicaCount {
    /// Of the `known` replicas that could be promoted, `in_step` can acknowledge a write now.
    pub(crate) fn new(known: u32, in_step: u32) -> Self {
        Self { known: known.max(in_step), in_step }
    }

    pub(crate) fn is_complete(self) -> bool {
        self.in_step == self.known
    }
}

/// Who must acknowledge one write.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Confirmation {
    pub(crate) replicas: u32,
    /// What the write rests on, if that is not all of the replicas.
    pub(crate) proof: Option<PrimaryProof>,
}

/// What is known of one primary's place among its replicas.
#[derive(Clone, Copy, Default)]
pub(crate) struct ReplicaState {
    /// How many replicas could be promoted. A deposed primary keeps its number. It can no longer
    /// reach that and gets no proof, and so confirms nothing.
    pub(crate) known: u32,
    last_proof: Option<LastProof>,
    /// When leases that its predecessor granted on a primary proof have ended.
    promotion_pause_end: Option<BootInstant>,
}

/// A primary proof, and the replicas that it leaves to wait for.
#[derive(Clone, Copy)]
struct LastProof {
    proof: PrimaryProof,
    in_step: u32,
    /// When the sources were asked.
    asked: BootInstant,
}

impl ReplicaState {
    pub(crate) fn proof(&self) -> Option<PrimaryProof> {
        self.last_proof.map(|last_proof| last_proof.proof)
    }

    /// For a primary that was not asked for its replicas.
    pub(crate) fn raise_known(&mut self, known: u32) {
        self.known = self.known.max(known);
    }

    pub(crate) fn pause_grants_until(&mut self, end: BootInstant) {
        self.promotion_pause_end = Some(end);
    }

    /// Whether the sources must be asked, after `count`.
    pub(crate) fn needs_proof(&self, count: ReplicaCount, now: BootInstant) -> bool {
        // A replica also drops out when it is promoted. So only word from after it was missed will do.
        let is_enough = |last_proof: LastProof| {
            last_proof.in_step <= count.in_step
                && now - last_proof.asked < last_proof.proof.length / 10
        };
        !count.is_complete() && !self.last_proof.is_some_and(is_enough)
    }

    /// Takes in a count, and what the sources said after it, if they were asked.
    pub(crate) fn update(
        &mut self,
        count: ReplicaCount,
        status: Option<PrimaryStatus>,
        now: BootInstant,
    ) {
        self.known = count.known;
        self.last_proof = match status {
            _ if count.is_complete() => None,
            Some(PrimaryStatus::Proven(proof)) => {
                Some(LastProof { proof, in_step: count.in_step, asked: now })
            }
            Some(PrimaryStatus::Deposed) => None,
            // The last proof runs on, but covers no replica that has dropped out since.
            Some(PrimaryStatus::Unknown) | None => self.last_proof.map(|last_proof| LastProof {
                in_step: last_proof.in_step.max(count.in_step),
                ..last_proof
            }),
        };
    }

    /// Who must acknowledge a write that is sent `now`.
    pub(crate) fn confirmation(&self, config: &Config, now: BootInstant) -> Confirmation {
        match (config.replicas, self.last_proof) {
            (Some(replicas), _) => Confirmation { replicas, proof: None },
            (None, Some(LastProof { proof, in_step, .. })) if proof.is_usable(now) => {
                Confirmation { replicas: in_step, proof: Some(proof) }
            }
            (None, _) => Confirmation { replicas: self.known, proof: None },
        }
    }
}

/// Why a server grants nothing yet, and for how much longer.
#[derive(Debug, PartialEq)]
pub(crate) enum Pause {
    AfterStart(Duration),
    AfterPromotion(Duration),
}

/// Whether a server must not grant a lease of `ttl` yet. Renewals never pause: they take no lock away.
pub(crate) fn pause(
    server: &ServerInfo,
    state: &ReplicaState,
    config: &Config,
    ttl: Duration,
    now: BootInstant,
) -> Option<Pause> {
    let promotion_end = state.promotion_pause_end.max(moved_name_pause_end(server, config));
    let start_end =
        start_pause_end(server, config, ttl).max(loading_pause_end(server, config, now));
    let end = promotion_end.max(start_end).filter(|&end| end > now)?;
    Some(if promotion_end > start_end {
        Pause::AfterPromotion(end - now)
    } else {
        Pause::AfterStart(end - now)
    })
}

/// Behind a plain URL nobody says when a replica was promoted. A client that sees its name lead to
/// one counts from then.
fn moved_name_pause_end(server: &ServerInfo, config: &Config) -> Option<BootInstant> {
    let has_own_sources =
        server.mode == ServerMode::Cluster || matches!(config.topology, Topology::Sentinel(_));
    match server.origin {
        ServerOrigin::Replaced { first_seen, .. } if server.was_promoted() && !has_own_sources => {
            Some(first_seen + config.restart_grace.unwrap_or(MAX_TRUST))
        }
        _ => None,
    }
}

fn start_pause_end(server: &ServerInfo, config: &Config, ttl: Duration) -> Option<BootInstant> {
    let least = match server.mode {
        _ if !server.is_local() => START_PAUSE,
        ServerMode::Cluster => TIME_TO_NOTICE_IN_CLUSTER,
        _ => TIME_TO_NOTICE,
    };
    match (server.origin, config.restart_grace) {
        (ServerOrigin::Unknown, _) => None,
        (ServerOrigin::First { first_seen, started_by }, Some(grace)) => {
            Some(started_by.unwrap_or(first_seen) + grace)
        }
        (ServerOrigin::Replaced { first_seen, started_by }, Some(grace)) => {
            Some((started_by.unwrap_or(first_seen) + grace).max(first_seen + grace.min(least)))
        }
        // Its data is its predecessor's, however young the process is.
        (_, None) if server.was_promoted() => None,
        (ServerOrigin::First { .. }, None) if server.is_new_test_server => None,
        (ServerOrigin::First { started_by, .. }, None) => Some(started_by? + least),
        // It may have run for long at another address, so its age says nothing. And without an
        // append-only file the old leases are gone, which were probably as long as this one.
        (ServerOrigin::Replaced { first_seen, .. }, None) => {
            Some(first_seen + if server.has_append_only_file { least } else { least.max(ttl) })
        }
    }
}

/// Loading can outlast the pause after a start, and holders cannot learn what is lost until it ends.
fn loading_pause_end(
    server: &ServerInfo,
    config: &Config,
    now: BootInstant,
) -> Option<BootInstant> {
    let ended_by = match server.loading {
        Loading::NotSeen => return None,
        Loading::UnderWay => now,
        Loading::EndedBy(instant) => instant,
    };
    Some(ended_by + config.restart_grace.map_or(TIME_TO_NOTICE, |grace| grace.min(TIME_TO_NOTICE)))
}

//! Who must acknowledge a write: every replica, or those in step while there is a primary proof.

use std::time::Duration;

use crate::config::Config;
use crate::sys::BootInstant;

/// The longest that a lease is trusted on a primary proof, and so the pause after a promotion.
pub(crate) const MAX_TRUST: Duration = Duration::from_secs(10);

/// Evidence that a server was still the primary and well, which lets a write do without some replicas.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PrimaryProof {
    pub(crate) evidence: BootInstant,
    pub(crate) length: Duration,
    /// When so many sources had heard from it that the others could not start a failover. A lease needs
    /// less, since it ends before a successor grants. A write that outlasts its lease must be from before this.
    pub(crate) full_evidence: BootInstant,
}

impl PrimaryProof {
    /// No successor grants anything within `length` of `evidence`.
    pub(crate) fn new(evidence: BootInstant, length: Duration) -> Self {
        Self { evidence, length: length.min(MAX_TRUST), full_evidence: evidence }
    }

    /// `None` if too few sources have heard from it, or a failover may be starting.
    pub(crate) fn with_full_evidence(self, instant: Option<BootInstant>) -> Self {
        Self { full_evidence: instant.unwrap_or(BootInstant::BOOT), ..self }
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
    pub(crate) in_step: u32,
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
    pub(super) promotion_pause_end: Option<BootInstant>,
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

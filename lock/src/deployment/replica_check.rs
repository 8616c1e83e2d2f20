//! The steps that bring one primary's replica state up to date, whoever its sources are.
//!
//! The primary is asked for its replicas first, and the sources after that. A replica also drops out
//! when it is promoted, and in this order the sources then know of the failover.

use std::time::Duration;

use super::replication_info::ReplicationInfo;
use super::slot_map::{REFRESH_INTERVAL, REFRESH_INTERVAL_DEGRADED};
use crate::connection::Node;
use crate::safety::{MAX_TRUST, PrimaryStatus, ReplicaCount};
use crate::sys::BootInstant;

/// The least time that a server gets to answer, where the refresh can do without the answer.
const OPTIONAL_QUERY_TIMEOUT: Duration = Duration::from_millis(300);
/// A distant server gets this many round trips. With a new connection a question takes up to four.
const ROUND_TRIPS: u32 = 5;

pub(super) fn time_to_answer(round_trip: Duration) -> Duration {
    OPTIONAL_QUERY_TIMEOUT.max(round_trip * ROUND_TRIPS)
}

/// The deadline for such a question to a primary. Its first connection gets half of `timeout`.
pub(super) fn primary_deadline(primary: &Node, deadline: BootInstant) -> BootInstant {
    match primary.round_trip() {
        Some(_) => source_deadline(primary, deadline),
        None => deadline.min(BootInstant::after(primary.dialer.config.timeout / 2)),
    }
}

/// The deadline for such a question to any other server. One that is out of reach holds up every proof for
/// this long. So until it has answered, it is taken to be as near as the nearest that has.
pub(super) fn source_deadline(node: &Node, deadline: BootInstant) -> BootInstant {
    let round_trip = node.round_trip().unwrap_or(node.dialer.dial_time.nearest());
    deadline.min(BootInstant::after(time_to_answer(round_trip)))
}

/// One primary, between the count of its replicas and the sources' word.
pub(super) struct ReplicaCheck<'a> {
    primary: &'a Node,
    attached: u32,
    count: ReplicaCount,
    is_incomplete: bool,
}

impl<'a> ReplicaCheck<'a> {
    /// Others know of `known` replicas, and `info` is what the primary has just said.
    pub(super) fn new(primary: &'a Node, known: u32, info: &ReplicationInfo) -> Self {
        let (attached, in_step) = (info.attached(), info.in_step());
        let in_step = primary
            .replicas
            .recent_shortfall()
            .map_or(in_step, |acknowledged| acknowledged.min(in_step));
        Self {
            primary,
            attached,
            count: ReplicaCount::new(known.max(attached), in_step),
            is_incomplete: false,
        }
    }

    /// For sources that have proven the primary, and know of `known` replicas. That may be fewer than before.
    pub(super) fn recount(&mut self, known: u32) {
        self.count = ReplicaCount::new(known.max(self.attached), self.count.in_step);
    }

    /// Says that a step was left out, so that the next write is to wait for another replica check.
    pub(super) fn leave_incomplete(&mut self) {
        self.is_incomplete = true;
    }

    pub(super) fn needs_proof(&self) -> bool {
        self.primary.replicas.is_in_use() && self.lacks_proof()
    }

    /// Whether a write would wait for a replica that a primary proof would spare it.
    fn lacks_proof(&self) -> bool {
        self.primary.dialer.config.replicas.is_none()
            && self.primary.replicas.state().needs_proof(self.count, BootInstant::now())
    }

    /// Updates the replica state, with the sources' word if they were asked. Returns how soon to look again.
    pub(super) fn conclude(self, status: Option<PrimaryStatus>) -> Duration {
        let replicas = &self.primary.replicas;
        let was_left_out = self.is_incomplete || (status.is_none() && self.lacks_proof());
        replicas.change(|state| state.update(self.count, status, BootInstant::now()));
        if !was_left_out {
            replicas.record_check();
        }
        if self.count.is_complete() || !replicas.is_in_use() {
            return REFRESH_INTERVAL;
        }
        let proof = replicas.state().proof();
        let is_proven = status.is_none_or(|status| matches!(status, PrimaryStatus::Proven(_)));
        match proof {
            // A shorter proof has no time to spare when another replica drops out.
            Some(proof) if is_proven && proof.length == MAX_TRUST => proof.length / 10,
            Some(proof) => REFRESH_INTERVAL_DEGRADED.min(proof.length / 10),
            None => REFRESH_INTERVAL_DEGRADED,
        }
    }
}

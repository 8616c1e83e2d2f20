//! The steps that bring one primary's standing up to date, whoever its witnesses are.
//!
//! The primary is asked for its replicas first, and the witnesses after that. A replica also drops out
//! when it is promoted, and in this order the witnesses then know of the failover.

use std::time::Duration;

use super::replication_info::ReplicationInfo;
use super::slot_map::{REFRESH_INTERVAL, REFRESH_INTERVAL_DEGRADED};
use crate::connection::Node;
use crate::safety::{Census, Testimony};
use crate::sys::BootInstant;

/// The least time that a server gets to answer, where the refresh can do without the answer.
const OPTIONAL_QUERY_TIMEOUT: Duration = Duration::from_millis(300);

/// The deadline for such a question. A distant server gets longer, and so does the first connection.
pub(super) fn optional_deadline(node: &Node, deadline: BootInstant) -> BootInstant {
    let timeout = match node.round_trip() {
        Some(round_trip) => OPTIONAL_QUERY_TIMEOUT.max(round_trip * 5),
        None => node.dialer().config().timeout() / 2,
    };
    deadline.min(BootInstant::after(timeout))
}

/// One primary, between the count of its replicas and the witnesses' word.
pub(super) struct Examination<'a> {
    primary: &'a Node,
    census: Census,
    is_incomplete: bool,
}

impl<'a> Examination<'a> {
    /// Others know of `known` replicas, and `info` is what the primary has just said.
    pub(super) fn new(primary: &'a Node, known: u32, info: &ReplicationInfo) -> Self {
        let (attached, in_step) = (info.attached(), info.in_step());
        let in_step = primary
            .replication()
            .recent_shortfall()
            .map_or(in_step, |acknowledged| acknowledged.min(in_step));
        Self { primary, census: Census::new(known.max(attached), in_step), is_incomplete: false }
    }

    /// Says that a step was left out, so that the next write is to wait for another examination.
    pub(super) fn leave_incomplete(&mut self) {
        self.is_incomplete = true;
    }

    pub(super) fn needs_testimony(&self) -> bool {
        self.primary.replication().is_in_use() && self.lacks_excuse()
    }

    /// Whether a write would wait for a replica that the witnesses could excuse.
    fn lacks_excuse(&self) -> bool {
        self.primary.dialer().config().replicas().is_none()
            && self
                .primary
                .replication()
                .standing()
                .needs_testimony(self.census, BootInstant::now())
    }

    /// Updates the standing, with the witnesses' word if they were asked. Returns how soon to look again.
    pub(super) fn conclude(self, testimony: Option<Testimony>) -> Duration {
        let replication = self.primary.replication();
        let was_left_out = self.is_incomplete || (testimony.is_none() && self.lacks_excuse());
        replication.change(|standing| standing.update(self.census, testimony, BootInstant::now()));
        if !was_left_out {
            replication.record_examination();
        }
        if self.census.is_complete() || !replication.is_in_use() {
            return REFRESH_INTERVAL;
        }
        let excuse = replication.standing().excuse();
        excuse.map_or(REFRESH_INTERVAL_DEGRADED, |excuse| {
            REFRESH_INTERVAL_DEGRADED.min(excuse.length() / 10)
        })
    }
}

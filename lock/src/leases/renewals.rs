//! Sends the scripts that renew a batch of leases. Most need one, and the others find that out.
//!
//! | A script says | Then |
//! |---|---|
//! | A group has the key. | The script for groups. |
//! | The slot is moving, so a key and its record cannot be named together. | The key, and then the record. |
//! | The slot is moving, and a group has the key. | The member, and then the group's marker. |

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use super::basis::Basis;
use super::lease::Lease;
use crate::base::{Error, Key};
use crate::connection::{Failure, ReservedConnections, Route};
use crate::protocol::{Call, Calls, Layout, RenewReply, Store, Token};
use crate::sys::BootInstant;

/// What has come of renewing one lease.
pub(super) enum RenewalOutcome {
    /// With the lease's limit as it was for the request.
    Renewed(Basis, BootInstant),
    NotHolder,
    Failed(Error),
}

/// A lease, and its limit when the batch started. The holder can raise that at any time, and must not
/// then trust more than Redis was asked for.
type Due = (Arc<Lease>, BootInstant);

/// The requests of one batch.
pub(super) struct Renewals<'a> {
    store: &'a Store,
    connections: &'a ReservedConnections,
    /// No request was sent before this.
    started: BootInstant,
}

impl<'a> Renewals<'a> {
    pub(super) fn new(store: &'a Store, connections: &'a ReservedConnections) -> Self {
        Self { store, connections, started: BootInstant::now() }
    }

    /// Reports each lease's outcome as soon as it is known. One that ends meanwhile may get none.
    pub(super) fn run(
        &self,
        leases: Vec<Arc<Lease>>,
        mut report: impl FnMut(Arc<Lease>, RenewalOutcome),
    ) {
        let with_limit = |lease: Arc<Lease>| {
            let limit = lease.limit();
            (lease, limit)
        };
        let (mut in_groups, mut in_moving_slots) = (Vec::new(), Vec::new());
        let has_records = self.store.layout() != Layout::Expiring;
        for (due, reply) in self.send(leases.into_iter().map(with_limit).collect(), Calls::renew) {
            match reply {
                Ok(RenewReply::Group) => in_groups.push(due),
                Err(failure) if has_records && failure.is_in_moving_slot() => {
                    in_moving_slots.push(due);
                }
                reply => report(due.0, self.outcome(reply, due.1)),
            }
        }
        let mut in_moving_groups = Vec::new();
        for (due, reply) in self.send(in_groups, Calls::renew_in_group) {
            match reply {
                Err(failure) if failure.is_in_moving_slot() => in_moving_groups.push(due),
                reply => report(due.0, self.outcome(reply, due.1)),
            }
        }
        in_moving_groups.extend(self.run_key_then_record(in_moving_slots, &mut report));
        self.run_member_then_marker(in_moving_groups, report);
    }

    /// The record decides, since the key may have been evicted. But a key that exists stands before its
    /// record, so it must not be left with less time. Returns the leases whose record is a group's.
    fn run_key_then_record(
        &self,
        leases: Vec<Due>,
        mut report: impl FnMut(Arc<Lease>, RenewalOutcome),
    ) -> Vec<Due> {
        let (mut with_key_done, mut in_groups) = (Vec::new(), Vec::new());
        for (due, reply) in self.send(leases, Calls::renew_key) {
            match reply {
                Ok(_) => with_key_done.push(due),
                Err(failure) => report(due.0, RenewalOutcome::Failed(failure.error)),
            }
        }
        for (due, reply) in self.send(with_key_done, Calls::renew_record) {
            match reply {
                Ok(RenewReply::Group) => in_groups.push(due),
                reply => report(due.0, self.outcome_of_one_key(reply, due.1)),
            }
        }
        in_groups
    }

    /// The marker comes last. If the move ends between the two, any other member's script sets the marker's
    /// time from the members', and would undo an earlier extension.
    fn run_member_then_marker(
        &self,
        leases: Vec<Due>,
        mut report: impl FnMut(Arc<Lease>, RenewalOutcome),
    ) {
        let (mut members, mut proofs) = (Vec::new(), Vec::new());
        for (due, reply) in self.send(leases, Calls::renew_member) {
            match reply {
                Ok(RenewReply::Renewed(proof)) => {
                    members.push(due);
                    proofs.push(proof);
                }
                reply => report(due.0, self.outcome_of_one_key(reply, due.1)),
            }
        }
        let markers = self.send(members, Calls::renew_marker);
        for (((lease, limit), mut reply), of_member) in iter::zip(markers, proofs) {
            // The two writes can be on different primaries, and the lease needs both.
            if let Ok(RenewReply::Renewed(proof)) = &mut reply {
                *proof = proof.iter().copied().chain(of_member).min_by_key(|proof| proof.end());
            }
            report(lease, self.outcome_of_one_key(reply, limit));
        }
    }

    /// Sends each lease's `call`, in one pipeline.
    fn send(
        &self,
        leases: Vec<Due>,
        call: fn(Calls<'a>, &Key, &Token, Duration) -> Call<RenewReply>,
    ) -> Vec<(Due, Result<RenewReply, Failure>)> {
        // An answer is of use for as long as any of the leases is held.
        let Some(deadline) = leases.iter().filter_map(|(lease, _)| lease.deadline().ok()).max()
        else {
            return Vec::new();
        };
        let calls = leases.iter().map(|(lease, limit)| {
            let length = lease.renewal_length(self.started, *limit);
            call(self.store.calls(), &lease.key, lease.token(), length)
                .of_lease_confirmed(lease.confirmed.get())
        });
        let route = Route::Reserved(self.connections);
        let replies = self.store.run_all(Vec::from_iter(calls), route, deadline);
        iter::zip(leases, replies).collect()
    }

    fn outcome(&self, reply: Result<RenewReply, Failure>, limit: BootInstant) -> RenewalOutcome {
        match reply {
            Ok(RenewReply::Renewed(proof)) => {
                RenewalOutcome::Renewed(Basis::new(self.started, proof), limit)
            }
            Ok(RenewReply::NotHolder | RenewReply::Group) => RenewalOutcome::NotHolder,
            Err(failure) => RenewalOutcome::Failed(failure.error),
        }
    }

    /// One of a lock's several keys cannot show a loss.
    fn outcome_of_one_key(
        &self,
        reply: Result<RenewReply, Failure>,
        limit: BootInstant,
    ) -> RenewalOutcome {
        match self.outcome(reply, limit) {
            RenewalOutcome::NotHolder => {
                RenewalOutcome::Failed(Error::unavailable("its slot is moving"))
            }
            outcome => outcome,
        }
    }
}

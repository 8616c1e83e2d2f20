//! Sends the scripts that renew a batch of leases. Most need one, and the others find that out.
//!
//! | A script says | Then |
//! |---|---|
//! | A group has the key. | The script for groups. |
//! | The slot is moving, so a key and its record cannot be named together. | The key, and then the record. |
//! | The slot is moving, and a group has the key. | The member, and then the marker in the key and the record. |

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use super::basis::Basis;
use super::lease::Lease;
use crate::base::{Error, Key};
use crate::connection::{Failure, ReservedConnections, Route};
use crate::protocol::{Call, Calls, Layout, RenewReply, Store, Token};
use crate::safety::PrimaryProof;
use crate::sys::BootInstant;

/// What has come of renewing one lease.
pub(super) enum RenewalOutcome {
    /// With the lease's limit as it was for the request.
    Renewed(Basis, BootInstant),
    NotHolder,
    Failed(Error),
}

/// A lease that is being renewed.
struct Due {
    lease: Arc<Lease>,
    /// Its limit when the batch started. The holder can raise that at any time, and must not then trust
    /// more than Redis was asked for.
    limit: BootInstant,
    /// The shortest proof of its writes so far. In a moving slot they can be on two primaries.
    proof: Option<PrimaryProof>,
}

type Report<'r> = &'r mut dyn FnMut(Arc<Lease>, RenewalOutcome);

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
        let due = |lease: Arc<Lease>| Due { limit: lease.limit(), lease, proof: None };
        let (mut in_groups, mut in_moving_slots) = (Vec::new(), Vec::new());
        for (due, reply) in self.send(leases.into_iter().map(due).collect(), Calls::renew) {
            match reply {
                Ok(RenewReply::Group) => in_groups.push(due),
                Err(failure) if self.has_records() && failure.is_in_moving_slot() => {
                    in_moving_slots.push(due);
                }
                reply => self.conclude(due, reply, &mut report),
            }
        }
        let mut in_moving_groups = Vec::new();
        for (due, reply) in self.send(in_groups, Calls::renew_in_group) {
            match reply {
                Err(failure) if failure.is_in_moving_slot() => in_moving_groups.push(due),
                reply => self.conclude(due, reply, &mut report),
            }
        }
        in_moving_groups.extend(self.run_key_then_record(in_moving_slots, &mut report));
        self.run_member_then_marker(in_moving_groups, &mut report);
    }

    /// The record decides, since the key may have been evicted. But a key that exists stands before its
    /// record, so it must not be left with less time. Returns the leases for which either has a marker.
    fn run_key_then_record(&self, leases: Vec<Due>, report: Report) -> Vec<Due> {
        let (mut with_key_done, mut in_groups) = (Vec::new(), Vec::new());
        for (due, reply) in self.send(leases, Calls::renew_key) {
            match reply {
                Ok(RenewReply::Group) => in_groups.push(due),
                Ok(_) => with_key_done.push(due),
                failed => self.conclude(due, failed, report),
            }
        }
        for (due, reply) in self.send(with_key_done, Calls::renew_record) {
            match reply {
                Ok(RenewReply::Group) => in_groups.push(due),
                reply => self.conclude(due, without_loss(reply), report),
            }
        }
        in_groups
    }

    /// The marker comes last. If the move ends between the two, any other member's script sets the marker's
    /// time from the members', and would undo an earlier extension.
    fn run_member_then_marker(&self, leases: Vec<Due>, report: Report) {
        let (mut members, mut with_key_done) = (Vec::new(), Vec::new());
        for (due, reply) in self.send(leases, Calls::renew_member) {
            match reply {
                Ok(RenewReply::Renewed(_)) => members.push(due),
                reply => self.conclude(due, without_loss(reply), report),
            }
        }
        for (due, reply) in self.send(members, Calls::renew_marker) {
            match reply {
                Ok(_) if self.has_records() => with_key_done.push(due),
                reply => self.conclude(due, without_loss(reply), report),
            }
        }
        for (due, reply) in self.send(with_key_done, Calls::renew_recorded_marker) {
            self.conclude(due, without_loss(reply), report);
        }
    }

    fn has_records(&self) -> bool {
        self.store.layout() != Layout::Expiring
    }

    /// Sends each lease's `call`, in one pipeline.
    fn send(
        &self,
        leases: Vec<Due>,
        call: fn(Calls<'a>, &Key, &Token, Duration) -> Call<RenewReply>,
    ) -> Vec<(Due, Result<RenewReply, Failure>)> {
        // An answer is of use for as long as any of the leases is held.
        let Some(deadline) = leases.iter().filter_map(|due| due.lease.deadline().ok()).max() else {
            return Vec::new();
        };
        let calls = leases.iter().map(|Due { lease, limit, .. }| {
            let length = lease.renewal_length(self.started, *limit);
            call(self.store.calls(), &lease.key, lease.token(), length)
                .of_lease_confirmed(lease.confirmed.get())
        });
        let route = Route::Reserved(self.connections);
        let replies = self.store.run_all(Vec::from_iter(calls), route, deadline);
        let with_proof = |(mut due, reply): (Due, _)| {
            if let Ok(RenewReply::Renewed(proof)) = reply {
                due.proof = due.proof.into_iter().chain(proof).min_by_key(|proof| proof.end());
            }
            (due, reply)
        };
        iter::zip(leases, replies).map(with_proof).collect()
    }

    fn conclude(&self, due: Due, reply: Result<RenewReply, Failure>, report: Report) {
        let outcome = match reply {
            Ok(RenewReply::Renewed(_)) => {
                RenewalOutcome::Renewed(Basis::new(self.started, due.proof), due.limit)
            }
            Ok(RenewReply::NotHolder | RenewReply::Group) => RenewalOutcome::NotHolder,
            Err(failure) => RenewalOutcome::Failed(failure.error),
        };
        report(due.lease, outcome);
    }
}

/// One of a lock's several keys cannot show a loss.
fn without_loss(reply: Result<RenewReply, Failure>) -> Result<RenewReply, Failure> {
    match reply {
        Ok(RenewReply::NotHolder | RenewReply::Group) => {
            Err(Failure::not_executed(Error::unavailable("its slot is moving")))
        }
        reply => reply,
    }
}

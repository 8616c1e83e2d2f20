//! Faults of a replica whose primary stays well.

use std::thread::sleep;

use kit::{Admin, Server};

use super::FaultKind::{self, *};
use super::Nemesis;
use crate::history::{Effect, now};

const SYNC_DELAY: &str = "repl-diskless-sync-delay";

impl<'a> Nemesis<'a> {
    pub(super) fn hit_replica(&mut self, what: FaultKind, key: &str) {
        let deployment = &self.testbed.deployment;
        let (primary, replica) = (deployment.primary_of(key), self.any_replica(key));
        let (length, start) = (self.long_length(), now());
        match what {
            KillReplica => {
                replica.stop();
                sleep(length);
            }
            FreezeReplica => {
                replica.pause();
                sleep(length);
            }
            BreakReplica => {
                deployment.break_replica(replica);
                sleep(length);
            }
            SlowSync => {
                let (_, usual): (String, String) = primary.query(&["CONFIG", "GET", SYNC_DELAY]);
                primary.run(&["CONFIG", "SET", SYNC_DELAY, "3600"]);
                replica.restart_empty();
                sleep(length);
                primary.run(&["CONFIG", "SET", SYNC_DELAY, &usual]);
            }
            other => unreachable!("{other:?} is no fault of a replica"),
        }
        self.note(what, start, Effect::Harmless);
        self.heal(start);
    }

    /// A replica of the primary that owns `key`.
    pub(super) fn any_replica(&mut self, key: &str) -> &'a Server {
        let deployment = &self.testbed.deployment;
        let replicas = deployment.replicas_of(deployment.primary_of(key));
        replicas[self.rng.usize(..replicas.len())]
    }
}

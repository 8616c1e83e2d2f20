//! Faults that end with another primary.

use std::thread::sleep;
use std::time::Duration;

use kit::{Admin, Server};

use super::FaultKind::{self, *};
use super::Nemesis;
use crate::history::{Effect, Overlap, Time, now};
use crate::setup::Target;
use crate::testbed::Testbed;

/// In this time clients get a primary proof, and are granted locks without the missing replica.
const LAG: Duration = Duration::from_secs(2);

/// In this time clients go back to waiting for a replica that an earlier fault had taken out.
const BACK_IN_STEP: Duration = Duration::from_secs(2);

impl Nemesis<'_> {
    pub(super) fn fail_over_in_step(&mut self, what: FaultKind, key: &str) {
        sleep(BACK_IN_STEP);
        let (successor, start) = (self.any_replica(key), now());
        self.replace_primary(key, successor, what == KillPrimary);
        self.note(what, start, Effect::Outage(None)).failover = true;
        self.linger_and_heal(start);
    }

    pub(super) fn fail_over_out_of_step(&mut self, what: FaultKind, key: &str) {
        let Testbed { deployment, setup, .. } = self.testbed;
        let successor = self.any_replica(key);
        if (what, setup.target) == (PromoteLagging, Target::Sentinel) {
            deployment.prefer(successor);
        }
        let behind_since = now();
        match what {
            PromoteLagging => deployment.break_replica(successor),
            _ => deployment.cut_off(key),
        }
        sleep(if what == CutOffPrimary { self.length() / 2 } else { LAG + self.length() });

        let start = now();
        self.replace_primary(key, successor, what == KillPrimaryAhead);
        let overlap = match setup.target {
            Target::Named => Overlap::ForOneRenewal,
            Target::Cluster if what != KillPrimaryAhead => Overlap::WhileTrusted,
            _ => Overlap::Never,
        };
        self.note(what, start, Effect::RolledBack { behind_since, overlap }).failover = true;
        self.start_new_client();
        self.linger_and_heal(behind_since);
    }

    pub(super) fn partition(&mut self, key: &str) {
        let Testbed { deployment, network, hosts, setup, .. } = self.testbed;
        let network = network.as_ref().expect("the target has a majority");
        let primary = deployment.primary_of(key);
        let replicas = deployment.replicas_of(primary);
        let mut clients: Vec<_> = hosts.iter().collect();
        self.rng.shuffle(&mut clients);
        // Clients that still reach both sides can get a primary proof for the minority's primary.
        clients.truncate(if self.rng.bool() { 0 } else { hosts.len() });
        let (with_primary, with_majority) =
            clients.split_at(self.rng.usize(1..hosts.len()).min(clients.len()));

        let start = now();
        let minority = network.isolate(deployment, primary);
        with_primary.iter().for_each(|host| host.partition(|port| minority.contains(&port)));
        with_majority.iter().for_each(|host| host.partition(|port| !minority.contains(&port)));
        deployment.wait().until("the majority promotes a replica", || {
            replicas.iter().any(|replica| replica.is_primary())
        });
        // Until the majority's clients have waited out their pause, and have been granted locks.
        sleep(setup.trust() + LAG + self.length());
        hosts.iter().for_each(|host| host.rejoin());
        network.rejoin(deployment);

        let effect = Effect::RolledBack { behind_since: start, overlap: Overlap::Never };
        let fault = self.note(Partition, start, effect);
        fault.failover = true;
        // A request that met silence is only sent again when it has timed out.
        fault.span.end += setup.timeout();
        self.heal(start);
    }

    /// Returns once clients can find the new primary. Where the servers elect one, it need not be
    /// `successor`.
    fn replace_primary(&mut self, key: &str, successor: &Server, kill: bool) {
        let Testbed { deployment, hosts, setup, .. } = self.testbed;
        if setup.target == Target::Named {
            if kill {
                deployment.primary_of(key).stop();
            }
            // The name moves first. If it still led to the old primary after the promotion, a
            // replica that was in step could fall behind with a client's primary proof.
            hosts.iter().for_each(|host| host.move_name(successor));
            deployment.promote(key, successor);
        } else if kill {
            deployment.kill_primary(key);
        } else {
            deployment.promote(key, successor);
        }
        deployment.await_majority();
    }

    /// Behind a name nobody deposes the old primary, which half of the time stays as it is a while.
    fn linger_and_heal(&mut self, since: Time) {
        if self.testbed.setup.target == Target::Named && self.rng.bool() {
            sleep(self.long_length());
        }
        self.heal(since);
    }
}

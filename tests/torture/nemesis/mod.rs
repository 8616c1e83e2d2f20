//! The schedule of faults. One series befalls the clients and another the servers, side by side.

mod clients;
mod failovers;
mod fault_kind;
mod replicas;
mod servers;

use std::thread::{self, sleep};
use std::time::Duration;

use fastrand::Rng;

use crate::client::STEADY;
use crate::history::{Effect, Fault, Time, now};
use crate::kind::TTL;
use crate::testbed::Testbed;
pub(crate) use fault_kind::FaultKind;

/// Injects those of the `chosen` faults that the testbed can have, for `duration`, and returns them
/// once the last has healed.
pub(crate) fn run(
    testbed: &Testbed,
    chosen: &[FaultKind],
    seed: u64,
    duration: Duration,
) -> Vec<Fault> {
    let mut on_clients = FaultKind::on_clients(testbed.setup.target);
    let mut on_servers = FaultKind::on_servers(testbed.setup.target);
    on_clients.retain(|what| chosen.contains(what));
    on_servers.retain(|what| chosen.contains(what));

    let (mut rng, end) = (Rng::with_seed(seed), now() + duration);
    let [mut clients, mut servers] =
        [(); 2].map(|()| Nemesis { testbed, rng: rng.fork(), faults: Vec::new() });
    thread::scope(|scope| {
        scope.spawn(|| clients.inject_series(on_clients, TTL, end, Nemesis::hit_client));
        servers.inject_series(on_servers, 2 * TTL, end, Nemesis::hit_servers);
    });
    clients.faults.append(&mut servers.faults);
    clients.faults.sort_by_key(|fault| fault.span.start);
    clients.faults
}

struct Nemesis<'a> {
    testbed: &'a Testbed,
    rng: Rng,
    faults: Vec<Fault>,
}

impl Nemesis<'_> {
    /// Goes through `series` from its end, and then through shuffles of it.
    fn inject_series(
        &mut self,
        mut series: Vec<FaultKind>,
        longest_calm: Duration,
        end: Time,
        hit: fn(&mut Self, FaultKind),
    ) {
        if series.is_empty() {
            return sleep(end.saturating_sub(now()));
        }
        loop {
            for &what in series.iter().rev() {
                sleep(self.up_to(longest_calm));
                if now() > end {
                    return;
                }
                hit(self, what);
            }
            self.rng.shuffle(&mut series);
        }
    }

    fn hit_servers(&mut self, what: FaultKind) {
        use FaultKind::*;
        let keys = self.pick(&self.testbed.kinds).keys();
        let key = self.pick(&keys);
        match what {
            KillReplica | FreezeReplica | BreakReplica | SlowSync => self.hit_replica(what, key),
            FailOver | KillPrimary => self.fail_over_in_step(what, key),
            CutOffPrimary | PromoteLagging | KillPrimaryAhead => {
                self.fail_over_out_of_step(what, key);
            }
            Partition => self.partition(key),
            _ => self.hit_primary(what, key),
        }
        // Grants pause after a restart or a promotion. Most faults should meet locks that are held,
        // and some should meet that pause.
        if self.rng.u8(..4) > 0 {
            self.testbed.await_grant(key);
        }
    }

    /// A new client has not seen the old server, so it cannot tell that this one is another.
    fn start_new_client(&mut self) {
        self.testbed.replace(self.rng.usize(STEADY + 1..self.testbed.hosts.len()));
    }

    /// Records a fault that ends now.
    fn note(&mut self, what: FaultKind, start: Time, effect: Effect) -> &mut Fault {
        let span = start..now();
        self.faults.push_mut(Fault { what, span, effect, failover: false, replica_out: None })
    }

    /// Heals the servers. Until then the last fault, from `since` on, may have kept a replica out.
    fn heal(&mut self, since: Time) {
        let Testbed { deployment, setup, .. } = self.testbed;
        deployment.mend();
        let fault = self.faults.last_mut().expect("there was a fault");
        fault.replica_out = setup.target.has_replicas().then(|| since..now());
        if fault.failover {
            deployment.heal();
        }
    }

    /// Half are well within the `ttl`, and half may outlast it.
    fn length(&mut self) -> Duration {
        let most = if self.rng.bool() { TTL / 4 } else { TTL * 3 / 2 };
        most / 2 + self.up_to(most / 2)
    }

    /// As [`length`](Self::length), but a third may outlast a continuous lock.
    fn long_length(&mut self) -> Duration {
        let most = self.testbed.setup.longest_fault();
        if self.rng.u8(..3) == 0 { most / 2 + self.up_to(most / 2) } else { self.length() * 2 }
    }

    fn up_to(&mut self, most: Duration) -> Duration {
        most.mul_f64(self.rng.f64())
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.rng.usize(..items.len())]
    }
}

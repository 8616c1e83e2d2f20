//! The schedule of faults. One series befalls the clients and another the servers, side by side.

use std::thread::{self, sleep};
use std::time::Duration;

use fastrand::Rng;
use kit::{Admin, Deployment, Relay, Request, Server, until};

use crate::client::STEADY;
use crate::history::{Effect, Fault, Time, now};
use crate::kind::TTL;
use crate::testbed::{Target, Testbed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FaultKind {
    KillClient,
    PauseClient,
    Cut,
    Delay,
    Swallow,
    /// Some requests are lost, held back, cut off or refused.
    Traps,
    DropMessages,
    FlushScripts,
    KillConnections,
    DeleteKey,
    PauseServer,
    Restart,
    KillPrimary,
    FailOver,
    /// The primary loses its replicas, and one of them is promoted while it still takes writes.
    CutOffPrimary,
    MoveSlot,
}

use FaultKind::*;

/// Injects faults for `duration`, and returns them once the last has healed.
pub(crate) fn run(testbed: &Testbed, seed: u64, duration: Duration) -> Vec<Fault> {
    let mut on_clients = vec![KillClient, PauseClient];
    on_clients.extend(match testbed.target {
        Target::Sentinel | Target::Cluster => &[][..],
        Target::Tls => &[Cut, Delay, Swallow],
        _ => &[Cut, Delay, Swallow, Traps, Traps, DropMessages],
    });
    let mut on_servers = vec![FlushScripts, KillConnections, DeleteKey, PauseServer];
    // Last, so that even a short run has the fault that marks its deployment.
    on_servers.extend(match testbed.target {
        Target::Sentinel => &[KillPrimary, CutOffPrimary, FailOver][..],
        Target::Cluster => &[KillPrimary, CutOffPrimary, MoveSlot, FailOver, MoveSlot],
        _ => &[Restart],
    });

    let (mut rng, end) = (Rng::with_seed(seed), now() + duration);
    let [mut clients, mut servers] =
        [(); 2].map(|()| Nemesis { testbed, rng: rng.fork(), faults: Vec::new() });
    thread::scope(|scope| {
        scope.spawn(|| clients.inject_series(on_clients, TTL, end, Nemesis::hit_client));
        servers.inject_series(on_servers, 2 * TTL, end, Nemesis::hit_server);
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

    fn hit_client(&mut self, what: FaultKind) {
        let testbed = self.testbed;
        let first = if what == KillClient { STEADY + 1 } else { 0 };
        let client = self.rng.usize(first..testbed.hosts.len());
        let mut relays: Vec<&Relay> = testbed.hosts[client].relays.iter().collect();
        self.rng.shuffle(&mut relays);
        relays.truncate(self.rng.usize(1..=relays.len().max(1)));

        let (start, length) = (now(), self.length());
        // A request that met silence is only sent again when it has timed out.
        let mut aftermath = Duration::ZERO;
        match what {
            KillClient => testbed.replace(client),
            PauseClient => testbed.with_process(client, |process| {
                process.pause();
                sleep(length);
                process.resume();
            }),
            Cut => relays.iter().for_each(|relay| relay.cut_all()),
            _ => {
                relays.iter().for_each(|relay| self.degrade(relay, what));
                sleep(length);
                relays.iter().for_each(|relay| relay.heal());
                aftermath = Target::TIMEOUT;
            }
        }
        let effect = match what {
            KillClient | DropMessages => Effect::Harmless,
            _ => Effect::Outage(Some(client)),
        };
        self.note(what, start, effect).span.end += aftermath;
        // Nobody reads the relays' records.
        let relays = testbed.hosts.iter().flat_map(|host| &host.relays);
        relays.for_each(|relay| drop(relay.take_requests()));
    }

    fn degrade(&mut self, relay: &Relay, what: FaultKind) {
        use kit::Fault::{
            CutAfter, CutBefore, DropReply, DropRequest, Error, HoldReply, HoldRequest,
        };
        match what {
            Delay => relay.delay(self.up_to(TTL / 10)),
            Swallow => relay.swallow(),
            DropMessages => relay.drop_messages(),
            _ => {
                let errors = [Error("BUSY running a script"), Error("LOADING the dataset")];
                let faults = [DropRequest, DropReply, HoldRequest, HoldReply, CutBefore, CutAfter];
                for fault in faults.into_iter().chain(errors) {
                    let mut rng = self.rng.fork();
                    relay.once(move |it: &Request| it.is_script() && rng.u8(..16) == 0, fault);
                }
            }
        }
    }

    fn hit_server(&mut self, what: FaultKind) {
        let Testbed { deployment, kinds, target, .. } = self.testbed;
        let keys = kinds[self.rng.usize(..kinds.len())].keys();
        let key = &keys[self.rng.usize(..keys.len())];
        let any_server = &deployment.servers()[self.rng.usize(..deployment.servers().len())];
        let primaries = || Vec::from_iter(deployment.primaries().into_iter().map(Server::port));
        let (before, length, start) = (primaries(), self.length(), now());

        let mut effect = Effect::Outage(None);
        match what {
            FlushScripts => {
                run_on(deployment.primaries(), &["SCRIPT", "FLUSH"]);
                effect = Effect::Harmless;
            }
            KillConnections => {
                run_on(deployment.primaries(), &["CLIENT", "KILL", "TYPE", "normal"]);
                run_on(deployment.primaries(), &["CLIENT", "KILL", "TYPE", "pubsub"]);
            }
            DeleteKey => {
                let owners = match target {
                    Target::Quorum => deployment.primaries(),
                    _ => vec![deployment.primary_of(key)],
                };
                run_on(owners, &["DEL", key]);
                effect = Effect::Deleted(key.clone());
            }
            PauseServer => {
                any_server.pause();
                // Sometimes for long enough that a primary is replaced behind its back.
                sleep(length * 2);
                any_server.resume();
                deployment.heal();
            }
            Restart => {
                any_server.stop();
                sleep(length / 4);
                any_server.restart();
                effect = target.grace().map_or(effect, |grace| Effect::Wiped { grace });
            }
            MoveSlot => {
                let slot = deployment.move_slot(key);
                for key in slot.keys() {
                    sleep(length / 8);
                    slot.migrate(&[key]);
                }
                slot.finish();
            }
            KillPrimary => deployment.kill_primary(key),
            CutOffPrimary => {
                deployment.cut_off(key);
                sleep(length / 2);
                deployment.fail_over(key);
            }
            _ => deployment.fail_over(key),
        }
        let promoted = matches!(what, KillPrimary | FailOver | CutOffPrimary);
        if promoted {
            await_replica(deployment, *target, what, key);
        }
        self.note(what, start, effect).failover = primaries() != before;
        if promoted {
            deployment.heal();
        }
    }

    fn note(&mut self, what: FaultKind, start: Time, effect: Effect) -> &mut Fault {
        self.faults.push_mut(Fault { what, span: start..now(), effect, failover: false })
    }

    /// Half are well within the `ttl`, and half may outlast it.
    fn length(&mut self) -> Duration {
        let most = if self.rng.bool() { TTL / 4 } else { TTL * 3 / 2 };
        most / 2 + self.up_to(most / 2)
    }

    fn up_to(&mut self, most: Duration) -> Duration {
        most.mul_f64(self.rng.f64())
    }
}

fn run_on(servers: Vec<&Server>, words: &[&str]) {
    servers.into_iter().for_each(|server| server.run(words));
}

/// A failover is not over before the new primary's live replicas can confirm its writes.
fn await_replica(deployment: &Deployment, target: Target, what: FaultKind, key: &str) {
    if (target, what) != (Target::Cluster, KillPrimary) {
        until("the new primary has a replica", || {
            let replica = deployment.primary_of(key).info("slave0");
            replica.is_some_and(|replica| replica.contains("state=online"))
        });
    }
}

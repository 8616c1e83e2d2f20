//! Faults of a primary that are not meant to replace it.

use std::thread::sleep;

use kit::{Admin, Deployment, Server};

use super::FaultKind::{self, *};
use super::Nemesis;
use crate::history::{Effect, now};
use crate::setup::{RESTART_PAUSE, Target};
use crate::testbed::Testbed;

impl Nemesis<'_> {
    pub(super) fn hit_primary(&mut self, what: FaultKind, key: &str) {
        let Testbed { deployment, setup, .. } = self.testbed;
        let primaries = deployment.primaries();
        let any_primary = *self.pick(&primaries);
        let (before, length, start) = (primary_ports(deployment), self.length(), now());

        let mut effect = Effect::Outage(None);
        match what {
            FlushScripts => {
                run_on(&primaries, &["SCRIPT", "FLUSH"]);
                effect = Effect::Harmless;
            }
            KillConnections => {
                run_on(&primaries, &["CLIENT", "KILL", "TYPE", "normal"]);
                run_on(&primaries, &["CLIENT", "KILL", "TYPE", "pubsub"]);
            }
            DeleteKey => {
                match setup.target {
                    Target::Quorum => run_on(&primaries, &["DEL", key]),
                    _ => deployment.primary_of(key).delete_lock(key),
                }
                effect = Effect::Deleted(key.to_owned());
            }
            PauseServer => {
                any_primary.pause();
                // Sometimes for long enough that a primary is replaced behind its back.
                sleep(length * 2);
                any_primary.resume();
                // Such an election may still be under way.
                deployment.mend();
            }
            Restart => {
                any_primary.stop();
                sleep(length / 4);
                any_primary.restart();
                if !setup.target.is_durable() {
                    effect = Effect::Wiped { grace: RESTART_PAUSE };
                }
            }
            MoveSlot => {
                let slot = deployment.move_slot(key);
                for key in slot.keys() {
                    sleep(length / 8);
                    slot.migrate(&[key]);
                }
                slot.finish();
            }
            other => unreachable!("{other:?} is no fault of a primary"),
        }
        self.note(what, start, effect).failover = primary_ports(deployment) != before;
        if what == Restart {
            self.start_new_client();
        }
        if matches!(what, PauseServer | Restart) {
            self.heal(start);
        }
    }
}

fn primary_ports(deployment: &Deployment) -> Vec<u16> {
    deployment.primaries().into_iter().map(Server::port).collect()
}

fn run_on(servers: &[&Server], words: &[&str]) {
    servers.iter().for_each(|server| server.run(words));
}

//! Faults of one client, and of its network.

use std::thread::sleep;
use std::time::Duration;

use kit::{Relay, Request};

use super::FaultKind::{self, *};
use super::Nemesis;
use crate::client::STEADY;
use crate::history::{Effect, now};
use crate::kind::TTL;

impl Nemesis<'_> {
    pub(super) fn hit_client(&mut self, what: FaultKind) {
        let testbed = self.testbed;
        let first = if what == KillClient { STEADY + 1 } else { 0 };
        let client = self.rng.usize(first..testbed.hosts.len());
        let mut relays: Vec<&Relay> = testbed.hosts[client].relays().collect();
        self.rng.shuffle(&mut relays);
        relays.truncate(self.rng.usize(1..=relays.len()));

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
                aftermath = testbed.setup.timeout();
            }
        }
        let effect = match what {
            KillClient | DropMessages => Effect::Harmless,
            _ => Effect::Outage(Some(client)),
        };
        self.note(what, start, effect).span.end += aftermath;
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
}

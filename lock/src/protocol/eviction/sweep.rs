//! Deletes the keys that have no expiry and are due to go, on a server that evicts.
//!
//! A release deletes its own record. What is left are those of dead holders, and the keys of queues.
//! Every client that takes locks sweeps, whoever wrote them. One that finds keys due claims their index, so
//! that a fleet does the work once.

use std::iter;
use std::ops::Range;
use std::time::Duration;

use redis::Value;

use crate::base::{Key, split_helper};
use crate::connection::{Node, Request, Route, decode};
use crate::protocol::store::Store;
use crate::sys::BootInstant;

/// How often a client takes a step.
pub(crate) const SWEEP_INTERVAL: Duration = Duration::from_secs(4);
/// With an index for each slot, a step looks at this many, so that a round takes 256 s.
const INDEXES_PER_STEP: usize = 256;
/// Other clients leave those indexes alone for this long, so that a fleet asks no more than one client.
const STEP_CLAIM: Duration = Duration::from_secs(240);
/// How many keys one pipeline deletes, which is as long as it keeps a connection from callers.
const KEYS_PER_PAGE: usize = 250;
/// The index can name any key. Only helpers with these roles are deleted.
const ROLES: [&str; 7] = ["record", "group", "fence", "waiters", "queue", "sleepers", "blocked"];

/// One client's place in its round of the indexes.
pub(crate) struct Sweeper {
    step: usize,
}

impl Sweeper {
    /// It starts anywhere, so that short-lived clients cover all indexes between them.
    pub(crate) fn new() -> Self {
        Self { step: fastrand::u16(..).into() }
    }

    /// Takes one step. What fails is left for a later one.
    pub(crate) fn sweep(&mut self, store: &Store) {
        let (deadline, slots) = (BootInstant::after(SWEEP_INTERVAL), self.next_slots(store));
        if slots.len() > 1 && !claim(store, slots.start, deadline) {
            return;
        }
        for primary in store.servers.primaries() {
            let is_own =
                |&slot: &u16| store.servers.owner(slot).is_none_or(|it| it.id == primary.id);
            let own: Vec<_> = slots.clone().filter(is_own).collect();
            let claim_ms = SWEEP_INTERVAL.as_millis() as u64;
            let first_pages =
                own.iter().map(|&slot| store.calls().due(slot, 0, KEYS_PER_PAGE).arg(claim_ms));
            for (&slot, page) in iter::zip(&own, ask(&primary, first_pages, deadline)) {
                drain(store, &primary, slot, names(page), deadline);
            }
        }
    }

    fn next_slots(&mut self, store: &Store) -> Range<u16> {
        let all = store.layout.index_slots();
        self.step = (self.step + 1) % all.len().div_ceil(INDEXES_PER_STEP).max(1);
        let start = all.start + (self.step * INDEXES_PER_STEP) as u16;
        start..all.end.min(start + INDEXES_PER_STEP as u16)
    }
}

/// Whether no other client has lately taken the step that starts at `slot`.
fn claim(store: &Store, slot: u16, deadline: BootInstant) -> bool {
    let key = Key::unchecked(&store.config.prefix, &format!("redis-synchronized:swept:{slot}"));
    let seconds = STEP_CLAIM.as_secs().to_string();
    let request = Request::plain(&["SET", key.name(), "", "NX", "EX", &seconds]);
    let reply = store
        .servers
        .owner(key.slot())
        .and_then(|owner| ask(&owner, [request], deadline).next()?);
    // A server that is full refuses the claim, and needs the sweep most.
    reply != Some(Value::Nil)
}

/// Deletes the keys of `page`, and then the others that are due in the index of `slot`.
fn drain(store: &Store, primary: &Node, slot: u16, mut page: Vec<String>, deadline: BootInstant) {
    // Those that are not ours to delete stay at the head of the index.
    let mut skipped = 0;
    // The page that is empty ends the claim.
    while !page.is_empty() && !deadline.has_passed() {
        let sweeps = page.iter().filter_map(|name| {
            let (lock, role) = split_helper(name)?;
            let role = ROLES.into_iter().find(|known| *known == role)?;
            Some(store.calls().sweep(&Key::unchecked("", lock), role))
        });
        skipped += page.len() - ask(primary, sweeps, deadline).flatten().count();
        let next = store.calls().due(slot, skipped, KEYS_PER_PAGE);
        page = names(ask(primary, [next], deadline).next().flatten());
    }
}

/// The reply to each of `requests`, or `None` for one that failed.
fn ask<I: IntoIterator<Item = Request>>(
    primary: &Node,
    requests: I,
    deadline: BootInstant,
) -> impl Iterator<Item = Option<Value>> + use<I> {
    let requests = Vec::from_iter(requests);
    let outcomes = if requests.is_empty() {
        Vec::new()
    } else {
        primary.send(&requests, Route::Shared, deadline)
    };
    outcomes.into_iter().map(|outcome| outcome.ok().map(|answer| answer.value))
}

fn names(page: Option<Value>) -> Vec<String> {
    page.and_then(|page| decode(page).ok()).unwrap_or_default()
}

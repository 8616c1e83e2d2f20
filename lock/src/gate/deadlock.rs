//! Finds cycles of endless waits, across threads and processes.
//!
//! A waiting thread notes, beside each lock that it holds, the one that it wants, and follows
//! those notes. Notes can be stale, so a cycle counts only when it is seen twice and every
//! member has written again in between. The member with the highest id gives way.

use std::collections::HashSet;
use std::fmt::Write;
use std::time::Duration;

use super::{Gate, entry};
use crate::clock::Moment;
use crate::error::{Error, ErrorKind};
use crate::protocol::{Blocked, Key, Mode, Party};
use crate::wire::Via;

pub(super) struct Detective<'a> {
    gate: &'a Gate,
    slot: u16,
    /// How long the waiter can go without a poll and keep its place.
    leeway: Duration,
    me: Blocked,
    /// Each wanted lock's holder, from this thread's wish round to this thread.
    last_cycle: Vec<(Party, Blocked)>,
}

impl<'a> Detective<'a> {
    pub(super) fn new(gate: &'a Gate, wanted: &Key, ttl: Duration) -> Self {
        let (slot, leeway) = (wanted.slot, ttl.min(Duration::from_secs(2)));
        let (wait_id, wanted) = (gate.engine.mint.unique_id(), wanted.name().to_string());
        Self {
            gate,
            slot,
            leeway,
            me: Blocked { wait_id, beat: 0, wanted },
            last_cycle: Vec::new(),
        }
    }

    /// A request that fails only delays the verdict.
    pub(super) fn probe(&mut self) -> Result<(), Error> {
        self.me.beat += 1;
        let holds = entry::holds(self.gate).into_iter().filter(|it| it.mode() == Mode::Exclusive);
        let notes: Vec<_> =
            holds.map(|it| self.me.record(&it.lease.key, &it.lease.token)).collect();
        if notes.is_empty() {
            return Ok(());
        }
        let wire = &self.gate.engine.wire;
        let deadline = wire.attempt_deadline(self.slot, Moment::after(self.leeway));
        wire.send(&notes, &mut Via::Pool, deadline);

        let earlier = std::mem::take(&mut self.last_cycle);
        self.last_cycle = self.find_cycle(deadline).unwrap_or_default();
        let cycle = &self.last_cycle;
        let stuck = |((_, then), (_, now)): (&(Party, Blocked), &(Party, Blocked))| {
            then.wait_id == now.wait_id && then.beat < now.beat && now.wait_id <= self.me.wait_id
        };
        if cycle.is_empty() || cycle.len() != earlier.len() || !earlier.iter().zip(cycle).all(stuck)
        {
            return Ok(());
        }
        let mut message = format!("deadlock: this thread waits for {:?}", self.me.wanted);
        for (holder, blocked) in &cycle[..cycle.len() - 1] {
            let _ = write!(message, ", held by {holder}, which waits for {:?}", blocked.wanted);
        }
        message += ", held by this thread; take locks in one order, or all at once";
        Err(Error::of(ErrorKind::Deadlock, message))
    }

    fn find_cycle(&self, deadline: Moment) -> Option<Vec<(Party, Blocked)>> {
        let (mut cycle, mut seen) = (Vec::new(), HashSet::new());
        let mut wanted = self.me.wanted.clone();
        while seen.insert(wanted.clone()) {
            let query = Blocked::query(&Key::unchecked("", &wanted));
            let (holder, blocked) =
                Blocked::of(self.gate.engine.wire.call(&query, deadline).ok()?)?;
            let closed = blocked.wait_id == self.me.wait_id;
            wanted.clone_from(&blocked.wanted);
            cycle.push((holder, blocked));
            if closed {
                return Some(cycle);
            }
        }
        None
    }
}

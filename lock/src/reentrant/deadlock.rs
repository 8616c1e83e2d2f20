//! Finds cycles of endless waits, across threads and processes.
//!
//! A waiting thread notes, beside each lock that it holds, the one that it wants, and follows
//! those notes. Notes can be stale, so a cycle counts only when it is seen twice and every
//! member has written again in between. The member with the highest id gives way.

use std::collections::HashSet;
use std::fmt::Write;
use std::time::Duration;

use super::{LockManager, held_locks};
use crate::clock::BootInstant;
use crate::error::{Error, ErrorKind};
use crate::protocol::{Key, Mode, Party, WaitForEdge};
use crate::transport::Route;

pub(super) struct DeadlockDetector<'a> {
    manager: &'a LockManager,
    slot: u16,
    /// How long the waiter can go without a poll and keep its place.
    leeway: Duration,
    me: WaitForEdge,
    /// Each wanted lock's holder, from this thread's wish round to this thread.
    last_cycle: Vec<(Party, WaitForEdge)>,
}

impl<'a> DeadlockDetector<'a> {
    pub(super) fn new(manager: &'a LockManager, wanted: &Key, ttl: Duration) -> Self {
        let (slot, leeway) = (wanted.slot, ttl.min(Duration::from_secs(2)));
        let (wait_id, wanted) =
            (manager.client_shared.tokens.unique_id(), wanted.name().to_string());
        Self {
            manager,
            slot,
            leeway,
            me: WaitForEdge { wait_id, heartbeat: 0, wanted },
            last_cycle: Vec::new(),
        }
    }

    /// A request that fails only delays the verdict.
    pub(super) fn probe(&mut self) -> Result<(), Error> {
        self.me.heartbeat += 1;
        let holds =
            held_locks::holds(self.manager).into_iter().filter(|it| it.mode() == Mode::Exclusive);
        let notes: Vec<_> =
            holds.map(|it| self.me.record(&it.lease.key, &it.lease.token)).collect();
        if notes.is_empty() {
            return Ok(());
        }
        let transport = &self.manager.client_shared.transport;
        let deadline = transport.attempt_deadline(self.slot, BootInstant::after(self.leeway));
        transport.send(&notes, &mut Route::Pool, deadline);

        let earlier = std::mem::take(&mut self.last_cycle);
        self.last_cycle = self.find_cycle(deadline).unwrap_or_default();
        let cycle = &self.last_cycle;
        let stuck = |((_, then), (_, now)): (&(Party, WaitForEdge), &(Party, WaitForEdge))| {
            then.wait_id == now.wait_id
                && then.heartbeat < now.heartbeat
                && now.wait_id <= self.me.wait_id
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

    fn find_cycle(&self, deadline: BootInstant) -> Option<Vec<(Party, WaitForEdge)>> {
        let (mut cycle, mut seen) = (Vec::new(), HashSet::new());
        let mut wanted = self.me.wanted.clone();
        while seen.insert(wanted.clone()) {
            let query = WaitForEdge::query(&Key::unchecked("", &wanted));
            let (holder, blocked) =
                WaitForEdge::of(self.manager.client_shared.transport.call(&query, deadline).ok()?)?;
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

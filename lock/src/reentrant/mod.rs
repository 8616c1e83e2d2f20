//! The gate: what happens inside the process before Redis is asked.
//!
//! Every lock of every kind is taken by [`LockManager::acquire`] and given back by [`LockManager::release`].

mod deadlock;
mod held_locks;
pub(crate) mod hold;
mod local_queue;
pub(crate) mod monitor;
mod options;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use self::deadlock::DeadlockDetector;
pub(crate) use self::held_locks::ReentrantHold;
pub(crate) use self::hold::Hold;
use self::hold::Passing;
use self::local_queue::{Admission, LocalQueues};
pub(crate) use self::options::Options;
use crate::clock::BootInstant;
use crate::error::{Error, ErrorKind};
use crate::lease::{self, ClientShared, WaitContext, Waiter};
use crate::protocol::{Key, Mode};

/// One for each key, in the order of the keys.
pub(crate) type ReentrantHolds = SmallVec<[Rc<ReentrantHold>; 1]>;
pub(crate) type Holds = SmallVec<[Arc<Hold>; 1]>;

pub(crate) struct LockManager {
    pub(crate) client_shared: Arc<ClientShared>,
    local_queues: LocalQueues,
}

impl LockManager {
    pub(crate) fn new(client_shared: Arc<ClientShared>) -> Self {
        Self { client_shared, local_queues: LocalQueues::default() }
    }

    /// Takes all of `keys` or none. `wait` counts from `started`, or else from now.
    #[inline]
    pub(crate) fn acquire(
        self: &Arc<Self>,
        keys: &[&str],
        options: &Options,
        started: Option<BootInstant>,
    ) -> Result<ReentrantHolds, Error> {
        let entries = options
            .validate(keys.len(), self.client_shared.transport.is_quorum())
            .and_then(|()| match keys {
                [key] if let Some(entry) = ReentrantHold::find(self, key) => {
                    Ok(ReentrantHolds::from_buf([entry.reenter(options)?]))
                }
                _ => self.take_all(keys, options, started.unwrap_or_else(BootInstant::now)),
            });
        entries.map_err(|error| self.refuse(error, keys))
    }

    #[cold]
    fn refuse(&self, error: Error, keys: &[&str]) -> Error {
        let stats = &self.client_shared.stats;
        match error.kind() {
            ErrorKind::Busy => stats.busy.add(1),
            ErrorKind::Unavailable => stats.unavailable.add(1),
            ErrorKind::Deadlock => stats.deadlocks.add(1),
            _ => {}
        }
        keys.first().into_iter().fold(error.with_body_ran(false), |error, key| error.about(key))
    }

    fn take_all(
        self: &Arc<Self>,
        keys: &[&str],
        options: &Options,
        started: BootInstant,
    ) -> Result<ReentrantHolds, Error> {
        // One order for everyone, so that two lists cannot wait for each other.
        let mut sorted = SmallVec::<[&str; 1]>::from_slice(keys);
        sorted.sort_unstable();
        sorted.dedup();
        let (mut entries, mut wanted) = (ReentrantHolds::new(), SmallVec::<[Key; 1]>::new());
        for key in &sorted {
            match ReentrantHold::find(self, key) {
                Some(entry) => entries.push(entry.reenter(options).map_err(|it| it.about(key))?),
                None => wanted.push(Key::new(&self.client_shared.transport.config.prefix, key)?),
            }
        }
        let mut context =
            WaitContext::new(&self.client_shared, started, options.wait, options.cancel.as_ref());
        let taken = match &wanted[..] {
            [key] if sorted.len() == 1 && options.uses_local_queue() => self
                .take_through_local_queue(key, options, &mut context)
                .map(|hold| entries.push(ReentrantHold::open(self, hold, options))),
            _ => self.take_in_order(&wanted, options, &mut context, &mut entries),
        };
        if let Err(error) = taken {
            let holds = entries.into_iter().filter_map(ReentrantHold::leave);
            let leases: Vec<_> = holds.map(|(_, hold)| Arc::clone(&hold.lease)).collect();
            let _ = lease::release(&leases, false, context.request_deadline());
            return Err(error);
        }
        self.client_shared.stats.acquired.add(1);
        Ok(entries)
    }

    fn take_through_local_queue<'a>(
        &'a self,
        key: &Key,
        options: &Options,
        context: &mut WaitContext<'a>,
    ) -> Result<Arc<Hold>, Error> {
        context.check_cancel()?;
        self.look_for_deadlocks(key, options.ttl, context);
        let leader = match self.local_queues.enter(key, options.ttl, context)? {
            Admission::LeaderPermit(leader) => {
                let name = Arc::clone(key.name());
                context.on_outage =
                    Some(Box::new(move |since| self.local_queues.report_outage(&name, since)));
                Some(leader)
            }
            Admission::Passed(lease) => {
                self.client_shared.stats.passed.add(1);
                return Ok(Hold::new(lease, Passing::Allowed));
            }
            Admission::Outage(since) => {
                context.failing_since = Some(since);
                None
            }
            Admission::TimedOut => {
                return Err(lease::describe_holder(
                    &self.client_shared,
                    key,
                    options.ttl,
                    context.request_deadline(),
                ));
            }
        };
        let waiter = Waiter::new(&self.client_shared, key, options.lease_options(), context);
        let lease = waiter.acquire(std::slice::from_ref(key))?.remove(0);
        let passing = leader.map_or(Passing::Never, |leader| {
            lease.keep(leader);
            Passing::Allowed
        });
        Ok(Hold::new(lease, passing))
    }

    /// Straight to Redis. Keys are entered as they come, so that deadlock detection sees them.
    fn take_in_order<'a>(
        self: &'a Arc<Self>,
        mut keys: &[Key],
        options: &Options,
        context: &mut WaitContext<'a>,
        entries: &mut ReentrantHolds,
    ) -> Result<(), Error> {
        // Keys behind a busy one are taken in vain. That could turn away the very caller who has
        // the busy one, so a call that only tries makes sure of its first key first.
        let mut stride = if context.is_over() { 1 } else { keys.len() };
        while let Some(key) = keys.first() {
            context.check_cancel()?;
            self.look_for_deadlocks(key, options.ttl, context);
            let asked = &keys[..stride.min(keys.len())];
            let waiter = Waiter::new(&self.client_shared, key, options.lease_options(), context);
            let leases = waiter.acquire(asked).map_err(|error| error.about(key.as_str()))?;
            // In proportion to what last worked, which keeps the waste linear.
            (keys, stride) = (&keys[leases.len()..], leases.len() * 16);
            let holds = leases.into_iter().map(|lease| Hold::new(lease, Passing::Never));
            entries.extend(holds.map(|hold| ReentrantHold::open(self, hold, options)));
        }
        // An early key may have been lost during the wait for a later one.
        entries.iter().try_for_each(|entry| entry.check())
    }

    fn look_for_deadlocks<'a>(
        &'a self,
        wanted: &Key,
        ttl: Duration,
        context: &mut WaitContext<'a>,
    ) {
        if context.is_endless() && held_locks::holds_any() {
            let mut detector = DeadlockDetector::new(self, wanted, ttl);
            context.set_probe(Box::new(move || detector.probe()));
        }
    }

    /// Ends holds that are no longer any thread's. The error is a loss.
    pub(crate) fn release(&self, holds: &[Arc<Hold>]) -> Result<(), Error> {
        if self.client_shared.is_forked() {
            return hold::deadline(holds).map(drop);
        }
        holds.iter().for_each(|hold| hold.over.set());
        if let [hold] = holds
            && hold.passing == Passing::Allowed
            && hold.mode() == Mode::Exclusive
            && self.local_queues.pass(&hold.lease)
        {
            return Ok(());
        }
        let leases: SmallVec<[_; 1]> = holds.iter().map(|hold| Arc::clone(&hold.lease)).collect();
        lease::release(&leases, true, BootInstant::NEVER)
    }
}

/// In a forked child, the engine's threads are gone and its mutexes may be locked for good.
impl Drop for LockManager {
    fn drop(&mut self) {
        if self.client_shared.is_forked() {
            std::mem::forget(Arc::clone(&self.client_shared));
        }
    }
}

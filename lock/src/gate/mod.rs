//! The gate: what happens inside the process before Redis is asked.
//!
//! Every lock of every kind is taken by [`Gate::acquire`] and given back by [`Gate::release`].

mod deadlock;
mod entry;
pub(crate) mod hold;
pub(crate) mod monitor;
mod options;
mod turns;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use self::deadlock::Detective;
pub(crate) use self::entry::Entry;
pub(crate) use self::hold::Hold;
use self::hold::Passing;
pub(crate) use self::options::Options;
use self::turns::{Admission, Turns};
use crate::clock::Moment;
use crate::error::{Error, ErrorKind};
use crate::lease::{self, Engine, Patience, Waiter};
use crate::protocol::{Key, Mode};

/// One for each key, in the order of the keys.
pub(crate) type Entries = SmallVec<[Rc<Entry>; 1]>;
pub(crate) type Holds = SmallVec<[Arc<Hold>; 1]>;

pub(crate) struct Gate {
    pub(crate) engine: Arc<Engine>,
    turns: Turns,
}

impl Gate {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { engine, turns: Turns::default() }
    }

    /// Takes all of `keys` or none. `wait` counts from `started`, or else from now.
    #[inline]
    pub(crate) fn acquire(
        self: &Arc<Self>,
        keys: &[&str],
        options: &Options,
        started: Option<Moment>,
    ) -> Result<Entries, Error> {
        let entries =
            options.validate(keys.len(), self.engine.wire.is_quorum()).and_then(|()| match keys {
                [key] if let Some(entry) = Entry::find(self, key) => {
                    Ok(Entries::from_buf([entry.reenter(options)?]))
                }
                _ => self.take_all(keys, options, started.unwrap_or_else(Moment::now)),
            });
        entries.map_err(|error| self.refuse(error, keys))
    }

    #[cold]
    fn refuse(&self, error: Error, keys: &[&str]) -> Error {
        let stats = &self.engine.stats;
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
        started: Moment,
    ) -> Result<Entries, Error> {
        // One order for everyone, so that two lists cannot wait for each other.
        let mut sorted = SmallVec::<[&str; 1]>::from_slice(keys);
        sorted.sort_unstable();
        sorted.dedup();
        let (mut entries, mut wanted) = (Entries::new(), SmallVec::<[Key; 1]>::new());
        for key in &sorted {
            match Entry::find(self, key) {
                Some(entry) => entries.push(entry.reenter(options).map_err(|it| it.about(key))?),
                None => wanted.push(Key::new(&self.engine.wire.config.prefix, key)?),
            }
        }
        let mut patience =
            Patience::new(&self.engine, started, options.wait, options.cancel.as_ref());
        let taken = match &wanted[..] {
            [key] if sorted.len() == 1 && options.takes_turns() => self
                .take_turn(key, options, &mut patience)
                .map(|hold| entries.push(Entry::open(self, hold, options))),
            _ => self.take_in_order(&wanted, options, &mut patience, &mut entries),
        };
        if let Err(error) = taken {
            let holds = entries.into_iter().filter_map(Entry::leave);
            let leases: Vec<_> = holds.map(|(_, hold)| Arc::clone(&hold.lease)).collect();
            let _ = lease::release(&leases, false, patience.request_deadline());
            return Err(error);
        }
        self.engine.stats.acquired.add(1);
        Ok(entries)
    }

    fn take_turn<'a>(
        &'a self,
        key: &Key,
        options: &Options,
        patience: &mut Patience<'a>,
    ) -> Result<Arc<Hold>, Error> {
        patience.check_cancel()?;
        self.look_for_deadlocks(key, options.ttl, patience);
        let turn = match self.turns.enter(key, options.ttl, patience)? {
            Admission::Turn(turn) => {
                let name = Arc::clone(key.name());
                patience.on_outage =
                    Some(Box::new(move |since| self.turns.report_outage(&name, since)));
                Some(turn)
            }
            Admission::Passed(lease) => {
                self.engine.stats.passed.add(1);
                return Ok(Hold::new(lease, Passing::Allowed));
            }
            Admission::Outage(since) => {
                patience.silent_since = Some(since);
                None
            }
            Admission::TimedOut => {
                return Err(lease::describe_holder(
                    &self.engine,
                    key,
                    options.ttl,
                    patience.request_deadline(),
                ));
            }
        };
        let waiter = Waiter::new(&self.engine, key, options.terms(), patience);
        let lease = waiter.acquire(std::slice::from_ref(key))?.remove(0);
        let passing = turn.map_or(Passing::Never, |turn| {
            lease.keep(turn);
            Passing::Allowed
        });
        Ok(Hold::new(lease, passing))
    }

    /// Straight to Redis. Keys are entered as they come, so that deadlock detection sees them.
    fn take_in_order<'a>(
        self: &'a Arc<Self>,
        mut keys: &[Key],
        options: &Options,
        patience: &mut Patience<'a>,
        entries: &mut Entries,
    ) -> Result<(), Error> {
        // Keys behind a busy one are taken in vain. That could turn away the very caller who has
        // the busy one, so a call that only tries makes sure of its first key first.
        let mut stride = if patience.is_over() { 1 } else { keys.len() };
        while let Some(key) = keys.first() {
            patience.check_cancel()?;
            self.look_for_deadlocks(key, options.ttl, patience);
            let asked = &keys[..stride.min(keys.len())];
            let waiter = Waiter::new(&self.engine, key, options.terms(), patience);
            let leases = waiter.acquire(asked).map_err(|error| error.about(key.as_str()))?;
            // In proportion to what last worked, which keeps the waste linear.
            (keys, stride) = (&keys[leases.len()..], leases.len() * 16);
            let holds = leases.into_iter().map(|lease| Hold::new(lease, Passing::Never));
            entries.extend(holds.map(|hold| Entry::open(self, hold, options)));
        }
        // An early key may have been lost during the wait for a later one.
        entries.iter().try_for_each(|entry| entry.check())
    }

    fn look_for_deadlocks<'a>(&'a self, wanted: &Key, ttl: Duration, patience: &mut Patience<'a>) {
        if patience.is_endless() && entry::holds_any() {
            let mut detective = Detective::new(self, wanted, ttl);
            patience.set_probe(Box::new(move || detective.probe()));
        }
    }

    /// Ends holds that are no longer any thread's. The error is a loss.
    pub(crate) fn release(&self, holds: &[Arc<Hold>]) -> Result<(), Error> {
        if self.engine.is_inherited() {
            return hold::deadline(holds).map(drop);
        }
        holds.iter().for_each(|hold| hold.over.light());
        if let [hold] = holds
            && hold.passing == Passing::Allowed
            && hold.mode() == Mode::Exclusive
            && self.turns.pass(&hold.lease)
        {
            return Ok(());
        }
        let leases: SmallVec<[_; 1]> = holds.iter().map(|hold| Arc::clone(&hold.lease)).collect();
        lease::release(&leases, true, Moment::NEVER)
    }
}

/// In a forked child, the engine's threads are gone and its mutexes may be locked for good.
impl Drop for Gate {
    fn drop(&mut self) {
        if self.engine.is_inherited() {
            std::mem::forget(Arc::clone(&self.engine));
        }
    }
}

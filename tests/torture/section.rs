//! What one thread does under each kind of lock, and how it is recorded.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use redis_synchronized::{Client, Error, ErrorKind, Guard, LockOptions, OwnedGuard};

use crate::client::Context;
use crate::gate::Visitor;
use crate::history::{End, Entry, GateStep, Hold, Mode, Outcome, now};
use crate::kind::{Kind, MAX_HOLD, MIN_HOLD, PERMITS, TTL};
use crate::store::Store;

const MILLI: Duration = Duration::from_millis(1);
/// The longest that an intermittent lock is held, or left free.
const LONGEST_TURN: Duration = Duration::from_secs(6);

/// What both guards can do.
trait Held {
    fn is_held(&self) -> bool;
    fn fence(&self) -> Result<u64, Error>;
}

macro_rules! held {
    ($($guard:ty),*) => {$(
        impl Held for $guard {
            fn is_held(&self) -> bool {
                self.is_held()
            }
            fn fence(&self) -> Result<u64, Error> {
                self.fence()
            }
        }
    )*};
}
held!(Guard, OwnedGuard);

pub(crate) struct Actor<'a> {
    context: &'a Context<'a>,
    client: &'a Client,
    store: Store,
    rng: Rng,
    /// The hold in progress, and its number.
    hold: Hold,
    number: u64,
}

impl<'a> Actor<'a> {
    pub(crate) fn new(context: &'a Context, client: &'a Client, seed: u64) -> Self {
        Self {
            context,
            client,
            store: Store::connect(&context.config.store_url),
            rng: Rng::with_seed(seed),
            hold: Hold::new(context.config.client, Kind::Mutex, Vec::new(), TTL),
            number: 0,
        }
    }

    /// Runs random sections. Once the faults have stopped, it must get one of each kind.
    pub(crate) fn work(mut self) {
        let kinds = &self.context.config.kinds;
        while !self.context.stopping.load(SeqCst) {
            let kind = kinds[self.rng.usize(..kinds.len())];
            let wait = match (kind.is_waited_for(), self.rng.u16(..1000)) {
                (false, _) | (_, ..300) => Duration::ZERO,
                (_, ..990) => MILLI * self.rng.u32(1..20),
                _ => Duration::MAX,
            };
            // In bursts, so that threads meet at a key and leases are passed on.
            let burst = if wait.is_zero() { 1 } else { self.rng.usize(1..40) };
            if let Err(error) = (0..burst).try_for_each(|_| self.section(kind, wait)) {
                self.judge(&error);
                thread::sleep(MILLI);
            }
        }
        for &kind in kinds.iter().filter(|kind| kind.is_waited_for()) {
            while let Err(error) = self.section(kind, Duration::MAX) {
                if error.kind() != ErrorKind::Lost {
                    self.complain(format!("with no fault left, a {kind:?} failed: {error}"));
                    break;
                }
                self.record_lost_on_the_way();
            }
        }
    }

    /// A call for several keys can lose one while it waits for the next. A stall of the host can be
    /// the cause, so this is for the checker to judge, as any other loss is.
    fn record_lost_on_the_way(&mut self) {
        self.number = self.context.serial.fetch_add(1, SeqCst);
        self.hold.seen_lost = Some(now());
        self.record();
    }

    /// Holds `key` until it is lost or its turn is over, and takes it again. A continuous lock's turn
    /// is the whole run.
    pub(crate) fn stand(mut self, kind: Kind, key: &str, ttl: Duration) {
        let context = self.context;
        let lasts_until = |end| now() < end && !context.stopping.load(SeqCst);
        while !context.stopping.load(SeqCst) {
            let (turn, rest) = match kind {
                Kind::Intermittent => {
                    (LONGEST_TURN.mul_f64(self.rng.f64()), LONGEST_TURN.mul_f64(self.rng.f64()))
                }
                _ => (Duration::MAX, Duration::ZERO),
            };
            self.ask(kind, vec![key.to_owned()], ttl);
            match self.client.mutex(key).ttl(ttl).lock() {
                Ok(guard) => {
                    self.enter(Mode::Exclusive);
                    let end = now().saturating_add(turn);
                    while self.observe(&guard) && lasts_until(end) {
                        thread::sleep(20 * MILLI);
                    }
                    self.leave(|| guard.unlock());
                }
                Err(error) => self.judge(&error),
            }
            let end = now() + rest;
            while lasts_until(end) {
                thread::sleep(20 * MILLI);
            }
        }
    }

    fn section(&mut self, kind: Kind, wait: Duration) -> Result<(), Error> {
        let mut keys = kind.keys();
        self.rng.shuffle(&mut keys);
        keys.truncate(if kind == Kind::Several { self.rng.usize(2..=3) } else { 1 });
        self.ask(kind, keys.clone(), if kind == Kind::MaxHold { MAX_HOLD } else { TTL });

        let (client, key) = (self.client, keys[0].as_str());
        let options = LockOptions::new().ttl(TTL).wait(wait).background_release(self.rng.bool());
        let mutex = client.mutex(key).with_options(options.clone());
        let rwlock = || client.rwlock(key).with_options(options.clone());
        let semaphore = || client.semaphore(key, PERMITS).with_options(options.clone());
        let mut visitor = Visitor::new(&self.context.journal, kind, key, self.rng.fork());
        let (guard, mode) = match kind {
            Kind::Latch => return visitor.count_down_and_wait(client),
            Kind::Barrier => return visitor.join_and_wait(client),
            // A mark outlasts the lease in which it may be sent again.
            Kind::Once => match mutex.with_options(options.clone().once(TTL)).lock() {
                Err(error) if error.kind() == ErrorKind::Done => {
                    visitor.record(key, GateStep::Passed);
                    return Ok(());
                }
                taken => (taken?, Mode::Exclusive),
            },
            Kind::Mutex | Kind::Monitor | Kind::Continuous | Kind::Intermittent => {
                (mutex.lock()?, Mode::Exclusive)
            }
            Kind::Fair => (mutex.fair(true).lock()?, Mode::Exclusive),
            Kind::MinHold => (mutex.min_hold(MIN_HOLD).lock()?, Mode::Exclusive),
            Kind::MaxHold => (mutex.ttl(MAX_HOLD).max_hold(MAX_HOLD).lock()?, Mode::Exclusive),
            Kind::Several => (client.mutex_all(&keys).ttl(TTL).wait(wait).lock()?, Mode::Exclusive),
            Kind::Rwlock if self.rng.u8(..3) == 0 => (rwlock().write()?, Mode::Exclusive),
            Kind::Rwlock if self.rng.u8(..3) == 0 => {
                (rwlock().upgradable_read()?, Mode::Upgradable)
            }
            Kind::Rwlock => (rwlock().read()?, Mode::Read),
            Kind::Semaphore => {
                let weight = self.rng.u32(1..=2);
                (semaphore().weight(weight).acquire()?, Mode::Permits(weight))
            }
            Kind::Owned => {
                let guard = mutex.lock_owned()?;
                self.enter(Mode::Exclusive);
                let finish = || {
                    self.stay(&guard);
                    self.leave(|| guard.unlock());
                };
                thread::scope(|scope| drop(scope.spawn(finish)));
                return Ok(());
            }
        };
        self.enter(mode);
        self.stay(&guard);
        if mode == Mode::Upgradable {
            match self.leave(|| guard.try_upgrade_for(wait)) {
                Some(true) => self.resume(Mode::Exclusive, &guard),
                Some(false) => self.resume(Mode::Upgradable, &guard),
                None => return Ok(()),
            }
        }
        match (kind, self.hold.mode, self.rng.bool()) {
            // Most runs fail, so that a job has several holders in turn.
            (Kind::Once, _, true) if self.rng.u8(..4) == 0 => {
                visitor.record(key, GateStep::Arrived(0));
                let before = now();
                self.hold.done = self.leave(|| guard.mark_done()).map(|()| before);
                self.record();
                return Ok(());
            }
            (Kind::Mutex, _, true) => match client.mutex(key).wait(Duration::ZERO).lock() {
                Ok(inner) => drop(self.observe(&inner)),
                Err(error) if guard.is_held() => self.complain(format!("no re-entry: {error}")),
                Err(error) => self.judge(&error),
            },
            (Kind::Rwlock, Mode::Exclusive, true) => {
                if self.leave(|| guard.downgrade()).is_none() {
                    return Ok(());
                }
                self.resume(Mode::Read, &guard);
            }
            (Kind::Monitor, _, true) => {
                if self.sleep(&guard).is_none() {
                    return Ok(());
                }
                self.resume(Mode::Exclusive, &guard);
            }
            (Kind::Monitor, _, false) => match guard.notify_all() {
                Ok(()) => self.hold.notified = Some(now()),
                Err(error) => self.judge(&error),
            },
            _ => {}
        }
        self.leave(|| guard.unlock());
        Ok(())
    }

    /// The body: it reads a counter, dawdles, and writes the counter even if the lock is gone.
    fn stay(&mut self, guard: &impl Held) {
        let length = match (self.hold.kind, self.rng.u16(..4000)) {
            (Kind::MaxHold, ..1000) => MAX_HOLD + MILLI * self.rng.u32(..50),
            (Kind::MaxHold, _) => MILLI * self.rng.u32(..100),
            (_, 0) => TTL * 3 / 2,
            (_, ..20) => MILLI * self.rng.u32(..100),
            (_, ..200) => MILLI * self.rng.u32(..5),
            _ => Duration::ZERO,
        };
        self.observe(guard);
        // A job's key is soon out of use, and its fence would stay.
        if self.hold.mode == Mode::Exclusive
            && self.hold.kind != Kind::Once
            && self.rng.u8(..4) == 0
        {
            self.hold.fence = guard.fence().map_err(|error| self.judge(&error)).ok();
            self.hold.fenced = Some(now());
        }
        let key = self.hold.keys[0].clone();
        let read = self.hold.fence.map(|fence| (fence, self.store.read(&key, fence)));
        while now() < self.hold.granted + length {
            thread::sleep(length.min(5 * MILLI));
            self.observe(guard);
        }
        if let Some((fence, Some(value))) = read {
            self.store.write(&key, fence, value + 1);
            self.observe(guard);
        }
    }

    fn sleep(&mut self, guard: &Guard) -> Option<()> {
        let limit = MILLI * self.rng.u32(1..20);
        let earliest_timeout = now() + limit;
        let notified = self.leave(|| guard.wait_for(limit));
        match (notified, &mut self.hold.end) {
            (Some(false), _) => self.hold.timed_out = Some(earliest_timeout),
            (None, Some(end)) => end.outcome = Outcome::Unknown,
            _ => {}
        }
        self.record();
        notified.map(drop)
    }

    fn ask(&mut self, kind: Kind, keys: Vec<String>, ttl: Duration) {
        self.hold = Hold::new(self.context.config.client, kind, keys, ttl);
    }

    fn enter(&mut self, mode: Mode) {
        (self.hold.granted, self.hold.mode) = (now(), mode);
        self.number = self.context.serial.fetch_add(1, SeqCst);
    }

    /// Goes on under the same guard, as a new hold.
    fn resume(&mut self, mode: Mode, guard: &Guard) {
        let Hold { kind, keys, ttl, asked, .. } = self.hold.clone();
        self.ask(kind, keys, ttl);
        self.hold.asked = asked;
        self.enter(mode);
        self.stay(guard);
    }

    /// The clock is read on the safe side of the question: before a yes, and after a no.
    fn observe(&mut self, guard: &impl Held) -> bool {
        let before = now();
        let held = guard.is_held();
        match held {
            true => self.hold.seen_held = Some(before),
            false => drop(self.hold.seen_lost.get_or_insert_with(now)),
        }
        self.record();
        held
    }

    fn leave<T>(&mut self, call: impl FnOnce() -> Result<T, Error>) -> Option<T> {
        let start = now();
        let result = call().inspect_err(|error| self.judge(error));
        let outcome = match result.as_ref().map_err(Error::kind) {
            Ok(_) => Outcome::Kept,
            Err(ErrorKind::Lost) => Outcome::Lost,
            Err(_) => Outcome::Unknown,
        };
        self.hold.end = Some(End { call: start..now(), outcome });
        self.record();
        result.ok()
    }

    /// Faults explain three kinds of error. Locks are taken in order, so `Deadlock` is not one.
    fn judge(&self, error: &Error) {
        use ErrorKind::{Busy, Lost, Unavailable};
        if !matches!(error.kind(), Busy | Lost | Unavailable) {
            self.complain(format!("at {:?}, {:?}: {error}", now(), error.kind()));
        }
    }

    fn record(&self) {
        let entry = Entry::Hold(self.number, Box::new(self.hold.clone()));
        self.context.journal.write(&entry);
    }

    fn complain(&self, text: String) {
        self.context.journal.write(&Entry::Complaint(text));
    }
}

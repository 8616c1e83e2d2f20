//! The connections to one server that callers share.
//!
//! r2d2 keeps the idle connections, checks each before it is lent, limits their number, and dials on
//! a thread of its own, so that even a hung name lookup cannot keep a caller past its deadline. Three
//! things are done here instead:
//!
//! - **Waiting.** r2d2 and its thread sleep in parking_lot's table of threads, which is one for the
//!   whole process. A forked child inherits those entries without their threads, and then hangs or
//!   aborts. So callers only ever try r2d2, and between dials its thread is kept in a job that parks.
//! - **Failed dials.** r2d2 would keep the cause to itself and retry. So it is given an empty slot,
//!   which it discards, and the callers that are waiting get the error.
//! - **Shrinking.** r2d2 looks for idle connections only every 30 s, on the thread that is parked, and
//!   would close the last one too.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, iter};

use parking_lot::Mutex;
use r2d2::PooledConnection;

use super::authenticator::IdleConnections;
use super::dialer::Greeting;
use super::slot::{ConnectionSlot, SlotManager, Urgency};
use crate::base::Error;
use crate::sys::{Background, BootInstant, LatestInstant, Parker, WakeGroup};

pub(super) const MAX_CONNECTIONS: u32 = 8;
/// A connection other than the last is closed when it has been idle for this long. Hosted plans count
/// connections, and some allow only 30.
const CLOSE_SPARE_AFTER: Duration = Duration::from_secs(3);
/// The pool is busy, and grows at once, if callers find all its connections lent twice within this time.
const BUSY_WITHIN: Duration = Duration::from_millis(500);
/// Otherwise two requests have met by chance, and the second waits this long before it has one dialed.
const WAIT_FOR_LENT: Duration = Duration::from_millis(200);
/// How often the pool's thread looks for spare connections, while there is more than one.
const SHRINK_INTERVAL: Duration = Duration::from_secs(1);

/// One server's shared connections.
pub(super) struct Pool {
    shared: Arc<PoolShared>,
    /// Made on first use, since it starts a thread.
    connections: OnceLock<Arc<Connections>>,
    /// Locked by the thread that makes `connections`.
    starting: Mutex<()>,
}

/// A pool whose thread runs.
struct Connections {
    r2d2: r2d2::Pool<Manager>,
    shared: Arc<PoolShared>,
}

/// What the callers of a [`Pool`] share with its thread.
struct PoolShared {
    slots: Arc<SlotManager>,
    /// The pool's thread. Unparking it asks for a dial.
    dial_soon: Parker,
    is_closed: AtomicBool,
    last_failed_dial: Mutex<Option<(BootInstant, Error)>>,
    lent: AtomicU32,
    /// When a caller last found every connection lent.
    last_shortage: LatestInstant,
    waiting: AtomicU32,
    /// Rises when a connection comes back or a dial ends, if a caller is waiting.
    changes: AtomicU64,
    changed: WakeGroup,
}

/// A connection that goes back to its pool when this is dropped.
pub(super) struct Loan<'a> {
    slot: PooledConnection<Manager>,
    /// After `slot`, so that waiting callers are woken once the connection is back.
    _count: LoanCount<'a>,
}

/// Counts one connection as lent.
struct LoanCount<'a>(&'a PoolShared);

impl Loan<'_> {
    pub(super) fn slot(&mut self) -> &mut ConnectionSlot {
        &mut self.slot
    }
}

impl Drop for LoanCount<'_> {
    fn drop(&mut self) {
        self.0.lent.fetch_sub(1, SeqCst);
        self.0.wake_callers();
    }
}

impl Pool {
    pub(super) fn new(slots: Arc<SlotManager>) -> Self {
        let shared = Arc::new(PoolShared {
            slots,
            dial_soon: Parker::default(),
            is_closed: AtomicBool::new(false),
            last_failed_dial: Mutex::default(),
            lent: AtomicU32::new(0),
            last_shortage: LatestInstant::default(),
            waiting: AtomicU32::new(0),
            changes: AtomicU64::new(0),
            changed: WakeGroup::default(),
        });
        Self { shared, connections: OnceLock::new(), starting: Mutex::default() }
    }

    /// Starts the pool's thread, unless it runs already.
    pub(super) fn start(&self) -> Result<(), Error> {
        let _starting = self.starting.lock();
        if self.connections.get().is_none() {
            let connections = Manager(Arc::clone(&self.shared)).into_pool()?;
            self.connections.get_or_init(|| connections);
        }
        Ok(())
    }

    /// Whether it has any, lent or idle.
    pub(super) fn has_connections(&self) -> bool {
        self.connections.get().is_some_and(|connections| connections.count() > 0)
    }

    /// The idle connection that was used last, if there is a usable one.
    pub(super) fn try_check_out(&self) -> Option<Loan<'_>> {
        self.connections.get()?.try_check_out()
    }

    /// A usable connection, or the error of a dial that failed during this call.
    pub(super) fn check_out(&self, deadline: BootInstant) -> Result<Loan<'_>, Error> {
        if let Some(loan) = self.try_check_out() {
            return Ok(loan);
        }
        self.start()?;
        self.shared.waiting.fetch_add(1, SeqCst);
        let result = self.wait_for_connection(deadline);
        self.shared.waiting.fetch_sub(1, SeqCst);
        result
    }

    fn wait_for_connection(&self, deadline: BootInstant) -> Result<Loan<'_>, Error> {
        let (shared, asked) = (&*self.shared, BootInstant::now());
        let grow_at = shared.grow_at(asked, deadline);
        loop {
            let (seen, lent) = (shared.changes.load(SeqCst), shared.lent.load(SeqCst));
            if let Some(loan) = self.try_check_out() {
                return Ok(loan);
            }
            let mut wake_at = deadline;
            match shared.dial_error_since(asked) {
                Some(error) if lent == 0 || deadline.has_passed() => return Err(error),
                // The server may only be full, or take a new password. A connection that it has
                // accepted before still works then, so one that is lent is waited for.
                Some(_) => {}
                None if deadline.has_passed() => return Err(shared.slots.dialer.timeout_error()),
                None if lent > 0 && !grow_at.has_passed() => wake_at = grow_at,
                None if lent < MAX_CONNECTIONS => shared.dial_soon.unpark(),
                None => {}
            }
            shared.changed.wait_while(wake_at, || shared.changes.load(SeqCst) == seen);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        self.shared.dial_soon.unpark();
    }
}

impl PoolShared {
    fn wake_callers(&self) {
        if self.waiting.load(SeqCst) > 0 {
            self.changes.fetch_add(1, SeqCst);
            self.changed.wake_all();
        }
    }

    /// When a caller that has found no idle connection `now` may have one dialed beside those that are lent.
    fn grow_at(&self, now: BootInstant, deadline: BootInstant) -> BootInstant {
        if !self.slots.allows(Urgency::Spare) {
            return deadline;
        }
        if self.lent.load(SeqCst) == 0 || now - self.last_shortage.advance(now) < BUSY_WITHIN {
            return now;
        }
        now + WAIT_FOR_LENT.min((deadline - now) / 4)
    }

    fn dial_error_since(&self, since: BootInstant) -> Option<Error> {
        let failure = self.last_failed_dial.lock();
        failure.as_ref().filter(|(at, _)| *at >= since).map(|(_, error)| error.clone())
    }
}

impl Connections {
    fn count(&self) -> u32 {
        self.r2d2.state().connections
    }

    fn try_check_out(&self) -> Option<Loan<'_>> {
        let slot = self.r2d2.try_get()?;
        self.shared.lent.fetch_add(1, SeqCst);
        Some(Loan { slot, _count: LoanCount(&self.shared) })
    }

    /// The job that keeps the pool's thread between dials. Returns whether it is to run again.
    fn await_demand(&self) -> bool {
        let shared = &*self.shared;
        // The last dial may have met a demand that came during it. So that is discarded, and the callers
        // that still lack a connection ask again.
        shared.dial_soon.park_until(BootInstant::BOOT);
        if shared.is_closed.load(SeqCst) {
            return false;
        }
        shared.wake_callers();
        let shrink_at = match self.count() {
            0 | 1 => BootInstant::NEVER,
            _ => BootInstant::after(SHRINK_INTERVAL),
        };
        shared.dial_soon.park_until(shrink_at);
        if shared.waiting.load(SeqCst) > 0 {
            // A checkout that finds no idle connection queues a dial, ahead of this job's next run.
            drop(self.r2d2.get_timeout(Duration::ZERO));
        } else if shrink_at.has_passed() {
            self.close_spare();
        }
        true
    }

    /// r2d2 lends the connection that came back last, so the spare ones lie beneath the others.
    fn close_spare(&self) {
        let mut idle = Vec::from_iter(iter::from_fn(|| self.try_check_out()));
        let since = BootInstant::now() - CLOSE_SPARE_AFTER;
        for loan in idle.iter_mut().skip(1) {
            if !loan.slot().has_worked_since(since) {
                *loan.slot() = ConnectionSlot::Empty;
            }
        }
        // They go back in the order that they had.
        idle.into_iter().rev().for_each(drop);
    }
}

impl IdleConnections for Connections {
    /// Any other connection is soon either closed or used.
    fn refresh_login(self: Arc<Self>, deadline: BootInstant) {
        if let Some(mut loan) = self.try_check_out() {
            let _closed = loan.slot().refresh_login(deadline);
        }
    }
}

/// Opens and checks connections for r2d2.
struct Manager(Arc<PoolShared>);

impl Manager {
    fn into_pool(self) -> Result<Arc<Connections>, Error> {
        let (shared, thread) =
            (Arc::clone(&self.0), Arc::new(Background::Dialer.spawn_for_r2d2()?));
        let r2d2 = r2d2::Pool::builder()
            .thread_pool(Arc::clone(&thread))
            .max_size(MAX_CONNECTIONS)
            .min_idle(Some(0))
            .max_lifetime(None)
            .idle_timeout(None)
            .error_handler(Box::new(r2d2::NopErrorHandler))
            .build_unchecked(self);
        let authenticator = Arc::clone(&shared.slots.dialer.authenticator);
        let connections = Arc::new(Connections { r2d2, shared });
        authenticator.register(Arc::<Connections>::downgrade(&connections));
        let for_job = Arc::clone(&connections);
        thread.execute_with_dynamic_delay(Duration::ZERO, move || {
            for_job.await_demand().then_some(Duration::ZERO)
        });
        Ok(connections)
    }
}

impl r2d2::ManageConnection for Manager {
    type Connection = ConnectionSlot;
    type Error = io::Error;

    fn connect(&self) -> io::Result<ConnectionSlot> {
        let deadline = BootInstant::after(self.0.slots.dialer.config.timeout);
        Ok(self.0.slots.dial(Urgency::Caller, Greeting::Full, deadline).unwrap_or_else(|error| {
            *self.0.last_failed_dial.lock() = Some((BootInstant::now(), error));
            ConnectionSlot::Empty
        }))
    }

    fn is_valid(&self, slot: &mut ConnectionSlot) -> io::Result<()> {
        if self.0.slots.is_usable(slot) { Ok(()) } else { Err(io::ErrorKind::NotConnected.into()) }
    }

    fn has_broken(&self, slot: &mut ConnectionSlot) -> bool {
        matches!(slot, ConnectionSlot::Empty)
    }
}
